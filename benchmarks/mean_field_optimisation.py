"""MF-OMO, MF-OMI and `auto` beside MFGLib 0.3.0.

Iterations: both libraries' public `solve`, with default parameters and early stopping off. The CPU time of a solve of
up to 100 iterations is divided by their number. Where MFGLib is so slow that fewer are run, rlbench runs the same
number, so both pay alike for their set-up. MFGLib works in its default float32 and rlbench in float64.

Time to an exploitability of 1e-4: MFGLib gets the best of 47 settings of its five solvers for each game, and is not
charged for the search. rlbench's versions of those solvers, which take the same steps, rank the settings by iterations
times MFGLib's cost of an iteration. MFGLib then runs its two most promising solvers, each with its best setting and
for about BUDGET seconds at most, and the better is shown. `auto` is given no setting but the tolerance.
"""

import importlib
import json
import math
import sys
import tempfile
import time
import warnings

from benchmarks.harness import RLBENCH, best_seconds, peer_python, print_table, run_worker
from benchmarks.mean_field import seconds_and_megabytes
from benchmarks.mean_field_worker import GAMES, LARGE, make_game

TARGET, BUDGET = 1e-4, 3.0
COMPARED = ("MFOMO", "OccupationMeasureInclusion")
SETTINGS = [
    *(("OnlineMirrorDescent", {"alpha": alpha}) for alpha in (1, 3, 0.3, 10, 0.1, 30, 0.03, 100, 0.01, 1000)),
    *(("PriorDescent", {"eta": eta, "n_inner": n}) for eta in (1, 0.3, 3, 0.1, 10, 0.01) for n in (1, 10, 50, None)),
    *(("FictitiousPlay", {"alpha": alpha}) for alpha in (0, 0.01, 0.1, 0.5, 1)),
    *(("OccupationMeasureInclusion", {"alpha": alpha}) for alpha in (1e-4, 1e-3, 0.01, 0.03, 0.1, 1)),
    *(("MFOMO", {"optimizer": {"name": "Adam", "config": {"lr": lr}}}) for lr in (0.1, 0.01)),
]
LARGE_BUILDING = (
    "env=building_evacuation env.n_floor=100 env.floor_l=50 env.floor_w=5 task=solve "
    "solver.max_iter=5 solver.atol=0 solver.rtol=0 plot=false"
)


def load(library):
    games, solvers = ("mfglib.env", "mfglib.alg") if library == "mfglib" else ("rlbench.mean_field",) * 2
    return importlib.import_module(games).Environment, importlib.import_module(solvers)


def time_solve(solver, env, iterations, repeats):
    return best_seconds(lambda: solver.solve(env, max_iter=iterations, atol=None, rtol=None), repeats) / iterations


def time_peer_iterations():
    """By game and solver: the seconds of an iteration, and how many were timed. Failures are left out."""
    environment, solvers = load("mfglib")
    solvers.MFOMO().solve(environment.left_right(), max_iter=1)  # torch imports its optimizers
    times = {}
    for game in (*GAMES, LARGE):
        env = make_game(environment, game)
        for name in COMPARED if game == LARGE else dict(SETTINGS):
            solver, seconds = getattr(solvers, name)(), 0.4 if name in COMPARED else 0.03
            try:
                first = time_solve(solver, env, 2, repeats=1)
                count = min(100, max(2, int(seconds / first)))
                times[f"{game}/{name}"] = first if count == 2 else time_solve(solver, env, count, repeats=2), count
            except (RuntimeError, ValueError, IndexError):
                continue
    return times


def time_own_iterations(peer):
    environment, solvers = load("rlbench")
    return {
        key: time_solve(getattr(solvers, name)(), make_game(environment, game), count, repeats=4)
        for key, (_, count) in peer.items()
        for game, name in [key.split("/")]
        if name in COMPARED
    }


