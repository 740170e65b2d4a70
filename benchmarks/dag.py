"""GFlowNet training and exact passes, against gfnx 0.0.1 and torchgfn 2.4.1.

Training: trajectory balance on the hypergrid with R = (0.1, 0.5, 2), batch 16, one MLP 2x256 with a learned backward
head, Adam at constant rates (1e-3; 0.1 for log Z), on-policy. Each side starts from a fresh model, in a
process of its own on one thread; the clock is CPU time, without compilation, imports or metrics. rlbench is timed
over 1,000 steps. The peers are timed over fewer, which does not count against them: gfnx pads every trajectory, so its
steps all cost the same, and torchgfn's first steps are its cheapest, because trajectories lengthen with training.
Steps to a given L1 are medians over seeds, by one formula for all sides, each with its own initialisation.

Exact passes: gfnx, compiled beforehand, builds a sparse transition matrix and computes the terminating distribution
of the uniform policy. Set against that are rlbench's exact solution (every flow and the policy), the same with the
building and checking of the graph, and rlbench's terminating distribution of that same policy.
"""

import json
import statistics
import sys
import tempfile
import time

import numpy as np

from benchmarks.dag_shared import BATCH, CHUNK, GOALS, REWARDS, grid_l1, steps_to_l1
from benchmarks.harness import RLBENCH, best_seconds, command_seconds, peer_python, print_table, run_worker
from rlbench import dag

GRIDS = {(2, 8): (1000, 300), (4, 20): (200, 100), (2, 64): (150, 100)}  # with the steps of gfnx and torchgfn
STEPS = 1000
OTHER_LOSSES = ("db", "subtb", "fm", "vargrad", "fl_db")
OTHER_STEPS = 200
SEEDS = (0, 1, 2)


def trainer(dim, side, loss="tb", seed=0):
    grid = dag.hypergrid(dim, side, *REWARDS)
    return dag.Trainer(grid, loss, seed, model="mlp", batch_size=BATCH, epsilon=0, decay=0)


def rate(learner, steps):
    start = time.process_time()
    for _ in range(steps):
        learner.step()
    return steps / (time.process_time() - start)


def train(dim, side, steps):
    learner = trainer(dim, side)
    learner.step()
    return rate(learner, steps)


def others():
    trainer(2, 8).step()
    return [[loss, *(rate(trainer(*grid, loss), OTHER_STEPS) for grid in GRIDS)] for loss in OTHER_LOSSES]


def learn(*seeds):
    def count(learner):
        def l1():
            logits = np.zeros((64, 3))
            logits[learner.graph.origins, learner.graph.slots] = learner.model.all_logits()
            return grid_l1(logits, 2, 8)

        return steps_to_l1(lambda: rate(learner, CHUNK), l1)

    return [count(trainer(2, 8, seed=seed)) for seed in seeds]


def exact():
    builders = {f"hypergrid 4x{side}": lambda side=side: dag.hypergrid(4, side) for side in (18, 32, 56)}
    builders |= {f"random, {n:,} states": lambda n=n: dag.random_dag(n, 4, window=n) for n in (10**5, 10**6)}
    return {name: passes(build) for name, build in builders.items()}


def passes(build):
    graph = build()
    uniform = dag.uniform_policy(graph)
    repeats = 3 if graph.n_edges < 10**7 else 1
    return {
        "edges": graph.n_edges,
        "building": best_seconds(build, repeats),
        "solution": best_seconds(lambda: dag.solve_exact(graph), repeats),
        "terminating": best_seconds(lambda: dag.log_terminating(graph, uniform), repeats),
        "l1": dag.quality(graph, uniform)["l1"],
    }


def training_rows(gfnx, torchgfn):
    for (dim, side), (gfnx_steps, torchgfn_steps) in GRIDS.items():
        ours = run_worker(sys.executable, "dag", "train", dim, side, STEPS)
        jax = run_worker(gfnx, "dag_gfnx", "train", dim, side, gfnx_steps)
        torch = run_worker(torchgfn, "dag_torchgfn", "train", dim, side, torchgfn_steps)
        yield f"{dim}x{side}", ours, jax, torch, ours / jax, ours / torch


def learning_rows(sides):
    for name, (python, module) in sides.items():
        counts = zip(*run_worker(python, module, "learn", *SEEDS), strict=True)
        yield name, *(f"{statistics.median(each)} ({min(each)} to {max(each)})" for each in counts)


def command_rows():
    for line in ("env=toy_dag", "env=hypergrid env.D=4 env.H=32", "env=hypergrid solver=tb solver.steps=1000"):
        with tempfile.TemporaryDirectory() as folder:
            command = [RLBENCH, *line.split(), "task=solve", "plot=false", f"out={folder}/run"]
            yield f"`rlbench {line} task=solve plot=false`", command_seconds(command, repeats=2)


def main():
    gfnx, torchgfn = peer_python("gfnx"), peer_python("torchgfn")
    print_table(
        "GFlowNet training: steps per second of trajectory balance",
        ["grid", "rlbench", "gfnx", "torchgfn", "× gfnx", "× torchgfn"],
        training_rows(gfnx, torchgfn),
    )
    sides = {"rlbench": (sys.executable, "dag"), "gfnx": (gfnx, "dag_gfnx"), "torchgfn": (torchgfn, "dag_torchgfn")}
    print_table(
        f"Steps to an exact L1 on the 2x8 grid: median and range of {len(SEEDS)} seeds",
        ["library", *(f"L1 < {goal}" for goal in GOALS)],
        learning_rows(sides),
    )
    print_table(
        f"The other objectives: steps per second over the first {OTHER_STEPS}",
        ["objective", *(f"{dim}x{side}" for dim, side in GRIDS)],
        run_worker(sys.executable, "dag", "others"),
    )
    ours, theirs = run_worker(sys.executable, "dag", "exact"), run_worker(gfnx, "dag_gfnx", "exact", 4, 32)
    million = ours["hypergrid 4x32"]
    million["both"] = million["building"] + million["solution"]
    computed = {
        "solution": "the exact solution",
        "both": "the graph and its exact solution",
        "terminating": "the terminating distribution",
    }
    if abs(million["l1"] - theirs["l1"]) > 0.01:
        raise SystemExit(f"the two distributions disagree: L1 {million['l1']} against {theirs['l1']}")
    print_table(
        "Exact passes on the 4x32 grid, of 1,048,576 states",
        ["rlbench computes", "rlbench (s)", "gfnx's terminating distribution (s)", "× gfnx"],
        [[label, million[key], theirs["seconds"], theirs["seconds"] / million[key]] for key, label in computed.items()],
    )
    print_table(
        "Exact passes by size: nanoseconds an edge",
        ["graph", "edges", "building", "exact solution", "terminating distribution"],
        [
            [
                name,
                f"{row['edges']:,}",
                *(1e9 * row[key] / row["edges"] for key in ("building", "solution", "terminating")),
            ]
            for name, row in ours.items()
        ],
    )
    print_table("GFlowNets through the command line", ["command", "seconds"], command_rows())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        work = {"train": train, "others": others, "learn": learn, "exact": exact}[sys.argv[1]]
        print(json.dumps(work(*map(int, sys.argv[2:]))))
    else:
        main()
