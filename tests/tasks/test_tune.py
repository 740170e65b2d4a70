import csv
import math
import signal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import rlbench
from rlbench.mean_field import Environment, OnlineMirrorDescent, PriorDescent
from rlbench.tasks.tune_scores import failure_rate, geometric_mean

TUNE = "env=beach_bar task=tune plot=false solver.max_iter=10 solver.atol=0 solver.rtol=0"
OMD = f"{TUNE} solver=online_mirror_descent"

GAMES = (Environment.beach_bar, Environment.left_right)

OWN_CODE = """
import os
import numpy as np
from rlbench.core.errors import RunError

def worst_value(runs, sign=1):
    return sign * max(run["value"] for run in runs)

def update(iterate, lr=1.0, signal=0):
    if lr > 10:
        raise RunError("too fast")
    if signal:
        os.kill(os.getpid(), signal)
    weights = iterate.policy * np.exp(lr * iterate.q)
    return weights / weights.sum(-1, keepdims=True)
"""


def run(line):
    outcome = rlbench.run(line.split())
    return outcome.folder, {name: metric.value for name, metric in outcome.metrics.items()}


def table(folder, name="trials"):
    with (folder / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def best_solver(folder):
    return yaml.safe_load((folder / "best.yaml").read_text())["solver"]


@pytest.fixture
def own_code(workdir):
    (workdir / "mine.py").write_text(OWN_CODE)
    return f"{TUNE} solver=python solver.target=mine.update"


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=6), st.floats(0, 10))
def test_the_geometric_mean_is_the_root_of_the_product(values, shift):
    expected = math.prod(value + shift for value in values) ** (1 / len(values)) - shift

    assert geometric_mean(values, shift) == pytest.approx(expected)


def test_scores_cope_with_zeros_negative_noise_and_products_out_of_range():
    assert geometric_mean([-1e-17, 5.0]) == 0
    assert geometric_mean([0.0, 3.0], shift=1) == pytest.approx(1)
    assert geometric_mean([1e-300, 1e-200] * 10) == pytest.approx(1e-250, rel=1e-12, abs=0)
    assert failure_rate([1, 2, 3, 4], threshold=3) == 0.5


@pytest.mark.parametrize(
    "solver",
    [
        "fictitious_play",
        "online_mirror_descent",
        "prior_descent",
        "munchausen_mirror_descent",
        "mf_omi",
        "mf_omo solver.hat_init=false solver.optimizer.config.lr=1e-6",
    ],
)
def test_best_yaml_reproduces_the_best_score_which_beats_the_first(workdir, solver):
    folder, found = run(f"{TUNE} solver={solver} task.trials=16 solver.max_iter=4")

    assert found["score"] == min(float(row["score"]) for row in table(folder)) < found["score/initial"]
    assert run(f"{folder}/best.yaml")[1]["score"] == found["score"]
    assert run(f"{folder}/best.yaml task=solve")[1]["exploitability"] == found["score"]


def test_every_trial_scores_the_settings_that_it_lists(workdir):
    folder, _ = run(f"{TUNE} solver=prior_descent task.trials=8")

    rows = table(folder)
    assert len({row["solver.n_inner"] == "" for row in rows[1:]}) == 2
    for row in rows:
        solver = PriorDescent(float(row["solver.eta"]), int(row["solver.n_inner"]) if row["solver.n_inner"] else None)
        assert solver.solve(Environment.beach_bar(), "uniform", 10, 0, 0).exploitability == float(row["score"])


def test_the_seed_decides_the_search(workdir):
    searches = [table(run(f"{OMD} task.trials=4 seed={seed}")[0]) for seed in (0, 0, 1)]

    first, again, other = ([row["solver.alpha"] for row in rows] for rows in searches)
    assert first == again != other


def test_frozen_settings_stay_as_given(workdir):
    folder, _ = run(f"{TUNE} solver=prior_descent solver.n_inner=7 task.frozen=[n_inner] task.trials=5")
    nested, _ = run(f"{TUNE} solver=mf_omo solver.max_iter=1 task.frozen=[optimizer,loss] task.trials=3")

    assert best_solver(folder)["n_inner"] == 7
    assert "solver.n_inner" not in table(folder)[0]
    assert not any("optimizer" in column or "loss" in column for column in table(nested)[0])


def test_a_trial_runs_every_game_from_every_start(workdir):
    start, _ = run("env=beach_bar solver=fictitious_play solver.max_iter=2 plot=false")
    games = [Environment.beach_bar(p_still=0.3), Environment.beach_bar(p_still=0.3, bar_loc=0), Environment.beach_bar()]

    folder, found = run(
        f"{OMD} env.p_still=0.3 task.trials=4 task.envs=[{{bar_loc:0}},beach_bar] task.starts=[uniform,{start}]"
    )

    solver = OnlineMirrorDescent(best_solver(folder)["alpha"])
    expected = [solver.solve(game, pi_0, 10, 0, 0).exploitability for game in games for pi_0 in ("uniform", start)]
    assert [float(row["exploitability"]) for row in table(folder, "best_runs")] == expected
    assert found["score"] == pytest.approx(math.prod(expected) ** (1 / 6))
    assert run(f"{folder}/best.yaml")[1]["score"] == found["score"]


