"""What a learner is told about a bandit before its first pull."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlbench.bandit.divergences import FAMILIES
from rlbench.core.errors import ConfigError, NotApplicable, suggest


@dataclass(frozen=True)
class Knowledge:
    """None stands for unknown. Arms declare these through the attributes `family`, `bounds` and `variance`."""

    n_arms: int
    family: str | None = None
    bounds: tuple[float, float] | None = None
    variances: tuple[float, ...] | None = None  # of Gaussian arms, or of those that declare nothing else
    deviation: float | None = None  # the greatest standard deviation that an arm declares
    optimal_arm: int | None = None  # for the oracle alone
    horizon: int | None = None

    @classmethod
    def of_arms(cls, arms: Sequence[Any], optimal_arm: int) -> "Knowledge":
        families, ranges, variances = (
            [getattr(arm, name, None) for arm in arms] for name in ("family", "bounds", "variance")
        )
        for name in {str(name) for name in families if name is not None} - FAMILIES.keys():
            raise ConfigError(f"an arm declares the unknown family {name!r}; {suggest(name, FAMILIES)}")
        family = families[0] if len(set(families)) == 1 else None
        bounds = None
        if all(each is not None for each in ranges):
            lows, highs = zip(*ranges, strict=True)
            bounds = float(min(lows)), float(max(highs))
            if family == "binomial" and len(set(highs)) > 1:
                family = None
        declared = tuple(
            float(each) for each in variances if isinstance(each, numbers.Real) and 0 < float(each) < math.inf
        )
        told = len(declared) == len(arms) and (family == "gaussian" or (family is None and bounds is None))
        deviation = math.sqrt(max(declared)) if declared else None
        return cls(len(arms), family, bounds, declared if told else None, deviation, optimal_arm)

    @property
    def bounded(self) -> bool:
        return self.bounds is not None and all(map(math.isfinite, self.bounds))

    @property
    def width(self) -> float:
        """Of the range of rewards. Without one, the textbooks' 1, or the noise if that is wider."""
        if self.bounds and self.bounded:
            return self.bounds[1] - self.bounds[0] or 1.0
        return max(self.deviation or 0.0, 1.0)

    def range_for(self, learner: str, given: tuple[float, float] | None) -> tuple[float, float]:
        """The range for a learner that needs one. An undeclared range is [0, 1], and each reward is held to it."""
        low, high = given or self.bounds or (0.0, 1.0)
        if not math.isfinite(high - low):
            raise self.unsuitable(learner, "rewards in a bounded range")
        if low > high or (self.bounds and not low <= self.bounds[0] <= self.bounds[1] <= high):
            raise self.unsuitable(learner, f"rewards within its bounds [{low:g}, {high:g}]")
        return low, high if high > low else low + 1

    def unsuitable(self, learner: str, need: str) -> NotApplicable:
        low, high = self.bounds or (-math.inf, math.inf)
        suited = self.family or self.bounded or self.variances
        remedy = "use imed, klucb or thompson with " + ("its defaults" if suited else "a variance, or ucb1")
        return NotApplicable(
            f"{learner} needs {need}, and these arms pay {self.family + ' ' if self.family else ''}rewards in "
            f"[{low:g}, {high:g}]; {remedy}"
        )
