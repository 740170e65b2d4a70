"""A tuned JAX simulator of Bernoulli bandits, vectorised over replicates: the baseline of benchmarks/bandit.py.

Speed comes first: float32, clipped logarithms, and ties go to the first arm. It is no reference for values.
It prints the pulls per CPU second on one thread, without compilation.
"""

import json
import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"
if hasattr(os, "sched_setaffinity"):  # XLA sizes its thread pool by the cores that it may use
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Statistics have shape (arms, replicates). Each index is maximised over arms.


def ucb1(pulls, wins, cached, t, key):
    return wins / pulls + jnp.sqrt(2 * jnp.log(t) / pulls)


def klucb(pulls, wins, cached, t, key):
    """Four Newton steps, descending from an upper bound on the root."""
    top = 1 - 1e-6
    p = jnp.clip(wins / pulls, 1e-6, 1 - 2e-6)
    d = jnp.log(t) / pulls
    level = p * jnp.log(p) + (1 - p) * jnp.log(1 - p) - d
    start = jnp.minimum(p + d + jnp.sqrt(d * (d + 2 * p * (1 - p))), 1 - jnp.exp(level / (1 - p)))

    def newton(_, q):
        excess = level - p * jnp.log(q) - (1 - p) * jnp.log(1 - q)
        return jnp.minimum(q - excess * q * (1 - q) / (q - p), top)

    return lax.fori_loop(0, 4, newton, jnp.minimum(start, top))


def imed(pulls, wins, cached, t, key):
    """`cached` holds the terms that are free of the best mean, so the scan takes no logarithm per arm."""
    best = jnp.clip((wins / pulls).max(0), 1e-7, 1 - 1e-7)
    # The barrier stops XLA from recomputing these logarithms for every arm.
    logit, log_miss = lax.optimization_barrier((jnp.log(best / (1 - best)), jnp.log(1 - best)))
    return wins * logit + pulls * log_miss - cached


def imed_terms(pulls, wins):
    mean = wins / pulls
    hit, miss = jnp.log(jnp.maximum(mean, 1e-30)), jnp.log(jnp.maximum(1 - mean, 1e-30))
    return wins * hit + (pulls - wins) * miss + jnp.log(pulls)


def gamma(key, shape):
    """Marsaglia and Tsang (2000) on the whole array, for shape >= 1: faster than jax.random.gamma on a CPU."""
    d = shape - 1 / 3

    def propose(carry):
        key, draws = carry
        key, normal_key, uniform_key = jax.random.split(key, 3)
        x, u = jax.random.normal(normal_key, d.shape), jax.random.uniform(uniform_key, d.shape)
        v = (1 + x * lax.rsqrt(9 * d)) ** 3
        accepted = (v > 0) & (jnp.log(u) < x * x / 2 + d * (1 - v + jnp.log(v)))
        return key, jnp.where((draws < 0) & accepted, d * v, draws)

    return lax.while_loop(lambda carry: (carry[1] < 0).any(), propose, (key, -jnp.ones_like(d)))[1]


def thompson(pulls, wins, cached, t, key):
    """The odds of a Beta draw, which rank the arms as the draw does."""
    hits, misses = gamma(key, 1 + jnp.stack([wins, pulls - wins]))
    return hits / misses


LEARNERS = {"ucb1": ucb1, "klucb": klucb, "imed": imed, "thompson": thompson}
# The fastest variants measured on one CPU core differ between 10 and 100 arms.
FEW_ARMS = 32
REPLICATES_WITH_FEW_ARMS = {"ucb1": 4096, "klucb": 1024, "imed": 4096, "thompson": 256}
REPLICATES_WITH_MANY_ARMS = 128


def best_arm(indices):
    if len(indices) <= FEW_ARMS:
        return jnp.argmax(indices, 0)
    # On many arms two plain reductions are several times faster than XLA's argmax.
    indices = lax.optimization_barrier(indices)
    arms = jnp.arange(len(indices), dtype=jnp.float32)[:, None]
    return jnp.where(indices == indices.max(0), arms, len(indices) - 1).min(0).astype(jnp.int32)


def simulate(index, means, horizon, replicates, key):
    """Return the pulls of each arm in each replicate."""
    arms = jnp.arange(len(means))[:, None]

    def step(carry, inputs):
        (pulls, wins, cached), (t, reward_key, learner_key) = carry, inputs
        arm = best_arm(index(pulls, wins, cached, t, learner_key))
        chosen = arms == arm
        won = jax.random.uniform(reward_key, (replicates,)) < means[arm]
        pulls, wins = pulls + chosen, wins + (chosen & won)
        if index is imed:
            own = (jnp.take_along_axis(x, arm[None], 0) for x in (pulls, wins))
            cached = jnp.where(chosen, lax.optimization_barrier(imed_terms(*own)), cached)
        return (pulls, wins, cached), None

    forced = 0 if index is thompson else 1  # pulls of each arm before the index takes over
    first_key, reward_key, learner_key = jax.random.split(key, 3)
    pulls = jnp.full((len(means), replicates), forced, jnp.float32)
    wins = pulls * (jax.random.uniform(first_key, pulls.shape) < means[:, None])
    times = jnp.arange(forced * len(means), horizon, dtype=jnp.float32)
    inputs = times, jax.random.split(reward_key, len(times)), jax.random.split(learner_key, len(times))
    return lax.scan(step, (pulls, wins, jnp.zeros_like(pulls)), inputs)[0][0]


def pulls_per_second(learner, means, horizon):
    replicates = REPLICATES_WITH_FEW_ARMS[learner] if len(means) <= FEW_ARMS else REPLICATES_WITH_MANY_ARMS
    key = jax.random.key(0)
    run = jax.jit(lambda key: simulate(LEARNERS[learner], jnp.array(means), horizon, replicates, key))
    compiled = run.lower(key).compile()
    start = time.process_time()
    pulls = np.array(compiled(key), dtype=float)
    return pulls.sum() / (time.process_time() - start)


if __name__ == "__main__":
    print(json.dumps(pulls_per_second(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]))))
