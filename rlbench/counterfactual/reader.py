"""Turn a long table, with one row for each individual and visit, into trajectories."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import BoolArray, FloatArray, IntArray, PositiveInt
from rlbench.core.validation import checked
from rlbench.counterfactual.batch import MOST_LEVELS, NO_ACTION, Batch
from rlbench.counterfactual.coding import Coding, as_cell, attribute_values
from rlbench.counterfactual.visits import Visits, after_gaps

if TYPE_CHECKING:
    from rlbench.core.tables import Table

Layout = Literal["previous", "same_row"]
Gaps = Literal["refuse", "cut", "ignore"]
Names = str | list[str] | None

MOST_ACTIONS = 64
_MISSING = "has a missing value; fill it in, or leave this visit and all later ones blank"


@dataclass(frozen=True)
class Trajectories:
    """What a table holds. It unpacks as `zs, states, actions, rewards, ids`.

    Short trajectories are padded with NaN and the action -1, which every fit here understands.
    """

    batch: Batch
    names: list[str]  # of the individuals, in natural order
    coding: Coding
    notes: list[str]
    dropouts: int
    rows: IntArray  # (N, T + 1): where in the file each state stands

    zs = property(lambda self: self.batch.zs)
    states = property(lambda self: self.batch.padded_states(self.batch.states))
    actions = property(lambda self: np.where(self.batch.valid, self.batch.actions, NO_ACTION))
    rewards = property(lambda self: self.batch.padded_rewards(self.batch.rewards))
    lengths = property(lambda self: self.batch.lengths)
    terminated = property(lambda self: self.batch.terminated)

    @functools.cached_property
    def ids(self) -> np.ndarray:
        """(N, 1): numbers if they all are, and text otherwise."""
        if all(map(str.isdecimal, self.names)) and not any(
            name[0] == "0" != name or len(name) > 18 for name in self.names
        ):
            return np.array(list(map(int, self.names)))[:, None]
        return np.array(self.names, dtype=object)[:, None]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.zs, self.states, self.actions, self.rewards, self.ids))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


@checked
def read_trajectories(
    path: Path,
    z_labels: Names = None,
    state_labels: Names = None,
    action_label: str = "action",
    reward_label: str = "reward",
    id_label: str = "ID",
    T: PositiveInt | None = None,
    *,
    time_label: str | None = "timestamp",
    layout: Layout | None = None,
    terminal_label: str | None = None,
    gaps: Gaps = "refuse",
    sheet: str | int | None = None,
    coding: Any = None,
) -> Trajectories:
    """Read a CSV file, workbook or Parquet file. Trailing blank visits are dropout, and are censored.

    Args:
        z_labels, state_labels: Columns; by default z1, z2, ... and state1, state2, ...
        T: Keep only the first T transitions of each individual.
        time_label: The column that orders the visits; None takes them in the order of the file.
        layout: "previous" if a row's action and reward led to its state, "same_row" if they follow it.
            It may be left out only if no individual's first row has either.
        terminal_label: A column that is 1 at a true end; by default "terminal", if there is one.
        gaps: At a missed visit, "refuse" the table, "cut" the trajectory, or "ignore" it.
        coding: A saved policy's `coding`, so that new individuals get the codes that it was trained with.
    """
    from rlbench.core.tables import read_table

    named = {"env.id": id_label, "env.time": time_label, "env.z": z_labels, "env.state": state_labels}
    named |= {"env.action": action_label, "env.reward": reward_label, "env.terminal": terminal_label}
    table = read_table(path, named, sheet=sheet)
    named["env.z"] = z_names = _columns(table, z_labels, "z", path)
    named["env.state"] = state_names = _columns(table, state_labels, "state", path)
    _require_distinct(named)
    if coding is not None:
        coding.require_columns(z_names, state_names)
    visits = Visits.of(table, id_label, time_label)
    notes: list[str] = []
    cells = _Cells.of(visits, state_names, action_label, reward_label)
    shift = _action_shift(visits, cells, layout, action_label, notes)
    terminal_label = terminal_label or ("terminal" if table.has("terminal") else None)
    last, end = _last_visits(visits, cells, shift, terminal_label, state_names[0])
    last, ended = _apply_gaps(visits, cells, last, end, time_label, gaps, notes)

    # In the layout same_row, a last action and reward make a transition only if nothing follows them.
    closing = visits.starts + last
    complete = ~np.isnan(cells.rewards[closing]) & (shift == 0)
    lengths = last + (complete & ended)
    recorded = last - (ended & (shift == 1) & (last > 0) & np.isnan(cells.states[closing]).all(axis=1))
    if unused := int((complete & ~ended).sum()):
        notes.append(
            f"The last action and reward of {unused} individuals lead to no recorded state, so they are not used;"
            " if those rows are true ends, mark them with env.terminal."
        )
    if T is not None:
        ended, lengths, recorded = ended & (lengths <= T), np.minimum(lengths, T), np.minimum(recorded, T)
    position = visits.position
    stated, acted = position <= recorded[visits.who], (position >= shift) & (position < (lengths + shift)[visits.who])
    for name, column in zip(state_names, cells.states.T, strict=True):
        visits.refuse(stated & np.isnan(column), name, _MISSING)
    visits.refuse(acted & (cells.actions < 0), action_label, _MISSING)
    visits.refuse(acted & np.isnan(cells.rewards), reward_label, _MISSING)
    measured = [(name, column, stated) for name, column in zip(state_names, cells.states.T, strict=True)]
    notes += [note for found in (*measured, (reward_label, cells.rewards, acted)) for note in _outlier(visits, *found)]
    level, levels, level_labels = _levels(visits, z_names, stated, coding)
    codes, actions = _actions(visits, cells, acted, action_label, coding)

    horizon = int(lengths.max())
    size = 32 * len(lengths) * (horizon + 1) * (len(state_names) + 2)
    require_memory(size, f"padding every trajectory to the longest, of {horizon} steps,", "split or shorten that one")
    steps = np.arange(horizon + 1)
    valid = steps[:-1] < lengths[:, None]
    at = np.where(valid, visits.starts[:, None] + steps[:-1] + shift, 0)
    seen = visits.starts[:, None] + np.minimum(steps, recorded[:, None])
    taken, paid = np.where(valid, codes[at], 0), np.where(valid, cells.rewards[at], 0)
    batch = Batch(levels[level], cells.states[seen], taken, paid, lengths, ended & (lengths > 0), recorded)
    planned = min(T or np.inf, max(horizon, np.diff(visits.starts, append=len(position)).max() - 1))
    if dropouts := int(((lengths < planned) & ~ended).sum()):
        notes.append(
            f"{dropouts} of {len(batch)} individuals drop out before the last visit; they are censored there,"
            " which assumes that dropout depends only on what was recorded."
        )
    coding = Coding(tuple(z_names), tuple(state_names), levels, level_labels, actions)
    return Trajectories(batch, visits.ids, coding, notes, dropouts, table.rows[visits.order[seen]])


def _columns(table: "Table", given: Names, stem: str, path: Path) -> list[str]:
    if given:
        return [given] if isinstance(given, str) else given
    found = {name: re.fullmatch(rf"{stem}[ _]?(\d*)", name.strip(), re.IGNORECASE) for name in table.names}
    numbers = {name: int(match[1] or 0) for name, match in found.items() if match}
    if not numbers:
        header = ", ".join(table.names[:30])
        raise ConfigError(f"{path} has no column {stem}1; name its columns with env.{stem}=[A,B] from {header}")
    return sorted(numbers, key=numbers.__getitem__)


def _require_distinct(named: dict[str, Any]) -> None:
    owners: dict[str, str] = {}
    for setting, names in named.items():
        for name in [names] if isinstance(names, str) else names or []:
            other = owners.get(key := name.strip().casefold())
            if other and {other, setting} not in ({"env.state", "env.reward"}, {"env.state", "env.time"}):
                raise ConfigError(f"the column {name!r} is named by {other} and by {setting}; give it one role")
            owners[key] = setting


@dataclass(frozen=True)
class _Cells:
    """The measurements at each visit. Blanks are NaN, or -1 for an action."""

    states: FloatArray
    actions: IntArray
    action_labels: list[str]
    rewards: FloatArray

    @classmethod
    def of(cls, visits: Visits, state_names: Sequence[str], action_label: str, reward_label: str) -> "_Cells":
        table = visits.table
        states = np.column_stack([table.numbers(name, allow_blank=True)[visits.order] for name in state_names])
        rewards = table.numbers(reward_label, allow_blank=True)
        actions, labels = table.labels(action_label, allow_blank=True)
        if (doubtful := np.isnan(rewards) & (actions >= 0)).any():  # NA is a label only where a reward goes with it
            actions = np.where(doubtful & table.marked(action_label), -1, actions)
        return cls(states, actions[visits.order], labels, rewards[visits.order])

    @property
    def measured(self) -> BoolArray:
        return ~np.isnan(self.states).all(axis=1) | ~np.isnan(self.rewards)


def _action_shift(visits: Visits, cells: _Cells, layout: Layout | None, action_label: str, notes: list[str]) -> int:
    """How many rows below X_t the action A_t stands."""
    opened = (visits.position == 0) & ((cells.actions >= 0) | ~np.isnan(cells.rewards))
    if layout is None and opened.any():
        raise visits.error(
            visits.first_in_file(opened),
            action_label,
            "has an action or reward at their first visit, so the layout must be given: env.layout=same_row if"
            " a row's action and reward follow its state, or env.layout=previous if they led to it",
        )
    if layout == "same_row" and not opened.any() and (cells.actions >= 0).any():
        raise visits.error(0, action_label, "has no first action, nor has anyone; that is env.layout=previous")
    if layout == "previous" and opened.any():
        notes.append(f"Under env.layout=previous, the action and reward in {opened.sum()} first rows are not used.")
    return int(layout != "same_row")


def _last_visits(
    visits: Visits, cells: _Cells, shift: int, terminal_label: str | None, state_name: str
) -> tuple[IntArray, IntArray]:
    """The positions of each individual's last visit that is not blank, and of their true end, or -1."""
    last = visits.last(cells.measured | ((cells.actions >= 0) & (shift == 0)))
    visits.refuse((visits.position == 0) & (last < 0)[visits.who], state_name, "has a missing value at every visit")
    if terminal_label is None:
        return last, np.full(len(last), -1)
    marks = np.nan_to_num(visits.table.numbers(terminal_label, allow_blank=True))[visits.order]
    visits.refuse((marks != 0) & (marks != 1), terminal_label, "has a mark other than 0 or 1, no or yes, or a blank")
    early = (marks == 1) & (visits.position < last[visits.who])
    visits.refuse(early, terminal_label, "ends here and has later visits; mark only the last one")
    first = np.minimum.reduceat(np.where(marks == 1, visits.position, len(marks)), visits.starts)
    return last, np.where(first < len(marks), first, -1)


