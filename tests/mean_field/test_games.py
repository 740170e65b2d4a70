"""The built-in games: published values, the laws of a kernel, and one definition for every kind of array."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlbench.core.errors import ConfigError
from rlbench.mean_field import (
    AutoSolver,
    Environment,
    FictitiousPlay,
    OnlineMirrorDescent,
    PriorDescent,
    exploitability_score,
)
from rlbench.mean_field.game import Game
from tests.mean_field.cases import as_users_game

# Exploitabilities by iteration, from MFGLib 0.3.0 in float64 or, where it errs or runs out of memory, from an
# independent computation. Iterates that are chaotic are left out.
CASES = json.loads(Path(__file__).with_name("reference.json").read_text())
SMALL = [case for case in CASES if "uniform" in case]
VARIED = [case for case in SMALL if case["params"]]
SOLVERS = {
    "fictitious_play": FictitiousPlay,
    "online_mirror_descent": OnlineMirrorDescent,
    "prior_descent": PriorDescent,
}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["game"])


def build(case):
    return getattr(Environment, case["game"])(**case["params"])


def random_crowds(game, seed, count, concentration=1.0):
    L = np.random.default_rng(seed).dirichlet(np.full(game.n * game.m, concentration), count)
    return L.reshape(*L.shape[:-1], game.n, game.m)


@each(SMALL)
def test_the_uniform_policy_has_its_published_scores(case):
    solution = FictitiousPlay().solve(env := build(case), max_iter=0)
    final = solution.mean_field[-1].reshape(env.n_states, -1).sum(axis=1)
    found = {"exploitability": solution.exploitability, "value": solution.value, "final_state_distribution": final}

    for name, expected in case["uniform"].items():
        assert found[name] == pytest.approx(expected, rel=1e-9, abs=1e-9)


@each(CASES)
def test_iterates_have_their_published_exploitabilities(case):
    env = build(case)
    for solver, settings, expected in case["runs"]:
        solution = SOLVERS[solver](**settings).solve(env, max_iter=max(map(int, expected)), atol=None, rtol=None)

        assert {i: solution.exploitabilities[int(i)] for i in expected} == pytest.approx(expected, rel=1e-7, abs=1e-7)


@each([case for case in SMALL if case["solvable"]])
def test_the_default_solver_reaches_an_equilibrium(case):
    solution = AutoSolver().solve(env := build(case))

    assert solution.converged
    assert exploitability_score(env, solution.policy) <= 1e-6


@each([case for case in SMALL if "equilibrium" in case])
def test_a_unique_equilibrium_is_the_one_found(case):
    expected = case["equilibrium"]
    solution = AutoSolver().solve(build(case), atol=1e-8)

    assert solution.value == pytest.approx(expected["value"], abs=expected["tol"])
    assert solution.mean_field[-1].sum(-1) == pytest.approx(expected["final_state_distribution"], abs=expected["tol"])


@each(VARIED)
def test_the_dense_form_is_a_kernel_and_gives_the_same_iterates(case):
    env = build(case)
    copy = as_users_game(env)
    kernel = env.prob(0, random_crowds(Game(env), 0, ()).reshape(env.S + env.A))

    assert kernel.shape == env.S + env.S + env.A
    np.testing.assert_allclose(kernel.reshape(env.n_states, -1).sum(axis=0), 1)
    sparse, dense = (FictitiousPlay().solve(game, max_iter=3).exploitabilities for game in (env, copy))
    assert dense == pytest.approx(sparse)


@each(VARIED)
def test_a_batch_of_tensors_gives_what_each_array_gives(case):
    game = Game(build(case))
    L = random_crowds(game, 1, (2, game.T + 1))
    tensor = torch.tensor(L, requires_grad=True)

    rewards = game.reward(game.times, tensor.sum(-1), tensor).detach()
    states, chances = game.transition(game.times, tensor.sum(-1), tensor)

    states, chances = (
        np.broadcast_to(torch.as_tensor(x).detach(), (*L.shape[:2], *x.shape[-3:])) for x in (states, chances)
    )
    for b, t in np.ndindex(L.shape[:2]):
        step = (t, L[b, t].sum(-1), L[b, t])
        np.testing.assert_allclose(rewards[b, t], game.reward(*step), atol=1e-12)
        np.testing.assert_array_equal(states[b, t], game.transition(*step).states)
        np.testing.assert_allclose(chances[b, t], game.transition(*step).probabilities, atol=1e-12)


@each(VARIED)
def test_gradients_pass_through_rewards_and_kernels(case):
    game = Game(build(case))

    def both(L):
        chances = torch.as_tensor(game.transition(1, L.sum(-1), L).probabilities)
        return torch.cat([game.reward(1, L.sum(-1), L).ravel(), chances.ravel()])

    assert torch.autograd.gradcheck(
        both, torch.tensor(random_crowds(game, 2, (), 20), requires_grad=True), fast_mode=True
    )


@given(st.sampled_from(VARIED), st.integers(0, 1000), st.sampled_from([1, 2, 30]))
def test_declared_bounds_hold_for_every_player(case, seed, n_players):
    game = Game(env := build(case))
    spread = random_crowds(game, seed, (20, game.T + 1), concentration=0.05)
    counts = np.random.default_rng(seed).multinomial(n_players, spread.reshape(20, game.T + 1, -1))
    finite = counts.reshape(spread.shape) / n_players

    for L, paid, share in ((spread, spread >= 0, 0.0), (finite, finite > 0, 1 / n_players)):
        low, high = env.reward_fn.bounds(share)
        rewards = game.reward(game.times, L.sum(-1), L)[paid]
        assert low - 1e-9 <= rewards.min() <= rewards.max() <= high + 1e-9


@pytest.mark.parametrize(
    ("game", "settings", "message"),
    [
        ("beach_bar", {"bar_loc": 4}, "bar_loc must be one of the n=4 places"),
        ("beach_bar", {"p_still": 1.5}, "p_still should be less than or equal to 1"),
        ("beach_bar", {"T": -1}, "T should be greater than or equal to 0"),
        ("beach_bar", {"mu0": [0.5, 0.6, -0.1, 0]}, "mu0 must hold probabilities, got -0.1 at 2"),
        ("beach_bar", {"mu0": [0.5, 0.5]}, r"mu0 must have shape \(4,\)"),
        ("beach_bar", {"mu0": [1, 1, 0, 0]}, "mu0 must sum to 1, got 2"),
        ("beach_bar", {"mu0": "flat"}, "mu0 must be 'uniform' or a list"),
        ("beach_bar", {"n": 10**12}, "GB of memory"),
        ("beach_bar", {"T": 10**12}, "GB of memory"),
        ("random_linear", {"n": 10**4}, "GB of memory"),
        ("rock_paper_scissors", {"T": 10**12}, "GB of memory"),
        ("conservative_treasure_hunting", {"n": 4}, "r must be one number or a list of n=4 numbers, got 3"),
        ("conservative_treasure_hunting", {"T": 2}, "c must be one number or a list of T=2 numbers, got 5"),
        ("equilibrium_price", {"e0": 0}, "e0 should be greater than 0"),
        ("equilibrium_price", {"d": 10, "sigma": 1e-9}, "overflows"),
        ("linear_quadratic", {"sigma": 1e200}, "at most 1e30"),
        ("crowd_motion", {"c": float("nan")}, "c should be a finite number"),
    ],
)
def test_bad_parameters_are_refused_by_name(game, settings, message):
    with pytest.raises(ConfigError, match=message):
        getattr(Environment, game)(**settings)


def test_a_flat_list_is_the_first_population_of_a_grid():
    env = Environment.crowd_motion(torus_l=2, torus_w=3, mu0=[0, 0, 0, 1, 0, 0])

    assert FictitiousPlay().solve(env, max_iter=0).mean_field[0, 1, 0].sum() == pytest.approx(1)


@pytest.mark.parametrize("game", ["beach_bar", "crowd_motion", "linear_quadratic", "susceptible_infected"])
def test_a_game_of_one_time_step_is_solved(game):
    assert AutoSolver().solve(getattr(Environment, game)(T=0)).converged


def test_rounding_noise_does_not_move_the_quadratic_game_off_its_ties():
    env = Environment.linear_quadratic()
    uniform = np.full((4, 11, 5), 0.2)
    shaken = uniform * (1 + 1e-14 * np.random.default_rng(0).normal(size=uniform.shape))

    assert exploitability_score(env, shaken) == pytest.approx(exploitability_score(env, uniform), abs=1e-10)


def test_built_in_games_need_no_torch_and_leave_the_global_generator_alone():
    script = f"""
import sys, numpy as np
from rlbench.mean_field import Environment, OnlineMirrorDescent
np.random.seed(1)
for game in {[case["game"] for case in VARIED]}:
    OnlineMirrorDescent().solve(getattr(Environment, game)(), max_iter=1)
assert "torch" not in sys.modules and np.random.random() == np.random.RandomState(1).random()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
