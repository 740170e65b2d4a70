"""The `require` gate, which turns any run into a CI check."""

from dataclasses import dataclass

from rlbench.core.errors import ConfigError
from rlbench.core.results import Metric


@dataclass(frozen=True)
class Gate:
    """Passes only if the whole interval of `metric` lies below and/or above the thresholds."""

    metric: str
    below: float | None = None
    above: float | None = None

    def __post_init__(self) -> None:
        if self.below is None and self.above is None:
            raise ConfigError(f"require.metric={self.metric} needs a threshold: add require.below=X or require.above=X")
        if self.below is not None and self.above is not None and self.above >= self.below:
            raise ConfigError(f"no value is both above {self.above} and below {self.below}; swap the two thresholds")

    def verdict(self, measured: Metric) -> str:
        """`passed`, `failed`, or `undecided` while the interval holds a threshold. NaN is undecided."""
        low = measured.value if measured.low is None else measured.low
        high = measured.value if measured.high is None else measured.high
        if measured.value != measured.value:
            return "undecided"
        if (self.below is None or high < self.below) and (self.above is None or low > self.above):
            return "passed"
        if (self.below is not None and low >= self.below) or (self.above is not None and high <= self.above):
            return "failed"
        return "undecided"

    def __str__(self) -> str:
        sides = [f"{sign} {limit:g}" for sign, limit in ((">", self.above), ("<", self.below)) if limit is not None]
        return f"{self.metric} {' and '.join(sides)}"