def _apply_gaps(
    visits: Visits,
    cells: _Cells,
    last: IntArray,
    end: IntArray,
    time_label: str | None,
    gaps: Gaps,
    notes: list[str],
) -> tuple[IntArray, BoolArray]:
    """Refuse a missed visit, or end the trajectory before it. A blank visit in mid-course is a missed one.

    Returns the last visits, and which are true ends. Who misses visits and only then ends has dropped out: to end
    them at their last visit would give the visits between a reward of zero.
    """
    position, ended = visits.position, (end >= 0) & (end <= last + 1)
    used = position <= last[visits.who]
    skips = np.zeros(len(used), dtype=bool)
    if time_label is not None and gaps != "ignore":
        if (found := after_gaps(visits.who, visits.times)) is None:
            notes.append("The visits keep no common schedule; each counts as one step, however long after the last.")
        else:
            skips = found & used
            ended &= (end == last) | ~found[visits.starts + end]
        if gaps == "refuse" and skips.any():
            visit = int(skips.argmax())
            between = f"{visits.cell(visit - 1, time_label)} and {visits.cell(visit, time_label)}"
            remedy = "add it, or write env.gaps=cut to stop there, or env.gaps=ignore if none was due"
            raise visits.error(visit, time_label, f"has a gap: a visit is missing between {between}; {remedy}")
    if gaps != "cut":
        return last, ended
    broken = skips | (used & (position > 0) & ~cells.measured)
    kept = np.minimum.reduceat(np.where(broken, position - 1, last[visits.who]), visits.starts)
    if cut := int((kept < last).sum()):
        notes.append(f"{cut} trajectories are cut at a missed visit, which leaves out {(last - kept).sum()} rows.")
    return kept, ended & (kept == last)


