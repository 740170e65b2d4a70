"""MF-OMO and MF-OMI. The recorded iterates come from MFGLib 0.3.0 in float64 and from a separate dense computation."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

from rlbench.core.errors import ConfigError, NotApplicable, RunError
from rlbench.mean_field import (
    MFOMO,
    AutoSolver,
    Environment,
    OccupationMeasureInclusion,
    constraints,
    policies,
    projection,
)
from rlbench.mean_field.game import Game
from rlbench.mean_field.omo_descent import Objective, Parameterized, best_duals, onto_simplices, rebalanced
from tests.mean_field.cases import as_users_game, curve

CASES = json.loads(Path(__file__).with_name("occupation_measure_cases.json").read_text())
SOLVERS = {"mf_omo": MFOMO, "mf_omi": OccupationMeasureInclusion}
SMALL_STEPS = {"name": "SGD", "config": {"lr": 0.002}}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['solver']}-{case['game']}")
def test_iterates_match_the_recorded_ones(case):
    env, expected = getattr(Environment, case["game"])(**case["params"]), case["exploitability"]

    found = curve(SOLVERS[case["solver"]](**case["solver_params"]), env, max(map(int, expected)))

    assert {i: found[int(i)] for i in expected} == pytest.approx(expected, rel=case["tol"], abs=case["tol"])


@pytest.mark.parametrize("game", ["beach_bar", "random_linear", "equilibrium_price"])
def test_the_objective_vanishes_at_an_equilibrium_with_its_best_duals(game):
    solution = AutoSolver().solve(getattr(Environment, game)(), atol=1e-9)
    L = solution.best.L

    terms = Objective(solution.game, "l1").terms(*map(torch.from_numpy, (L, *best_duals(solution.game, L))))

    np.testing.assert_allclose(terms, [0, 0, solution.exploitability], atol=1e-11)


def test_the_parameterized_hat_start_is_the_best_response_too():
    game = Game(Environment.beach_bar())
    form, L = Parameterized(game), np.full(game.shape, 1 / 12)

    _, z, y = form.variables(torch.from_numpy(form.start(L, {}, hat=True)))

    for found, expected in zip((z, y), best_duals(game, L), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
def test_gradients_pass_through_a_users_torch_game(dtype, tolerance):
    env, solver = Environment.random_linear(n=3, m=2.0), MFOMO(optimizer=SMALL_STEPS)

    found = curve(solver, as_users_game(env, torch.tensor(env.mu0, dtype=dtype)), 10)

    assert found == pytest.approx(curve(solver, env, 10), rel=tolerance)


def test_a_numpy_game_is_refused_by_mf_omo_with_the_reason_and_solved_by_mf_omi():
    env = Environment.random_linear(n=3, m=2.0)
    own, solver = as_users_game(env), OccupationMeasureInclusion(0.01)
    hidden = as_users_game(env, torch.tensor(env.mu0))
    hidden.reward_fn = lambda _, t, L: env.reward(t, L.numpy())

    for game in (own, hidden):
        with pytest.raises(NotApplicable, match="needs gradients"):
            MFOMO().solve(game)
    assert curve(solver, own, 10) == pytest.approx(curve(solver, env, 10))


@pytest.mark.parametrize("name", ["LBFGS", "RMSprop"])
def test_other_optimizers_of_torch_make_progress(name):
    with torch.no_grad():
        found = curve(MFOMO(optimizer={"name": name, "config": {"lr": 0.01}}), Environment.left_right(), 20)

    assert min(found) < 0.7 * found[0]


def test_start_values_at_an_equilibrium_stay_there():
    env = Environment.left_right()
    L = AutoSolver().solve(env, atol=1e-13).mean_field

    found = curve(MFOMO(L=torch.tensor(L), loss="l2", optimizer=SMALL_STEPS), env, 5)

    assert max(found[1:]) < 1e-10 < found[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": {"name": "Adm"}}, "did you mean Adam"),
        ({"optimizer": {"lr": 1}}, "a name and a config"),
        ({"optimizer": {"config": {"rate": 1}}}, "does not suit Adam"),
        ({"u": [0.0]}, "parameterize=True"),
        ({"z": [0.0]}, "36 finite numbers"),
        ({"loss": "l3"}, "l1_l2"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        MFOMO(**settings).solve(Environment.beach_bar())


@pytest.mark.filterwarnings("ignore:overflow")
def test_divergence_is_an_error_and_not_a_score():
    with pytest.raises(RunError, match="no longer finite"):
        curve(MFOMO(optimizer={"name": "SGD", "config": {"lr": 1e308}}), Environment.beach_bar(), 5)
    with pytest.raises(RunError, match="lower alpha"):
        curve(OccupationMeasureInclusion(1e20), Environment.beach_bar(), 5)


@pytest.mark.parametrize("solver", [MFOMO(optimizer=SMALL_STEPS), OccupationMeasureInclusion(0.1)])
@pytest.mark.parametrize("game", ["beach_bar", "random_linear"])
def test_a_game_of_one_step_is_improved(solver, game):
    found = curve(solver, getattr(Environment, game)(T=0), 30)

    assert min(found) < found[0]


def test_rebalancing_moves_the_weights_of_outlying_terms_and_skips_zero_divisors():
    assert rebalanced([1, 1, 1], [100, 0.01, 1], m1=10, m2=2, m3=0.1) == [2, 0.5, 1]
    assert rebalanced([900, 1, 1], [100, 1, 0], m1=10, m2=2, m3=0.1) == [1000, 1, 1]
    assert rebalanced([1, 1, 1], [5, 0, 0], m1=10, m2=2, m3=0.1) == [1, 1, 1]


@given(arrays(np.float64, (2, 7), elements=st.floats(-1, 1)), st.sampled_from([1e-3, 1.0, 1e20]))
def test_the_simplex_projection_is_feasible_and_no_corner_is_nearer(unit, scale):
    x = unit * scale
    onto_simplices(x, 3.0)

    pull = unit * scale - x
    assert x.min() >= 0
    np.testing.assert_allclose(x.sum(1), 3)
    assert np.all(3 * pull.max(1) <= (pull * x).sum(1) + 1e-12 * max(scale, 1))


@pytest.mark.parametrize("widest_band", [0, 1000], ids=["iterative", "direct"])
@pytest.mark.parametrize("scale", [0.01, 1.0, 1000.0])
@pytest.mark.parametrize("game", ["beach_bar", "rock_paper_scissors", "linear_quadratic", "susceptible_infected"])
def test_the_projection_is_feasible_and_no_feasible_direction_leads_nearer(game, scale, widest_band, monkeypatch):
    monkeypatch.setattr(projection, "_WIDEST_BAND", widest_band)
    game = Game(getattr(Environment, game)(T=4))
    start = game.evaluate(game.policy("uniform"))
    v = start.L + scale * np.random.default_rng(0).normal(size=game.shape)

    x = projection.Projection(game, start.kernel)(v, start.kernel).ravel()

    B, b = constraints.matrix(start.kernel, game.shape), np.append(game.mu0, np.zeros(game.T * game.n))
    np.testing.assert_allclose(B @ start.L.ravel(), b, atol=1e-14)
    np.testing.assert_allclose(B @ x, b, atol=1e-12 * max(1, scale))
    gradient = x - v.ravel()
    assert x.min() >= 0
    assert linprog(gradient, A_eq=B, b_eq=b).fun == pytest.approx(gradient @ x, abs=1e-7 * scale)


@pytest.mark.parametrize("full_steps", [0, 30], ids=["damped", "full"])
def test_the_projection_converges_where_many_states_empty(full_steps, monkeypatch):
    monkeypatch.setattr(projection, "_FULL_STEPS", full_steps)
    game = Game(Environment.beach_bar(n=40, T=20))
    start = game.evaluate(game.policy("uniform"))

    x = projection.Projection(game, start.kernel)(start.L + start.rewards, start.kernel)

    assert (x.sum(-1) < 1e-6).mean() > 0.1
    np.testing.assert_allclose(game.flow(policies.from_mean_field(x))[1], x, atol=1e-10)


def test_mf_omi_keeps_the_small_shares_of_a_large_game():
    solution = OccupationMeasureInclusion(1e-4).solve(Environment.beach_bar(n=200), max_iter=20)

    assert solution.exploitability < solution.exploitabilities[0] / 2


def test_mf_omi_finds_the_equilibrium_of_a_monotone_game():
    solution = OccupationMeasureInclusion(0.2).solve(Environment.left_right(), atol=1e-12, rtol=0)

    assert math.isclose(solution.policy[0, 0, 0], 2 / 3, rel_tol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_command_line_gives_what_python_gives(cli, workdir, solver):
    assert cli(f"env=beach_bar solver={solver} solver.max_iter=5 plot=false out=run").code == 0

    expected = SOLVERS[solver]().solve(Environment.beach_bar(), max_iter=5).policy
    np.testing.assert_array_equal(np.load(workdir / "run" / "policy.npz")["policy"], expected)
