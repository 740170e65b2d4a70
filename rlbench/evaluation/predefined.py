"""Properties that are scored from arrays, with no trajectory: the predefined ones and a family's own measures."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rlbench.core.episodes import Detail, Episodes, Measure
from rlbench.core.errors import ConfigError, suggest
from rlbench.core.types import Probability
from rlbench.core.validation import checked
from rlbench.evaluation.method import Method
from rlbench.evaluation.properties import Property
from rlbench.evaluation.selection import Choice, Statistic, requested
from rlbench.evaluation.target import UNBOUNDED, Bounds, Ranges, Target


def return_bounds(ranges: Ranges, gamma: float) -> Bounds:
    """The least and greatest discounted sum of rewards."""
    weights = [steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma) for steps in ranges.length]
    sums = [reward * weight if reward else 0.0 for reward in ranges.reward for weight in weights]
    least, most = ranges.returns(gamma) if ranges.returns else UNBOUNDED
    return max(min(sums), least), min(max(sums), most)


@dataclass(frozen=True)
class Definition:
    """A predefined property. Its functions read the attributes from their first argument."""

    score: Callable[[Any, Episodes], np.ndarray]
    bounds: Callable[[Any, Ranges], Bounds] | None = None  # None: every sample is 0 or 1
    attributes: Mapping[str, float] = field(default_factory=dict)


def _flags(flags: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A comparison turns a NaN reward into a plain 0; put it back, so that it is refused."""
    return np.where(np.isnan(rewards), np.nan, flags)


DEFINITIONS = {
    "return": Definition(lambda p, e: e.returns[p.gamma], lambda p, r: return_bounds(r, p.gamma), {"gamma": 0.99}),
    "episode_length": Definition(lambda p, e: e.lengths, lambda p, r: r.length),
    "goal_reaching_probability": Definition(
        lambda p, e: _flags(e.final_rewards >= p.goal_reward, e.final_rewards), attributes={"goal_reward": 1}
    ),
    "truncation": Definition(lambda p, e: e.truncated),
    "unsuccesful_termination": Definition(lambda p, e: _flags(e.terminated & (e.returns[1.0] <= 0), e.returns[1.0])),
    "total_reward": Definition(lambda p, e: e.returns[1.0], lambda p, r: return_bounds(r, 1.0)),
    "termination": Definition(lambda p, e: e.terminated),
    "final_reward_below": Definition(
        lambda p, e: _flags(e.final_rewards < p.threshold, e.final_rewards), attributes={"threshold": 0}
    ),
}
ALIASES = {"unsuccessful_termination": "unsuccesful_termination"}  # the id keeps PyDSMC's spelling
_UNDECLARED = Ranges(length=(0, math.inf))


class PredefinedProperty(Property):
    """One of `DEFINITIONS`."""

    def __init__(
        self, name: str, key: str, target: Target, choice: Choice, attributes: Mapping[str, Any], ranges: Ranges
    ) -> None:
        self._key = key
        super().__init__(name, target, choice, attributes, ranges)

    def check(self, trajectory: Sequence[Sequence[Any]]) -> float:
        """The sample of one episode, given as steps (observation, action, reward, terminated, truncated, info)."""
        rewards = np.array([step[2] for step in trajectory], dtype=float)
        gammas = (1.0, *self.get_detail().gammas)
        episode = Episodes(
            ids=np.arange(1),
            lengths=np.array([len(rewards)]),
            returns={gamma: np.array([rewards @ gamma ** np.arange(len(rewards))]) for gamma in gammas},
            final_rewards=rewards[-1:],
            terminated=np.array([bool(trajectory[-1][3])]),
            truncated=np.array([bool(trajectory[-1][4])]),
        )
        return float(self.scores(episode)[0])

    def get_detail(self) -> Detail:
        gamma = getattr(self, "gamma", 1.0)
        return Detail(gammas=() if gamma == 1 else (gamma,))

    def scores(self, episodes: Episodes) -> np.ndarray:
        return DEFINITIONS[self._key].score(self, episodes)

    def _derived_bounds(self, ranges: Ranges) -> Bounds:
        bounds = DEFINITIONS[self._key].bounds
        return bounds(self, ranges) if bounds else (0.0, 1.0)


class MeasureProperty(Property):
    """One of `Problem.properties`."""

    def __init__(self, name: str, key: str, measure: Measure, target: Target, choice: Choice) -> None:
        self._key, self._measure = key, measure
        super().__init__(name, target, choice)

    def get_detail(self) -> Detail:
        return Detail(measures=frozenset([self._key]))

    def scores(self, episodes: Episodes) -> np.ndarray:
        return np.asarray(self._measure.function(episodes))

    def _derived_bounds(self, ranges: Ranges) -> Bounds:
        return self._measure.bounds


def get_predefined_properties() -> list[str]:
    return list(DEFINITIONS)


def definition_of(property_id: str) -> tuple[str, Definition]:
    key = ALIASES.get(property_id, property_id)
    if key not in DEFINITIONS:
        raise ConfigError(f"there is no predefined property {property_id!r}; {suggest(property_id, DEFINITIONS)}")
    return key, DEFINITIONS[key]


@checked
def _numbers(gamma: Probability = 1.0, goal_reward: float = 0.0, threshold: float = 0.0) -> dict[str, float]:
    return {"gamma": gamma, "goal_reward": goal_reward, "threshold": threshold}


def attributes_of(property_id: str, given: Mapping[str, Any], other_keys: Sequence[str]) -> dict[str, float]:
    """A predefined property's attributes, checked and with their defaults."""
    defaults = definition_of(property_id)[1].attributes
    for key in given.keys() - defaults.keys():
        raise ConfigError(f"the property {property_id} takes no {key}; {suggest(key, [*defaults, *other_keys])}")
    return {key: value for key, value in _numbers(**{**defaults, **given}).items() if key in defaults}


def create_predefined_property(
    property_id: str,
    st_method: str | Method | None = None,
    epsilon: float | Literal["auto"] | None = 0.1,
    kappa: float = 0.05,
    min_samples: int | None = None,
    name: str | None = None,
    *,
    relative_error: bool = False,
    sound: bool | None = None,
    bounds: tuple[float | None, float | None] | None = None,
    binomial: bool = False,
    statistic: Statistic | None = None,
    **attrs: Any,
) -> PredefinedProperty:
    """Make one of `get_predefined_properties()`; the settings are those of `create_custom_property`.

    `attrs` are `gamma` for return, `goal_reward` for goal_reaching_probability and `threshold` for final_reward_below.
    Bounds that are left open are derived from what the environment declares, when an evaluation starts.
    """
    key, definition = definition_of(property_id)
    attributes = attributes_of(key, attrs, ["bounds", "binomial", "epsilon", "kappa", "relative_error", "sound"])
    binomial = binomial or definition.bounds is None
    target, choice = requested(
        st_method, epsilon, kappa, bounds, min_samples, relative_error, binomial, sound, statistic
    )
    return PredefinedProperty(property_id if name is None else name, key, target, choice, attributes, _UNDECLARED)
