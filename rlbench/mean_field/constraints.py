"""The linear constraints B x = b on a mean field x, for a kernel that is held still.

Row (t, s) says that the mass there is what flows in: Σ_a x_t(s, a) − Σ x_{t−1} P_{t−1}(s), which is mu0(s) at t = 0
and 0 later. Kernels are laid out as in passes.py.
"""

from typing import Any

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.types import FloatArray, IntArray
from rlbench.mean_field import parts
from rlbench.mean_field.definition import Successors
from rlbench.mean_field.game import Game


def kernel_at(game: Game, L: FloatArray) -> Successors:
    """The kernels that a crowd L would meet, whether or not it is the flow of a policy."""
    if game.stacked:
        return game.stacked
    if game.T == 0:
        return Successors(np.zeros((1, 1, game.n, game.m), np.int64), np.ones((1, 1, game.n, game.m)))
    states, chances = game.transition(game.times[:-1], L[:-1].sum(-1), L[:-1])
    shape = (game.T, *states.shape[-3:])
    return Successors(parts.full(states, shape), parts.full(chances, shape))


def matrix(kernel: Successors, shape: tuple[int, int, int]) -> Any:
    """B as a sparse matrix."""
    from scipy import sparse

    steps, n, m = shape
    columns = np.arange(steps * n * m).reshape(steps, 1, n, m)
    arrivals = kernel.states + n * np.arange(1, steps)[:, None, None, None]
    rows, sources, chances = np.broadcast_arrays(arrivals, columns[:-1], kernel.probabilities)
    entries = np.concatenate([np.ones(columns.size), -chances], axis=None)
    places = np.concatenate([columns // m, rows], axis=None), np.concatenate([columns, sources], axis=None)
    return sparse.csr_array((entries, places), shape=(steps * n, columns.size))


def narrow_order(kernel: Successors, shape: tuple[int, int, int]) -> IntArray:
    """A place for each row (t, s) that keeps B Bᵀ close to its diagonal: by time, or by Cuthill-McKee if better."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    by_time = np.arange(shape[0] * shape[1]).reshape(shape[:2])
    if shape[1] <= 2 * kernel.states.shape[1]:  # nearly dense
        return by_time
    links = abs(matrix(kernel, shape))
    by_links = np.argsort(reverse_cuthill_mckee((links @ links.T).tocsr(), symmetric_mode=True)).reshape(shape[:2])
    return min(by_time, by_links, key=lambda order: bandwidth(kernel.states, order))


@compiled
def bandwidth(states: IntArray, order: IntArray) -> int:
    """How far from the diagonal B Bᵀ reaches, with its rows in this order."""
    widest = 0
    for t in range(len(order) - 1):
        when = min(t, len(states) - 1)
        for s in range(states.shape[2]):
            for a in range(states.shape[3]):
                first = last = order[t, s]
                for k in range(states.shape[1]):
                    place = order[t + 1, states[when, k, s, a]]
                    first, last = min(first, place), max(last, place)
                widest = max(widest, last - first)
    return widest


@compiled
def net_outflow(states: IntArray, probabilities: FloatArray, x: FloatArray, result: FloatArray) -> None:
    """B x, of shape (T + 1, n)."""
    steps, n, m = x.shape
    result[:] = 0.0
    for t in range(steps):
        when = min(t, len(states) - 1)
        for s in range(n):
            for a in range(m):
                if x[t, s, a] != 0:
                    result[t, s] += x[t, s, a]
                    for k in range(states.shape[1] if t < steps - 1 else 0):
                        result[t + 1, np.uint64(states[when, k, s, a])] -= x[t, s, a] * probabilities[when, k, s, a]


@compiled
def value_drop(states: IntArray, probabilities: FloatArray, values: FloatArray, result: FloatArray) -> None:
    """Bᵀ values, of shape (T + 1, n, m): the value of a state less the mean value of an action's successors."""
    steps, n, m = result.shape
    for t in range(steps):
        when = min(t, len(states) - 1)
        for s in range(n):
            for a in range(m):
                drop = values[t, s]
                for k in range(states.shape[1] if t < steps - 1 else 0):
                    drop -= probabilities[when, k, s, a] * values[t + 1, np.uint64(states[when, k, s, a])]
                result[t, s, a] = drop


@compiled
def add_gram(
    states: IntArray, probabilities: FloatArray, weights: FloatArray, order: IntArray, band: FloatArray
) -> None:
    """Add B diag(weights) Bᵀ to `band`, whose [j, i − j] is the entry (i, j) for i ≥ j."""
    steps, n, m = weights.shape
    places, entries = np.empty(states.shape[1] + 1, np.int64), np.empty(states.shape[1] + 1)
    for t in range(steps):
        when, successors = min(t, len(states) - 1), states.shape[1] if t < steps - 1 else 0
        for s in range(n):
            for a in range(m):
                weight = weights[t, s, a]
                if weight > 0:
                    places[0], entries[0] = order[t, s], 1.0
                    for k in range(successors):
                        places[k + 1] = order[t + 1, states[when, k, s, a]]
                        entries[k + 1] = -probabilities[when, k, s, a]
                    for j in range(successors + 1):
                        for i in range(successors + 1):
                            if places[i] >= places[j]:
                                band[places[j], places[i] - places[j]] += weight * entries[i] * entries[j]
