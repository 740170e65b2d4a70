import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import rlbench

FAMILIES = ["", "_gaussian", "_binomial", "_truncated_gaussian", "_exponential", "_poisson", "_beta", "_random"]
LEARNER = """
from rlbench.bandit import Bernoulli
ARMS = [Bernoulli(0.25), Bernoulli(0.75)]
class First:
    def __init__(self, nbArms, arm=0, T=0):
        self.arm = (arm + T // 7) % nbArms
    def select_arm(self):
        return self.arm
    def update(self, arm, reward):
        pass
"""


def run(line):
    return rlbench.run([*line.split(), *([] if "plot=" in line else ["plot=false"])])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_environment_is_learned_and_has_a_gymnasium_form(workdir, family):
    metrics = run(f"env=bandit{family} task=solve solver.replicates=20").metrics
    chance = run(f"env=bandit{family} task=solve solver=random solver.replicates=20").metrics

    assert 0 < metrics["regret"].low < metrics["regret"].value < metrics["regret"].high < chance["regret"].low / 2
    assert metrics["lai_robbins"].value > 0
    check_env(gymnasium.make(f"rlbench/bandit{family}-v0", T=5).unwrapped, skip_render_check=True)


def test_solve_writes_tables_that_agree_with_its_metrics(workdir):
    done = run("env=bandit task=solve env.T=205 env.batches=10 solver.replicates=50 plot=true")
    curve, arms, replicates = (pd.read_csv(done.folder / f"{name}.csv") for name in ("regret", "arms", "replicates"))
    regret = done.metrics["regret"].value

    assert [curve["regret"].iloc[-1], arms["gap"] @ arms["pulls"], replicates["regret"].mean()] == pytest.approx(
        [regret] * 3
    )
    assert done.metrics["regret_median"].value == pytest.approx(replicates["regret"].median())
    assert done.metrics["regret_se"].value == pytest.approx(replicates["regret"].sem())
    assert (curve["t"].iloc[-1], done.metrics["rounds"].value) == (205, 21)
    assert (done.folder / "plot.png").stat().st_size > 10_000


def test_two_learners_are_compared_on_the_same_rewards(workdir):
    line = "env=bandit_gaussian env.T=50 task=evaluate task.properties=[regret,total_reward] task.episode_limit=200"
    same, other = (run(f"{line} solver=thompson baseline={name}").metrics for name in ("thompson", "uniform"))

    assert same["total_reward/difference"].value == same["regret/difference"].value == 0
    assert other["regret/difference"].high < 0


def test_discounted_returns_count_the_first_pulls(workdir):
    line = "env=bandit env.means=[0,1] env.T=5000 task=evaluate solver=oracle task.episode_limit=5"
    metrics = run(f"{line} task.properties={{g:{{id:return,gamma:0.9}},episode_length:{{}}}}").metrics

    assert (metrics["g"].value, metrics["episode_length"].value) == pytest.approx((10, 5000))


def test_a_saved_learner_keeps_its_settings(workdir):
    run("env=bandit env.T=40 task=solve solver=etc solver.pulls_per_arm=10 solver.replicates=2 out=a")
    metrics = run("policy=saved policy.run=a task=evaluate task.episode_limit=10").metrics

    assert metrics["regret"].value == pytest.approx(10 * (0.6 + 0.1 + 0.3))


def test_sampled_pulls_are_fitted_and_simulated(workdir):
    run("env=bandit env.T=500 env.batches=linear task=sample task.episodes=8 out=log")
    log = pd.read_csv("log/trajectories.csv")
    fitted = run("env=bandit_data env.path=log/trajectories.csv task=fit out=fit plot=true").metrics
    solved = run("env=bandit_simulated env.run=fit task=solve solver.replicates=5")

    assert list(log) == ["episode", "t", "round", "arm", "reward"]
    assert log["round"][:7].tolist() == [0, 1, 1, 2, 2, 2, 3]
    means = log.groupby("arm")["reward"].mean()
    np.testing.assert_allclose([fitted[f"mean/{arm}"].value for arm in range(4)], means)
    np.testing.assert_allclose(pd.read_csv(solved.folder / "arms.csv")["mean"], means)


