"""Pure functions on flat policies and action values, all of shape (T + 1, n, m)."""

import numpy as np

from rlbench.core.types import FloatArray
from rlbench.mean_field import passes


def log(policy: FloatArray) -> FloatArray:
    """ln π, kept finite so that an action of probability 0 can come back."""
    return np.log(np.maximum(policy, 1e-300))


def mirror_step(logits: FloatArray, q: FloatArray, step_size: float) -> tuple[FloatArray, FloatArray]:
    """The new logits and their policy π'(a|s) ∝ exp(logits + step_size · q). The largest logit of a state is 0."""
    shifted, policy = np.empty(q.shape), np.empty(q.shape)
    passes.shifted_sum(logits, step_size, q, shifted, policy)
    passes.normalise(np.exp(policy, out=policy))
    return shifted, policy


def softmax(logits: FloatArray) -> FloatArray:
    return mirror_step(logits, logits, 0.0)[1]


def greedy(q: FloatArray) -> FloatArray:
    """Uniform over the best actions."""
    policy = np.empty(q.shape)
    passes.mark_best(q, policy)
    passes.normalise(policy)
    return policy


def from_mean_field(L: FloatArray) -> FloatArray:
    """π(a|s) = L(s, a) / μ(s), and uniform where nobody is."""
    policy = np.array(L, np.float64, order="C")
    passes.normalise(policy)
    return policy


def centred(q: FloatArray, policy: FloatArray) -> FloatArray:
    """q less its mean under the policy in each state: the advantage, if q is Q^π."""
    result = np.empty(q.shape)
    passes.centre(q, policy, result)
    return result