def test_failure_rates_take_their_thresholds_from_the_solver(workdir):
    line = f"{OMD} task.trials=1 task.envs=[left_right] solver.atol=1e-4 solver.max_iter=20"
    counts = [OnlineMirrorDescent().solve(game(), "uniform", 20, 1e-4, 0).iterations for game in GAMES]

    assert counts[0] == 20 > counts[1]
    assert run(f"{line} task.metric=failure_rate")[1]["score"] == 0.5
    assert run(f"{line} task.metric=failure_rate task.stat=iter")[1]["score"] == 0.5
    assert run(f"{line} task.metric=failure_rate task.stat=rt task.fail_thresh=1e6")[1]["score"] == 0
    assert run(f"{line} task.stat=iter")[1]["score"] == pytest.approx(math.sqrt(math.prod(counts)))


def test_a_users_metric_scores_the_trials(own_code):
    _, found = run(f"{OMD} task.trials=4 task.target=mine.worst_value task.kwargs.sign=-1")

    assert found["score"] == -found["value"]


def test_a_trial_that_diverges_scores_worst_and_the_study_goes_on(own_code):
    line = f"{own_code} solver.kwargs.lr=50 task.trials=8 task.space={{kwargs.lr:{{low:0.1,high:1000,log:true}}}}"

    folder, found = run(f"{line} plot=true")

    diverged = [row for row in table(folder) if float(row["solver.kwargs.lr"]) > 10]
    assert {(row["score"], row["error"]) for row in diverged} == {("inf", "too fast")}
    assert 1 < len(diverged) == found["diverged_trials"] < found["trials"] == 8
    assert best_solver(folder)["kwargs"]["lr"] <= 10
    assert (folder / "plot.png").exists()


def test_a_study_in_which_every_trial_fails_says_why(cli, own_code):
    outcome = cli(f"{own_code} solver.kwargs.lr=50 task.trials=2 task.space={{kwargs.lr:[20,30]}}")

    assert (outcome.code, outcome.err.strip()) == (1, "error: too fast")


def test_ctrl_c_keeps_the_best_so_far(cli, own_code, workdir):
    assert (
        cli(f"{own_code} solver.kwargs.signal=0 task.space={{kwargs.signal:[{signal.SIGINT:d}]}} out=cut").code == 130
    )

    (row,) = table(workdir / "cut")
    assert run("cut/best.yaml")[1]["score"] == float(row["score"])


def test_the_time_limit_ends_the_search_after_the_first_trial(cli, workdir):
    outcome = cli(f"{OMD} task.trials=1000 task.time_limit=1e-9 out=run")

    assert "time limit" in outcome.out
    assert len(table(workdir / "run")) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("solver=auto", "nothing to tune; choose solver=boltzmann_policy_iteration, fictitious_play"),
        ("task.frozen=[alpa]", "did you mean alpha?"),
        ("task.frozen=alpha", "leaves nothing to tune"),
        ("task.stat=expo", "did you mean expl?"),
        ("task.metric=failure_rate task.stat=rt", "needs task.fail_thresh"),
        ("task.fail_thresh=1", "only by task.metric=failure_rate"),
        ("task.envs=[left_rite]", "task.envs[0]: unknown env 'left_rite'; did you mean left_right?"),
        ("task.envs=[{nn:3}]", "task.envs[0]: unknown key env.nn"),
        ("task.envs=[{n_players:5}]", "task.envs[0]: env.n_players is not used by task=tune"),
        ("task.envs=[toy_dag]", "task.envs[0]"),
        ("task.starts=[nowhere]", "no file or folder"),
        ("task.space={beta:[1]}", "no setting 'beta'"),
        ("task.space={alpha:{low:-1,high:1}}", "solver.alpha should be greater than 0"),
        ("task.space={alpha:{low:0,high:1,log:true}}", "low above 0"),
        ("task.space={alpha:3}", "a list of choices"),
    ],
)
def test_mistakes_are_refused_before_any_work(cli, workdir, settings, message):
    outcome = cli(f"{TUNE if 'solver=' in settings else OMD} {settings} out=run")

    assert outcome.code == 2
    assert message in outcome.err
    assert not (workdir / "run").exists()


def test_further_games_are_found_where_env_is(workdir):
    (workdir / "games/env").mkdir(parents=True)
    (workdir / "games/env/long_beach.yaml").write_text("defaults: [beach_bar, _self_]\nn: 9\n")

    folder, _ = run(
        f"-cd games {OMD} env=long_beach task.trials=1 task.envs=[long_beach,{{T:3}}]".replace("env=beach_bar ", "")
    )

    solver, games = OnlineMirrorDescent(), [Environment.beach_bar(T, n=9) for T in (2, 2, 3)]
    expected = [solver.solve(game, max_iter=10, atol=0, rtol=0).exploitability for game in games]
    assert [float(row["exploitability"]) for row in table(folder, "best_runs")] == pytest.approx(expected)


def test_best_settings_that_stop_short_say_so(cli):
    outcome = cli("env=rock_paper_scissors task=tune solver=fixed_point task.stat=iter task.trials=1 plot=false")

    assert "Not converged" in outcome.out + outcome.err
