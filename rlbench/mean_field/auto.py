"""The solver that needs no tuning: several methods take turns, since no single one solves every game."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from rlbench.core.types import FloatArray
from rlbench.mean_field import central_path, policies
from rlbench.mean_field.first_order import momentum, proximal, sign_adaptive
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.sensitivity import find_coupling
from rlbench.mean_field.solving import Algorithm, Solution, Tolerance, action_spread

_AFFORDABLE, _CHEAP = 2e10, 5e8  # costs of a Newton step at which one path is followed, and many
_PENALTY_GAP = 100  # regrets this many times above all the others may be penalties on forbidden actions


class AutoSolver(Algorithm):
    """Three kinds of mirror descent, then Newton's method along an interior path, then restarts of them all."""

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        best = start
        for turn in _turns(game, start, lambda: best):  # noqa: B023 (it must see the latest)
            for current in turn:
                if current.exploitability < best.exploitability:
                    best = current
                yield current

    def solve(
        self,
        env: Any,
        pi_0: Any = "uniform",
        max_iter: int = 25_000,
        atol: Tolerance = "auto",
        rtol: float | None = 0.0,
        verbose: bool = False,
        print_every: int = 50,
    ) -> Solution:
        """As for any solver, but with a larger budget, and to 1e-6 or less where the rewards are small."""
        return super().solve(env, pi_0, max_iter, atol, rtol, verbose, print_every)


def _turns(game: Game, start: Evaluation, best: Callable[[], Evaluation]) -> Iterator[Iterator[Evaluation]]:
    """The methods in the order of their cost. The lengths of the turns count evaluations, so runs are repeatable."""
    uniform = game.evaluate(game.policy("uniform"))
    stakes = action_spread(uniform) or action_spread(start) or 1.0
    methods = (sign_adaptive, proximal, momentum)
    signs, mixing, rolling = (method(game, start, stakes) for method in methods)
    yield islice(signs, 200)
    if lawful := _without_penalties(game, start):
        before, others = best(), [method(game, *lawful) for method in methods]
        yield islice(others[0], 200)
        if best() is not before:
            signs, mixing, rolling = others
    first_mixing = min(250, 500_000 // start.L.size)  # on a large game, Anderson's memory costs ten evaluations a step
    yield from (islice(mixing, first_mixing), islice(signs, 1300), islice(mixing, first_mixing))
    yield islice(rolling, 2000)

    coupling = find_coupling(game, uniform)
    if coupling.moves_kernel:  # signs then settle one time after another, so a long horizon takes many steps
        yield islice(signs, min(8000, 25 * game.T))
    cost = central_path.step_cost(game, uniform, coupling)
    if cost <= _AFFORDABLE:
        # A path takes some 60 steps. Momentum first gets as much time, which often makes the path needless.
        yield islice(rolling, min(14_000, int(60 * cost / (200 * start.L.size + 5e5))))
        yield islice(central_path.follow(game, uniform, 4 * stakes, coupling), 400)
    rng = np.random.default_rng(0)

    def random_policy() -> FloatArray:
        return rng.dirichlet(np.ones(game.m), game.shape[:2])

    def near_best(share: float, other: FloatArray) -> Evaluation:
        return game.evaluate((1 - share) * best().policy + share * other)

    while True:
        yield islice(rolling, 4000)
        if cost > _CHEAP:
            yield from (islice(signs, 1000), islice(mixing, min(200, 20 * first_mixing)))
            continue
        yield islice(central_path.follow(game, near_best(0.01, uniform.policy), stakes / 10, coupling), 150)
        yield islice(sign_adaptive(game, near_best(0.1, random_policy()), stakes), 1000)
        yield islice(proximal(game, near_best(1e-6, uniform.policy), stakes), 500)
        yield islice(central_path.follow(game, game.evaluate(random_policy()), 4 * stakes, coupling), 400)


def _without_penalties(game: Game, start: Evaluation) -> tuple[Evaluation, float] | None:
    """A start that takes no forbidden action, and the stakes among the rest. A penalty would make all steps tiny."""
    values = start.q_star.max(axis=-1, keepdims=True)
    regrets = values - start.q_star
    sizes = np.unique(regrets[regrets > 1e-9 * abs(values) + 1e-14 * regrets.max()])  # smaller ones may be rounding
    if not len(below_gap := sizes[:-1][sizes[1:] > _PENALTY_GAP * sizes[:-1]]):
        return None
    stakes = float(below_gap[-1])
    return game.evaluate(policies.from_mean_field(start.policy * np.where(regrets > stakes, 1e-100, 1))), stakes
