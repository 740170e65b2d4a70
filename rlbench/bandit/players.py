"""Play a user's learner, or a user's arms, in plain Python, on the same rewards as the compiled loop would give."""

import copy
import dataclasses
import inspect
import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlbench.bandit.batches import Batches
from rlbench.bandit.environment import StochasticBanditEnv, Textrenderer, check_arm
from rlbench.bandit.learner import Learner
from rlbench.bandit.optimism import WidthLearner
from rlbench.bandit.runs import Runs
from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.imports import UserObject
from rlbench.core.streams import derive_seed

_NAMES_OF_K = ("n_arms", "nbArms", "nb_arms", "num_arms", "number_arms", "n_actions", "num_actions")
_GENERATORS: dict[type, Any] = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}


def make(source: Any, env: StochasticBanditEnv, horizon: int, seed: int) -> Any:
    """Call a class or a factory with the arguments that it names, or copy an object, and check the result."""
    learner = source.resolve() if isinstance(source, UserObject) else source
    if inspect.isclass(learner) or (callable(learner) and not _plays(learner)):
        kwargs = source.kwargs if isinstance(source, UserObject) else {}
        offers = _offers(learner, env, horizon, seed)
        for name, p in inspect.signature(learner).parameters.items():
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and name not in offers | kwargs:
                raise ConfigError(
                    f"the learner needs an argument {name!r}; give it in kwargs, or call it n_arms, horizon, seed, "
                    "rng or env to be given that"
                )
        learner = source.call(**offers) if isinstance(source, UserObject) else _call_with(learner, **offers)
    elif _plays(learner):
        learner = copy.deepcopy(source.build() if isinstance(source, UserObject) else learner)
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
    """A generator that is copied, or built from a fixed seed, would give every replicate the same draws."""
    for name, value in getattr(learner, "__dict__", {}).items():
        for kind, build in _GENERATORS.items():
            if type(value) is kind:
                vars(learner)[name] = build(derive_seed(seed, name) % 2**32)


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
            else:
                for arm, reward in zip(arms, rewards, strict=True):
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
    _reseed_generators(learner, int(learner_key))
    if isinstance(learner, Learner):
        learner.restart(dataclasses.replace(env.knowledge, horizon=horizon), learner_key)
    counts, totals, gaps, logged = [0] * env.number_arms, [0.0] * env.number_arms, env.gaps, run.arms.shape[1]
    pulls, t, means, noise = _rounds(env, learner, batches, horizon), 0, env.means, 0.0
    for checkpoint, time in enumerate(run.times.tolist()):
        for arm, reward in itertools.islice(pulls, time - t):
            counts[arm] += 1
            totals[arm] += reward
            noise += (reward - means[arm]) ** 2
            if t < logged:
                run.arms[0, t], run.rewards[0, t] = arm, reward
            t += 1
        run.regret[0, checkpoint] = np.cumsum(gaps * counts)[-1]  # in the compiled loop's order of additions
    run.pulls[0], run.paid[0] = counts, (np.cumsum(totals)[-1], reward)
    known, deviation = env.knowledge, math.sqrt(noise / horizon)
    guessed = isinstance(learner, WidthLearner) and not (learner.width or known.bounded or known.deviation)
    if guessed and horizon >= 30 and deviation > 2 * known.width:
        raise NotApplicable(
            f"{learner.name} assumes rewards of width 1, and these deviate by about {deviation:.3g}, so it would stop "
            "exploring; set its width, or give the arms a `variance` or `bounds`"
        )


def render_run(env: StochasticBanditEnv, learner: Any, horizon: int, seed: int | None = None) -> None:
    """Print a run of `horizon` steps: pulls, or the rounds of a batched bandit."""
    env.renderers = [Textrenderer()]
    info = env.reset(seed=seed)
    if hasattr(learner, "reset"):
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
