"""What a piece of work returns, and how it tells of its progress."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlbench.core.saved import Saved
from rlbench.core.types import Columns


@dataclass(frozen=True)
class Metric:
    """A row of results.csv. An exact number has only a value.

    `guarantee` is what the interval promises: anytime, fixed_n, asymptotic or approximate.
    """

    value: float
    low: float | None = None
    high: float | None = None
    n: int | None = None
    guarantee: str | None = None


@dataclass
class Result:
    """The outcome of solving, fitting, sampling or evaluating."""

    metrics: dict[str, Metric]
    policy: Saved | None = None
    simulator: Saved | None = None
    tables: dict[str, Columns] = field(default_factory=dict)  # each is saved as <name>.csv
    notes: list[str] = field(default_factory=list)  # sentences for the screen and run.json, such as why it stopped
    details: Any = None  # whatever the plot needs; never saved


class Progress:
    """Hears from long work. This one ignores it all; a run's draws a bar and writes metrics.jsonl."""

    def start(self, label: str, total: int | None = None) -> None:
        """Begin a stage of `total` steps."""

    def advance(self, done: int) -> None:
        """Move the bar without logging anything."""

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Log a point of the curves and move the bar. A band around `x` is `x_low` and `x_high`."""

    def keep(self, result_so_far: Callable[[], Result]) -> None:
        """Say what to save if the work is interrupted or fails. It may be called between any two statements."""

    def unlogged(self) -> "Progress":
        """The same bar for a preparatory stage, whose curves stay out of metrics.jsonl."""
        return self


SILENT = Progress()
