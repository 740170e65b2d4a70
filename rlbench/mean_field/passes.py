"""The compiled forward and backward passes. They see only arrays, with n states and m actions flattened.

Policies, mean fields, rewards and action values are (T + 1, n, m). A kernel is a pair `states`, `probabilities` of
(T, K, n, m) arrays that list K successors for each state and action, or (1, K, n, m) if it never changes.
Results are written into the last arguments. Indices are cast to unsigned, which spares a test for negative ones.
"""

import math

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.types import FloatArray, IntArray

TIE = 1e-12  # action values this close, relatively, count as equal
_LEAST_EXPONENT = -230.0  # a probability of 1e-100 changes no result, and underflow is several times slower
_FUSED = {"contract"}  # allow fused multiply-add, and none of the shortcuts that would lose a NaN


@compiled(fastmath=_FUSED)
def forward(
    states: IntArray,
    probabilities: FloatArray,
    policy: FloatArray,
    start: int,
    stop: int,
    mu: FloatArray,
    L: FloatArray,
) -> None:
    """Follow the population from `mu[start]` to time `stop`: L_t = μ_t π_t and μ_{t+1} = Σ L_t P_t."""
    _, n, m = policy.shape
    for t in range(start, stop + 1):
        for s in range(n):
            for a in range(m):
                L[t, s, a] = mu[t, s] * policy[t, s, a]
        if t == stop:
            return
        when = min(t, len(states) - 1)
        for s in range(n):
            mu[t + 1, s] = 0.0
        for k in range(states.shape[1]):
            for a in range(m):
                for s in range(n):
                    mu[t + 1, np.uint64(states[when, k, s, a])] += L[t, s, a] * probabilities[when, k, s, a]


@compiled
def advance(
    t: int,
    step_states: IntArray,
    step_probabilities: FloatArray,
    policy: FloatArray,
    states: IntArray,
    probabilities: FloatArray,
    mu: FloatArray,
    L: FloatArray,
) -> None:
    """Keep the (K, n, m) kernel of step t for the way back, and take the population to t + 1 by it."""
    K, n, m = step_states.shape
    for k in range(K):
        for s in range(n):
            for a in range(m):
                states[t, k, s, a] = step_states[k, s, a]
                probabilities[t, k, s, a] = step_probabilities[k, s, a]
    forward(states, probabilities, policy, t, t + 1, mu, L)


@compiled(fastmath=_FUSED)
def backward(
    states: IntArray,
    probabilities: FloatArray,
    rewards: FloatArray,
    policy: FloatArray,
    L: FloatArray,
    q: FloatArray,
    q_star: FloatArray,
) -> tuple[float, float]:
    """Fill in Q^π and Q*, and return the exploitability and the value.

    The exploitability is summed as Σ L (V* − Q*), which equals V*_0 − V^π_0 but cannot cancel to below zero.
    """
    steps, n, m = policy.shape
    now, later = np.zeros((n, 2)), np.zeros((n, 2))  # V^π and V* side by side
    exploitability = value = 0.0
    for t in range(steps - 1, -1, -1):
        when = min(t, len(states) - 1)
        successors = states.shape[1] if t < steps - 1 else 0
        for s in range(n):
            mean, top, earned, regret = 0.0, -math.inf, 0.0, 0.0
            for a in range(m):
                own = best = rewards[t, s, a]
                earned += L[t, s, a] * own
                for k in range(successors):
                    to, chance = np.uint64(states[when, k, s, a]), probabilities[when, k, s, a]
                    own += chance * later[to, 0]
                    best += chance * later[to, 1]
                q[t, s, a], q_star[t, s, a] = own, best
                mean += policy[t, s, a] * own
                top = max(top, best)
            for a in range(m):
                regret += L[t, s, a] * (top - q_star[t, s, a])
            now[s, 0], now[s, 1] = mean, top
            exploitability += regret
            value += earned
        now, later = later, now
    return exploitability, value


@compiled
def soft_backward(
    states: IntArray,
    probabilities: FloatArray,
    rewards: FloatArray,
    log_prior: FloatArray,
    temperature: float,
    log_policy: FloatArray,
) -> None:
    """The best response that pays `temperature` times its KL divergence from a prior: ln q + (Q − V) / τ."""
    steps, n, m = rewards.shape
    v = np.zeros(n)
    for t in range(steps - 1, -1, -1):
        when = min(t, len(states) - 1)
        for s in range(n):
            for a in range(m):
                q = rewards[t, s, a]
                for k in range(states.shape[1] if t < steps - 1 else 0):
                    q += probabilities[when, k, s, a] * v[np.uint64(states[when, k, s, a])]
                log_policy[t, s, a] = log_prior[t, s, a] + q / temperature
        for s in range(n):
            top, total = -math.inf, 0.0
            for a in range(m):
                top = max(top, log_policy[t, s, a])
            for a in range(m):
                total += math.exp(log_policy[t, s, a] - top)
            log_total = top + math.log(total)
            v[s] = temperature * log_total
            for a in range(m):
                log_policy[t, s, a] -= log_total


@compiled
def shifted_sum(base: FloatArray, weight: float, q: FloatArray, logits: FloatArray, exponents: FloatArray) -> None:
    """logits = base + weight q, less the largest of each state; `exponents` are those, kept clear of underflow."""
    steps, n, m = q.shape
    for t in range(steps):
        for s in range(n):
            top = -math.inf
            for a in range(m):
                logits[t, s, a] = logit = base[t, s, a] + weight * q[t, s, a]
                top = max(top, logit)
            for a in range(m):
                logits[t, s, a] = logit = logits[t, s, a] - top
                exponents[t, s, a] = _LEAST_EXPONENT if logit < _LEAST_EXPONENT else logit


@compiled
def normalise(weights: FloatArray) -> None:
    """Scale each state's weights to sum to 1, or make them uniform if all are 0."""
    steps, n, m = weights.shape
    for t in range(steps):
        for s in range(n):
            total = 0.0
            for a in range(m):
                total += weights[t, s, a]
            for a in range(m):
                weights[t, s, a] = 1 / m if total == 0 else weights[t, s, a] / total


@compiled
def mark_best(q: FloatArray, marks: FloatArray) -> None:
    """1 for the best actions of each state and 0 for the rest. Rounding noise breaks no tie."""
    steps, n, m = q.shape
    for t in range(steps):
        for s in range(n):
            top = -math.inf
            for a in range(m):
                top = max(top, q[t, s, a])
            good_enough = top - TIE * max(1.0, abs(top))
            for a in range(m):
                marks[t, s, a] = q[t, s, a] >= good_enough


@compiled
def centre(q: FloatArray, policy: FloatArray, advantage: FloatArray) -> None:
    steps, n, m = q.shape
    for t in range(steps):
        for s in range(n):
            mean = 0.0
            for a in range(m):
                mean += policy[t, s, a] * q[t, s, a]
            for a in range(m):
                advantage[t, s, a] = q[t, s, a] - mean
