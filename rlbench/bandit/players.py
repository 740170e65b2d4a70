"""Play a user's learner, or a user's arms, in plain Python, on the same rewards as the compiled loop would give."""

import copy
import dataclasses
import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlbench.bandit.batches import Batches
from rlbench.bandit.environment import StochasticBanditEnv, Textrenderer, check_arm
from rlbench.bandit.learner import Learner
from rlbench.bandit.runs import Runs
from rlbench.core.errors import ConfigError
from rlbench.core.imports import UserObject

_NAMES_OF_K = ("n_arms", "nbArms", "nb_arms", "num_arms", "number_arms", "n_actions", "num_actions")


def make(source: Any, env: StochasticBanditEnv, horizon: int, seed: int) -> Any:
    """Call a class or a factory with the arguments that it names, or copy an object, and check the result."""
    learner = source.resolve() if isinstance(source, UserObject) else source
    if inspect.isclass(learner) or (callable(learner) and not _plays(learner)):
        call = source.call if isinstance(source, UserObject) else functools.partial(_call_with, learner)
        learner = call(**_offers(learner, env, horizon, seed))
    elif _plays(learner):
        learner = copy.deepcopy(source.build() if isinstance(source, UserObject) else learner)
        _reseed_generators(learner, seed)
    if not _plays(learner):
        raise ConfigError(
            "a learner needs the methods select_arm() and update(arm, reward), or batchplay(size) and "
            f"batchupdate(arms, rewards); got {learner!r:.80}"
        )
    return learner


def _offers(factory: Any, env: StochasticBanditEnv, horizon: int, seed: int) -> dict[str, Any]:
    """A short name with a default is left alone: it may well be a setting, such as a temperature T."""
    parameters, n_arms = inspect.signature(factory).parameters, env.number_arms
    short = {"K": n_arms, "k": n_arms, "arms": n_arms, "T": horizon}
    required = {name: short[name] for name, p in parameters.items() if name in short and p.default is p.empty}
    plain = {"horizon": horizon, "seed": seed, "rng": np.random.default_rng(seed), "env": env}
    return dict.fromkeys(_NAMES_OF_K, n_arms) | required | plain


def _plays(learner: Any) -> bool:
    pairs = (("select_arm", "update"), ("batchplay", "batchupdate"))
    return any(all(hasattr(learner, name) for name in pair) for pair in pairs)


def _reseed_generators(learner: Any, seed: int) -> None:
    """A copy has copies of the generators, which would give every replicate the same draws."""
    for name, value in getattr(learner, "__dict__", {}).items():
        if isinstance(value, np.random.Generator):
            setattr(learner, name, np.random.default_rng([seed, *name.encode()]))


def _call_with(function: Any, /, **offered: Any) -> Any:
    return function(**{name: offered[name] for name in inspect.signature(function).parameters if name in offered})


def _rounds(env: StochasticBanditEnv, learner: Any, batches: Batches, horizon: int) -> Iterator[tuple[int, float]]:
    """Yield each pull's arm and reward."""
    sizes, later = batches.plan(horizon)
    one_by_one = hasattr(learner, "select_arm") and hasattr(learner, "update")
    in_batches = hasattr(learner, "batchplay") and hasattr(learner, "batchupdate")
    for size in itertools.chain(sizes.tolist(), itertools.repeat(later)):
        size = min(size, horizon)
        if size == 1 and one_by_one:
            env.step(learner.select_arm())
            learner.update(*env.last)
            yield env.last
        else:
            chosen = learner.batchplay(size) if in_batches else [learner.select_arm() for _ in range(size)]
            if len(arms := [check_arm(arm, env.number_arms) for arm in chosen]) != size:
                raise ConfigError(f"batchplay({size}) must return {size} arms, got {len(arms)}")
            rewards = list(map(env.step, arms))
            if in_batches:
                learner.batchupdate(list(arms), list(rewards))
            for arm, reward in () if in_batches else zip(arms, rewards, strict=True):
                learner.update(arm, reward)
            yield from zip(arms, rewards, strict=True)
        if not (horizon := horizon - size):
            return


def play_in_python(
    env: StochasticBanditEnv, source: Any, batches: Batches, learner_key: Any, reward_key: Any, run: Runs
) -> None:
    """Play one replicate, and fill the one row of `run`. `env` must take single pulls."""
    horizon = int(run.times[-1])
    env.restart(reward_key)
    learner = make(source, env, horizon, int(learner_key) >> 32)
    if isinstance(learner, Learner):
        learner.arms = env
    if hasattr(learner, "reset"):
        _call_with(learner.reset, horizon=horizon, T=horizon)
    if isinstance(learner, Learner):
        learner.restart(dataclasses.replace(env.knowledge, horizon=horizon), learner_key)
    counts, totals, gaps, logged = [0] * env.number_arms, [0.0] * env.number_arms, env.gaps, run.arms.shape[1]
    pulls, t = _rounds(env, learner, batches, horizon), 0
    for checkpoint, time in enumerate(run.times.tolist()):
        for arm, reward in itertools.islice(pulls, time - t):
            counts[arm] += 1
            totals[arm] += reward
            if t < logged:
                run.arms[0, t], run.rewards[0, t] = arm, reward
            t += 1
        run.regret[0, checkpoint] = np.cumsum(gaps * counts)[-1]  # in the compiled loop's order of additions
    run.pulls[0], run.paid[0] = counts, (np.cumsum(totals)[-1], reward)


def render_run(env: StochasticBanditEnv, learner: Any, horizon: int, seed: int | None = None) -> None:
    """Print a run of `horizon` steps: pulls, or the rounds of a batched bandit."""
    env.renderers = [Textrenderer()]
    info = env.reset(seed=seed)
    _call_with(learner.reset, horizon=horizon, T=horizon, seed=seed)
    env.render()
    for _ in range(horizon):
        if isinstance(info, dict):
            info = env.step(learner.batchplay(info["nextbatchsize"]))[1]
            learner.batchupdate(*env.last)
        else:
            env.step(learner.select_arm())
            learner.update(*env.last)
        env.render()
    env.close()
