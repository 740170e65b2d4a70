"""Pieces that several built-in games share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray, IntArray
from rlbench.mean_field.arrays import Array, distributions, each_action, namespace, real_array
from rlbench.mean_field.definition import FlatKernel, FlatReward, Successors, Time


def first_population(mu0: Any, S: tuple[int, ...]) -> FloatArray:
    """Read "uniform", an array of shape S, or a flat row-major list."""
    n = math.prod(S)
    if isinstance(mu0, str):
        if mu0 != "uniform":
            raise ConfigError(f"mu0 must be 'uniform' or a list of {n} probabilities, got {mu0!r}")
        return np.full(S, 1 / n)
    array = real_array(mu0, "mu0")
    return distributions(array.reshape(S) if array.shape == (n,) else array, (), S, "mu0").reshape(S)


def one_each(values: float | tuple[float, ...], count: int, name: str, counted: str) -> FloatArray:
    """Read one number for all, or one number each."""
    if isinstance(values, tuple) and len(values) != count:
        raise ConfigError(f"{name} must be one number or a list of {counted}={count} numbers, got {len(values)}")
    return np.full(count, values, dtype=np.float64)


def random_words(seed: int, count: int) -> IntArray:
    """The 32-bit Mersenne Twister words that MFGLib's games are drawn from, by a private generator."""
    return np.random.RandomState(seed).randint(0, 2**32, count, dtype=np.uint64).astype(np.int64)


def full(array: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Broadcast into an array of its own, as the compiled passes need."""
    return np.array(np.broadcast_to(array, shape), order="C")


def fixed_kernel(states: IntArray, chances: Any = (1.0,)) -> FlatKernel:
    """A kernel whose k-th successor, of (K, n, m), always has probability `chances[k]`."""
    return FlatKernel(Successors(full(states, states.shape), full(np.reshape(chances, (-1, 1, 1)), states.shape)))


def any_state(n: int, m: int) -> IntArray:
    """The successors of a dense kernel."""
    return full(np.arange(n)[:, None, None], (n, n, m))


def crowd_averse(table: FloatArray, T: int, crowding: Callable[[Array], Array]) -> FlatReward:
    """The reward table[t, s, a] − crowding(μ_t(s)), for a monotone `crowding`."""
    table = full(table, (T + 1, *table.shape[-2:]))

    def reward(t: Time, mu: Array, L: Array) -> Array:
        return namespace(L).asarray(table[t]) - each_action(crowding(mu), L.shape[-1])

    def bounds(share: float) -> tuple[float, float]:
        costs = crowding(np.array([share, 1.0]))
        return table.min() - costs.max(), table.max() - costs.min()

    return FlatReward(reward, bounds)


def linear_in_states(payoffs: FloatArray, m: int) -> FlatReward:
    """The reward Σ_j payoffs[s, j] μ_t(j), whatever the action."""

    def reward(t: Time, mu: Array, L: Array) -> Array:
        return each_action(mu @ namespace(L).asarray(payoffs.T), m)

    return FlatReward(reward, lambda share: (payoffs.min(), payoffs.max()))
