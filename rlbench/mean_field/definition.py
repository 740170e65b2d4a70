"""What defines a game: its sizes, its first population, and the forms that its rewards and transitions can take."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rlbench.core.memory import require_memory
from rlbench.mean_field.arrays import Array, is_tensor, namespace, to_numpy

Time: TypeAlias = Any  # an int, or a NumPy array of ints that broadcasts against the leading axes of L

# A solver holds its first, best and latest iterates with their action values, and arrays of its own.
_ARRAYS_HELD = 32
_KERNEL_BYTES = 10 * 16  # each iterate that is held has its own successors and probabilities, if the crowd moves them


class Successors(NamedTuple):
    """A sparse kernel: where each state and action can lead, and how likely that is.

    Both arrays have shape (K,) + S + A, or broadcast to it: the next state comes first, as in a dense kernel.
    `states` holds flat, row-major state numbers. Successors that coincide add up.
    """

    states: Array
    probabilities: Array


@dataclass(eq=False)
class Definition:
    """The attributes of an `Environment`."""

    T: int
    S: tuple[int, ...]
    A: tuple[int, ...]
    mu0: Array
    r_max: float
    reward_fn: Callable[..., Any]
    transition_fn: Callable[..., Any] | Successors
    reward_bounds: tuple[float, float] | None = None


class _Closures:
    """Lets a built-in game go to another process, though `pickle` alone refuses its local functions."""

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _rebuild, (type(self), cloudpickle.dumps(vars(self)))


def _rebuild(kind: type, fields: bytes) -> Any:
    return kind(**pickle.loads(fields))


@dataclass(frozen=True)
class FlatReward(_Closures):
    """A built-in reward, written once for NumPy and torch and for any leading axes.

    `function(t, mu, L)` takes the state distribution (..., n) and the mean field (..., n, m), and gives (..., n, m).
    `bounds(share)` gives the range of the reward of a player whose own state holds at least that share of the crowd.
    """

    function: Callable[[Time, Array, Array], Array]
    bounds: Callable[[float], tuple[float, float]]

    def __call__(self, env: Definition, t: int, L_t: Array) -> Array:
        L = _flatten(env, L_t)
        return _like(self.function(t, L.sum(-1), L).reshape(env.S + env.A), L_t)


@dataclass(frozen=True)
class FlatKernel(_Closures):
    """A built-in kernel: fixed (K, n, m) `Successors`, or a function of (t, mu, L) that gives (..., K, n, m) ones.

    States are always NumPy arrays, and an array that does not depend on the population may lack the leading axes.
    """

    source: Successors | Callable[[Time, Array, Array], Successors]

    def __call__(self, env: Definition, t: int, L_t: Array) -> Array:
        """The dense kernel, of shape S + S + A."""
        L = _flatten(env, L_t)
        return dense(self.source if isinstance(self.source, Successors) else self.source(t, L.sum(-1), L), env, L_t)


def dense(kernel: Successors, env: Definition, like: Array) -> Array:
    """Spread (K, n, m) successor lists over an array of shape S + S + A."""
    _, n, m = kernel.states.shape
    require_memory(16 * n * n * m, f"a dense kernel of {n:,} states", "the solvers never need one")
    cells = (kernel.states * (n * m) + np.arange(n * m).reshape(n, m)).ravel()
    chances = kernel.probabilities.ravel()
    if is_tensor(chances):
        torch = namespace(chances)
        spread = chances.new_zeros(n * n * m).index_add(0, torch.asarray(cells), chances)
    else:
        spread = np.bincount(cells, chances, n * n * m)
    return _like(spread.reshape(env.S + env.S + env.A), like)


def require_room(T: int, S: tuple[int, ...], A: tuple[int, ...], kernel_entries: int = 0) -> None:
    """Refuse a game that cannot be solved in memory. `kernel_entries` are those kept for each state and action."""
    n, m = math.prod(S), math.prod(A)
    what = f"a game of {n:,} states, {m:,} actions and T={T:,}"
    require_memory(n * m * (8 * _ARRAYS_HELD * (T + 1) + _KERNEL_BYTES * kernel_entries), what, "choose smaller sizes")


def _flatten(env: Definition, L_t: Array) -> Array:
    L = L_t.double() if is_tensor(L_t) else np.asarray(L_t, np.float64)
    return L.reshape(math.prod(env.S), math.prod(env.A))


def _like(array: Array, like: Array) -> Array:
    return namespace(like).as_tensor(array, dtype=like.dtype) if is_tensor(like) else to_numpy(array)
