"""Statistical studies of the counterfactual family: `python -m benchmarks.counterfactual_study [STUDY] [N]`.

coverage   Draws 100 tables of N individuals (500) under each logging policy, runs task=evaluate with its defaults on
           each, and counts the intervals that hold the truth. The truth is measured in the environment itself, and
           unfairness along the logging policy's histories. For the learned policy it is that of the saved policy.npz.
published  Solves the study of Wang et al. (2025) with 20 seeds, and compares it with PyCFRL's stored results.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np

import rlbench
from benchmarks.harness import print_table
from rlbench import counterfactual as cf
from rlbench.counterfactual.agents import replay
from rlbench.counterfactual.batch import as_batch
from rlbench.counterfactual.dynamics import abduct_states

TABLES, SEEDS, T = 100, 20, 10
LEVELS, ENV = np.array([[0.0], [1.0]]), cf.SyntheticEnvironment(1)
LOGGERS = {"RandomAgent": cf.RandomAgent(), "BehaviourAgent": cf.BehaviourAgent()}
PUBLISHED = {100: (0.106, 2.36), 500: (0.045, 3.12), 2000: (0.026, 3.12)}  # the fair policy's unfairness and value


def run(folder, *settings):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return rlbench.run([*settings, "plot=false", f"out={folder}"]).metrics


def python_policy(name):
    return "policy=python", f"policy.target=rlbench.counterfactual.{name}"


def truth(policy, logger, n):
    logged = as_batch(*cf.sample_trajectory(ENV, np.tile(LEVELS, (n // 2, 1)), 1, T, logger, seed=-1))
    worlds = zip(LEVELS, abduct_states(cf.TrueDynamics(ENV, LEVELS), logged), strict=True)
    first, second = (replay(policy, np.tile(z, (n, 1)), x, logged.actions, np.zeros((T, n)), 2) for z, x in worlds)
    value = cf.evaluate_reward_through_simulation(ENV, LEVELS, 1, n, T, policy, seed=-2)
    return {"value": value, "unfairness": (first != second).mean()}


def coverage(home, n=500):
    for name, logger in LOGGERS.items():
        threshold, records = truth(cf.ThresholdAgent(), logger, 1_000_000), {}
        for seed in range(TABLES):
            here = home / f"{name}{seed}"
            run(here / "data", "env=counterfactual", "task=sample", f"env.n={n}", f"seed={seed}", *python_policy(name))
            table = "env=counterfactual_data", f"env.path={here}/data/trajectories.csv", "task=evaluate"
            table += ("task.properties=[value,unfairness]", f"seed={seed}")  # the baselines change neither row
            fixed, learned = run(here / "fixed", *table, *python_policy("ThresholdAgent")), run(here / "fair", *table)
            fair = truth(cf.load_policy(here / "fair"), logger, 20_000)
            for policy, metrics, true in (("1[x > 0]", fixed, threshold), ("fair", learned, fair)):
                for row, metric in metrics.items():
                    records.setdefault((policy, row), []).append((true[row], metric.value, metric.low, metric.high))
        for (policy, row), found in records.items():
            true, estimate, low, high = np.array(found).T
            counts = ((low <= true) & (true <= high)).sum(), (high < true).sum()
            yield name, policy, row, *counts, true.mean(), estimate.mean(), np.median(high - low)


def published(home):
    for n, (unfairness, value) in PUBLISHED.items():
        settings = "env=counterfactual", "env.reward_noise=1", f"env.n={n}", "env.baselines=[]"
        runs = [run(home / f"{n}_{seed}", *settings, f"seed={seed}") for seed in range(SEEDS)]
        ours = [np.mean([metrics[row].value for metrics in runs]) for row in ("unfairness", "value")]
        yield n, ours[0], unfairness, ours[0] / unfairness, ours[1], value


if __name__ == "__main__":
    studies = sys.argv[1:2] or ["published", "coverage"]
    with tempfile.TemporaryDirectory() as folder:
        if "published" in studies:
            header = ["N", "unfairness", "published", "ratio", "value", "published"]
            print_table(f"The fair policy at delta = 1, mean of {SEEDS} seeds", header, published(Path(folder)))
        if "coverage" in studies:
            header = ["logging", "policy", "metric", "covered", "understated", "truth", "mean estimate", "median width"]
            print_table(f"95% intervals on {TABLES} tables", header, coverage(Path(folder), *map(int, sys.argv[2:])))
