"""The timed work of benchmarks/mean_field.py. Each library runs it in its own interpreter and prints JSON."""

import importlib
import json
import sys
import time

from benchmarks.harness import best_seconds

GAMES = (
    "beach_bar",
    "building_evacuation",
    "conservative_treasure_hunting",
    "crowd_motion",
    "equilibrium_price",
    "left_right",
    "linear_quadratic",
    "random_linear",
    "rock_paper_scissors",
    "susceptible_infected",
)
LARGE = "beach_bar(n=100, T=50)"
USERS_GAMES = ("torch callables, 5 states", "torch callables, 100 states")
SOLVERS = ("OnlineMirrorDescent", "FictitiousPlay", "PriorDescent")


def make_game(environment, name):
    if name == LARGE:
        return environment.beach_bar(n=100, T=50)
    if name in USERS_GAMES:
        return (affine_game, ring_game)[USERS_GAMES.index(name)](environment)
    return getattr(environment, name)()


def affine_game(environment, n=5):
    """Rewards and transition logits that are affine in the mean field, in float32."""
    import torch

    generator = torch.Generator().manual_seed(0)
    r1, r2, p1, p2 = (2 * torch.rand((n,) * axes, generator=generator) - 1 for axes in (2, 2, 3, 3))
    return environment(
        T=4,
        S=(n,),
        A=(n,),
        mu0=torch.ones(n) / n,
        r_max=2,
        reward_fn=lambda env, t, L_t: r1 @ L_t + r2,
        transition_fn=lambda env, t, L_t: torch.softmax(p1 @ L_t + p2, dim=0),
    )


def ring_game(environment, n=100):
    """A crowd-averse walk on a ring, with one dense kernel built in advance."""
    import torch

    moves = torch.stack([torch.eye(n).roll(step, 0) for step in (-1, 0, 1)], dim=-1)
    kernel = 0.8 * moves + 0.2 * moves.mean(-1, keepdim=True)
    taste = torch.linspace(0, 6.28, n).sin()[:, None] - torch.tensor([0.1, 0.0, 0.1])
    return environment(
        T=10,
        S=(n,),
        A=(3,),
        mu0=torch.ones(n) / n,
        r_max=10,
        reward_fn=lambda env, t, L_t: taste - torch.log(L_t.sum(-1, keepdim=True) + 1e-4),
        transition_fn=lambda env, t, L_t: kernel,
    )


def seconds_per_iteration(solver, env):
    """The time of a solve divided by the policies it scores, which include the first."""

    def solve(iterations):
        return best_seconds(lambda: solver.solve(env, max_iter=iterations, atol=None, rtol=None), repeats=1)

    solve(1)  # loads or compiles the kernels
    estimate = solve(1) / 2
    iterations = min(100, max(3, int(0.1 / estimate)))
    return min(solve(iterations) for _ in range(5 if estimate < 0.02 else 1)) / (iterations + 1)


def time_solvers(library):
    games, solvers = ("mfglib.env", "mfglib.alg") if library == "mfglib" else ("rlbench.mean_field",) * 2
    environment, solvers = importlib.import_module(games).Environment, importlib.import_module(solvers)
    times = {}
    for name in (*GAMES, LARGE, *USERS_GAMES):
        env = make_game(environment, name)
        for solver in SOLVERS:
            try:
                times[f"{name}/{solver}"] = seconds_per_iteration(getattr(solvers, solver)(), env)
            except (RuntimeError, ValueError):
                if library != "mfglib":
                    raise
    return times


def time_auto():
    from rlbench.mean_field import AutoSolver, Environment

    rows = []
    AutoSolver().solve(Environment.rock_paper_scissors())  # loads the kernels
    for name in GAMES:
        env, start = make_game(Environment, name), time.process_time()
        solution = AutoSolver().solve(env)
        rows.append((name, f"{solution.exploitability:.1e}", solution.iterations, time.process_time() - start))
    return rows


if __name__ == "__main__":
    work = {"solvers": time_solvers, "auto": time_auto}[sys.argv[1]]
    print(json.dumps(work(*sys.argv[2:])))