def _outlier(visits: Visits, name: str, column: FloatArray, used: BoolArray) -> Iterator[str]:
    """Point to a number such as 9999, which one least-squares fit would follow at the cost of all the others."""
    if used.any():
        low, high = np.quantile(column[used], [0.05, 0.95])
        if high > low and (far := used & (np.abs(column - (low + high) / 2) > 15 * (high - low))).any():
            visit = visits.first_in_file(far)
            problem = f"has {column[visit]:g}, where most values lie from {low:.3g} to {high:.3g}. It is used as it is"
            yield f"{visits.error(visit, name, problem)}; check that it is no typing error or code for a missing value."


def _levels(
    visits: Visits, z_names: Sequence[str], used: BoolArray, coding: Coding | None
) -> tuple[IntArray, FloatArray, tuple[tuple[str, ...], ...]]:
    """Each individual's level, and the levels as numbers and as labels."""
    codes, labels = [], []
    for name in z_names:
        column, written = visits.table.labels(name, allow_blank=True)
        column = column[visits.order]
        visits.refuse(used & (column < 0), name, "has a missing value; give the attribute in every row")
        if (changed := (column >= 0) & (column != column[visits.starts][visits.who])).any():
            visit = visits.first_in_file(changed)
            first = visits.starts[visits.who[visit]]
            change = f"changes from {visits.cell(first, name)} in row {visits.row(first)} to {visits.cell(visit, name)}"
            raise visits.error(visit, name, f"{change}; a sensitive attribute must be fixed in time")
        codes.append(column[visits.starts])
        labels.append(written)
    combinations, example, level = np.unique(np.column_stack(codes), axis=0, return_index=True, return_inverse=True)
    found = tuple(tuple(names[code] for names, code in zip(labels, row, strict=True)) for row in combinations)
    if coding is not None:
        for own, individual in zip(found, example, strict=True):
            if own not in coding.level_labels:
                unseen = [all(known[j] != label for known in coding.level_labels) for j, label in enumerate(own)]
                known = "; ".join(map(", ".join, coding.level_labels))
                problem = f"has the unseen level {', '.join(own)!r:.60}; the policy was learned on {known:.200}"
                raise visits.error(visits.starts[individual], z_names[int(np.argmax(unseen))], problem)
        return np.array([coding.level_labels.index(own) for own in found])[level], coding.levels, coding.level_labels
    if len(found) > MOST_LEVELS:
        widest = z_names[int(np.argmax([len(written) for written in labels]))]
        problem = f"has one of {len(found)} levels, and at most {MOST_LEVELS} are supported; group them into bands"
        raise visits.error(0, widest, problem)
    values = np.column_stack([attribute_values(names)[row] for names, row in zip(labels, combinations.T, strict=True)])
    order = np.lexsort(values.T[::-1])
    return np.argsort(order)[level], values[order], tuple(found[index] for index in order)


def _actions(
    visits: Visits, cells: _Cells, used: BoolArray, column: str, coding: Coding | None
) -> tuple[IntArray, tuple[str, ...]]:
    """Each visit's action as 0, 1, ..., and their labels."""
    taken = [cells.action_labels[code] for code in np.flatnonzero(np.bincount(cells.actions[used]))]
    if coding is None and len(taken) > MOST_ACTIONS:
        visits.refuse(used, column, f"has one of {len(taken)} actions, and at most {MOST_ACTIONS} are supported")
    if coding is None and not any(isinstance(as_cell(label), str) for label in taken):
        taken.sort(key=float)
    labels = tuple(taken) if coding is None else coding.actions
    codes = np.array([labels.index(label) if label in labels else -1 for label in [*cells.action_labels, None]])
    visits.refuse(used & (codes[cells.actions] < 0), column, f"has an unseen action; the policy knows {labels!s:.200}")
    return codes[cells.actions], labels
