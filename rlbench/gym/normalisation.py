"""Tell from a saved Stable-Baselines3 model whether it was trained behind `VecNormalize`.

A model keeps `_last_obs`, as it saw it, and `_last_original_obs`. An on-policy one sets the latter only behind
`VecNormalize`. An off-policy one always does: to the raw form of `_last_obs`, or else to the observation before it.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlbench.core.types import BoolArray, FloatArray

TRIAL_STEPS, TRIAL_RESETS = 1000, 100
MOST_FEATURES_SQUARED = 12


def saw_raw_observations(model: Any, env: gymnasium.Env[Any, Any]) -> bool:
    """True only on good evidence: a model that is fed the wrong kind of observation fails in silence."""
    original, seen = model._last_original_obs, model._last_obs
    parts = _normalisable(env.observation_space)
    if original is None or not parts:
        return True
    if seen is None or not hasattr(model, "replay_buffer"):
        return False
    if any(_part(seen, key).dtype != space.dtype for key, space in parts.items()):
        return False  # normalised observations are float32
    if all(space.dtype != np.float32 for space in parts.values()):
        return True
    before, after = (_flat(batch, parts, len(_part(batch, next(iter(parts))))) for batch in (original, seen))
    starts, left, reached = _trial(env, parts)
    one_step_apart = _follows(before, after, left, reached)
    just_reset = (np.abs(after - starts.mean(axis=0)) <= np.ptp(starts, axis=0)).all(axis=1)
    return bool(((one_step_apart | just_reset) & _obeys_identities(after, np.vstack([starts, reached]))).all())


def _normalisable(space: gymnasium.Space[Any]) -> dict[str | None, spaces.Box]:
    parts: dict[Any, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
    return {key: part for key, part in parts.items() if isinstance(part, spaces.Box)}


def _part(observation: Any, key: str | None) -> np.ndarray:
    return np.asarray(observation if key is None else observation[key])


def _flat(observations: Any, parts: dict[str | None, spaces.Box], n: int = 1) -> FloatArray:
    return np.hstack([_part(observations, key).reshape(n, -1) for key in parts], dtype=np.float64)


def _trial(env: gymnasium.Env[Any, Any], parts: dict[str | None, spaces.Box]) -> tuple[FloatArray, ...]:
    """First observations, and those before and after each step of random play."""
    env.action_space.seed(0)
    starts = np.vstack([_flat(env.reset(seed=seed)[0], parts) for seed in range(TRIAL_RESETS)])
    last, left, reached = starts[-1], [], []
    for _ in range(TRIAL_STEPS):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        left.append(last)
        reached.append(_flat(observation, parts)[0])
        last = _flat(env.reset()[0], parts)[0] if terminated or truncated else reached[-1]
    return starts, np.array(left), np.array(reached)


def _follows(before: FloatArray, after: FloatArray, left: FloatArray, reached: FloatArray) -> BoolArray:
    """Whether a linear model of the trial's steps predicts these about as well as it does those."""
    known, asked = (np.hstack([points, np.ones((len(points), 1))]) for points in (left, before))
    slopes = np.linalg.lstsq(known, reached - left, rcond=1e-6)[0]
    worst = np.abs(reached - left - known @ slopes).max(axis=0)
    return (np.abs(after - before - asked @ slopes) <= 4 * worst + 1e-4).all(axis=1)


def _obeys_identities(points: FloatArray, cloud: FloatArray) -> BoolArray:
    """Whether points meet the quadratic equations that a whole cloud meets, such as cos² + sin² = 1."""
    varying = cloud.std(axis=0) > 0
    if varying.sum() > MOST_FEATURES_SQUARED:
        return np.ones(len(points), np.bool_)
    both = (np.vstack([points, cloud]) - cloud.mean(axis=0))[:, varying] / cloud.std(axis=0)[varying]
    both = np.hstack([np.ones((len(both), 1)), both])
    rows, columns = np.triu_indices(both.shape[1])
    terms = both[:, rows] * both[:, columns]
    _, sizes, directions = np.linalg.svd(terms[len(points) :], full_matrices=False)
    identities = directions[sizes < 1e-6 * sizes[0]]
    return (np.abs(terms[: len(points)] @ identities.T) < 1e-3).all(axis=1)
