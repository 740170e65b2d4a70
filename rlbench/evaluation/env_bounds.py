"""What is certain about a Gymnasium environment's rewards and episode lengths before any episode is played.

Bounds come from its time limit, its own declaration, or the rules of Gymnasium's environments; never from samples.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rlbench.evaluation.sources import baselines_class, is_remote
from rlbench.evaluation.target import UNBOUNDED, Bounds

# Wrappers with a `step` of their own that pass each reward on as it is.
_KEEP_REWARDS = {
    "gymnasium": {
        "FrameStackObservation",
        "NormalizeObservation",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "TimeAwareObservation",
        "TimeLimit",
    },
    "stable_baselines3": {"Monitor", "VecCheckNan", "VecFrameStack", "VecMonitor", "VecTransposeImage"},
}
_BLACKJACK_STEPS = 20  # two cards count 2 or more, and each further one adds at least 1


@dataclass(frozen=True)
class EnvBounds:
    """Ranges of the reward at a step that does not terminate the episode and at one that does."""

    running: Bounds = UNBOUNDED
    final: Bounds = UNBOUNDED
    longest: float = math.inf

    @property
    def reward_bounds(self) -> Bounds:
        return _hull([self.running, self.final])

    @property
    def length_bounds(self) -> Bounds:
        return (1, self.longest)

    def step_limit(self, asked: int) -> int:
        """The steps after which an episode is taken never to end; a time limit is always waited for."""
        return max(asked, int(self.longest)) if math.isfinite(self.longest) else asked

    def return_bounds(self, gamma: float) -> Bounds:
        """The range of the discounted return. It is monotone in the length, so the two extreme lengths decide."""
        weight = gamma ** (self.longest - 1)
        before = self.longest - 1 if gamma == 1 else (1 - weight) / (1 - gamma)
        sums = [
            (last, _times(before, step) + _times(weight, last))
            for step, last in zip(self.running, self.reward_bounds, strict=True)
        ]
        low, high = float(np.fmin(*sums[0])), float(np.fmax(*sums[1]))
        return (low, high) if low < high else (low - 0.5, high + 0.5)


def _times(weight: float, reward: float) -> float:
    return weight * reward if weight and reward else 0.0


def _hull(ranges: Iterable[Bounds]) -> Bounds:
    lows, highs = zip(*ranges, strict=True)
    return float(min(lows)), float(max(highs))


def widest(bounds: Iterable[EnvBounds]) -> EnvBounds:
    every = list(bounds)
    return EnvBounds(_hull(b.running for b in every), _hull(b.final for b in every), max(b.longest for b in every))


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and last the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)
    elif isinstance(env, baselines_class("VecEnvWrapper")):
        yield from layers(env.venv)


def inner_copies(env: Any) -> list[Any]:
    """The separate environments of a vector environment that holds them in this process."""
    *_, base = layers(env)
    return base.envs if isinstance(base, (SyncVectorEnv, baselines_class("DummyVecEnv"))) else []


def env_bounds(env: Any) -> EnvBounds:
    """Bounds of an environment or a vector environment. A wrapper that may change rewards leaves them unbounded."""
    *outer, base = layers(env)
    bounds = _declared(base, _base_bounds(base))
    for wrapper in reversed(outer):
        bounds = _declared(wrapper, _through(wrapper, bounds))
    return bounds


def _declared(layer: Any, bounds: EnvBounds) -> EnvBounds:
    """Take a layer's own `reward_range`, unless more is known already."""
    declared = vars(layer).get("reward_range", getattr(type(layer), "reward_range", None))
    if not isinstance(declared, tuple | list) or len(declared) != 2 or bounds.reward_bounds != UNBOUNDED:
        return bounds
    rewards = (float(declared[0]), float(declared[1]))
    return replace(bounds, running=rewards, final=rewards)


def _through(wrapper: Any, inner: EnvBounds) -> EnvBounds:
    kind = type(wrapper)
    if kind is wrappers.TimeLimit:
        return replace(inner, longest=min(inner.longest, wrapper._max_episode_steps))
    if kind is wrappers.ClipReward:
        running, final = (tuple(float(wrapper.func(x)) for x in pair) for pair in (inner.running, inner.final))
        return EnvBounds((running[0], running[1]), (final[0], final[1]), inner.longest)
    passive = (gymnasium.Wrapper.step, gymnasium.ObservationWrapper.step, gymnasium.ActionWrapper.step)
    known = kind.__name__ in _KEEP_REWARDS.get(kind.__module__.partition(".")[0], ())
    raw = kind is baselines_class("VecNormalize") and not wrapper.norm_reward
    return inner if known or raw or kind.step in passive else EnvBounds(longest=inner.longest)


def _base_bounds(env: Any) -> EnvBounds:
    if copies := inner_copies(env):
        return widest(map(env_bounds, copies))
    if is_remote(env):
        return EnvBounds(
            longest=max(getattr(spec, "max_episode_steps", 0) or math.inf for spec in env.get_attr("spec"))
        )
    # Only Gymnasium's own classes: a subclass may pay otherwise.
    name = type(env).__name__ if type(env).__module__.startswith("gymnasium.envs.") else None
    longest = getattr(env, "max_episode_steps", math.inf) if name and isinstance(env, VectorEnv) else math.inf
    if name in ("FrozenLakeEnv", "CliffWalkingEnv", "TaxiEnv"):
        return _table_bounds(env.P)
    if name == "BlackjackEnv":
        return EnvBounds((0, 0), (-1, 1.5 if env.natural and not env.sab else 1), _BLACKJACK_STEPS)
    if name in ("CartPoleEnv", "CartPoleVectorEnv"):
        return EnvBounds((0, 0), (-1, -1), longest) if env._sutton_barto_reward else EnvBounds((1, 1), (1, 1), longest)
    if name == "AcrobotEnv":
        return EnvBounds((-1, -1), (0, 0))
    if name == "MountainCarEnv":
        return EnvBounds((-1, -1), (-1, -1))
    if name == "Continuous_MountainCarEnv":  # it charges for an action before clipping it, so there is no floor
        return EnvBounds((-math.inf, 0), (-math.inf, 100))
    if name == "PendulumEnv":
        worst = -(math.pi**2 + 0.1 * env.max_speed**2 + 0.001 * env.max_torque**2)
        return EnvBounds((worst, 0), (worst, 0))
    if name == "InvertedPendulumEnv":
        return EnvBounds((1, 1), (0, 1))
    return EnvBounds(longest=longest)


def _table_bounds(table: dict[int, dict[int, list[tuple[float, int, float, bool]]]]) -> EnvBounds:
    paid = {(r, bool(done)) for actions in table.values() for moves in actions.values() for *_, r, done in moves}
    running, final = ([(r, r) for r, done in paid if done is ends] or [(0, 0)] for ends in (False, True))
    return EnvBounds(_hull(running), _hull(final))