def test_labels_survive_from_a_log_to_a_sample_and_back(workdir):
    (workdir / "log.csv").write_text("Variant;Euros\n=B;1,5\nA 10;-2\nA 2;4\n=B;2,5\n")
    run("env=bandit_data env.path=log.csv env.arm=variant env.reward=euros task=sample task.episodes=1 out=again")
    metrics = run("env=bandit_data env.path=again/trajectories.csv task=fit").metrics

    assert (metrics["mean/A 10"].value, metrics["mean/A 2"].value) == (-2, 4)
    assert metrics["mean/=B"].low < 2 < metrics["mean/=B"].high


def test_a_synthetic_bandit_is_sampled_and_fitted_in_its_family(workdir):
    run("env=bandit_gaussian env.means=[0,1] env.vars=[4,1] env.T=20000 task=fit out=fit")
    metrics = run("env=bandit_simulated env.run=fit env.law=gaussian task=solve solver.replicates=2").metrics

    assert metrics["lai_robbins"].value == pytest.approx(2 * 4 / 1, rel=0.1)


def test_a_users_learner_runs_as_solver_and_as_policy_but_a_file_never_imports_it(cli, workdir):
    (workdir / "mine.py").write_text(LEARNER)
    solved = run("env=bandit env.T=20 task=solve solver=python solver.target=mine.First solver.kwargs.arm=3 out=a")
    evaluated = run("env=bandit env.T=20 task=evaluate policy=python policy.target=mine.First task.episode_limit=3")
    refused = cli("task=evaluate policy=saved policy.run=a")

    assert (solved.metrics["regret"].value, evaluated.metrics["regret"].value) == pytest.approx((6, 12))
    assert refused.code == 2
    assert "policy.target=mine.First" in refused.err


def test_a_list_of_arms_is_a_bandit_and_plain_python_gets_fewer_replicates(workdir):
    (workdir / "mine.py").write_text(LEARNER)
    done = run("env=bandit_custom env.target=mine.ARMS env.T=8 task=solve solver=python solver.target=mine.First")

    assert (done.metrics["regret"].value, done.metrics["regret"].n) == (4, 100)


def test_an_arm_that_never_paid_may_pay_what_the_others_do(workdir):
    (workdir / "log.csv").write_text("arm,reward\n" + "a,0\nb,0\na,0\nb,50\n" * 50)
    never = run("env=bandit_data env.path=log.csv task=fit").metrics["mean/a"]

    assert (never.low, never.high) == pytest.approx((0, 50 * (1 - 0.025 ** (1 / 100))))


def test_tuning_scores_a_learner_by_its_regret(workdir):
    metrics = run("env=bandit env.T=40 task=tune solver=etc solver.pulls_per_arm=10 task.trials=1").metrics

    assert metrics["score"].value == pytest.approx(10 * (0.6 + 0.1 + 0.3))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env=bandit env.means=[0.5,1.2]", "env.means[1]"),
        ("env=bandit_gaussian env.vars=[1,1]", "vars has 2 entries and means has 4"),
        ("env=bandit env.batches=[10,0]", "env.batches: a batch size"),
        ("env=bandit env.batches=sometimes", "env.batches: there is no batch schedule"),
        ("env=bandit env.batches=[1e12]", "exceeds env.T=1000"),
        ("env=bandit solver=python solver.target=os.path", "a learner needs the methods"),
        ("env=bandit env.T=0", "env.T"),
        ("env=bandit_gaussian env.means=[1e308,-1e308]", "overflow regret"),
        ("env=bandit_truncated_gaussian env.sigma=1e-200", "sigma must lie"),
        ("env=bandit solver.replicates=1e12", "GB of memory"),
        ("env=bandit_poisson solver=exp3", "needs rewards in a bounded range"),
        ("env=bandit_gaussian solver=thompson solver.family=bernoulli", "needs rewards in a bounded range"),
        ("env=bandit solver.seed=1", "seed="),
    ],
)
def test_bad_settings_exit_2_with_one_message(cli, line, message):
    outcome = cli(f"{line} task=solve plot=false")

    assert outcome.code == 2
    assert message in outcome.err
