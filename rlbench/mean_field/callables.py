"""Call a user's reward and transition functions, and check every answer."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray, IntArray
from rlbench.mean_field.arrays import SUM_TOLERANCE, Array, is_tensor, namespace, position, real_array, to_numpy
from rlbench.mean_field.definition import Definition, Successors, Time

_ROUNDING = 1e-6  # 1 − p − q can come out this far below 0 in float32


class UserFunctions:
    """A user's functions of one time step, given the flat and batched form of the built-in ones.

    They are called with an array of the kind and dtype of `mu0`, which is theirs to change.
    """

    def __init__(self, env: Definition) -> None:
        self.env = env
        self.n, self.m = math.prod(env.S), math.prod(env.A)
        self.shape = env.S + env.A
        self.torch = namespace(env.mu0) if is_tensor(env.mu0) else None
        self._wrap = self.torch.from_numpy if self.torch else np.asarray
        self.dtype = to_numpy(env.mu0).dtype

    def reward(self, t: Time, mu: Array, L: Array) -> Array:
        if is_tensor(L):
            rewards = [self._tensor(self.env.reward_fn(self.env, *step)) for step in self._tensor_steps(t, L)]
            return namespace(L).stack(rewards).reshape(L.shape)
        result = np.empty(L.shape)
        for row, time, L_t in zip(result.reshape(-1, *self.shape), _times(t, L), self._arguments(L), strict=True):
            answer = real_array(self._call(self.env.reward_fn, "reward_fn", time, L_t), "the result of reward_fn")
            if answer.shape != self.shape:
                raise ConfigError(f"reward_fn must return shape S + A = {self.shape}, got {answer.shape} at t={time}")
            row[...] = answer
        return result

    def transition(self, t: Time, mu: Array, L: Array) -> Successors:
        if is_tensor(L):
            return _stack([self._tensor_kernel(*step) for step in self._tensor_steps(t, L)], L)
        if L.ndim == 2:
            return self._kernel(t, self._wrap(L.astype(self.dtype).reshape(self.shape)))
        return _stack([self._kernel(*step) for step in zip(_times(t, L), self._arguments(L), strict=True)], L)

    def sparse(self, given: Successors, when: str = "") -> Successors:
        """Check a user's successor lists, and return them as (K, n, m) arrays."""
        states = real_array(given.states, "Successors.states")
        chances = real_array(given.probabilities, "Successors.probabilities")
        try:
            shape = np.broadcast_shapes(states.shape, chances.shape, (1, *self.shape))
        except ValueError:
            shape = ()
        if shape[1:] != self.shape or max(states.ndim, chances.ndim) != len(shape) or shape[0] == 0:
            raise ConfigError(
                f"Successors must have shape (K,) + S + A = (K, {str(self.shape)[1:]}, with the K successors first; "
                f"got states {states.shape} and probabilities {chances.shape}{when}"
            )
        if states.dtype.kind not in "iu" or states.min() < 0 or states.max() >= self.n:
            raise ConfigError(
                f"Successors.states must be integers from 0 to {self.n - 1}, "
                f"got {states.dtype} from {states.min()} to {states.max()}{when}"
            )
        flat = Successors(np.empty((shape[0], self.n, self.m), np.int64), np.empty((shape[0], self.n, self.m)))
        flat.states.reshape(shape)[...] = states
        flat.probabilities.reshape(shape)[...] = chances
        if (wrong := _rescale(flat.probabilities)) >= 0:
            raise self._not_a_kernel(flat.probabilities, wrong, "the first axis (the successors)", when)
        return flat

    def _kernel(self, t: int, L_t: Array) -> Successors:
        answer = self._call(self.env.transition_fn, "transition_fn", t, L_t)
        if isinstance(answer, Successors):
            return self.sparse(answer, f" at t={t}")
        matrix = real_array(answer, "the result of transition_fn")
        if matrix.shape != (shape := self.env.S + self.shape):
            raise ConfigError(
                f"transition_fn must return Successors or shape S + S + A = {shape}, with the next state first; "
                f"got {matrix.shape} at t={t}"
            )
        # A float32 kernel stays as it is, since a large one takes longer to widen than to read.
        matrix = np.ascontiguousarray(matrix, None if matrix.dtype == np.float32 else np.float64)
        states, chances, wrong = _successor_lists(matrix.reshape(self.n, self.n, self.m))
        if wrong >= 0:
            axes = "axis 0" if len(self.env.S) == 1 else f"axes 0 to {len(self.env.S) - 1}"
            advice = f"{axes} (the next state comes first, so a softmax needs dim=0)"
            raise self._not_a_kernel(chances, wrong, advice, f" at t={t}")
        return Successors(states, chances)

    def _not_a_kernel(self, chances: FloatArray, pair: int, axes: str, when: str) -> ConfigError:
        s, a = divmod(pair, self.m)
        where = f"for state {position(s, self.env.S)} and action {position(a, self.env.A)}{when}"
        column = chances[:, s, a]
        if not (valid := (column >= 0) & np.isfinite(column)).all():
            return ConfigError(f"transition_fn must give probabilities, got {column[~valid][0]:g} {where}")
        return ConfigError(f"transition_fn must sum to 1 over {axes}, but sums to {column.sum():.8g} {where}")

    def _arguments(self, L: FloatArray) -> Iterator[Array]:
        """A copy of each L_t. They are split by NumPy, which is quicker at it than torch."""
        return map(self._wrap, L.astype(self.dtype).reshape(-1, *self.shape))

    def _call(self, function: Any, name: str, t: int, L_t: Array) -> Any:
        try:
            return function(self.env, t, L_t)
        except Exception as error:
            hint = "; for torch functions, make mu0 a tensor" * (self.torch is None)
            error.add_note(f"{name} was given t={t} and L_t a {type(L_t).__name__} of {self.dtype}, like mu0{hint}")
            raise

    def _tensor_steps(self, t: Time, L: Array) -> list[tuple[int, Array]]:
        steps = L.reshape(-1, *self.shape).to(self.env.mu0.dtype)
        return [(time, L_t.clone()) for time, L_t in zip(_times(t, L), steps, strict=True)]

    def _tensor(self, answer: Any) -> Array:
        torch = namespace(self.env.mu0)
        return torch.as_tensor(answer).to(torch.float64, copy=True)

    def _tensor_kernel(self, t: int, L_t: Array) -> Successors:
        """The kernel with its gradient. A dense one stays dense, because a probability of 0 can have a gradient."""
        function: Any = self.env.transition_fn
        answer = function(self.env, t, L_t)
        if isinstance(answer, Successors):
            states = self.sparse(answer, f" at t={t}").states
            return Successors(states, self._tensor(answer[1]).expand(len(states), *self.shape).reshape(states.shape))
        chances = self._tensor(answer).reshape(self.n, self.n, self.m)
        return Successors(np.broadcast_to(np.arange(self.n)[:, None, None], chances.shape), chances)


