"""Build vector environments for an `Evaluator`, and keep wrappers from learning while a policy is measured."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import NonNegativeInt, PositiveInt
from rlbench.core.validation import checked
from rlbench.evaluation.env_bounds import EnvBounds, env_bounds, inner_copies, layers
from rlbench.evaluation.sources import baselines_class, call_remote, is_remote
from rlbench.evaluation.twins import reachable

COPY_BYTES = 20_000  # the least that an environment takes
_ORIGIN = "_rlbench_origin"
_FEWEST_OBSERVATIONS = 100  # statistics of fewer were not loaded from training


@dataclass(frozen=True)
class Origin:
    """What `create_eval_envs` knows of a vector environment that it built."""

    env_seed: int
    first_seed: int  # of its first copy
    bounds: EnvBounds


def origin(env: Any) -> Origin | None:
    return vars(env).get(_ORIGIN)


@checked
def create_eval_envs(
    num_threads: PositiveInt,
    num_envs_per_thread: PositiveInt,
    env_seed: NonNegativeInt,
    gym_id: Any,
    wrappers: Sequence[Callable[..., Any]] | None = None,
    vecenv_cls: Callable[..., Any] = AsyncVectorEnv,
    **make_kwargs: Any,
) -> list[Any]:
    """Make one vector environment for each thread. Copy j of them all is reset once with the seed `env_seed + j`.

    An `Evaluator` goes on to seed each episode from `env_seed` and the episode's number, so its results depend
    neither on the numbers of threads and copies nor on `vecenv_cls`.

    Args:
        wrappers: Applied to each copy, the first innermost.
        vecenv_cls: Gymnasium's `AsyncVectorEnv` or `SyncVectorEnv`, or Stable-Baselines3's `DummyVecEnv` or
            `SubprocVecEnv`. `SyncVectorEnv` is the fastest unless a step takes about a millisecond.
        make_kwargs: Passed to `gymnasium.make`.
    """
    require_memory(num_threads * num_envs_per_thread * COPY_BYTES, "so many copies", "use fewer")
    make = functools.partial(_make, gym_id, tuple(wrappers or ()), make_kwargs)
    with contextlib.closing(make()) as specimen:
        bounds = env_bounds(specimen)
    envs = []
    for thread in range(num_threads):
        env = vecenv_cls([make] * num_envs_per_thread)
        seed = env_seed + thread * num_envs_per_thread
        if isinstance(env, VectorEnv):
            env.reset(seed=seed)
        else:
            env.seed(seed)
            env.reset()
        setattr(env, _ORIGIN, Origin(env_seed, seed, bounds))
        envs.append(env)
    return envs


def _make(gym_id: Any, wrappers: Sequence[Callable[..., Any]], kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        env = gymnasium.make(gym_id, **kwargs)
    except gymnasium.error.UnregisteredEnv as error:
        raise ConfigError(f"gym_id={gym_id}: {error}") from None
    for wrapper in wrappers:
        env = wrapper(env)
    return reachable(env)


def learning_wrappers(env: Any) -> list[Any]:
    """The wrappers in this process that are updating running statistics."""
    found = [layer for layer in layers(env) if _switch(layer) and getattr(layer, _switch(layer))]
    return found + [layer for copy in inner_copies(env) for layer in learning_wrappers(copy)]


def _switch(layer: Any) -> str:
    if isinstance(layer, baselines_class("VecNormalize")):
        return "training"
    return "update_running_mean" if hasattr(type(layer), "update_running_mean") else ""


def has_statistics(wrapper: Any) -> bool:
    """Whether a normalising wrapper has seen enough to be worth freezing."""
    held = [vars(wrapper).get(name) for name in ("obs_rms", "return_rms", "ret_rms")]
    moments = [part for item in held for part in (item.values() if isinstance(item, dict) else [item])]
    return any(getattr(part, "count", 0) >= _FEWEST_OBSERVATIONS for part in moments)


@contextlib.contextmanager
def frozen(envs: Sequence[Any]) -> Iterator[bool]:
    """Stop normalising wrappers from learning; give False if some have nothing to freeze or are out of reach."""
    learners = [wrapper for env in envs for wrapper in learning_wrappers(env)]
    trained = [wrapper for wrapper in learners if has_statistics(wrapper)]
    loose = {type(wrapper).__name__ for wrapper in learners if not has_statistics(wrapper)}
    loose.update(name for env in envs for name in _remote_learners(env))
    if loose:
        warnings.warn(
            f"{' and '.join(sorted(loose))} keeps learning during the evaluation, so episodes are not independent and "
            "the intervals lose their guarantee; load the statistics from training and set update_running_mean=False",
            stacklevel=5,
        )
    if any(getattr(layer, "norm_reward", False) for env in envs for layer in layers(env)):
        warnings.warn("VecNormalize rescales the rewards being measured; set norm_reward=False", stacklevel=5)
    for wrapper in trained:
        setattr(wrapper, _switch(wrapper), False)
    try:
        yield not loose
    finally:
        for wrapper in trained:
            setattr(wrapper, _switch(wrapper), True)


def _remote_learners(env: Any) -> Sequence[str]:
    *_, base = layers(env)
    if not is_remote(base):
        return ()
    name = "update_running_mean"
    learning = all(call_remote(base, "has_wrapper_attr", name)) and any(base.get_attr(name))
    return ["A normalising wrapper"] if learning else []
