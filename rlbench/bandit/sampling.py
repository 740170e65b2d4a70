"""The compiled side of reward laws: a row of numbers for each arm, and one function that draws from any row."""

import ctypes
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from rlbench.bandit.draws import Record, branch, exponential, gamma, normal, to_unit, uniform
from rlbench.bandit.jit import c_function, formula, inlined, kernel
from rlbench.core.types import FloatArray

COIN, TABLE, NORMAL, TRUNCATED_NORMAL, CAPPED_EXPONENTIAL, BETA = range(6)

# The meaning of a, b, low and high depends on the kind. A table's entries start at `first`.
LAW = np.dtype(
    [(name, np.int64) for name in ("kind", "first", "entries")]
    + [(name, np.float64) for name in ("a", "b", "low", "high")]
    + [("stream", np.uint64)]
)
# `guide` of entry j is the first entry whose cumulative probability exceeds j / entries.
ENTRY = np.dtype([("value", np.float64), ("cumulative", np.float64), ("guide", np.int64)])

_LAW_BYTES = LAW.itemsize
_Draw = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_size_t, ctypes.c_size_t)
_NEVER_CALLED = _Draw(lambda law, entries: math.nan)


@dataclass(frozen=True)
class Row:
    """One law, as compiled code needs it."""

    kind: int
    a: float = 0.0
    b: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    table: tuple[FloatArray, FloatArray] | None = None  # values and their probabilities


class Sampler:
    """The laws of all the arms."""

    def __init__(self, rows: Sequence[Row]) -> None:
        tables = [np.empty(0, ENTRY) if row.table is None else _entries(*row.table) for row in rows]
        starts = np.cumsum([0, *map(len, tables)])
        self.entries = np.concatenate([table for table in tables if len(table)] or tables[:1])
        self.laws = np.zeros(len(rows), LAW)
        self.laws["first"], self.laws["entries"] = starts[:-1], np.diff(starts)
        for name in ("kind", "a", "b", "low", "high"):
            self.laws[name] = [getattr(row, name) for row in rows]
        self.only_coins = all(row.kind == COIN for row in rows)

    @property
    def draw(self) -> Any:
        """The function for `reward` to call. Coins need none, which spares its compilation."""
        return _NEVER_CALLED if self.only_coins else _draw_function()

    def rewards(self, arm: int, key: Any, start: int, count: int) -> FloatArray:
        """What pulls number `start`, `start + 1`, ... of an arm pay under the arm's key."""
        paid = np.empty(count)
        _fill(self.draw, self.laws[arm : arm + 1].copy(), self.entries, np.uint64(key), start, paid)
        return paid


def _entries(values: FloatArray, probabilities: FloatArray) -> np.ndarray:
    entries = np.empty(len(values), ENTRY)
    cumulative = np.cumsum(probabilities)
    entries["value"], entries["cumulative"] = values, cumulative / cumulative[-1]
    entries["guide"] = np.searchsorted(entries["cumulative"], np.arange(len(values)) / len(values), side="right")
    return entries


@formula
def coin(p: float, bits: Any) -> float:
    return 1.0 if to_unit(bits) < p else 0.0


@inlined
def reward(draw: Any, law: Record, laws_address: Any, arm: int, entries_address: Any, bits: Any) -> float:
    """Turn 64 random bits into a reward. The law's `stream` is overwritten, so each thread needs its own laws."""
    if law.kind == COIN:
        return coin(law.a, bits)
    law.stream = bits
    return draw(laws_address + np.uint64(arm * _LAW_BYTES), entries_address)


@kernel
def _fill(draw: Any, laws: Any, entries: Any, key: Any, start: int, paid: Any) -> None:
    for i in range(len(paid)):
        paid[i] = reward(draw, laws[0], laws.ctypes.data, 0, entries.ctypes.data, branch(key, start + i))


@functools.cache
def _draw_function() -> Any:
    pointers = (numba.types.CPointer(numba.from_dtype(dtype)) for dtype in (LAW, ENTRY))
    return c_function(_draw, numba.float64(*pointers), _Draw)


def _draw(law_pointer: Any, entries_pointer: Any) -> float:
    law = numba.carray(law_pointer, 1)[0]
    if law.kind == TABLE:
        entries = numba.carray(entries_pointer, law.first + law.entries)
        u = uniform(law)
        entry = law.first + entries[law.first + int(u * law.entries)].guide
        while entries[entry].cumulative < u:
            entry += 1
        return entries[entry].value
    if law.kind == NORMAL:
        return law.a + law.b * normal(law)
    if law.kind == CAPPED_EXPONENTIAL:
        return min(law.a * exponential(law), law.high)
    if law.kind == BETA:
        # Gamma(shape) is Gamma(shape + 1)·U^(1/shape). In logarithms, small shapes cannot underflow to 0/0.
        odds = gamma(law, law.b + (law.b < 1)) / gamma(law, law.a + (law.a < 1))
        if min(law.a, law.b) < 1:
            odds *= math.exp((law.a < 1) * exponential(law) / law.a - (law.b < 1) * exponential(law) / law.b)
        return 1 / (1 + odds)
    return min(max(_truncated_normal(law), law.low), law.high)


@inlined
def _truncated_normal(law: Record) -> float:
    """Robert's (1995) exact method, which accepts about half of its proposals or more, however far the tail."""
    edge, scale = (law.low, law.b) if law.a - law.low <= law.high - law.a else (law.high, -law.b)
    start, span = (edge - law.a) / scale, (law.high - law.low) / law.b
    while start < -0.5:
        x = normal(law)
        if start <= x <= start + span:
            return law.a + scale * x
    rate = (start + math.sqrt(start * start + 4)) / 2
    peak, mass = 1 / rate, math.expm1(-rate * span)
    nearest = max(peak - span, 0.0)
    while True:
        x = -math.log1p(mass * uniform(law)) / rate
        if 2 * exponential(law) >= (x - peak) * (x - peak) - nearest * nearest:
            return edge + scale * x
