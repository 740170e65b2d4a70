"""Mean-field games from the command line."""

import functools
import json

import numpy as np
import pytest

import rlbench
from rlbench.mean_field import AutoSolver, Environment, exploitability_score

USER_CODE = """
import itertools, os, signal
import numpy as np
from rlbench.mean_field import Environment

def game(cost=2.0, fails=None):
    calls = itertools.count()
    def reward(env, t, L):
        if next(calls) == 12 and fails:
            if fails == "reward":
                return L * np.nan
            os.kill(os.getpid(), signal.SIGINT)
        return -(np.array([0, 1, cost]) * L.sum(-1))[:, None] * np.ones(2)
    return Environment(1, (3,), (2,), [1, 0, 0], cost, reward, Environment.left_right().transition_fn)

def no_equilibrium():
    reward = lambda env, t, L: -np.array([[L[0, 0] >= 0.5, L[0, 0] < 0.5]], float)
    return Environment(0, (1,), (2,), [1], 1, reward, lambda env, t, L: np.ones((1, 1, 2)))

def update(iterate, step=1.0):
    weights = iterate.policy * np.exp(step * iterate.q)
    return weights / weights.sum(-1, keepdims=True)

def go_right(t, state):
    return 1

def mostly_left(env):
    return np.tile([0.75, 0.25], (env.T + 1, *env.S, 1))

def jump(t, state):
    return 2
"""


@pytest.fixture
def run(workdir):
    (workdir / "mine.py").write_text(USER_CODE)
    return lambda line: rlbench.run([*line.split(), "plot=false"]).metrics


def test_a_solved_policy_is_saved_in_the_games_own_shape(run, workdir):
    metrics = run("env=equilibrium_price task=solve out=solved")
    policy = np.load(workdir / "solved/policy.npz")["policy"]

    assert policy.shape == (5, 4, 3, 3)
    assert metrics["converged"].value == 1
    assert exploitability_score(Environment.equilibrium_price(), policy) == pytest.approx(
        metrics["exploitability"].value, rel=1e-6
    )


@pytest.mark.parametrize(
    "line",
    [
        "env=left_right",
        "env=linear_quadratic solver=fixed_point",
        "env=building_evacuation env.T=2 solver=munchausen_mirror_descent",
    ],
)
def test_lines_heat_maps_and_grids_are_drawn(cli, workdir, line):
    assert cli(f"{line} task=solve solver.max_iter=3 out=run").code == 0
    assert (workdir / "run/plot.png").stat().st_size > 10_000


def test_a_run_is_a_warm_start(run, cli):
    solve = "env=beach_bar task=solve solver=online_mirror_descent"
    run(f"{solve} solver.max_iter=4 out=half")

    resumed, whole = run(f"{solve} solver.max_iter=4 solver.pi_0=half"), run(f"{solve} solver.max_iter=8")
    refused = cli(f"{solve} env.n=5 solver.pi_0=half")

    assert resumed["exploitability"].value == pytest.approx(whole["exploitability"].value)
    assert (refused.code, "solver.pi_0 does not fit: it was made for S = [4]" in refused.err) == (2, True)


def test_a_solver_that_stops_short_says_so(cli):
    outcome = cli("env=rock_paper_scissors task=solve solver=online_mirror_descent plot=false")

    assert outcome.code == 0
    assert "Not converged" in outcome.out + outcome.err


def test_a_crowd_that_is_no_equilibrium_is_not_passed_off_as_one(run, cli, monkeypatch):
    monkeypatch.setattr(AutoSolver, "solve", functools.partialmethod(AutoSolver.solve, max_iter=50))

    outcome = cli("env=mean_field_custom env.target=mine.no_equilibrium env.population=equilibrium task=sample")

    assert "env.population=equilibrium: Not converged" in outcome.out + outcome.err


def test_a_users_game_and_update_find_the_equilibrium(run):
    metrics = run(
        "env=mean_field_custom env.target=mine.game env.kwargs.cost=3 task=solve "
        "solver=python solver.target=mine.update solver.kwargs.step=0.5 solver.atol=1e-9 solver.rtol=0"
    )

    assert metrics["value"].value == pytest.approx(-3 / 4)


@pytest.mark.parametrize(("fails", "code", "status"), [("reward", 2, "failed"), ("signal", 130, "interrupted")])
def test_the_best_policy_so_far_outlives_a_failure(run, cli, workdir, fails, code, status):
    game = f"env=mean_field_custom env.target=mine.game env.kwargs.fails={fails}"

    assert cli(f"{game} task=solve solver=fictitious_play solver.atol=0 solver.rtol=0 out=run").code == code
    assert json.loads((workdir / "run/run.json").read_text())["status"] == status
    assert exploitability_score(Environment.left_right(), np.load(workdir / "run/policy.npz")["policy"]) < 0.25


def test_an_equilibrium_is_judged_by_a_real_crowd(run):
    run("env=left_right task=solve out=solved")

    metrics = run("task=evaluate policy=saved policy.run=solved env.n_players=100")

    assert metrics["deviation_gain"].low > 1 / 600  # the default precision shows a gain of order 1/N
    for name, exact in (("value", -2 / 3 - 2 / 300), ("deviation_gain", 1 / 300)):
        assert metrics[name].low < exact < metrics[name].high
        assert metrics[name].guarantee == "anytime"


@pytest.mark.parametrize(("target", "value"), [("go_right", -2), ("mostly_left", -(0.75**2) - 2 * 0.25**2)])
def test_a_users_policy_is_evaluated(run, target, value):
    metric = run(f"env=left_right task=evaluate policy=python policy.target=mine.{target}")["value"]

    assert metric.low <= value <= metric.high


def test_r_max_is_not_taken_for_a_bound(run):
    metrics = run("env=mean_field_custom env.target=mine.game task=evaluate policy=uniform task.episode_limit=200")

    assert metrics["value"].guarantee == "asymptotic"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env=beach_bar task=solve env.n_players=10", "env.n_players"),
        ("env=beach_bar task=sample env.n_players=0", "env.n_players should be"),
        ("env=beach_bar task=sample env.n_players=5 env.population=uniform", "takes no env.population"),
        ("env=beach_bar task=solve env.n=1e12", "GB of memory"),
        ("env=mean_field_custom env.target=mine.np.pi task=solve", "must be a class or a function"),
        ("env=mean_field_custom env.target=os.getcwd task=solve", "must give an rlbench.mean_field.Environment"),
        ("env=left_right task=solve solver=python solver.target=mine.jump", "callable as update(iterate)"),
        ("env=left_right task=sample policy=python policy.target=mine.jump", "an action from 0 to 1"),
    ],
)
def test_bad_input_is_one_line(run, cli, line, message):
    outcome = cli(line)

    assert outcome.code == 2
    assert message in outcome.err
