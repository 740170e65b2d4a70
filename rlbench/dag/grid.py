"""The hypergrid as a graph: Bengio et al. (2021), "Flow Network based Generative Models"."""

import functools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from rlbench.core.types import BoolArray, IntArray, NonNegativeFloat, PositiveFloat, PositiveInt
from rlbench.core.validation import checked
from rlbench.dag import passes
from rlbench.dag.graph import Graph, require_graph_memory

Side = Annotated[int, Ge(2)]


def outer_and_band(side: int) -> tuple[BoolArray, BoolArray]:
    """For each value x of a coordinate, with a = |x / (side - 1) - 1/2|: is a > 0.25, and is 0.3 < a < 0.4?"""
    # In integers, because rounding makes the reward lopsided where a value lies on a boundary.
    m = side - 1
    k = np.abs(2 * np.arange(side) - m)
    return 2 * k > m, (3 * m < 5 * k) & (5 * k < 4 * m)


class _Cells(Sequence[str]):
    """Labels such as 1_6, made on demand."""

    def __init__(self, shape: tuple[int, ...]):
        self.shape = shape

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, state: Any) -> Any:
        return "_".join(map(str, np.unravel_index(range(len(self))[state], self.shape)))


class Grid(Graph):
    """The cells of {0..H-1}^D in row-major order. Action d adds 1 to coordinate d, and action D stops."""

    def __init__(self, D: int, H: int):
        self.D, self.H, self.shape = D, H, (H,) * D
        offsets, targets = np.zeros(H**D + 1, np.int64), np.empty(H**D + D * (H - 1) * H ** (D - 1), np.int64)
        passes.fill_grid(D, H, offsets, targets)
        super().__init__(offsets, targets, labels=_Cells(self.shape))

    def everywhere(self, holds: BoolArray) -> BoolArray:
        """For each cell, whether all its coordinates have a property."""
        return functools.reduce(np.logical_and.outer, [holds] * self.D).ravel()

    def coordinates(self, states: Any) -> IntArray:
        return np.stack(np.unravel_index(states, self.shape), axis=-1)

    def modes(self) -> IntArray:
        """A mode is one of the 2^D regions whose coordinates all lie in the band."""
        cells = np.flatnonzero(self.everywhere(outer_and_band(self.H)[1]))
        modes = np.full(self.n_states, -1)
        modes[cells] = (2 * self.coordinates(cells) >= self.H) @ 2 ** np.arange(self.D)
        return modes

    def index(self, name: object) -> int | None:
        parts = [str(part) for part in name] if isinstance(name, list | tuple) else str(name).split("_")
        if len(parts) != self.D or not all(part.isdecimal() and int(part) < self.H for part in parts):
            return None
        return int(np.ravel_multi_index([int(part) for part in parts], self.shape))

    def names(self, states: IntArray) -> np.ndarray:
        distinct, positions = np.unique(states, return_inverse=True)
        return np.array(["_".join(map(str, cell)) for cell in self.coordinates(distinct).tolist()], object)[positions]

    @cached_property
    def slots(self) -> IntArray:
        # A move along axis d adds H^(D - 1 - d) to the index.
        slots = self.D - 1 - np.searchsorted(self.H ** np.arange(self.D), self.targets - self.origins)
        slots[self.stop_edges] = self.D
        return slots

    @cached_property
    def backward_slots(self) -> IntArray:
        return self.slots % self.D

    @cached_property
    def features(self) -> IntArray:
        return self.coordinates(np.arange(self.n_states)) + self.H * np.arange(self.D)

    @property
    def n_features(self) -> int:
        return self.D * self.H

    @cached_property
    def structure(self) -> dict[str, Any]:
        return {"graph": f"hypergrid {self.D}x{self.H}"}


@checked
def hypergrid(
    D: PositiveInt = 2, H: Side = 8, R0: PositiveFloat = 0.1, R1: NonNegativeFloat = 0.5, R2: NonNegativeFloat = 2.0
) -> Grid:
    """The grid with reward R0, plus R1 in its outer corners, plus R2 in a band within them."""
    n_edges = math.exp(min(min(D, 1000) * math.log(H) + math.log(D + 1), 690))
    require_graph_memory(n_edges, f"a hypergrid of {H}^{D} states", "lower D or H")
    grid = Grid(D, H)
    outer, band = outer_and_band(H)
    return grid.with_rewards(R0 + R1 * grid.everywhere(outer) + R2 * grid.everywhere(band))
