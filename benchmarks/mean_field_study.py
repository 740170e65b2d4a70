"""How often `auto` reaches an equilibrium: `python -m benchmarks.mean_field_study [SEED] [SETS_PER_GAME]`.

Ten parameter sets are drawn for each of the ten games, with sizes, horizons, costs and first populations all random,
and each is solved with `auto`'s default budget. Seeds 0 and 3 served to develop the solver; the default seed did not.
Every exploitability is computed afresh from the returned policy. Times are CPU seconds on one thread.
"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl

from benchmarks.harness import print_table
from rlbench.mean_field import AutoSolver, Environment, exploitability_score

FRESH_SEED = 2718


def draw_games(rng: np.random.Generator) -> dict[str, dict[str, Any]]:
    """One parameter set for each game."""

    def whole(low: int, high: int) -> int:
        return int(rng.integers(low, high + 1))

    def real(low: float, high: float) -> float:
        return round(float(rng.uniform(low, high)), 3)

    def reals(count: int, low: float, high: float) -> list[float]:
        return [real(low, high) for _ in range(count)]

    def population(count: int) -> list[float]:
        return rng.dirichlet(np.ones(count)).tolist()

    def sometimes_uniform(count: int) -> Any:
        return "uniform" if rng.random() < 0.5 else population(count)

    places, rooms, grid = whole(3, 40), (whole(2, 5), whole(2, 8), whole(2, 8)), (whole(3, 14), whole(3, 14))
    hunt, treasures, stock, half_line, states = whole(2, 10), whole(2, 6), whole(1, 8), whole(2, 8), whole(2, 8)
    return {
        "beach_bar": {
            **{"T": whole(1, 25), "n": places, "bar_loc": whole(0, places - 1), "p_still": real(0.1, 0.95)},
            "mu0": sometimes_uniform(places),
        },
        "building_evacuation": {
            **dict(zip(("n_floor", "floor_l", "floor_w"), rooms, strict=True)),
            **{"T": whole(2, 12), "eta": real(0.2, 2), "evac_r": real(1, 15), "mu0": sometimes_uniform(np.prod(rooms))},
        },
        "conservative_treasure_hunting": {
            **{"T": hunt, "n": treasures, "r": reals(treasures, 0.5, 2), "c": reals(hunt, 0.2, 2)},
            "mu0": sometimes_uniform(treasures),
        },
        "crowd_motion": {
            **{"T": whole(2, 8), "torus_l": grid[0], "torus_w": grid[1], "loc_change_freq": whole(1, 3)},
            **{"c": real(2, 20), "p_still": real(0.2, 0.9), "seed": whole(0, 999)},
            "mu0": sometimes_uniform(np.prod(grid)),
        },
        "equilibrium_price": {
            **{"T": whole(2, 12), "s_inv": stock, "Q": whole(1, 4), "H": whole(1, 4), "d": real(1, 30)},
            **{"e0": real(0.5, 2), "sigma": real(0.7, 2), "c": reals(5, 0.1, 1.5), "mu0": sometimes_uniform(stock + 1)},
        },
        "left_right": {"mu0": population(3)},
        "linear_quadratic": {
            **{"T": whole(2, 8), "el": half_line, "m": whole(1, 3), "sigma": real(0.5, 3), "delta": real(0.05, 0.5)},
            **{"k": real(0.5, 1.5), "q": real(0, 0.1), "kappa": real(0.2, 1), "c_term": real(0.5, 2)},
            "mu0": sometimes_uniform(2 * half_line + 1),
        },
        "random_linear": {
            **{"T": whole(1, 8), "n": states, "m": real(1, 10), "seed": whole(0, 999)},
            "mu0": sometimes_uniform(states),
        },
        "rock_paper_scissors": {"T": whole(1, 12), "mu0": population(4)},
        "susceptible_infected": {"T": whole(5, 100), "mu0": population(2)},
    }


def measure(game: str, parameters: dict[str, Any], atol: float) -> tuple[float, int, float]:
    """The exploitability reached, the iterations and the seconds."""
    env, started = getattr(Environment, game)(**parameters), time.process_time()
    solution = AutoSolver().solve(env, atol=atol)
    return exploitability_score(env, solution.policy), solution.iterations, time.process_time() - started


def random_rows(draws: list[dict[str, dict[str, Any]]]) -> Iterator[tuple[object, ...]]:
    solved = 0
    for game in draws[0]:
        reached, iterations, seconds = np.transpose([measure(game, draw[game], 1e-6) for draw in draws])
        solved += (count := int((reached <= 1e-6).sum()))
        yield game, f"{count} of {len(draws)}", reached.max(), np.median(iterations), np.median(seconds), seconds.max()
    yield "all", f"{solved} of {len(draws) * len(draws[0])}", "", "", "", ""


def main(seed: int = FRESH_SEED, sets_per_game: int = 10) -> None:
    rng = np.random.default_rng(seed)
    draws = [draw_games(rng) for _ in range(sets_per_game)]
    header = ("game", "exploitability", "iterations", "seconds")
    print_table("auto to 1e-8 on the default games", header, ((game, *measure(game, {}, 1e-8)) for game in draws[0]))
    print_table(
        "auto to 1e-6 on a long horizon",
        header,
        [("beach_bar(n=100, T=50)", *measure("beach_bar", {"n": 100, "T": 50}, 1e-6))],
    )
    print_table(
        f"auto to 1e-6 on random parameters (seed {seed})",
        ("game", "solved", "worst exploitability", "median iterations", "median seconds", "most seconds"),
        random_rows(draws),
    )


if __name__ == "__main__":
    with threadpoolctl.threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
