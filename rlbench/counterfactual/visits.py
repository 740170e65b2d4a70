"""Put a table's rows in order by individual and time, and find the visits that are missing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from rlbench.core.tables import Table


@dataclass(frozen=True)
class Visits:
    """A table's rows, sorted by individual and then time. Every array here, and every mask, is in that order."""

    table: "Table"
    id_label: str
    ids: list[str]
    order: IntArray  # each visit's row in the table
    who: IntArray
    times: FloatArray
    starts: IntArray  # each individual's first visit

    @classmethod
    def of(cls, table: "Table", id_label: str, time_label: str | None) -> "Visits":
        who, ids = table.labels(id_label)
        times = np.arange(len(table), dtype=np.float64) if time_label is None else table.order(time_label)
        steps = np.diff(who)
        in_order = ((steps > 0) | ((steps == 0) & (np.diff(times) > 0))).all()
        order = np.arange(len(table)) if in_order else np.lexsort((times, who))
        who, times = who[order], times[order]
        visits = cls(table, id_label, ids, order, who, times, np.flatnonzero(np.diff(who, prepend=-1)))
        if time_label is not None and (twice := (np.diff(who) == 0) & (np.diff(times) == 0)).any():
            first = int(twice.argmax())
            problem = f"has a duplicate visit at {visits.cell(first, time_label)}, also in row {visits.row(first)}"
            raise visits.error(first + 1, time_label, f"{problem}; keep one of the two")
        return visits

    @property
    def position(self) -> IntArray:
        """0 at an individual's first visit, 1 at their second, and so on."""
        return np.arange(len(self.who)) - self.starts[self.who]

    def last(self, mask: BoolArray) -> IntArray:
        """The position of each individual's last visit in `mask`, or -1."""
        return np.maximum.reduceat(np.where(mask, self.position, -1), self.starts)

    def row(self, visit: int) -> int:
        return int(self.table.rows[self.order[visit]])

    def cell(self, visit: int, column: str) -> str:
        return repr(self.table.text(column)[self.order[visit]])[:60]

    def error(self, visit: int, column: str, problem: str) -> ConfigError:
        return self.table.error(self.order[visit], column, f"{self.id_label} {self.ids[self.who[visit]]:.60} {problem}")

    def first_in_file(self, mask: BoolArray) -> int:
        return int(np.flatnonzero(mask)[self.order[mask].argmin()])

    def refuse(self, wrong: BoolArray, column: str, problem: str) -> None:
        if wrong.any():
            others = int(wrong.sum()) - 1
            also = f" ({others} more {'row is' if others == 1 else 'rows are'} alike)" * (others > 0)
            raise self.error(self.first_in_file(wrong), column, problem + also)


def after_gaps(who: IntArray, times: FloatArray) -> BoolArray | None:
    """Which of the sorted visits follow a missed one; None if they keep no schedule by which to tell.

    The schedule is a calendar that most individuals share, such as weeks 0, 2, 4 and 8, or else the usual interval.
    Only an individual's first gap is certain, since it shifts their later visits.
    """
    follows = np.diff(who, prepend=-1) == 0
    if not follows.any():
        return follows
    calendar, attended = np.unique(times, return_counts=True)
    firsts, lasts = np.sort(times[~follows]), np.sort(times[np.append(~follows[1:], True)])
    enrolled = np.searchsorted(firsts, calendar, side="right") - np.searchsorted(lasts, calendar)
    common = attended >= enrolled / 4
    if attended[common].sum() >= 0.8 * len(times) and common.sum() <= 1.5 * np.bincount(who).max():
        nearest = np.searchsorted((calendar[common][1:] + calendar[common][:-1]) / 2, times)
        skipped = np.diff(nearest, prepend=0)
        if (skipped[follows] == 1).mean() >= 0.6:
            return follows & (skipped > 1)
    intervals = np.diff(times, prepend=times[0])
    position = np.arange(len(who)) - np.flatnonzero(~follows)[np.cumsum(~follows) - 1]
    ranked = intervals[np.lexsort((intervals, position))]
    counts = np.bincount(position)
    usual = ranked[np.cumsum(counts) - counts + (counts - 1) // 2][position]  # the median at each position
    if (np.abs(intervals - usual) <= 0.35 * usual)[follows].mean() < 0.7:
        return None
    return follows & (intervals >= 1.75 * usual)
