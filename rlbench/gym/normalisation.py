"""Tell from a saved Stable-Baselines3 model whether it was trained behind `VecNormalize`.

A model keeps `_last_obs`, as it saw it, and `_last_original_obs`. An on-policy one sets the latter only behind
`VecNormalize`. An off-policy one always does: to the raw form of `_last_obs`, or else to the observation before it.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlbench.core.types import BoolArray, FloatArray

TRIAL_STEPS, TRIAL_RESETS = 1000, 300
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
    changes, starts = _trial(env, parts)
    one_step_apart = (np.abs(after - before) <= 3 * changes).all(axis=1)
    return bool((one_step_apart | _resembles(after, starts)).all())


def _normalisable(space: gymnasium.Space[Any]) -> dict[str | None, spaces.Box]:
    parts: dict[Any, Any] = dict(space.spaces) if isinstance(space, spaces.Dict) else {None: space}
    return {key: part for key, part in parts.items() if isinstance(part, spaces.Box)}


def _part(observation: Any, key: str | None) -> np.ndarray:
    return np.asarray(observation if key is None else observation[key])


def _flat(observations: Any, parts: dict[str | None, spaces.Box], n: int = 1) -> FloatArray:
    return np.hstack([_part(observations, key).reshape(n, -1) for key in parts], dtype=np.float64)


def _trial(env: gymnasium.Env[Any, Any], parts: dict[str | None, spaces.Box]) -> tuple[FloatArray, FloatArray]:
    """The largest change of each feature in a step of random play, and some first observations."""
    env.action_space.seed(0)
    starts = np.vstack([_flat(env.reset(seed=seed)[0], parts) for seed in range(TRIAL_RESETS)])
    last, changes = starts[-1], np.zeros(starts.shape[1])
    for _ in range(TRIAL_STEPS):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        now = _flat(observation, parts)[0]
        changes = np.maximum(changes, np.abs(now - last))
        last = _flat(env.reset()[0], parts)[0] if terminated or truncated else now
    return changes, starts


def _resembles(points: FloatArray, cloud: FloatArray) -> BoolArray:
    """Whether points lie in a cloud's extent along its principal axes. Products reveal laws like cos² + sin² = 1."""
    both = np.vstack([points, cloud])
    if both.shape[1] <= MOST_FEATURES_SQUARED:
        rows, columns = np.triu_indices(both.shape[1])
        both = np.hstack([both, both[:, rows] * both[:, columns]])
    both -= both[len(points) :].mean(axis=0)
    if both.shape[1] < len(cloud) / 3:
        both = both @ np.linalg.svd(both[len(points) :], full_matrices=False)[2].T
    return (np.abs(both[: len(points)]) <= 2 * np.abs(both[len(points) :]).max(axis=0) + 1e-5).all(axis=1)
