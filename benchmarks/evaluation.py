"""Episodes per second of rlbench's evaluation against PyDSMC 0.3.9.

Both libraries run the same script in a process of their own, on one thread: three predefined properties over a fixed
number of episodes, with no logs, on a `SyncVectorEnv` from their own `create_eval_envs` or on Gymnasium's natively
vectorised CartPole. The policies are a NumPy line each, and episodes last 42 to 45 steps. A rate is episodes per CPU
second of `eval`, the best of two. PyDSMC runs with its default batches, ten episodes a copy and one
batch for the whole run, of which the fastest is its best; rlbench runs with its defaults. "Stepping alone" is the policy, `step` and `reset`.

The built-in game is beach_bar under the uniform policy: PyDSMC steps its Gymnasium form, and rlbench does a whole
`rlbench.run` in arrays. The command-line table is wall time of a whole process, imports included.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.evaluation_worker import GAME, PROPERTIES
from benchmarks.harness import RLBENCH, command_seconds, peer_python, print_table, run_worker

# label, id, copies, native, check_fn, episodes for PyDSMC, episodes for rlbench
CASES = [
    ("CartPole, 8 copies", "CartPole-v1", 8, False, None, 800, 2400),
    ("CartPole, 64 copies", "CartPole-v1", 64, False, None, 1920, 3840),
    ("FrozenLake, 8 copies", "FrozenLake-v1", 8, False, None, 800, 2400),
    ("FrozenLake, 64 copies", "FrozenLake-v1", 64, False, None, 1920, 3840),
    ("native CartPole, 64 copies", "CartPole-v1", 64, True, None, 3200, 25_600),
    ("native CartPole, 4,096 copies", "CartPole-v1", 4096, True, None, 20_480, 327_680),
    ("CartPole, 64 copies, check_fn of the last step", "CartPole-v1", 64, False, "last", 1920, 3840),
    ("CartPole, 64 copies, check_fn of every step", "CartPole-v1", 64, False, "every", 1920, 3840),
    ("native CartPole, 64 copies, check_fn of the last step", "CartPole-v1", 64, True, "last", 3200, 25_600),
    ("native CartPole, 64 copies, check_fn of every step", "CartPole-v1", 64, True, "every", 3200, 6400),
]


def job(side, name, copies, native=False, check=None, episodes=0, batches=(None,), repeats=2):
    peer_packages = str(next(Path(peer_python("pydsmc")).parents[1].glob("lib/*/site-packages")))
    case = {"name": name, "copies": copies, "native": native, "check": check, "episodes": episodes}
    return json.dumps(case | {"side": side, "batches": batches, "repeats": repeats, "peer_packages": peer_packages})


def rates(python, *settings, **more):
    return run_worker(python, "evaluation_worker", job(*settings, **more))


def compare(label, name, copies, native, check, peer_episodes, episodes):
    case = name, copies, native, check
    # A batch smaller than the number of copies leaves most of them idle, which nobody would choose.
    batches = [None] * (copies <= 100) + [10 * copies] * (copies <= 100 and not check) + [peer_episodes]
    peer = rates(peer_python("pydsmc"), "pydsmc", *case, peer_episodes, batches)
    (ours,) = rates(sys.executable, "rlbench.evaluation", *case, episodes)
    (bare,) = ["-"] if check else rates(sys.executable, "stepping", *case, episodes)
    default, ratio = (peer[0], ours / peer[0]) if batches[0] is None else ("-", "-")
    return label, default, max(peer), ours, bare, ratio, ours / max(peer)


def game():
    peer = rates(sys.executable, "pydsmc", GAME, 64, episodes=6400, batches=[None, 640, 6400])
    (ours,) = rates(sys.executable, "arrays", GAME, 0, episodes=2_000_000)
    return "beach_bar, in arrays against 64 copies", peer[0], max(peer), ours, "-", ours / peer[0], ours / max(peer)


def command_line(label, copies, native, episodes):
    script = job("pydsmc", "CartPole-v1", copies, native, None, episodes, [episodes], repeats=1)
    peer = command_seconds([peer_python("pydsmc"), "-m", "benchmarks.evaluation_worker", script], repeats=1)
    settings = f"env=gym env.id=CartPole-v1 env.num_envs={copies} env.native={native} task=evaluate task.epsilon=null"
    settings += f" task.episode_limit={episodes} task.properties=[{','.join(PROPERTIES)}] plot=false"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "agent.py").write_text("def lean(observations):\n    return observations[:, 2] > 0\n")
        command = [RLBENCH, *settings.split(), "policy=python", "policy.target=agent.lean"]
        ours = command_seconds(command, repeats=1, cwd=Path(folder))
    return f"{label}, {episodes:,} episodes", peer, ours, peer / ours


def main():
    def rows():
        yield from (compare(*case) for case in CASES)
        yield game()

    header = ["case", "PyDSMC, default batches", "PyDSMC, best batches", "rlbench", "stepping alone"]
    print_table("Evaluation: episodes per second", [*header, "ratio to default", "ratio to best"], rows())
    commands = [("CartPole, 64 copies", 64, False, 6400), ("native CartPole, 1,024 copies", 1024, True, 40_960)]
    header = ["case", "PyDSMC script", "rlbench command", "ratio"]
    print_table("Evaluation: seconds for a whole process", header, (command_line(*command) for command in commands))


if __name__ == "__main__":
    main()
