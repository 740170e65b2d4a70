"""Value and counterfactual unfairness, as single numbers."""

from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.streams import generator
from rlbench.core.types import BoolArray, FloatArray, IntArray, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.counterfactual.batch import NO_ACTION, as_batch, as_floats
from rlbench.counterfactual.fqe import FQE
from rlbench.counterfactual.noise import NoiseFunction, f_ua_default
from rlbench.counterfactual.regression import Kind
from rlbench.counterfactual.sampling import (
    Worlds,
    estimate_counterfactual_trajectories_from_data,
    sample_counterfactual_trajectories,
    sample_trajectory,
)


def disagreements(chosen: IntArray) -> BoolArray:
    """Where the actions (L, ...) of two worlds differ, for each pair of levels: (pairs, ...)."""
    first, second = np.triu_indices(len(chosen), 1)
    return chosen[first] != chosen[second]


def unfairness(worlds: Worlds) -> float:
    """The share of decisions that differ between two worlds, for the pair of levels where it is largest."""
    if len(worlds) < 2:
        raise ConfigError("unfairness compares two or more levels of the sensitive attribute, and there is one")
    chosen = np.array([world["A"] for world in worlds.values()])
    return float(disagreements(chosen[:, chosen[0] != NO_ACTION]).mean(axis=1).max())


def discounted_value(rewards: Any, gamma: float = 0.9) -> float:
    """The mean of sum_t γ^t R_t over (N, T) rewards."""
    rewards = as_floats(rewards, "rewards", ("N", "T"))
    return float(rewards.mean(axis=0) @ gamma ** np.arange(rewards.shape[1]))


def level_shares(z_probs: Any, count: int, name: str = "z_probs") -> FloatArray:
    shares = np.full(count, 1 / count) if z_probs is None else as_floats(z_probs, name, (count,))
    if shares.min() < 0 or abs(shares.sum() - 1) > 1e-6:
        raise ConfigError(f"{name} must be non-negative and sum to 1, got {shares.tolist()}")
    return shares / shares.sum()


def _draw_attributes(z_eval_levels: Any, n: int, z_probs: Any, seed: int) -> FloatArray:
    levels = as_floats(z_eval_levels, "z_eval_levels", ("L", "zdim"))
    return levels[generator(seed, "levels").choice(len(levels), n, p=level_shares(z_probs, len(levels)))]


@checked
def evaluate_reward_through_simulation(
    env: Any,
    z_eval_levels: Any,
    state_dim: int,
    N: PositiveInt,
    T: PositiveInt,
    policy: Any,
    *,
    z_probs: Any = None,
    gamma: Probability = 0.9,
    seed: int = 1,
    **noise: NoiseFunction,
) -> float:
    """The discounted T-step value over N simulated individuals. `noise` may set f_ux, f_ua and f_ur."""
    zs = _draw_attributes(z_eval_levels, N, z_probs, seed)
    return discounted_value(sample_trajectory(env, zs, state_dim, T, policy, seed=seed, **noise)[3], gamma)


@checked
def evaluate_fairness_through_simulation(
    env: Any,
    z_eval_levels: Any,
    state_dim: int,
    N: PositiveInt,
    T: PositiveInt,
    policy: Any,
    *,
    z_probs: Any = None,
    seed: int = 1,
    **noise: NoiseFunction,
) -> float:
    """Unfairness along the policy's own history, over N simulated individuals."""
    zs = _draw_attributes(z_eval_levels, N, z_probs, seed)
    return unfairness(
        sample_counterfactual_trajectories(env, zs, z_eval_levels, state_dim, T, policy, seed=seed, **noise)
    )


def evaluate_fairness_through_model(
    env: Any,
    zs: Any,
    states: Any,
    actions: Any,
    policy: Any,
    f_ua: NoiseFunction = f_ua_default,
    seed: int = 1,
    terminated: Any = None,
) -> float:
    """Unfairness along logged histories, if the fitted `env` is right. Fit it on individuals new to the policy."""
    data = zs, states, actions
    return unfairness(estimate_counterfactual_trajectories_from_data(env, *data, policy, f_ua, seed, None, terminated))


def evaluate_reward_through_fqe(
    zs: Any,
    states: Any,
    actions: Any,
    rewards: Any,
    policy: Any,
    model_type: Kind = "auto",
    f_ua: NoiseFunction = f_ua_default,
    *,
    max_iter: int = 200,
    seed: int = 1,
    terminated: Any = None,
    **settings: Any,
) -> float:
    """The mean of V(s_0) after `max_iter` iterations. `settings` are those of `FQE`."""
    logged = int(as_batch(zs, states, actions, terminated=terminated).actions.max(initial=0)) + 1
    evaluator = FQE(getattr(policy, "num_actions", logged), policy, model_type, seed=seed, **settings)
    evaluator.fit(zs, states, actions, rewards, max_iter, f_ua, terminated)
    return float(evaluator.evaluate(zs, states, actions, f_ua, terminated).mean())
