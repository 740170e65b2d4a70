"""Episodes per second of rlbench's evaluation against PyDSMC 0.3.9.

Both libraries run the same script in a process of their own, on one thread: three predefined properties over a fixed
number of episodes, with no logs, on a `SyncVectorEnv` from their own `create_eval_envs` or on Gymnasium's natively
vectorised CartPole. The policies are a NumPy line each, and episodes last 42 to 45 steps. A rate is episodes per CPU
second of `eval`: the best of a few rounds in which the sides take turns. PyDSMC runs with its default batches, with ten
episodes a copy and with one batch for the whole run, of which the fastest is its best; rlbench runs with its defaults.
"Stepping alone" is the policy, `step` and an unseeded `reset`, with nothing recorded.

The built-in game is beach_bar under the uniform policy: PyDSMC steps its Gymnasium form, and rlbench does a whole
`rlbench.run` of four million episodes in arrays, its set-up and files included.
The last table is wall time of a whole process, imports included.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.evaluation_worker import GAME, PROPERTIES
from benchmarks.harness import ONE_THREAD, RLBENCH, ROOT, command_seconds, peer_python, print_table

# label, id, copies, native, check_fn, episodes for PyDSMC, episodes for rlbench
CASES = [
    ("CartPole, 8 copies", "CartPole-v1", 8, False, None, 800, 1600),
    ("CartPole, 64 copies", "CartPole-v1", 64, False, None, 1920, 1920),
    ("FrozenLake, 8 copies", "FrozenLake-v1", 8, False, None, 800, 1600),
    ("FrozenLake, 64 copies", "FrozenLake-v1", 64, False, None, 1920, 1920),
    ("native CartPole, 64 copies", "CartPole-v1", 64, True, None, 3200, 25_600),
    ("native CartPole, 4,096 copies", "CartPole-v1", 4096, True, None, 20_480, 327_680),
    ("CartPole, 64 copies, check_fn of the last step", "CartPole-v1", 64, False, "last", 1920, 1920),
    ("CartPole, 64 copies, check_fn of every step", "CartPole-v1", 64, False, "every", 1920, 1920),
    ("native CartPole, 64 copies, check_fn of the last step", "CartPole-v1", 64, True, "last", 3200, 25_600),
    ("native CartPole, 64 copies, check_fn of every step", "CartPole-v1", 64, True, "every", 3200, 6400),
]


def worker(python, *arguments):
    command = [python, "-m", "benchmarks.evaluation_worker", *arguments]
    return subprocess.Popen(command, cwd=ROOT, env=ONE_THREAD, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(process, *job):
    print(json.dumps(job), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def best_rates(jobs, rounds):
    """Take turns, so that a slow spell of the machine falls on every side."""
    return [max(rates) for rates in zip(*([ask(*job) for job in jobs] for _ in range(rounds)), strict=True)]


def compare(peer, own, label, name, copies, native, check, peer_episodes, episodes):
    case = name, copies, native, check
    # A batch smaller than the number of copies leaves most of them idle, which nobody would choose.
    batches = [peer_episodes] if copies > 100 else [None, peer_episodes] + [10 * copies] * (not check)
    sides = ["arrays"] if name == GAME else ["rlbench.evaluation"] + ["stepping"] * (not check)
    jobs = [(peer, "pydsmc", *case, peer_episodes, batch) for batch in batches]
    jobs += [(own, side, *case, episodes, None) for side in sides]
    rates = best_rates(jobs, rounds=2 if check or copies > 100 else 3)
    theirs, (ours, *bare) = rates[: len(batches)], rates[len(batches) :]
    default, ratio = (theirs[0], ours / theirs[0]) if batches[0] is None else ("-", "-")
    return label, default, max(theirs), ours, *(bare or ["-"]), ratio, ours / max(theirs)


def rows():
    python = peer_python("pydsmc")
    with worker(sys.executable) as own:
        with worker(python) as peer:
            yield from (compare(peer, own, *case) for case in CASES)
        with worker(sys.executable, next(Path(python).parents[1].glob("lib/*/site-packages"))) as peer:
            yield compare(peer, own, "beach_bar, in arrays against 64 copies", GAME, 64, False, None, 6400, 4 * 10**6)


def command_line(label, copies, native, episodes):
    start = time.perf_counter()
    with worker(peer_python("pydsmc")) as process:
        ask(process, "pydsmc", "CartPole-v1", copies, native, None, episodes, episodes)
    peer = time.perf_counter() - start
    settings = f"env=gym env.id=CartPole-v1 env.num_envs={copies} env.native={native} task=evaluate task.epsilon=null"
    settings += f" task.episode_limit={episodes} task.properties=[{','.join(PROPERTIES)}] plot=false"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "agent.py").write_text("def lean(observations):\n    return observations[:, 2] > 0\n")
        command = [RLBENCH, *settings.split(), "policy=python", "policy.target=agent.lean"]
        ours = command_seconds(command, repeats=1, cwd=Path(folder))
    return f"{label}, {episodes:,} episodes", peer, ours, peer / ours


def main():
    header = ["case", "PyDSMC, default batches", "PyDSMC, best batches", "rlbench", "stepping alone"]
    print_table("Evaluation: episodes per second", [*header, "ratio to default", "ratio to best"], rows())
    commands = [("CartPole, 64 copies", 64, False, 6400), ("native CartPole, 1,024 copies", 1024, True, 20_480)]
    header = ["case", "PyDSMC script", "rlbench command", "ratio"]
    print_table("Evaluation: seconds for a whole process", header, (command_line(*command) for command in commands))


if __name__ == "__main__":
    main()
