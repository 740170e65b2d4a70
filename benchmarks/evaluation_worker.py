"""Time the cases of benchmarks/evaluation.py with one library. Only the import differs between the two."""

import contextlib
import importlib
import io
import json
import logging
import site
import sys
import tempfile
import time
import warnings

import gymnasium as gym
import numpy as np

LAKE_ACTIONS = np.array([0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0])
PROPERTIES = ("return", "episode_length", "truncation")
GAME = "rlbench/beach_bar-v0"
CHECKS = {
    "last": lambda _, steps: float(steps[-1].terminated),
    "every": lambda _, steps: float(sum(step.action for step in steps) > len(steps) / 2),
}
_RNG = np.random.default_rng(0)


def lean(observations, hidden, starts):
    return (observations[:, 2] > 0).astype(np.int64), None


def cross(observations, hidden, starts):
    return LAKE_ACTIONS[observations], None


def wander(observations, hidden, starts):
    return _RNG.integers(3, size=len(starts)), None


POLICIES = {"CartPole-v1": lean, "FrozenLake-v1": cross, GAME: wander}


def make(library, name, copies, native):
    if native:
        env = gym.make_vec(name, copies, vectorization_mode="vector_entry_point")
        env.reset(seed=0)
        return env
    return library.create_eval_envs(1, copies, 0, name, vecenv_cls=gym.vector.SyncVectorEnv)[0]


def evaluation_seconds(library, name, copies, native, check, episodes, batch):
    evaluator = library.Evaluator(env=make(library, name, copies, native), log_dir=None, log_level=logging.ERROR)
    evaluator.register_properties([library.create_predefined_property(key, epsilon=None) for key in PROPERTIES])
    if check:
        evaluator.register_property(library.create_custom_property("mine", CHECKS[check], epsilon=None, binomial=True))
    batches = {"num_initial_episodes": batch, "num_episodes_per_policy_run": batch} if batch else {}
    start = time.process_time()
    results = evaluator.eval(predict_fn=POLICIES[name], episode_limit=episodes, stop_on_convergence=False, **batches)
    return (time.process_time() - start) / results[0].num_episodes


def stepping_seconds(name, copies, native, episodes):
    """The policy, `step` and `reset`, with nothing recorded."""
    policy, ended = POLICIES[name], 0
    if native:
        env = make(None, name, copies, native)
        observations, start = env.reset()[0], time.process_time()
        while ended < episodes:
            observations, _, terminated, truncated, _ = env.step(policy(observations, None, None)[0])
            ended += np.count_nonzero(terminated | truncated)
    else:
        envs = [gym.make(name, disable_env_checker=True) for _ in range(copies)]
        observations, start = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)], time.process_time()
        while ended < episodes:
            for slot, action in enumerate(policy(np.array(observations), None, None)[0].tolist()):
                observations[slot], _, terminated, truncated, _ = envs[slot].step(action)
                if terminated or truncated:
                    observations[slot], ended = envs[slot].reset()[0], ended + 1
    return (time.process_time() - start) / ended


def array_seconds(episodes):
    import rlbench

    settings = ["env=beach_bar", "task=evaluate", "policy=uniform", "task.epsilon=null", "plot=false"]
    settings += [f"task.episode_limit={episodes}", f"task.properties=[{','.join(PROPERTIES)}]"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        rlbench.run([*settings, f"out={folder}/run"])
        return (time.process_time() - start) / episodes


def rate(side, name, copies, native, check, episodes, batch):
    """Episodes per CPU second."""
    if side == "arrays":
        return 1 / array_seconds(episodes)
    if side == "stepping":
        return 1 / stepping_seconds(name, copies, native, episodes)
    return 1 / evaluation_seconds(importlib.import_module(side), name, copies, native, check, episodes, batch)


def main(guest_packages=None):
    """Answer each line of JSON arguments with its rate."""
    warnings.simplefilter("ignore")
    if guest_packages:  # PyDSMC joins rlbench's interpreter, which has the game
        importlib.import_module("rlbench")
        site.addsitedir(guest_packages)
    for line in sys.stdin:
        with contextlib.redirect_stdout(io.StringIO()):
            answer = rate(*json.loads(line))
        print(answer, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
