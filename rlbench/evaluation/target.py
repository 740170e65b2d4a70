"""What an interval is asked for, and what it reads after some samples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic

from rlbench.core.types import BoolArray, FloatArray

Bounds = tuple[float, float]
Bound = Annotated[float, pydantic.AllowInfNan()] | None  # as users give one: None is infinite
Epsilon = float | Literal["auto"] | None
UNBOUNDED = (-math.inf, math.inf)

# epsilon="auto" asks for a half-width that means the same at any scale of reward.
AUTO_SHARE_OF_VALUE = 0.01
AUTO_SHARE_OF_DEVIATION = 0.05
AUTO_SHARE_OF_RARE_RATE = 0.5
AUTO_SHARE_OF_RANGE = 0.0005  # the floor for a rate, and for samples that are all zero but for rounding


def as_bounds(given: tuple[float | None, float | None] | None) -> Bounds:
    least, most = given or UNBOUNDED
    return -math.inf if least is None else least, math.inf if most is None else most


@dataclass(frozen=True)
class Ranges:
    """What an environment declares of its episodes, from which predefined properties get their bounds."""

    reward: Bounds = UNBOUNDED  # of one step
    length: Bounds = (1, math.inf)
    returns: Callable[[float], Bounds] | None = None  # by discount, where it is known more tightly


class Reading(NamedTuple):
    """An estimate after `n` samples: plain numbers, or arrays with an entry for each of several counts."""

    n: Any
    mean: Any
    variance: Any  # with divisor n
    value: Any  # the mean, or the quantile or CVaR that was asked for
    low: Any
    high: Any
    trusted: Any = True  # whether there are enough samples for the method to be believed
    converged: Any = False

    def last(self) -> "Reading":
        return Reading(*(np.ravel(column)[-1].item() for column in self))


@dataclass(frozen=True)
class Target:
    """The precision and confidence wanted of one interval, and what is known of how its run can end."""

    epsilon: Epsilon = 0.1
    kappa: float = 0.05
    bounds: Bounds = UNBOUNDED
    relative_error: bool = False
    binomial: bool = False
    min_samples: int | None = None
    episode_limit: int | None = None
    fixed: bool = False  # nothing but the episode limit can end the run
    timed: bool = False  # a time limit can end it
    below: float | None = None  # thresholds that the interval is to clear, in place of an epsilon
    above: float | None = None
    fineness: float = 1.0  # see `Measure`

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def log_odds(self) -> float:
        """ln(2 / kappa), the evidence that each side of an interval needs."""
        return math.log(2 / self.kappa)

    @property
    def thresholds(self) -> tuple[float, ...]:
        return tuple(threshold for threshold in (self.above, self.below) if threshold is not None)

    def half_width(self, value: FloatArray, variance: FloatArray) -> FloatArray | float:
        """The half-width wanted of an interval around `value`."""
        if self.epsilon is None:
            return math.inf
        if self.epsilon != "auto":
            return self.epsilon * np.abs(value) if self.relative_error else self.epsilon
        of_deviation = AUTO_SHARE_OF_DEVIATION / self.fineness * np.sqrt(variance)
        floor = AUTO_SHARE_OF_RANGE * self.span if math.isfinite(self.span) else 0.0
        if self.binomial:
            return np.maximum(np.minimum(of_deviation, AUTO_SHARE_OF_RARE_RATE * np.minimum(value, 1 - value)), floor)
        wanted = np.maximum(AUTO_SHARE_OF_VALUE * np.abs(value), of_deviation)
        return np.where(wanted > 1e-9 * floor, wanted, floor)

    def met(self, reading: Reading, auto_slack: float = 1.0) -> BoolArray:
        """Whether each interval has cleared the thresholds, or else is narrow enough."""
        low, high = reading.low, reading.high
        if self.thresholds:
            below = self.below is None or (high < self.below) | (low >= self.below)
            above = self.above is None or (low > self.above) | (high <= self.above)
            return np.logical_and(below, above)
        if self.epsilon is None:
            return np.zeros(np.shape(low), dtype=bool)
        if self.epsilon == "auto":
            return high - low <= 2 * auto_slack * self.half_width(reading.value, reading.variance)
        with np.errstate(invalid="ignore"):
            return np.isfinite(high - low) & (high - low <= 2 * self.half_width((low + high) / 2, reading.variance))
