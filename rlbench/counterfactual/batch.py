"""Trajectories as checked arrays, the levels of the sensitive attribute, and splits by individual."""

import functools
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray

NO_ACTION = -1  # pads the actions of a short trajectory; its states and rewards are padded with NaN
MOST_LEVELS = 64


def as_floats(values: Any, name: str, shape: tuple[int | str, ...], finite: bool = True) -> FloatArray:
    """Check an array-like against a shape whose free axes are given by name. (N, 1) passes for (N,)."""
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise ConfigError(f"{name} must be numbers in an array of shape {_show(shape)}, got {values!r:.60}") from None
    if len(shape) == 1 and array.shape[1:] == (1,):
        array = array[:, 0]
    if array.shape != shape and (
        array.ndim != len(shape) or any(isinstance(w, int) and w != n for w, n in zip(shape, array.shape, strict=True))
    ):
        raise ConfigError(f"{name} must have shape {_show(shape)}, got {array.shape}")
    if finite and np.count_nonzero(np.isfinite(array)) < array.size:
        _refuse_first(~np.isfinite(array), array, name, "every value must be a finite number")
    return array


def _show(shape: tuple[int | str, ...]) -> str:
    return str(shape).replace("'", "")


def as_actions(values: Any, name: str, shape: tuple[int | str, ...], num_actions: int | None = None) -> IntArray:
    """Check that actions are whole numbers from 0, below `num_actions` if that is known."""
    limit = num_actions or 2**31
    if isinstance(values, np.ndarray) and values.dtype.kind in "biu" and values.shape == shape and values.size:
        actions = values.astype(np.int64, copy=False)
        if actions.view(np.uint64).max() < limit:  # a negative number is huge when unsigned
            return actions
    array = as_floats(values, name, shape)
    if (wrong := (array != np.floor(array)) | (array < 0) | (array >= limit)).any():
        last = f" to {num_actions - 1}" if num_actions else ""
        _refuse_first(wrong, array, name, f"actions are whole numbers from 0{last}")
    return array.astype(np.int64)


def _refuse_first(wrong: BoolArray, array: FloatArray, name: str, rule: str) -> None:
    where = np.argwhere(wrong)[0].tolist()
    raise ConfigError(f"{name}{where} is {array[tuple(where)]:g}; {rule}")


def distinct_levels(zs: FloatArray) -> FloatArray:
    """The distinct rows of `zs`, in lexicographic order."""
    ordered = zs[np.lexsort(zs.T[::-1])]
    levels = ordered[np.diff(ordered, axis=0, prepend=np.nan).any(axis=1)]
    if len(levels) > MOST_LEVELS:
        raise ConfigError(
            f"the sensitive attributes have {len(levels)} levels and at most {MOST_LEVELS} are supported;"
            " group a continuous attribute into bands"
        )
    return levels


def level_indices(levels: FloatArray, zs: FloatArray) -> IntArray:
    """The row of `levels` that each individual has. An unseen level is refused."""
    index = np.full(len(zs), -1)
    for row, level in enumerate(levels):
        index += (row + 1) * functools.reduce(np.logical_and, map(np.equal, zs.T, level))
    if (index < 0).any():
        first = int(index.argmin())
        raise ConfigError(f"z[{first}] is {zs[first].tolist()}, an unseen level; the levels are {levels.tolist()}")
    return index


def indicator_columns(values: FloatArray) -> FloatArray:
    """Encode each column of (n, k) categories as 0/1 columns: one for two values, else one for each value."""
    kinds = [np.unique(column) for column in values.T]
    flags = [column[:, None] == kind[len(kind) == 2 :] for column, kind in zip(values.T, kinds, strict=True)]
    return np.hstack(flags).astype(np.float64)


