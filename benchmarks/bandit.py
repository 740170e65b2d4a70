"""Bandit learners beside statrl and a tuned JAX simulator: pulls per CPU second on one thread, without compilation.

Ten arms are those of Garivier and Cappé (2011); a hundred have Bernoulli means evenly spaced on [0.1, 0.9].
rlbench is timed through `simulate` at T = 100,000, regret curves included. A step of a peer does the same work at
any t, so the slow ones run a tenth of that: statrl, and Thompson sampling in JAX. statrl has no KL-UCB, and its UCB
has another constant. The command line is timed as a whole process, with a warm cache and with an empty one.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import RLBENCH, best_seconds, command_seconds, peer_python, print_table, run_worker
from rlbench import bandit

HORIZON = 100_000
MEANS = {10: bandit.BernoulliBandit("ten_arms").means, 100: np.linspace(0.1, 0.9, 100).tolist()}
COMPARED = {"ucb1": bandit.UCB1, "klucb": bandit.KLUCB, "imed": bandit.IMED, "thompson": bandit.Thompson}
OTHERS = {
    "ucbv": bandit.UCBV,
    "moss": bandit.MOSS,
    "moss_anytime": bandit.MOSSAnytime,
    "klucb_plus": bandit.KLUCBPlus,
    "imed_kinf": bandit.IMEDKinf,
    "npts": bandit.NPTS,
    "epsilon_greedy": bandit.EpsilonGreedy,
    "epsilon_decay": bandit.DecayingEpsilonGreedy,
    "etc": bandit.ExploreThenCommit,
    "exp3": bandit.EXP3,
    "oracle": bandit.Oracle,
    "random": bandit.Random,
}


def rate(env, kind, replicates=2, repeats=1):
    def run(horizon):
        return bandit.simulate(env, kind(), horizon, replicates, threads=1)

    run(10)
    return HORIZON * replicates / best_seconds(lambda: run(HORIZON), repeats)


def beside_peers():
    rows = []
    for n_arms, means in MEANS.items():
        statrl = run_worker(peer_python("statrl"), "bandit_statrl", json.dumps(means), HORIZON // 10)
        for name, kind in COMPARED.items():
            horizon = HORIZON // 10 if name == "thompson" else HORIZON
            jax = run_worker(peer_python("jax"), "bandit_jax", name, json.dumps(means), horizon)
            ours = rate(bandit.BernoulliBandit(means), kind, 64 if name in ("ucb1", "imed") else 32, repeats=3)
            slow = (statrl[name] / 1e6, ours / statrl[name]) if name in statrl else ("", "")
            rows.append((name, n_arms, ours / 1e6, *slow, jax / 1e6, ours / jax))
            yield rows[-1]
    yield "geometric mean", "", "", "", "", "", statistics.geometric_mean(row[-1] for row in rows)


def other_learners():
    for name, kind in OTHERS.items():
        yield name, *(rate(bandit.BernoulliBandit(means), kind) / 1e6 for means in MEANS.values())


def other_rewards(learners):
    means = np.linspace(0.1, 0.9, 10)
    envs = {
        "Bernoulli": bandit.BernoulliBandit(means),
        "Bernoulli, batches of 10": bandit.BatchBernoulliBandit(means),
        "binomial": bandit.BinomialBandit(means),
        "Gaussian": bandit.GaussianBandit(means, 0.25),
        "truncated Gaussian": bandit.TruncatedGaussianBandit(means),
        "exponential": bandit.ExponentialBandit(means),
        "Poisson": bandit.PoissonBandit(means),
        "beta": bandit.BetaBandit(10 * means, 10 - 10 * means),
        "resampled log": bandit.EmpiricalBandit(np.random.default_rng(0).normal(means, 0.5, (1000, 10)).T),
    }
    for label, env in envs.items():
        suits = [name in COMPARED or env.knowledge.bounded for name in learners]
        kinds = [(COMPARED | OTHERS)[name] for name in learners]
        yield label, *(rate(env, kind) / 1e6 if suited else "" for kind, suited in zip(kinds, suits, strict=True))


def commands():
    jobs = {
        "env=bandit task=solve": 1e6,
        "env=bandit env.means=ten_arms env.T=1e5 task=solve plot=false": 1e8,
        "env=bandit env.T=1e8 solver.replicates=1 task=solve plot=false": 1e8,
        "env=bandit_random env.K=10000 env.T=1e5 solver.replicates=2 task=solve plot=false": 2e5,
        "env=bandit task=evaluate baseline=ucb1 plot=false": None,
    }
    with tempfile.TemporaryDirectory() as folder:
        for line, pulls in jobs.items():
            seconds = command_seconds([RLBENCH, *line.split()], 1, Path(folder))
            yield f"`{line}`", seconds, pulls / seconds / 1e6 if pulls else ""
        cold = ["env", f"NUMBA_CACHE_DIR={folder}/cache", RLBENCH, "env=bandit", "task=solve"]
        yield "`env=bandit task=solve`, with nothing compiled yet", command_seconds(cold, 1, Path(folder)), ""


def main():
    started = time.perf_counter()
    header = ["learner", "arms", "rlbench", "statrl", "times statrl", "JAX", "times JAX"]
    print_table("Bandits: million pulls a second", header, beside_peers())
    print_table("Other learners: million pulls a second", ["learner", "10 arms", "100 arms"], other_learners())
    learners = [*COMPARED, "imed_kinf", "npts"]
    title = "Reward families, ten arms with means from 0.1 to 0.9: million pulls a second"
    print_table(title, ["rewards", *learners], other_rewards(learners))
    print_table("Bandits from the command line", ["command", "seconds", "million pulls a second"], commands())
    print(f"bandit: {time.perf_counter() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
