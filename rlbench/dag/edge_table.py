"""A user's graph from a table with one row per edge."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray, PositiveFloat
from rlbench.core.validation import checked
from rlbench.dag.builders import label_of, label_order
from rlbench.dag.graph import STOP, Graph

if TYPE_CHECKING:
    from rlbench.core.tables import Table


@checked
def read_graph(
    path: Path,
    source: str = "source",
    dest: str = "dest",
    reward: str = "reward",
    log_reward: bool = False,
    reward_floor: PositiveFloat | None = None,
    sheet: str | int | None = None,
) -> Graph:
    """Read a graph whose source is the one state without parents.

    A state terminates in one of two ways: by a row of its own, whose `dest` is blank or -1, or by a reward on
    the rows that lead into it. With `log_reward`, the column holds logarithms.
    """
    from rlbench.core.tables import read_table

    table = read_table(path, {"env.source": source, "env.dest": dest, "env.reward": reward}, sheet=sheet)
    origins, targets, labels = _read_edges(table, source, dest)
    stops, values = targets == STOP, table.numbers(reward, allow_blank=True)
    # Where stops have rows of their own, a 0 on every other row is the reward of a move, and not that of a state.
    if stops.any() and not log_reward and not np.nan_to_num(values[~stops]).any():
        values[~stops] = np.nan
    owners = np.where(stops, origins, targets)
    rewards = _rewards_by_state(table, reward, owners, values, labels)
    if reward_floor is None:
        unpaid = stops & np.isnan(rewards[owners])
        _refuse_row(table, reward, unpaid, owners, labels, "missing reward for terminating state {}")
        message = (
            "the reward of state {} must be positive; leave it blank if it does not terminate, or set reward_floor"
        )
        _refuse_row(table, reward, (values <= 0) & (not log_reward), owners, labels, message)
    _refuse_duplicates(table, dest, origins, targets, labels)
    implied = np.setdiff1d(np.flatnonzero(~np.isnan(rewards)), origins[stops], assume_unique=True)
    try:
        graph = Graph.from_edges(np.append(origins, implied), np.append(targets, np.full(len(implied), STOP)), labels)
        return graph.with_rewards(rewards, log_reward, reward_floor)
    except ConfigError as error:
        raise ConfigError(f"{path.name}: {error}") from None


def _read_edges(table: "Table", source: str, dest: str) -> tuple[IntArray, IntArray, list[int | str]]:
    """Number the states as `connect` does, so that a policy fits the same graph given in either form."""
    # ccc and CCC are different molecules, and a slip of case shows as a dead end or an unreachable state.
    (origins, targets), levels = table.labels([source, dest], allow_blank=True, allow_alike=True)
    names = [label_of(level, source) for level in levels]
    ranked = sorted((code for code, name in enumerate(names) if name != STOP), key=lambda c: label_order(names[c]))
    states = np.full(len(names) + 1, STOP)
    states[ranked] = np.arange(len(ranked))
    if (nowhere := states[origins] == STOP).any():
        raise table.error(int(nowhere.argmax()), source, "an edge needs a state to leave; only dest may be blank or -1")
    return states[origins], states[targets], [names[code] for code in ranked]


def _rewards_by_state(
    table: "Table", column: str, owners: IntArray, values: FloatArray, labels: list[int | str]
) -> FloatArray:
    rows = np.flatnonzero(~np.isnan(values))
    paid, firsts = np.unique(owners[rows], return_index=True)
    rewards = np.full(len(labels), np.nan)
    rewards[paid] = values[rows[firsts]]
    if len(clashes := rows[values[rows] != rewards[owners[rows]]]):
        row, state = clashes[0], owners[clashes[0]]
        earlier = table.rows[rows[firsts[np.searchsorted(paid, state)]]]
        raise table.error(
            row,
            column,
            f"state {labels[state]} has reward {values[row]:g} here and {rewards[state]:g} in row {earlier}; "
            "a reward belongs to the row's dest or, where dest is blank or -1, to its source",
        )
    return rewards


def _refuse_row(
    table: "Table", column: str, faulty: BoolArray, states: IntArray, labels: list[int | str], message: str
) -> None:
    if faulty.any():
        raise table.error(int(faulty.argmax()), column, message.format(labels[states[faulty.argmax()]]))


def _refuse_duplicates(
    table: "Table", column: str, origins: IntArray, targets: IntArray, labels: list[int | str]
) -> None:
    keys = origins * (len(labels) + 1) + targets
    order = np.argsort(keys, kind="stable")
    if len(twice := np.flatnonzero(np.diff(keys[order]) == 0)):
        first, again = order[twice[0] : twice[0] + 2]
        edge = f"{labels[origins[again]]} → {[*labels, 'stop'][targets[again]]}"
        raise table.error(again, column, f"duplicate edge {edge}, as in row {table.rows[first]}; remove one")
