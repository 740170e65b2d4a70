"""Keep copies of an environment from drawing the same random numbers, which would make intervals too narrow."""

import functools
import pickle
import random
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv

from rlbench.core.streams import derive_seed, seed_globals
from rlbench.evaluation.env_bounds import inner_copies, layers
from rlbench.evaluation.sources import call_remote, is_remote

# Attributes of a copy, by which a vector environment runs these functions in that copy's process.
_SEED_GLOBALS, _SEED_OWN = "rlbench_seed_globals", "rlbench_seed_own_generators"


def separate_twins(envs: Sequence[Any], seed: int | None) -> None:
    """Give every copy random numbers of its own. One that takes them all from the seed of `reset` is unaffected."""
    _separate_here([each for env in envs for each in inner_copies(env) or [env]])
    for lane, env in enumerate(envs):
        *_, base = layers(env)
        if is_remote(base):
            _separate_in_processes(base, seed, lane)


def reachable(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Let `separate_twins` reach this copy's own generators even if it lives in another process."""
    setattr(env, _SEED_OWN, functools.partial(_seed_own, env))
    return env


def _separate_here(copies: Sequence[Any]) -> None:
    first_in_state: dict[tuple[str, bytes], Any] = {}
    for index, copy in enumerate(copies):
        # One generator that all copies share gives each of them other numbers, and stays as it is.
        seeds = {
            name: derive_seed(index, name, state.hex())
            for name, generator in _held_by(copy).items()
            if first_in_state.setdefault((name, state := _state(generator)), generator) is not generator
        }
        if seeds and isinstance(copy, gymnasium.Env):
            copy.unwrapped.reset()  # a layout that is drawn at the first reset must stay the same in every copy
        for name, generator in _held_by(copy).items():
            if name in seeds:
                _reseed(generator, seeds[name])


def _separate_in_processes(env: Any, seed: int | None, lane: int) -> None:
    """A fork inherits the state of every generator, NumPy's and torch's global ones included."""
    seeders = [functools.partial(_seed_globals, seed, lane, slot) for slot in range(env.num_envs)]
    if isinstance(env, AsyncVectorEnv):
        env.set_attr(_SEED_GLOBALS, seeders)
    else:
        for slot, seeder in enumerate(seeders):
            env.set_attr(_SEED_GLOBALS, seeder, slot)
    call_remote(env, _SEED_GLOBALS)
    if all(call_remote(env, "has_wrapper_attr", _SEED_OWN)):
        call_remote(env, _SEED_OWN)


def _seed_globals(seed: int | None, lane: int, slot: int) -> None:
    inherited = np.random.randint(2**31) if seed is None else seed  # noqa: NPY002
    seed_globals(derive_seed(inherited, "copy", lane, slot))


def _seed_own(env: gymnasium.Env[Any, Any]) -> None:
    """Seed, from this process's global generator, those of a copy and of its classes and their modules."""
    shared = [owner for layer in layers(env) for owner in (type(layer), sys.modules.get(type(layer).__module__))]
    for found in (_held_by(env), *(_generators(vars(owner)) for owner in shared if owner)):
        for generator in found.values():
            _reseed(generator, random.getrandbits(63))


def _held_by(env: Any) -> dict[str, Any]:
    return _generators(
        {f"{i}.{name}": value for i, layer in enumerate(layers(env)) for name, value in vars(layer).items()}
    )


def _generators(values: Mapping[str, Any]) -> dict[str, Any]:
    kinds = (
        np.random.Generator,
        np.random.RandomState,
        random.Random,
        getattr(sys.modules.get("torch"), "Generator", ()),
    )
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, kinds) and not isinstance(value, random.SystemRandom)
    }


def _state(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState | random.Random):
        return pickle.dumps(generator.__getstate__())
    return bytes(generator.get_state().tolist())


def _reseed(generator: Any, seed: int) -> None:
    """In place, since other objects may refer to it."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(seed % 2**32)
    else:
        generator.manual_seed(seed)
