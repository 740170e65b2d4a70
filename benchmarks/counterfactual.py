"""Counterfactual fairness against PyCFRL 0.3.2: `python -m benchmarks.counterfactual [--full]`.

Each side runs in a process of its own, on one thread, and is timed in CPU seconds with its imports done. The tables
come from the synthetic environment (delta 1, T = 10, uniform logging).

- Workflow: from a table of 500 individuals to a fair policy with its value and unfairness. PyCFRL follows its
  documented workflow for that one policy, without intervals. rlbench runs task=evaluate with its defaults, which adds
  three baselines and a bootstrap. Both policies are then measured in the true environment, on the same noise.
- PyCFRL's workflow takes minutes, so without --full it runs a tenth of its default epochs and of its iterations of
  FQI and FQE. Its time at the defaults is then an estimate, ten times that training plus the rest, and is marked so.
- Sampling takes about a millisecond, so each side's time is its best of 100 runs; that of rollouts is the best of 10.
  For these and for reading, the sides take three turns each.
- Network: both fit the default `SimulatedEnvironment`, for 200 epochs, or with --full the default 1,000.
  The errors are against the true means, on new individuals.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import RLBENCH, command_seconds, least_in_turns, peer_python, print_table, run_worker

SHARE = 0.1


def write_tables(folder):
    for seed, (name, n) in enumerate({"trial": 500, "new": 2000, "large": 9091}.items()):
        settings = ["env=counterfactual", "task=sample", f"env.n={n}", f"seed={seed}", "plot=false"]
        command_seconds([RLBENCH, *settings, f"out={folder / name}"], 1)
        (folder / name / "trajectories.csv").rename(folder / f"{name}.csv")


def main(folder, full):
    def workers(job, scale):
        pythons = {"pycfrl": peer_python("pycfrl"), "rlbench": sys.executable}
        return [(pythons[side], "counterfactual_worker", side, job, folder, scale) for side in pythons]

    def both(job, scale):
        return [run_worker(*worker) for worker in workers(job, scale)]

    def row(name, theirs, ours, target=""):
        return name, theirs, ours, theirs / ours, target

    write_tables(folder)
    epochs = 1000 if full else 200
    policies, networks = both("workflow", 1 if full else SHARE), both("network", epochs)
    theirs, ours = (side["seconds"] for side in policies)
    table = ["env=counterfactual_data", f"env.path={folder / 'trial.csv'}", "task=evaluate", "plot=false"]
    command = command_seconds([RLBENCH, *table, f"out={folder / 'command'}"], 2)

    def timings():
        seconds, mark = policies[0]["at_defaults"], "" if full else " (PyCFRL estimated)"
        if not full:
            yield row("table workflow, PyCFRL at a tenth of its training", theirs, ours)
        yield row(f"table workflow, defaults{mark}", seconds, ours, 100)
        yield row(f"the same, with rlbench as a whole command{mark}", seconds, command, 100)
        yield row(f"`nn` simulator, {epochs:,} epochs", *(side["seconds"] for side in networks), 6)
        for name, job, scale, target in (
            ("counterfactual rollouts, N = 1,000", "rollouts", 1000, 50),
            ("counterfactual rollouts, N = 10,000", "rollouts", 10_000, 50),
            ("reading 100,001 rows", "reading", 0, 50),
            ("plain sampling, N = 1,000", "sampling", 1000, 2),
            ("plain sampling, N = 10,000", "sampling", 10_000, 2),
        ):
            yield row(name, *(side["seconds"] for side in least_in_turns(*workers(job, scale))), target)

    print_table("Counterfactual fairness", ["job", "PyCFRL (s)", "rlbench (s)", "ratio", "target"], timings())
    quality = [(f"the fair policy's true {key}", *(side[key] for side in policies)) for key in ("value", "unfairness")]
    quality += [(f"the `nn` simulator's {key} error", *(side[key] for side in networks)) for key in ("state", "reward")]
    print_table("Quality in the runs above", ["measure", "PyCFRL", "rlbench"], quality)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        main(Path(home), "--full" in sys.argv)