def deal(strata: IntArray, groups: int, rng: np.random.Generator) -> IntArray:
    """Shuffle individuals into equal groups that each get their share of every stratum."""
    shuffled = rng.permutation(len(strata))
    group = np.empty(len(strata), dtype=np.int64)
    group[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % groups
    return group


@dataclass(frozen=True)
class Batch:
    """N trajectories of up to T transitions. Past its length a trajectory repeats its last state, with zeros."""

    zs: FloatArray  # (N, zdim)
    states: FloatArray  # (N, T + 1, d)
    actions: IntArray  # (N, T)
    rewards: FloatArray  # (N, T)
    lengths: IntArray  # transitions of each individual
    terminated: BoolArray  # the last transition is a true end, after which nothing is earned
    recorded: IntArray  # transitions whose next state is known: a true end need not have one

    def __len__(self) -> int:
        return len(self.zs)

    def __getitem__(self, individuals: Any) -> "Batch":
        return Batch(*(getattr(self, field.name)[individuals] for field in fields(self)))

    @property
    def horizon(self) -> int:
        return self.actions.shape[1]

    @property
    def valid(self) -> BoolArray:
        """(N, T): which transitions took place."""
        return np.arange(self.horizon) < self.lengths[:, None]

    @property
    def ends(self) -> BoolArray:
        """(N, T): which transitions are true ends."""
        return self.terminated[:, None] & (np.arange(self.horizon) == self.lengths[:, None] - 1)

    def given(self, num_actions: int) -> BoolArray:
        """(N, K): which actions each individual was ever given."""
        return np.column_stack([((self.actions == action) & self.valid).any(axis=1) for action in range(num_actions)])

    def padded_states(self, states: FloatArray) -> FloatArray:
        return np.where((np.arange(self.horizon + 1) <= self.recorded[:, None])[..., None], states, np.nan)

    def padded_rewards(self, rewards: FloatArray) -> FloatArray:
        return np.where(self.valid, rewards, np.nan)


def as_batch(
    zs: Any, states: Any, actions: Any, rewards: Any = None, num_actions: int | None = None, terminated: Any = None
) -> Batch:
    """Check users' trajectories. Short ones are shorter lists, or padded with NaN states and the action -1."""
    zs = as_floats(zs, "zs", ("N", "zdim"))
    if not (n := len(zs)):
        raise ConfigError("zs holds no individual")
    states = as_floats(_pad(states, np.nan), "states", (n, "T + 1", "d"), finite=False)
    steps = np.arange(states.shape[1])
    shape = (n, len(steps) - 1)
    actions = as_floats(_pad(actions, NO_ACTION), "actions", shape, finite=False)
    padding = ((actions == NO_ACTION) | np.isnan(actions)) & np.isnan(states[:, 1:]).all(axis=2)
    lengths = (~padding * steps[1:]).max(axis=1, initial=0)
    valid = steps[1:] <= lengths[:, None]
    ended = np.zeros(n, dtype=bool) if terminated is None else as_actions(terminated, "terminated", (n,), 2) > 0
    recorded = lengths - (ended & (lengths > 0) & np.isnan(states[np.arange(n), lengths]).all(axis=1))
    states = as_floats(states[np.arange(n)[:, None], np.minimum(steps, recorded[:, None])], "states", states.shape)
    rewards = np.zeros(shape) if rewards is None else as_floats(_pad(rewards, np.nan), "rewards", shape, finite=False)
    actions = as_actions(np.where(valid, actions, 0), "actions", shape, num_actions)
    return Batch(
        zs, states, actions, as_floats(np.where(valid, rewards, 0), "rewards", shape), lengths, ended, recorded
    )


def _pad(rows: Any, fill: float) -> Any:
    """Bring a list of trajectories to one length."""
    if not isinstance(rows, list | tuple) or not all(hasattr(row, "__len__") for row in rows):
        return rows
    longest: Any = max(rows, key=len, default=[])
    if all(len(row) == len(longest) for row in rows):
        return rows
    return [[*row, *[np.full(np.shape(longest[0]), fill)] * (len(longest) - len(row))] for row in rows]
