"""One side of benchmarks/counterfactual.py: `python -m benchmarks.counterfactual_worker SIDE JOB FOLDER [SCALE]`.

Both libraries get the same calls where their interfaces agree. The last line printed is JSON.
"""

import contextlib
import importlib
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import best_seconds

T, LEVELS = 10, np.array([[0.0], [1.0]])
COLUMNS = (["z1"], ["state1"], "action", "reward", "ID")


class Threshold:
    """a = 1[x > 0], written as a user of either library would."""

    def act(self, z, xt, xtm1=None, atm1=None, uat=None):
        return (xt[:, 0] > 0).astype(int)


def environment_module(side):
    return importlib.import_module("pycfrl.environment" if side == "pycfrl" else "rlbench.counterfactual")


def read(side, path):
    if side == "pycfrl":
        from pycfrl.reader import read_trajectory_from_csv

        return read_trajectory_from_csv(str(path), *COLUMNS, T)[:4]
    from rlbench.counterfactual import read_trajectories

    return tuple(read_trajectories(path, *COLUMNS))[:4]


def attributes(n):
    return LEVELS[np.random.default_rng(0).integers(2, size=n)]


def sampling(side, folder, n):
    library, zs = environment_module(side), attributes(int(n))
    env = library.SyntheticEnvironment(state_dim=1)
    return {"seconds": best_seconds(lambda: library.sample_trajectory(env, zs, 1, T, Threshold()), 100)}


def rollouts(side, folder, n):
    library, zs = environment_module(side), attributes(int(n))
    env = library.SyntheticEnvironment(state_dim=1)
    sample = library.sample_counterfactual_trajectories
    return {"seconds": best_seconds(lambda: sample(env, zs, LEVELS, 1, T, Threshold()), 10)}


def reading(side, folder, _):
    read(side, folder / "trial.csv")
    return {"seconds": best_seconds(lambda: read(side, folder / "large.csv"), 1 if side == "pycfrl" else 3)}


def network(side, folder, epochs):
    """Fit the default simulator, and measure its means against the true ones on new individuals."""
    library, data = environment_module(side), read(side, folder / "trial.csv")
    library.SimulatedEnvironment(2, epochs=1).fit(*data)  # torch loads parts of itself on first use
    env = library.SimulatedEnvironment(2, epochs=int(epochs))
    seconds = best_seconds(lambda: env.fit(*data), 1)
    zs, states, actions, _ = read(side, folder / "new.csv")
    z, x, a = zs.repeat(T, axis=0), states[:, :-1].reshape(-1, 1), actions.reshape(-1).astype(int)
    zero = np.zeros_like(x)
    env.reset(z, errors_states=x - env.reset(z, errors_states=zero)[0])
    state, reward, *_ = env.step(a, errors_states=zero, errors_rewards=zero[:, 0])
    return {
        "seconds": seconds,
        "state": float(np.mean((state - library.f_xt_default(z, x, a, zero)) ** 2)),
        "reward": float(np.mean((np.ravel(reward) - np.ravel(library.f_rt_default(z, x, a, zero))) ** 2)),
    }


def true_quality(side, policy):
    """The policy's value and unfairness in the environment that made the table, on the same noise for both sides."""
    library, zs, rng = environment_module(side), attributes(20_000), np.random.default_rng(1)
    noise = {"f_ux": lambda N, state_dim: rng.standard_normal((N, state_dim))}
    worlds = library.sample_counterfactual_trajectories(
        library.SyntheticEnvironment(1), zs, LEVELS, 1, T, policy, **noise
    )
    first, second = worlds.values()
    rewards = np.where(zs == 0, first["R"], second["R"])
    return {
        "value": float(rewards.mean(axis=0) @ 0.9 ** np.arange(T)),
        "unfairness": float((first["A"] != second["A"]).mean()),
    }


def peer_workflow(folder, share):
    """PyCFRL's documented workflow for the fair policy alone, with `share` of its default epochs and iterations.

    Returns the seconds spent, those that the defaults would take at the same pace, and the policy.
    """
    import torch
    from pycfrl import agents, environment, evaluation, preprocessor

    torch.manual_seed(0)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # loads parts of torch
    start = time.process_time()
    data = read("pycfrl", folder / "trial.csv")
    train, test = [array[:400] for array in data], [array[400:] for array in data]
    training = time.process_time()
    cleaner = preprocessor.SequentialPreprocessor(LEVELS, 2, cross_folds=5, epochs=round(1000 * share))
    states, rewards = cleaner.train_preprocessor(*train)
    policy = agents.FQI(2, "nn", preprocessor=cleaner)
    policy.train(train[0], states, train[2], rewards, max_iter=round(100 * share), preprocess=False)
    judge = environment.SimulatedEnvironment(2, epochs=round(1000 * share))
    judge.fit(*data)
    evaluation.evaluate_reward_through_fqe(*test, policy, "nn", max_iter=round(200 * share))
    training = time.process_time() - training
    evaluation.evaluate_fairness_through_model(judge, *test[:3], policy)
    seconds = time.process_time() - start
    return seconds, seconds + training * (1 / share - 1), policy


def our_workflow(folder):
    """task=evaluate with its defaults: the fair policy and three baselines, each with intervals."""
    import rlbench
    from rlbench.counterfactual import load_policy

    settings = ["env=counterfactual_data", f"env.path={folder / 'trial.csv'}", "task=evaluate", "plot=false"]
    seconds = best_seconds(lambda: rlbench.run([*settings, f"out={folder / 'run'}"]), 2)
    return seconds, seconds, load_policy(folder / "run")


def workflow(side, folder, share):
    seconds, whole, policy = peer_workflow(folder, float(share)) if side == "pycfrl" else our_workflow(folder)
    return {"seconds": seconds, "at_defaults": whole, **true_quality(side, policy)}


if __name__ == "__main__":
    side, job, folder, scale = sys.argv[1:]
    warnings.simplefilter("ignore")
    jobs = {function.__name__: function for function in (sampling, rollouts, reading, network, workflow)}
    with open(Path(folder) / "log.txt", "w") as log, contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):  # noqa: PTH123
        outcome = jobs[job](side, Path(folder), scale)
    print(json.dumps(outcome))
