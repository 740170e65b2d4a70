"""What the numbers in the arrays stand for, and the long table that shows them by name again."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray, IntArray
from rlbench.counterfactual.batch import Batch, level_indices


def label_of(number: float) -> str:
    return str(int(number)) if float(number).is_integer() else repr(float(number))


def as_cell(label: str) -> str | int | float:
    """A label that is a number in its plainest spelling is that number; 007 stays text."""
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(label)) and label_of(number) == label:
            return int(number) if number.is_integer() else number
    return label


def attribute_values(labels: Sequence[str]) -> FloatArray:
    """How a policy sees an attribute: as its numbers, or else as 0, 1, ... in the order of its labels."""
    cells = [as_cell(label) for label in labels]
    return np.array(range(len(cells)) if any(isinstance(cell, str) for cell in cells) else cells, dtype=np.float64)


@dataclass(frozen=True)
class Coding:
    """The names that are fixed when a model or policy is fitted."""

    z_names: tuple[str, ...]
    state_names: tuple[str, ...]
    levels: FloatArray  # (L, zdim), in lexicographic order
    level_labels: tuple[tuple[str, ...], ...]  # the same, as written
    actions: tuple[str, ...]  # action k is written actions[k]

    @classmethod
    def numbered(cls, levels: FloatArray, state_dim: int, num_actions: int) -> "Coding":
        labels = tuple(tuple(map(label_of, level)) for level in levels)
        actions = tuple(map(str, range(num_actions)))
        return cls(numbered("z", levels.shape[1]), numbered("state", state_dim), levels, labels, actions)

    def level_name(self, index: int) -> str:
        return ", ".join(f"{name}={label}" for name, label in zip(self.z_names, self.level_labels[index], strict=True))

    def require_columns(self, z_names: Sequence[str], state_names: Sequence[str]) -> None:
        """Columns may be renamed, but not left out or swapped."""
        for own, given in ((self.z_names, z_names), (self.state_names, state_names)):
            first, second = [name.casefold() for name in own], [name.casefold() for name in given]
            if len(first) != len(second) or any(a != b and a in second for a, b in zip(first, second, strict=True)):
                raise ConfigError(
                    f"the policy was learned on the columns {list(own)}, in that order; got {list(given)}"
                )

    def require_same(self, other: "Coding") -> None:
        """Refuse to judge a policy, whose coding this is, where the levels or the actions are others."""
        self.require_columns(other.z_names, other.state_names)
        levels = ["; ".join(map(", ".join, coding.level_labels)) for coding in (self, other)]
        for what, (own, here) in {"levels": levels, "actions": ["; ".join(c.actions) for c in (self, other)]}.items():
            if own != here:
                raise ConfigError(f"the policy does not fit: its {what} are {own:.200}, and here they are {here:.200}")

    def require_individuals(self, batch: Batch, least: int, purpose: str) -> None:
        counts = np.bincount(level_indices(self.levels, batch.zs)[batch.recorded > 0], minlength=len(self.levels))
        if counts.min() < least:
            raise ConfigError(
                f"{purpose} needs {least} or more individuals with a second visit in each level, and"
                f" {self.level_name(int(counts.argmin()))} has {counts.min()}; add individuals or merge levels"
            )


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}{index + 1}" for index in range(count))


def _cells(labels: Sequence[str]) -> np.ndarray:
    return np.array([*map(as_cell, labels), None], dtype=object)  # so that the code -1 is an empty cell


def long_table(coding: Coding, ids: np.ndarray, batch: Batch, **extra: IntArray) -> dict[str, Any]:
    """One row for each individual and time, holding X_t with A_{t-1} and R_{t-1}.

    `extra` are further columns of actions, (N, T + 1), each chosen at its row's state.
    """
    who, when = np.nonzero(np.arange(batch.horizon + 1) <= batch.lengths[:, None])
    level, actions = level_indices(coding.levels, batch.zs)[who], _cells(coding.actions)
    columns: dict[str, Any] = {"ID": ids[who], "timestamp": when + 1}
    for name, labels in zip(numbered("z", len(coding.z_names)), zip(*coding.level_labels, strict=True), strict=True):
        columns[name] = _cells(labels)[level]
    columns["action"] = actions[np.insert(batch.actions, 0, -1, axis=1)[who, when]]
    columns["reward"] = np.insert(batch.rewards, 0, np.nan, axis=1)[who, when]
    states = batch.padded_states(batch.states)[who, when].T
    columns |= zip(numbered("state", len(states)), states, strict=True)
    over = batch.terminated[who] & (when == batch.lengths[who])
    columns |= {name: actions[np.where(over, -1, chosen[who, when])] for name, chosen in extra.items()}
    return columns | {"terminal": over}


def stack_worlds(tables: Sequence[dict[str, Any]], own_level: IntArray, lengths: IntArray) -> dict[str, Any]:
    """Join the long tables of all worlds, keeping each individual's rows together."""
    who = np.arange(len(lengths)).repeat(lengths + 1)
    order = np.argsort(np.tile(who, len(tables)), kind="stable")
    marked = [table | {"factual": own_level[who] == index} for index, table in enumerate(tables)]
    return {name: np.concatenate([table[name] for table in marked])[order] for name in marked[0]}
