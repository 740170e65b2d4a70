"""Loops over a graph's edges. They run as plain Python on a small graph, where starting numba would cost more.

The edges of state s are `offsets[s]:offsets[s + 1]`. Stop edges lead to a sink, whose index is the number of states.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlbench.core.types import FloatArray, IntArray

MOST_INTERPRETED = 2000  # entries in the longest argument


def _compiled_when_large(loop: Callable[..., Any]) -> Callable[..., Any]:
    @functools.cache
    def fast() -> Callable[..., Any]:
        from rlbench.core.compiled import compiled

        return compiled(loop)

    @functools.wraps(loop)
    def run(*arguments: Any) -> Any:
        size = max(len(argument) for argument in arguments if isinstance(argument, np.ndarray))
        return (fast() if size > MOST_INTERPRETED else loop)(*arguments)

    return run


@_compiled_when_large
def fill_grid(D: int, H: int, offsets: IntArray, targets: IntArray) -> None:
    """Write the edges of the hypergrid, whose cells are numbered in row-major order."""
    cell, used = np.zeros(D, np.int64), 0  # the last coordinate first
    for state in range(len(offsets) - 1):
        stride, carry = 1, True
        for axis in range(D):
            can_move = cell[axis] < H - 1
            if can_move:
                targets[used] = state + stride
                used += 1
            if carry:
                cell[axis], carry = (cell[axis] + 1, False) if can_move else (0, True)
            stride *= H
        targets[used] = len(offsets) - 1
        offsets[state + 1] = used = used + 1


@_compiled_when_large
def topological_order(offsets: IntArray, targets: IntArray, n_parents: IntArray, source: int) -> IntArray:
    """Kahn's algorithm. States on or behind a cycle are left out."""
    waiting = n_parents.copy()
    sink = len(offsets) - 1
    order = np.empty(sink, np.int64)
    order[0], head, tail = source, 0, 1
    while head < tail:
        state = order[head]
        head += 1
        for child in targets[offsets[state] : offsets[state + 1]]:
            waiting[child] -= 1
            if waiting[child] == 0 and child != sink:
                order[tail] = child
                tail += 1
    return order[:tail]


@_compiled_when_large
def depths(offsets: IntArray, targets: IntArray, order: IntArray) -> IntArray:
    """The number of edges on the longest path to each state, and to the sink."""
    depth = np.zeros(len(offsets), np.int64)
    for state in order:
        for child in targets[offsets[state] : offsets[state + 1]]:
            depth[child] = max(depth[child], depth[state] + 1)
    return depth


@_compiled_when_large
def log_sums_from_source(offsets: IntArray, targets: IntArray, order: IntArray, log_weights: FloatArray) -> FloatArray:
    """For each state and the sink, log Σ over paths from the source of the product of the edges' weights."""
    # Each sum is held as exp(peak) * scaled, so that it neither overflows nor underflows.
    peak = np.full(len(offsets), -np.inf)
    scaled = np.ones(len(offsets))
    peak[order[0]] = 0.0
    for state in order:
        peak[state] += math.log(scaled[state])
        for edge in range(offsets[state], offsets[state + 1]):
            child, term = targets[edge], peak[state] + log_weights[edge]
            if term > peak[child]:
                scaled[child] = scaled[child] * math.exp(peak[child] - term) + 1.0
                peak[child] = term
            elif term > -np.inf:
                scaled[child] += math.exp(term - peak[child])
    peak[-1] += math.log(scaled[-1])
    return peak


@_compiled_when_large
def normalise_towards_sink(
    offsets: IntArray, targets: IntArray, order: IntArray, log_weights: FloatArray
) -> FloatArray:
    """For each state, log Σ over paths to the sink of the product of the edges' finite weights.

    Each weight is overwritten by the logarithm of its edge's share in the sum of the state that it leaves.
    """
    sums = np.zeros(len(offsets))
    for state in order[::-1]:
        edges = range(offsets[state], offsets[state + 1])
        peak, scaled = -np.inf, 0.0
        for edge in edges:
            log_weights[edge] += sums[targets[edge]]
            peak = max(peak, log_weights[edge])
        for edge in edges:
            log_weights[edge] -= peak
            scaled += math.exp(log_weights[edge])
        excess = math.log(scaled)
        for edge in edges:
            log_weights[edge] -= excess
        sums[state] = peak + excess
    return sums[:-1]


@_compiled_when_large
def cumulative_shares(offsets: IntArray, weights: FloatArray) -> FloatArray:
    """Running sums over each state's edges, scaled to end at exactly 1 so that a draw leaves no remainder."""
    sums = np.empty(len(weights))
    for state in range(len(offsets) - 1):
        total = 0.0
        for edge in range(offsets[state], offsets[state + 1]):
            total += weights[edge]
            sums[edge] = total
        for edge in range(offsets[state], offsets[state + 1]):
            sums[edge] /= total
    return sums


@_compiled_when_large
def walk(
    offsets: IntArray,
    targets: IntArray,
    cumulative: FloatArray,
    source: int,
    n_walks: int,
    rng: np.random.Generator,
    edges: IntArray,
) -> int:
    """Write the edges of walks from the source to the sink, one after another, and return their number."""
    used = 0
    for _ in range(n_walks):
        state = source
        while state != len(offsets) - 1:
            draw, low, high = rng.random(), offsets[state], offsets[state + 1] - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if cumulative[middle] > draw else (middle + 1, high)
            edges[used], state = low, targets[low]
            used += 1
    return used
