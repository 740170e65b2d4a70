"""Keep copies of an environment from drawing the same random numbers, which would make intervals too narrow."""

import contextlib
import copy
import functools
import itertools
import pickle
import random
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from rlbench.core.errors import ConfigError
from rlbench.core.streams import derive_seed, seed_globals
from rlbench.evaluation.env_bounds import inner_copies, layers
from rlbench.evaluation.sources import baselines_class

TRIAL_STEPS = 100
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_RESEED = "rlbench_seed_globals"


def trial(env: gymnasium.Env[Any, Any]) -> Iterator[int]:
    """A digest of each observation and reward, under the same resets and random actions at every call."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    with contextlib.suppress(Exception):  # it may refuse random actions
        for seed in itertools.count():
            yield hash(pickle.dumps(env.reset(seed=seed)[0]))
            terminated = truncated = False
            while not (terminated or truncated):
                observation, reward, terminated, truncated, _ = env.step(actions.sample())
                yield hash(pickle.dumps((observation, reward)))


def generators(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """The generators that an environment and its wrappers hold, by a name such as `Maze.rng`."""
    return {
        f"{type(layer).__name__}.{name.removeprefix('_')}": value
        for layer in layers(env)
        for name, value in vars(layer).items()
        if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
    }


def _state(generator: Any) -> Any:
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator.__getstate__()


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.__setstate__(state)


def copies_here(envs: Sequence[Any]) -> list[gymnasium.Env[Any, Any]]:
    """The single environments that live in this process."""
    return [each for env in envs for each in ([env] if isinstance(env, gymnasium.Env) else inner_copies(env))]


def twins(envs: Sequence[Any]) -> dict[str, gymnasium.Env[Any, Any]]:
    """The names of the generators that are in the same state in several copies, each with one of those copies."""
    seen: dict[tuple[str, bytes], Any] = {}
    return {
        name: env
        for env in copies_here(envs)
        for name, generator in generators(env).items()
        # One generator that all copies share gives each of them other numbers.
        if seen.setdefault((name, pickle.dumps(_state(generator))), generator) is not generator
    }


def refuse_twins(envs: Sequence[Any]) -> None:
    """Refuse copies that would draw the same numbers even if their resets had different seeds."""
    for name, env in twins(envs).items():
        if _runs_on(env, name):
            raise ConfigError(
                f"{name} starts alike in several copies, so they would play the same episodes; "
                "draw from self.np_random, seed each copy differently, or use a single copy"
            )


def _runs_on(env: gymnasium.Env[Any, Any], name: str) -> bool:
    """Whether a generator runs on from episode to episode, unlike one that draws a layout once or that reset seeds."""
    held, after = generators(env), []
    before = [(generator, _state(generator)) for generator in held.values()]
    for _ in range(2):
        list(itertools.islice(trial(env), TRIAL_STEPS))
        after.append(pickle.dumps(_state((held | generators(env))[name])))
    for generator, state in before:
        _restore(generator, state)  # or a second attempt would pass, with the same numbers a few draws apart
    return after[0] != after[1]


def separate_globals(envs: Sequence[Any], seed: int | None) -> None:
    """Give each copy in another process global generators of its own. A fork inherits NumPy's and torch's."""
    for lane, env in enumerate(envs):
        *_, base = layers(env)
        if isinstance(base, AsyncVectorEnv):
            base.set_attr(_RESEED, [functools.partial(_reseed, seed, lane, slot) for slot in range(base.num_envs)])
            base.call(_RESEED)
        elif isinstance(base, baselines_class("SubprocVecEnv")):
            for slot in range(base.num_envs):
                base.set_attr(_RESEED, functools.partial(_reseed, seed, lane, slot), slot)
            base.env_method(_RESEED)


def _reseed(seed: int | None, lane: int, slot: int) -> None:
    inherited = np.random.randint(2**31) if seed is None else seed  # noqa: NPY002
    seed_globals(derive_seed(inherited, "copy", lane, slot))
