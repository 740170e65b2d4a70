"""Random numbers for policies that belong to an episode, whichever copy plays it and whatever runs beside it."""

import contextlib
import itertools
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import gymnasium
import numpy as np

from rlbench.core.streams import GOLDEN, derive_seed, globals_restored, mix, seed_globals
from rlbench.core.types import FloatArray, IntArray

T = TypeVar("T")
_TRIAL_STEPS, _TRIAL_SECONDS = 100, 1.0


class EpisodeNoise:
    """A SplitMix64 stream for the episode in each slot, all drawn in one array operation."""

    def __init__(self, seed: int, n: int) -> None:
        self.key = np.uint64(derive_seed(seed, "policy"))
        self.states = np.zeros(n, np.uint64)

    def begin(self, slots: IntArray, ids: IntArray) -> None:
        self.states[slots] = mix(self.key + ids.astype(np.uint64) * GOLDEN)

    def uniform(self, size: int) -> FloatArray:
        """(slots, size) numbers strictly between 0 and 1."""
        counters = self.states[:, None] + np.arange(1, size + 1, dtype=np.uint64) * GOLDEN
        self.states = counters[:, -1].copy()
        return ((mix(counters) >> np.uint64(12)) + 0.5) * 2.0**-52


def choose(weights: np.ndarray, uniforms: FloatArray) -> IntArray:
    """Draw an index from each row of (n, k) weights; 0 where a row is all zero."""
    cumulative = np.cumsum(weights, axis=1, dtype=np.float64)
    return (cumulative < uniforms[:, None] * cumulative[:, -1:]).sum(axis=1)


def global_states() -> list[Any]:
    """The states of Python's, NumPy's and, if it is in use, torch's global generators; comparable with `==`."""
    name, key, *rest = np.random.get_state()  # noqa: NPY002
    torch = sys.modules.get("torch")
    return [random.getstate(), (name, list(key), *rest), torch and torch.get_rng_state().tolist()]


def _set_global_states(states: list[Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
    if states[2]:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.tensor(states[2], dtype=torch.uint8))


def source_of_luck(
    env: gymnasium.Env[Any, Any], make: Callable[[], gymnasium.Env[Any, Any]]
) -> Literal["seed", "globals", "fixed", "entropy"]:
    """Where a new environment's first random numbers come from.

    Besides the seed of `reset` and the global generators, there is a generator of its own, which is either seeded
    alike in every copy (fixed) or not at all (entropy).
    """
    with globals_restored():
        before, deadline, first = global_states(), time.monotonic() + _TRIAL_SECONDS, []
        for digest in itertools.islice(_trial(env), _TRIAL_STEPS):
            first.append(digest)
            if time.monotonic() > deadline:
                break
        if global_states() != before:
            return "globals"
        if list(itertools.islice(_trial(env), len(first))) == first:
            return "seed"
        with contextlib.closing(make()) as other:
            return "fixed" if list(itertools.islice(_trial(other), len(first))) == first else "entropy"


def _trial(env: gymnasium.Env[Any, Any]) -> Iterator[int]:
    """A digest of each observation and reward under seeded resets and actions."""
    env.action_space.seed(0)
    with contextlib.suppress(Exception):  # it may refuse random actions
        for seed in itertools.count():
            yield hash(pickle.dumps(env.reset(seed=seed)[0]))
            terminated = truncated = False
            while not (terminated or truncated):
                observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                yield hash(pickle.dumps((observation, reward)))


class SeedGlobals(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Seeds the global generators along with each episode, for users' code that draws from them."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        seed_globals(seed or 0)
        return self.env.reset(seed=seed, options=options)


def with_own_globals(stream: Iterator[T]) -> Iterator[T]:
    """Run a stream on global generators of its own, which other code cannot advance between its items."""
    states = global_states()
    while True:
        with globals_restored():
            _set_global_states(states)
            item = next(stream, None)
            states = global_states()
        if item is None:
            return
        yield item
