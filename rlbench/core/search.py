"""What a solver declares so that `task=tune` can search its settings. Nothing here needs Optuna."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`: whole ones if `step` is an int."""

    low: float
    high: float
    log: bool = False  # spread the trials evenly over orders of magnitude
    step: int | float | None = None
    nullable: bool = False  # None is tried too


# By setting: a range, or a list of choices. A dotted name such as "optimizer.name" reaches into a mapping.
Space = Mapping[str, Range | list[Any]]


@dataclass(frozen=True)
class Statistic:
    """A figure of one run, of which less is better."""

    metric: str  # the row of the solver's result that holds it
    failing: float | None = None  # from this value on, the run has failed


@dataclass(frozen=True)
class Search:
    """How a solver is tuned."""

    space: Space
    statistics: Mapping[str, Statistic]  # by `task.stat`; the first is the default
    start: str | None = None  # the setting that names the initial policy
