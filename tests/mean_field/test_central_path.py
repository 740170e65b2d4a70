"""The interior path, and the games that `auto` needs it for."""

from itertools import islice

import numpy as np
import pytest
import torch

from rlbench.mean_field import AutoSolver, Environment, Successors, central_path, constraints, exploitability_score
from rlbench.mean_field.game import Game
from rlbench.mean_field.sensitivity import Coupling, find_coupling, jacobians
from rlbench.mean_field.solving import action_spread
from tests.mean_field.cases import as_users_game


def at_uniform(env):
    game = Game(env)
    return game, game.evaluate(game.policy("uniform"))


def along_path(env, steps):
    game, uniform = at_uniform(env)
    return islice(central_path.follow(game, uniform, action_spread(uniform), find_coupling(game, uniform)), steps)


def rotating_game(seed, n=4, m=4, T=4):
    """A user's zero-sum game of the crowd against itself, around whose equilibrium mirror descent circles."""
    rng = np.random.default_rng(seed)
    payoffs, bias = 2 * n * np.triu(rng.normal(size=(n * m, n * m))), rng.normal(size=(n, m))
    kernel = Successors(rng.integers(n, size=(2, n, m)), np.full((2, n, m), 0.5))

    def reward(env, t, L):
        return ((payoffs - payoffs.T) @ L.ravel()).reshape(n, m) + bias

    return Environment(T, (n,), (m,), np.full(n, 1 / n), 1, reward, kernel)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (Environment.beach_bar(), Coupling(False, 3)),
        (as_users_game(Environment.beach_bar()), Coupling(False, 3)),
        (Environment.rock_paper_scissors(), Coupling(False, 12)),
        (Environment.susceptible_infected(), Coupling(True, 4)),
    ],
)
def test_probing_finds_how_the_crowd_acts(env, expected):
    assert find_coupling(*at_uniform(env)) == expected


def test_differences_agree_with_torchs_gradients_along_the_simplex():
    game, uniform = at_uniform(Environment.random_linear(T=1, n=3, m=2.0))
    rng = np.random.default_rng(0)
    values, direction = rng.normal(size=(2, 3)), rng.normal(size=9)
    L = torch.tensor(uniform.L[0])
    direction -= uniform.L[0].ravel() @ direction

    def exact(moved):
        chances = game.transition(0, moved.sum(-1), moved).probabilities
        gain = game.reward(0, moved.sum(-1), moved) + torch.tensordot(torch.tensor(values[1]), chances, 1)
        return gain.ravel(), (chances * L).sum((1, 2))

    gains, arrivals = jacobians(game, uniform.L, values, Coupling(True, 9))

    _, expected = torch.autograd.functional.jvp(exact, L, L * torch.tensor(direction).view(3, 3))
    np.testing.assert_allclose(gains[0] @ direction, expected[0], atol=1e-6)
    np.testing.assert_allclose(arrivals[1] @ direction, expected[1], atol=1e-6)


def test_the_sparse_constraints_and_the_compiled_ones_are_one_matrix():
    game, uniform = at_uniform(Environment.linear_quadratic())
    rng, B = np.random.default_rng(0), constraints.matrix(uniform.kernel, game.shape)
    x, values = rng.random(game.shape), rng.normal(size=game.shape[:2])
    outflow, drop = np.empty(game.shape[:2]), np.empty(game.shape)

    constraints.net_outflow(*uniform.kernel, x, outflow)
    constraints.value_drop(*uniform.kernel, values, drop)

    np.testing.assert_allclose(outflow.ravel(), B @ x.ravel(), atol=1e-12)
    np.testing.assert_allclose(drop.ravel(), B.T @ values.ravel(), atol=1e-12)


@pytest.mark.parametrize(
    "env",
    [
        Environment.beach_bar(n=20, T=10, mu0=np.eye(20)[12]),
        Environment.beach_bar(T=0, n=5),
        Environment.building_evacuation(n_floor=2, floor_l=3, floor_w=3),
        Environment.building_evacuation(T=16, n_floor=2, floor_l=4, floor_w=4, eta=0.5, mu0=np.eye(32)[31]),
        Environment.random_linear(n=4),
        Environment.equilibrium_price(),
        as_users_game(Environment.crowd_motion(torus_l=4, torus_w=4)),
        rotating_game(0),
    ],
    ids=[
        "empty states",
        "one step",
        "building",
        "from one corner",
        "moving kernel",
        "price",
        "a user's crowd",
        "rotating",
    ],
)
def test_the_path_alone_reaches_an_equilibrium_in_few_steps(env):
    assert any(point.exploitability < 1e-9 for point in along_path(env, 100))


def test_the_path_leads_to_the_known_equilibrium_and_then_ends():
    points = list(along_path(Environment.rock_paper_scissors(), 1000))

    assert len(points) < 1000
    best = min(points, key=lambda point: point.exploitability)
    np.testing.assert_allclose(best.policy[0, 0], np.array([26, 20, 31]) / 77, atol=1e-10)


@pytest.mark.parametrize(
    "env", [Environment.crowd_motion(torus_l=8, torus_w=8), rotating_game(1)], ids=["crowd", "own"]
)
def test_auto_reaches_what_mirror_descent_does_not(env):
    solution = AutoSolver().solve(env, atol=1e-9)

    assert exploitability_score(env, solution.policy) <= 1e-9 < min(solution.exploitabilities[:4000])


def test_without_an_equilibrium_auto_ends_on_budget_with_its_best_policy():
    """Whichever side holds at least half of the crowd costs 1, so someone can always gain a half."""

    def reward(env, t, L):
        crowded = L[0, 0] >= 0.5
        return -np.array([[crowded, not crowded]], float)

    env = Environment(0, (1,), (2,), [1.0], 1, reward, Successors(np.zeros((1, 1, 2), int), np.ones((1, 1, 2))))

    solution = AutoSolver().solve(env, max_iter=11_000)

    assert (solution.iterations, solution.converged) == (11_000, False)
    assert exploitability_score(env, solution.policy) == min(solution.exploitabilities) == pytest.approx(0.5)
