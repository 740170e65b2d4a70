"""Mean-field games beside MFGLib 0.3.0.

Iterations: both libraries' public `solve`, with default parameters and early stopping off, so every iteration
includes its exploitability. The CPU time of a solve, the least of five for all but the slowest games, is divided
by the number of policies it scores (3 to 100 iterations, and the first policy). MFGLib works in its default float32
and rlbench in float64. The user-defined games are the same torch functions for both. The sides take three
turns each, and the least time counts.

Whole process: wall time from start to exit, with warm caches. MFGLib runs a three-line script of 100 OMD iterations
(to 2e-3); rlbench runs its default solver (to 1e-6) and writes a run folder.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import (
    ONE_THREAD,
    RLBENCH,
    command_seconds,
    least_in_turns,
    peer_python,
    print_table,
    run_worker,
)
from benchmarks.mean_field_worker import GAMES, LARGE, SOLVERS, USERS_GAMES

WORKER = "mean_field_worker"
MFGLIB_SCRIPT = """from mfglib.alg import OnlineMirrorDescent
from mfglib.env import Environment
print(min(OnlineMirrorDescent().solve(Environment.beach_bar())[1]))
"""
LARGE_BUILDING = (
    "env=building_evacuation env.n_floor=100 env.floor_l=50 env.floor_w=5 task=solve "
    "solver=online_mirror_descent solver.max_iter=100 solver.atol=0 solver.rtol=0"
)


def iteration_rows(peer, own):
    def ratio(game, solver):
        key = f"{game}/{solver}"
        return peer[key] / own[key] if key in peer else "MFGLib fails"

    def row(game):
        key = f"{game}/{SOLVERS[0]}"
        return game, peer[key] * 1e6, own[key] * 1e6, *(ratio(game, solver) for solver in SOLVERS)

    rows = [row(game) for game in GAMES]
    columns = list(zip(*rows, strict=True))[1:]
    means = [statistics.geometric_mean(x for x in column if isinstance(x, float)) for column in columns]
    return [*rows, ("geometric mean of the ten", *means), *map(row, (LARGE, *USERS_GAMES))]


def seconds_and_megabytes(command):
    start = time.perf_counter()
    with subprocess.Popen(command, env=ONE_THREAD, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main():
    mfglib = peer_python("mfglib")
    peer, own = least_in_turns((mfglib, WORKER, "solvers", "mfglib"), (sys.executable, WORKER, "solvers", "rlbench"))
    header = ("Game", "MFGLib OMD, µs", "rlbench OMD, µs", "OMD ratio", "Fictitious play ratio", "Prior Descent ratio")
    print_table("One iteration with its exploitability", header, iteration_rows(peer, own))

    header = ("Game", "Exploitability", "Evaluations", "Seconds")
    print_table("The default solver, with no settings", header, run_worker(sys.executable, WORKER, "auto"))

    with tempfile.TemporaryDirectory() as folder:
        theirs = command_seconds([mfglib, "-c", MFGLIB_SCRIPT])
        ours = command_seconds([RLBENCH, "env=beach_bar", "task=solve", "plot=false"], cwd=Path(folder))
        header = ("Job", "MFGLib, s", "rlbench, s", "Ratio")
        print_table("The whole process", header, [("default beach bar", theirs, ours, theirs / ours)])
        rows = [
            (f"plot={plot}", *seconds_and_megabytes([RLBENCH, *LARGE_BUILDING.split(), f"plot={plot}", f"out={out}"]))
            for plot, out in (("false", Path(folder) / "bare"), ("true", Path(folder) / "plotted"))
        ]
        header = ("Command line", "Seconds", "Peak memory, MB")
        print_table("100 OMD iterations on a building of 25,000 states", header, rows)


if __name__ == "__main__":
    main()