def screen(peer):
    """For each game, the two solvers with which MFGLib should reach the target soonest, or else come closest."""
    environment, solvers = load("rlbench")
    chosen = {}
    for game in GAMES:
        env, best, seconds = make_game(environment, game), {}, BUDGET
        for name, settings in (setting for setting in SETTINGS if f"{game}/{setting[0]}" in peer):
            cost = peer[f"{game}/{name}"][0]
            found = getattr(solvers, name)(**settings).solve(env, "uniform", int(seconds / cost), TARGET, 0)
            expected = cost * found.iterations if found.converged else math.inf
            entry = (expected, found.exploitability), (name, settings, int(BUDGET / cost))
            best[name] = min(best.get(name, entry), entry, key=lambda entry: entry[0])
            seconds = min(seconds, 4 * expected)
        chosen[game] = [setting for _, setting in sorted(best.values(), key=lambda entry: entry[0])[:2]]
    return chosen


def time_peer_to_target(chosen):
    environment, solvers = load("mfglib")

    def attempt(env, name, settings, iterations):
        started = time.process_time()
        curve = getattr(solvers, name)(**settings).solve(env, max_iter=iterations, atol=TARGET, rtol=0)[1]
        seconds = time.process_time() - started
        if seconds < 0.2:
            seconds = best_seconds(
                lambda: getattr(solvers, name)(**settings).solve(env, max_iter=iterations, atol=TARGET, rtol=0)
            )
        label = f"{name}({', '.join(f'{key}={value}' for key, value in settings.items())})"
        return max(float(min(curve)), TARGET), seconds, label

    return {game: min(attempt(make_game(environment, game), *entry) for entry in chosen[game]) for game in GAMES}


def time_auto():
    environment, solvers = load("rlbench")

    def measure(env):
        assert solvers.AutoSolver().solve(env, atol=TARGET).converged
        return best_seconds(lambda: solvers.AutoSolver().solve(env, atol=TARGET))

    return {game: measure(make_game(environment, game)) for game in GAMES}


def iteration_row(game, peer, own):
    cells = [game]
    for key in (f"{game}/{name}" for name in COMPARED):
        cells += (peer[key][0] * 1e3, own[key] * 1e3, peer[key][0] / own[key]) if key in peer else ("fails", "", "")
    return cells


def target_row(game, reached, seconds, label, own):
    if reached > TARGET:
        return game, label, f"{reached:.1e} after {seconds * 1e3:,.0f}", own * 1e3, f"over {seconds / own:.0f}"
    return game, label, seconds * 1e3, own * 1e3, seconds / own


def main():
    def work(python, function, *arguments):
        return run_worker(python, "mean_field_optimisation", function.__name__, *map(json.dumps, arguments))

    mfglib = peer_python("mfglib")
    peer = work(mfglib, time_peer_iterations)
    own = work(sys.executable, time_own_iterations, peer)
    header = [f"{solver} {what}" for solver in ("MF-OMO", "MF-OMI") for what in ("MFGLib, ms", "rlbench, ms", "ratio")]
    rows = [iteration_row(game, peer, own) for game in (*GAMES, LARGE)]
    print_table("One iteration of the optimisation solvers, with its exploitability", ("Game", *header), rows)

    with tempfile.TemporaryDirectory() as folder:
        rows = [
            (name, *seconds_and_megabytes([RLBENCH, *LARGE_BUILDING.split(), f"solver={name}", f"out={folder}/{name}"]))
            for name in ("mf_omo", "mf_omi")
        ]
    header = ("Solver", "Whole process, s", "Peak memory, MB")
    print_table("5 iterations on a building of 25,000 states, from the command line", header, rows)

    theirs = work(mfglib, time_peer_to_target, work(sys.executable, screen, peer))
    ours = work(sys.executable, time_auto)
    header = ("Game", "MFGLib's best solver", "MFGLib, ms", "auto, ms", "Ratio")
    print_table("Time to an exploitability of 1e-4", header, [target_row(g, *theirs[g], ours[g]) for g in GAMES])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        warnings.simplefilter("ignore")
        print(json.dumps(globals()[sys.argv[1]](*map(json.loads, sys.argv[2:]))))
    else:
        main()
