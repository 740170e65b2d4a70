"""What a learner is told about a bandit before its first pull."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlbench.core.errors import NotApplicable


@dataclass(frozen=True)
class Knowledge:
    """None stands for unknown. Arms declare these through the attributes `family`, `bounds` and `variance`."""

    n_arms: int
    family: str | None = None
    bounds: tuple[float, float] | None = None
    variances: tuple[float, ...] | None = None
    optimal_arm: int | None = None  # for the oracle alone
    horizon: int | None = None

    @classmethod
    def of_arms(cls, arms: Sequence[Any], optimal_arm: int) -> "Knowledge":
        families, ranges, variances = (
            [getattr(arm, name, None) for arm in arms] for name in ("family", "bounds", "variance")
        )
        family = families[0] if len(set(families)) == 1 else None
        bounds = None
        if all(each is not None for each in ranges):
            lows, highs = zip(*ranges, strict=True)
            bounds = float(min(lows)), float(max(highs))
            if family == "binomial" and len(set(highs)) > 1:
                family = None
        known = family == "gaussian" and None not in variances
        return cls(len(arms), family, bounds, tuple(map(float, variances)) if known else None, optimal_arm)  # type: ignore[arg-type]

    @property
    def bounded(self) -> bool:
        return self.bounds is not None and all(map(math.isfinite, self.bounds))

    @property
    def width(self) -> float:
        """Of the range of rewards; 1 if they have none."""
        return (self.bounds[1] - self.bounds[0] if self.bounds and self.bounded else 0.0) or 1.0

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
        suited = self.family or self.bounded
        remedy = f"use {'imed, klucb or thompson with its defaults' if suited else 'ucb1, or set family and variance'}"
        return NotApplicable(
            f"{learner} needs {need}, and these arms pay {self.family + ' ' if self.family else ''}rewards in "
            f"[{low:g}, {high:g}]; {remedy}"
        )
