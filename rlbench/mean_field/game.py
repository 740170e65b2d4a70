"""A game as the solvers see it: flat, checked, in float64, and able to score a policy."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlbench.core.errors import ConfigError, RunError
from rlbench.core.saved import Saved, read_saved, require_fit
from rlbench.core.types import BoolArray, FloatArray
from rlbench.mean_field import passes
from rlbench.mean_field.arrays import Array, distributions, is_tensor, position
from rlbench.mean_field.callables import UserFunctions
from rlbench.mean_field.definition import Definition, FlatKernel, FlatReward, Successors, Time, require_room

# Once glibc has freed a block this large it keeps smaller ones for reuse. Otherwise it hands each iteration's arrays
# back to the system, and faulting them in again takes as long as the passes. No page of this block is ever touched.
np.empty(30 * 2**20, np.uint8)


class Evaluation(NamedTuple):
    """A policy and all that one forward and one backward pass tell of it. No array is ever changed afterwards."""

    policy: FloatArray  # (T + 1, n, m), as are L, rewards, q and q_star
    mu: FloatArray  # (T + 1, n)
    L: FloatArray
    kernel: Successors  # (T, K, n, m), or (1, K, n, m) if it is fixed
    rewards: FloatArray
    q: FloatArray
    q_star: FloatArray
    exploitability: float
    value: float


class Game:
    """An environment with n flat states and m flat actions.

    `reward(t, mu, L)` gives (..., n, m) and `transition(t, mu, L)` gives `Successors` that broadcast to
    (..., K, n, m). They take any leading axes, and torch tensors with their gradients if the game is
    `differentiable`. States, and probabilities that do not depend on the population, are NumPy arrays even then.
    `fixed` is the (K, n, m) kernel if it depends neither on the population nor on time, and `stacked` is the same
    as (1, K, n, m), which the compiled passes take.
    """

    reward: Callable[[Time, Array, Array], Array]
    transition: Callable[[Time, Array, Array], Successors]

    def __init__(self, env: Definition) -> None:
        if not isinstance(env, Definition):
            raise ConfigError(f"env must be an Environment, such as Environment.beach_bar(); got {env!r:.60}")
        require_room(env.T, env.S, env.A)
        self.env, self.T, self.n, self.m = env, env.T, math.prod(env.S), math.prod(env.A)
        self.shape = (self.T + 1, self.n, self.m)
        self.times = np.arange(self.T + 1)
        self.mu0 = distributions(env.mu0, (), env.S, "mu0")[0]

        user = UserFunctions(env)
        self.reward = env.reward_fn.function if isinstance(env.reward_fn, FlatReward) else user.reward
        source: Any = user.transition
        if isinstance(env.transition_fn, FlatKernel):
            source = env.transition_fn.source
        elif isinstance(env.transition_fn, Successors):
            source = user.sparse(env.transition_fn)
        self.fixed = source if isinstance(source, Successors) else None
        self.transition = (lambda t, mu, L: source) if self.fixed else source
        self.stacked = Successors(source.states[None], source.probabilities[None]) if self.fixed else None
        self._no_kernel = self._empty_kernel(0)
        self._room_for = 0  # the most successors that are known to fit in memory

        self.calls_user = self.reward == user.reward or self.transition == user.transition
        self.differentiable = not self.calls_user or is_tensor(env.mu0)

    def __reduce__(self) -> tuple[Any, ...]:
        return Game, (self.env,)

    @property
    def signature(self) -> dict[str, Any]:
        return {"family": "mean_field", "T": self.T, "S": list(self.env.S), "A": list(self.env.A)}

    def unflatten(self, array: FloatArray) -> FloatArray:
        """(T + 1, n, m) in the user's shape, (T + 1,) + S + A."""
        return array.reshape(self.T + 1, *self.env.S, *self.env.A)

    def policy(self, source: Any, what: str = "policy") -> FloatArray:
        """Make a flat policy of "uniform", a run folder, a `Saved`, or an array of shape (T + 1,) + S + A."""
        if isinstance(source, str) and source == "uniform":
            return np.full(self.shape, 1 / self.m)
        if isinstance(source, str | Path):
            if not Path(source).exists():
                raise ConfigError(f"{what} must be 'uniform', an array or the folder of a run, got {str(source)!r}")
            source = read_saved(source, "policy")
            require_fit(source, self.signature, what)
        if isinstance(source, Saved):
            source = source.arrays.get("policy")
        return distributions(source, (self.T + 1, *self.env.S), self.env.A, what).reshape(self.shape)

    def flow(self, policy: FloatArray) -> tuple[FloatArray, FloatArray, Successors]:
        """The state distributions and the mean field of a population that follows `policy`, and the kernels it met."""
        mu, L = np.empty(self.shape[:2]), np.empty(self.shape)
        mu[0] = self.mu0
        if self.stacked:
            passes.forward(*self.stacked, policy, 0, self.T, mu, L)
            return mu, L, self.stacked
        states, probabilities = self._no_kernel
        passes.forward(states, probabilities, policy, 0, 0, mu, L)
        for t in range(self.T):
            to, chances = self.transition(t, mu[t], L[t])
            if len(to) > states.shape[1]:
                states, probabilities = self._widen(states, probabilities, len(to))
            passes.advance(t, to, chances, policy, states, probabilities, mu, L)
        return mu, L, Successors(states, probabilities)

    def evaluate(self, policy: FloatArray) -> Evaluation:
        """Score a C-contiguous (T + 1, n, m) policy. The rewards of all times are found in one call."""
        try:
            mu, L, kernel = self.flow(policy)
        except ConfigError:
            _require_finite(policy)
            raise
        rewards = self.reward(self.times, mu, L)
        q, q_star = np.empty(self.shape), np.empty(self.shape)
        exploitability, value = passes.backward(*kernel, rewards, policy, L, q, q_star)
        # Any reward that is not finite spoils the value, even where nobody is, because 0 × inf is NaN.
        if not math.isfinite(exploitability + value):
            _require_finite(policy)
            self.require_finite_rewards(self.times, rewards)
            raise ConfigError("the rewards are so large that their sum overflows; scale them down")
        return Evaluation(policy, mu, L, kernel, rewards, q, q_star, exploitability, value)

    def action_values(self, crowd: Evaluation, rewards: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Q^π and Q* among `crowd`, for other rewards than its own."""
        q, q_star = np.empty((2, *self.shape))
        passes.backward(*crowd.kernel, rewards, crowd.policy, crowd.L, q, q_star)
        return q, q_star

    def try_first_step(self) -> int:
        """Call the game's functions once, so that their answers are checked. Returns K, the number of successors."""
        L = np.outer(self.mu0, np.full(self.m, 1 / self.m))
        rewards = self.reward(0, self.mu0, L)
        self.require_finite_rewards(0, rewards)
        states = self.transition(0, self.mu0, L).states if self.T else L[None]
        if rewards.shape != L.shape or states.shape[1:] != L.shape:
            raise ConfigError("a reward_fn or transition_fn borrowed from a built-in game needs that game's S and A")
        return len(states)

    def require_finite_rewards(self, t: Time, rewards: FloatArray) -> None:
        if not (finite := np.isfinite(rewards)).all():
            *batch, s, a = np.unravel_index(first := np.argmin(finite), rewards.shape)
            raise ConfigError(
                f"reward_fn must be finite, got {rewards.flat[first]} for state {position(s, self.env.S)} and action "
                f"{position(a, self.env.A)} at t={np.broadcast_to(t, rewards.shape[:-2])[tuple(batch)]}; "
                "a state can be empty, so write log(mu + 1e-20) for log(mu)"
            )

    def require_declared_bounds(self, rewards: FloatArray, paid: BoolArray | bool = True) -> None:
        """Intervals rest on `reward_bounds`, and a sample may never show that a rare reward breaks them."""
        if self.env.reward_bounds:
            low, high = self.env.reward_bounds
            beyond = np.where(paid, np.maximum(low - rewards, rewards - high) - 1e-6 * abs(rewards), 0)  # float32
            if beyond.max() > 0:
                raise ConfigError(
                    f"reward_bounds is ({low:g}, {high:g}), but reward_fn gave {rewards.flat[beyond.argmax()]:g}; "
                    "widen the bounds, or leave them out"
                )

    def _empty_kernel(self, K: int) -> Successors:
        return Successors(np.zeros((self.T, K, self.n, self.m), np.int64), np.zeros((self.T, K, self.n, self.m)))

    def _widen(self, states: Array, probabilities: FloatArray, K: int) -> Successors:
        """Make room for K successors; those not filled in have probability 0."""
        if self._room_for < K:
            require_room(self.T, self.env.S, self.env.A, self.T * K)
            self._room_for = K
        wider = self._empty_kernel(K)
        if kept := states.shape[1]:
            wider.states[:, :kept], wider.probabilities[:, :kept] = states, probabilities
        return wider


def _require_finite(policy: FloatArray) -> None:
    if not np.isfinite(policy).all():
        raise RunError("the solver's policy is no longer finite; take smaller steps")