def _times(t: Time, L: Array) -> list[int]:
    times = np.asarray(t)
    return (times if times.shape == L.shape[:-2] else np.broadcast_to(times, L.shape[:-2])).ravel().tolist()


def _stack(kernels: list[Successors], L: Array) -> Successors:
    """Join kernels along the leading axes of L, padding shorter lists with successors of probability 0."""
    xp: Any = namespace(L)
    shape = (max(len(step.states) for step in kernels), *L.shape[-2:])
    states, chances = np.zeros((len(kernels), *shape), np.int64), xp.zeros((len(kernels), *shape), dtype=xp.float64)
    for i, step in enumerate(kernels):
        states[i, : len(step.states)], chances[i, : len(step.states)] = step
    return Successors(states.reshape(*L.shape[:-2], *shape), chances.reshape(*L.shape[:-2], *shape))


@compiled
def _rescale(chances: FloatArray) -> int:
    """Make each list of probabilities sum to 1 exactly. Return the first flat (s, a) that is far from it, or −1."""
    K, n, m = chances.shape
    for s in range(n):
        for a in range(m):
            total = 0.0
            for k in range(K):
                total += chances[k, s, a] if chances[k, s, a] > -_ROUNDING else math.nan
            if not abs(total - 1) <= SUM_TOLERANCE:
                return s * m + a
            for k in range(K):
                chances[k, s, a] = max(chances[k, s, a], 0.0) / total
    return -1


@compiled
def _successor_lists(matrix: np.ndarray) -> tuple[IntArray, FloatArray, int]:
    """Keep only the non-zero entries of an (n, n, m) kernel, and rescale them."""
    _, n, m = matrix.shape
    columns = matrix.reshape(n, n * m)
    counts = np.zeros(n * m, np.int32)
    for to in range(n):
        for pair in range(n * m):
            counts[pair] += columns[to, pair] != 0
    K = 1
    for pair in range(n * m):
        K = max(K, counts[pair])
        counts[pair] = 0
    states, chances = np.zeros((K, n * m), np.int64), np.zeros((K, n * m))
    for to in range(n):
        for pair in range(n * m):
            if columns[to, pair] != 0:
                states[counts[pair], pair], chances[counts[pair], pair] = to, columns[to, pair]
                counts[pair] += 1
    return states.reshape(K, n, m), chances.reshape(K, n, m), _rescale(chances.reshape(K, n, m))
