"""Run replicates of a learner on all cores."""

import collections
import dataclasses
import itertools
import math
import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import numba
import numpy as np
from annotated_types import Ge, Le

from rlbench.bandit import engine, lanes, sampling
from rlbench.bandit.batches import MOST_PULLS, Batches, BatchMAB, Schedule
from rlbench.bandit.draws import replicate_keys
from rlbench.bandit.environment import StochasticBanditEnv
from rlbench.bandit.learner import Learner
from rlbench.bandit.optimism import UCB1
from rlbench.bandit.players import make, play_in_python
from rlbench.bandit.runs import Runs, checkpoints
from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import IntArray, NonNegativeInt, PositiveInt
from rlbench.core.validation import checked

Horizon = Annotated[int, Ge(1), Le(MOST_PULLS)]

_PULLS_PER_BLOCK = 500_000  # enough to hide the cost of handing a block to a thread
_AFFORDABLE_PULLS = 1e9  # of a compiled learner on a few arms


@checked
def simulate(
    env: StochasticBanditEnv,
    learner: Any,
    horizon: Horizon,
    replicates: PositiveInt = 1000,
    *,
    seed: NonNegativeInt | None = 0,
    batches: Any = None,
    times: list[PositiveInt] | None = None,
    log: bool = False,
    threads: PositiveInt | None = None,
) -> Runs:
    """Run fresh copies of a learner for `horizon` pulls each. The outcome does not depend on `threads`.

    Args:
        learner: A `Learner`, or any class, factory or object with `select_arm()` and `update(arm, reward)`.
        seed: Under one seed the n-th pull of an arm in a replicate pays the same whatever the learner.
        batches: A schedule, as for `BatchMAB`, whose own is the default. The horizon cuts the last batch.
        times: When to record the regret, besides at the horizon; by default at about 200 times.
        log: Whether to keep every arm and reward.
    """
    if times and max(times) > horizon:
        raise ConfigError(f"times must not exceed the horizon {horizon}, got {max(times)}")
    recorded = checkpoints(horizon) if times is None else np.unique([*times, horizon])
    runs = Runs.empty(replicates, env.number_arms, recorded, horizon if log else 0)
    for _ in play(env, learner, batches, runs, 0, secrets.randbits(63) if seed is None else seed, threads):
        pass
    return runs


def play(
    env: StochasticBanditEnv,
    learner: Any,
    batches: Schedule | Batches | None,
    runs: Runs,
    first: int,
    seed: int,
    threads: int | None = None,
) -> Iterator[int]:
    """Fill `runs` with replicates `first`, `first + 1`, ..., yielding now and then how many rows are complete."""
    if batches is None:
        batches = env.batchsize if isinstance(env, BatchMAB) else 1
    batches, ids = Batches.parse(batches, env.number_arms), np.arange(first, first + len(runs))
    learner_keys, reward_keys = replicate_keys(seed, "learner", ids), replicate_keys(seed, "rewards", ids)
    example, arms = make(learner, env, int(runs.times[-1]), 0), env.plain_arms
    if env.sampler is None or not compiles(example, env):
        own_copy = StochasticBanditEnv(arms, env.name)
        for row in range(len(runs)):
            play_in_python(own_copy, learner, batches, learner_keys[row], reward_keys[row], runs[row : row + 1])
            yield row + 1
        return

    sampler, gaps, stop = env.sampler, env.gaps, np.zeros(1, np.int64)
    # Sweeps set the variable in workers that may have imported numba already.
    threads = threads or int(os.environ.get("NUMBA_NUM_THREADS") or vars(numba.config)["NUMBA_NUM_THREADS"])
    loop, block, draw = *_compiled_loop(env, example, batches, runs, threads), sampler.draw

    def play_block(start: int) -> int:
        rows = slice(start, start + block)
        part, bandit = runs[rows], (draw, sampler.laws.copy(), sampler.entries, gaps)
        keys, out = (learner_keys[rows], reward_keys[rows]), (part.times, part.regret, part.pulls, part.paid)
        loop(part, keys, bandit, out, stop)
        return start + len(part)

    # Even one thread is not the main one, which so stays free to notice Ctrl-C.
    pool = ThreadPoolExecutor(threads)
    try:
        futures = (pool.submit(play_block, start) for start in range(0, len(runs), block))
        queue = collections.deque(itertools.islice(futures, 4 * threads))
        while queue:
            yield queue.popleft().result()
            queue.extend(itertools.islice(futures, 1))
    finally:
        stop[0] = 1
        pool.shutdown(cancel_futures=True)


def compiles(learner: Any, env: StochasticBanditEnv) -> bool:
    """A subclass that overrides a method of the Python interface means that method to run."""
    methods = ("select_arm", "update", "batchplay", "batchupdate", "reset")
    return bool(env.sampler) and all(getattr(type(learner), name, None) is getattr(Learner, name) for name in methods)


def affordable_replicates(learner: Any, env: StochasticBanditEnv, horizon: int) -> int:
    """How many replicates fit in some tens of CPU seconds, and at least 10. It reads no clock, so runs repeat."""
    pull = max(env.number_arms / 20, 1.0) if compiles(learner, env) else 100.0 + env.number_arms / 20
    if getattr(learner, "ROWS_PER_VALUE", 0):
        pull += env.number_arms + 2 * math.sqrt(_most_distinct_rewards(env, horizon))
    return max(round(_AFFORDABLE_PULLS / (horizon * pull + 20 * env.number_arms)), 10)


def _compiled_loop(
    env: StochasticBanditEnv, learner: Learner, batches: Batches, runs: Runs, threads: int
) -> tuple[Callable[..., None], int]:
    """A function that plays a block of replicates, and the size of a block."""
    horizon, n_arms = int(runs.times[-1]), env.number_arms
    state, arms = learner.start(dataclasses.replace(env.knowledge, horizon=horizon))
    sizes, later = batches.plan(horizon)
    sequential = later == 1 and not len(sizes)
    if type(learner) is UCB1 and sequential and not runs.arms.size and lanes.lanes_pay_off(n_arms, horizon, len(runs)):
        settings = float(state[0].c), float(state[0].width), bool(env.sampler and env.sampler.only_coins)
        return lambda part, *shared: lanes.play_ucb1(*settings, lanes.workspace(n_arms), *shared), lanes.LANES

    state.rows = rows = n_arms + learner.ROWS_PER_VALUE * _most_distinct_rewards(env, horizon)
    need = float(rows) * arms.itemsize * min(threads, len(runs))
    require_memory(need, f"{learner.name}, which keeps every distinct reward,", "lower the horizon")
    act = learner.compile(state, arms)
    start = np.concatenate([np.frombuffer(records.tobytes(), np.uint64) for records in (state, arms)])

    def loop(part: Runs, *shared: Any) -> None:
        memory = np.empty((state.nbytes + rows * arms.itemsize) // 8, np.uint64)
        accounts = np.empty(n_arms, engine.ACCOUNT)
        own = start, memory, state.nbytes, accounts, sizes, later, (part.arms, part.rewards)
        if (answer := engine.play(act, *own, *shared)) != engine.FINISHED:
            raise learner.failure(answer, n_arms)

    return loop, max(1, min(_PULLS_PER_BLOCK // (horizon + n_arms), -(-len(runs) // threads)))


def _most_distinct_rewards(env: StochasticBanditEnv, horizon: int) -> int:
    laws = env.sampler.laws if env.sampler else np.empty(0, sampling.LAW)
    counts: IntArray = np.where(laws["kind"] == sampling.COIN, 2, laws["entries"])
    return min(horizon, int(counts.sum())) if counts.all() else horizon
