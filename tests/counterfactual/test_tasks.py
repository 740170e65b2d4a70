"""The counterfactual family from the command line."""

import csv
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rlbench
from rlbench import counterfactual as cf
from rlbench.counterfactual import logged

THRESHOLD = "policy=python policy.target=rlbench.counterfactual.ThresholdAgent"
QUICK = "env.resamples=20 env.baselines=[]"


def run(line):
    return rlbench.run([*line.split(), "plot=false"])


def rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def covers(metric, truth):
    return metric.low <= truth <= metric.high


@pytest.fixture
def table(workdir):
    """The settings that read a table of 300 synthetic individuals."""
    run("env=counterfactual task=sample env.n=300 out=data")
    return "env=counterfactual_data env.path=data/trajectories.csv"


def test_sample_fit_sample_reproduces_the_data(workdir):
    run("env=counterfactual task=sample env.n=2000 out=data")
    fitted = run("env=counterfactual_data env.path=data/trajectories.csv task=fit out=fit").metrics
    run("env=counterfactual_simulated env.run=fit task=sample out=again")

    real, simulated = (cf.read_trajectories(f"{name}/trajectories.csv").states for name in ("data", "again"))

    assert fitted["state_mse"].value == pytest.approx(1, abs=0.04)
    assert fitted["reward_mse"].value < 1e-3
    np.testing.assert_allclose(simulated.mean(axis=0), real.mean(axis=0), atol=0.2)
    np.testing.assert_allclose(simulated.std(axis=0), real.std(axis=0), rtol=0.1)


def test_worlds_hold_the_factual_rows_and_shift_the_first_state_by_delta(workdir):
    run("env=counterfactual task=sample env.n=5 env.T=2 env.z_coef=2 env.worlds=true out=data")

    worlds = rows("data/worlds.csv")
    first = np.array([float(row["state1"]) for row in worlds if row["timestamp"] == "1"]).reshape(5, 2)

    assert [row for row in worlds if row.pop("factual") == "1"] == rows("data/trajectories.csv")
    np.testing.assert_allclose(first[:, 1] - first[:, 0], 2)


def test_solve_ranks_the_policies_as_published_and_the_saved_policy_is_the_one_measured(workdir):
    metrics = run("env=counterfactual env.baselines=[unaware,oracle,random] out=fair").metrics
    again = run("task=evaluate policy=saved policy.run=fair").metrics

    assert metrics["unfairness/oracle"].value == metrics["unfairness/random"].value == 0
    assert metrics["unfairness"].value < 0.045
    assert metrics["unfairness/unaware"].value == pytest.approx(0.39, abs=0.03)
    assert metrics["value/unaware"].value > metrics["value"].value > 3
    assert metrics["value/random"].value == pytest.approx(-0.7765, abs=0.2)
    assert again["share_1"].value == pytest.approx(metrics["share_1"].value, abs=0.02)


def test_intervals_from_a_table_cover_the_truth_and_a_difference_is_paired(table):
    metrics = run(f"{table} task=evaluate {THRESHOLD} baseline=uniform env.baselines=[]").metrics

    assert covers(metrics["value"], 3.907)
    assert covers(metrics["value_infinite"], 7.402)
    assert covers(metrics["unfairness"], 0.503)
    assert covers(metrics["value/difference"], 3.907 + 0.7765)
    assert metrics["value"].high - metrics["value"].low < 3
    assert metrics["unfairness"].high - metrics["unfairness"].low < 0.15


def test_an_interval_includes_the_chance_in_the_levels_shares(workdir):
    rng, lines = np.random.default_rng(0), ["ID,timestamp,z1,state1,action,reward"]
    for patient in range(1600):  # the value is the share of level 1, whose standard error is 0.5 / 40
        z = patient % 2
        lines += [f"{patient},0,{z},{rng.normal()},,", f"{patient},1,{z},{rng.normal()},{rng.integers(2)},{z}"]
    (workdir / "t.csv").write_text("\n".join(lines))

    value = run("env=counterfactual_data env.path=t.csv task=evaluate policy=uniform task.properties=[value]").metrics[
        "value"
    ]

    assert value.high - value.value == pytest.approx(1.96 * 0.5 / 40, rel=0.3)


def test_no_policy_is_judged_on_an_individual_that_it_was_trained_on(table, monkeypatch):
    trained, judged, learn, draws = {}, [], logged.learn, logged.Bootstrap.draws

    def spy_on_learning(recipe, batch, *others):
        record, changes = learn(recipe, batch, *others)
        trained[id(record)] = record, set(batch.states[:, 0, 0])
        return record, changes

    def spy_on_judging(self, pairs, wanted):
        judged.extend((policy, set(self.batch.states[members, 0, 0])) for policy, members in pairs)
        return draws(self, pairs, wanted)

    run(f"{table} task=solve {QUICK} out=fair")
    monkeypatch.setattr(logged, "learn", spy_on_learning)
    monkeypatch.setattr(logged.Bootstrap, "draws", spy_on_judging)
    run("task=evaluate policy=saved policy.run=fair env.baselines=[unaware]")

    assert [len(members) for _, members in judged] == [150] * 4
    assert all(trained[id(policy.record)][1].isdisjoint(members) for policy, members in judged)


def test_a_saved_policy_is_judged_by_the_individuals_added_since(table, workdir):
    lines = (workdir / "data/trajectories.csv").read_text().splitlines()
    (workdir / "early.csv").write_text("\n".join(lines[: 1 + 200 * 11]))
    run(f"env=counterfactual_data env.path=early.csv task=solve {QUICK} out=fair")

    assert run(f"{table} task=evaluate policy=saved policy.run=fair").metrics["value"].n == 100


def test_the_default_judge_sees_the_errors_of_a_quadratic_preprocessor(workdir):
    rule = "def f(zs, xtm1, atm1, uxt, z_coef): return 2 * np.sin(2 * xtm1) + zs + atm1[:, None] - 1 + uxt"
    (workdir / "wavy.py").write_text(f"import numpy as np\n{rule}")
    run("env=counterfactual env.f_xt=wavy.f task=sample env.n=600 out=data")
    line = f"env=counterfactual_data env.path=data/trajectories.csv task=evaluate solver.model=lm {QUICK}"

    flexible, alike = (run(f"{line} env.judge={judge}").metrics["unfairness"] for judge in ("ridge", "lm"))

    assert flexible.value > 4 * alike.value


def test_a_simulator_does_not_flatter_the_fair_policy_that_shares_its_data(table):
    run(f"{table} task=fit out=fit")
    run(f"{table} task=solve {QUICK} out=fair")
    saved = "task=evaluate policy=saved policy.run=fair task.episode_limit=4096"

    truth = run(f"env=counterfactual {saved}").metrics["unfairness"].value
    simulated = run(f"env=counterfactual_simulated env.run=fit {saved}").metrics["unfairness"].value

    assert 0.5 * truth < simulated < 0.06


@pytest.mark.parametrize(
    ("settings", "converged"), [("env.gamma=0.6", 1), ("env.gamma=0", 1), ("solver.max_iter=4", 0)]
)
def test_a_q_network_has_converged_once_the_discount_leaves_little_to_add(workdir, settings, converged):
    metrics = run(f"env=counterfactual task=solve solver=unaware solver.q_model=nn env.baselines=[] {settings}").metrics

    assert metrics["converged"].value == converged


def test_a_saved_policy_recommends_for_new_individuals_by_label(workdir):
    run(f"experiment=counterfactual_trial task=solve {QUICK} out=fair")
    new = "patient,week,sex,pain,activity,care,relief\nA,0,male,9,40,,\nB,1,male,2,40,,\nB,0,male,1,40,phone,2"
    (workdir / "new.csv").write_text(new)

    run("task=sample policy=saved policy.run=fair env.path=new.csv out=advice")
    policy = cf.load_policy("fair")

    assert [row["recommended"] for row in rows("advice/trajectories.csv")] == ["clinic", "phone", "phone"]
    assert [row["row"] for row in rows("advice/trajectories.csv")] == ["2", "4", "3"]
    assert [policy.coding.actions[a] for a in policy.act([[1], [1]], [[9, 40], [1, 40]])] == ["clinic", "phone"]


def test_an_action_that_one_individual_was_given_has_no_value(cli, table, workdir):
    records = rows("data/trajectories.csv")
    for record in records[1:4]:
        record["action"] = "2"
    (workdir / "rare.csv").write_text("\n".join(map(",".join, [records[0], *(row.values() for row in records)])))
    line = "env=counterfactual_data env.path=rare.csv task=evaluate env.resamples=20 env.baselines=[random] out=rare"

    printed = cli(f"{line} plot=false").out
    values = rlbench.load("rare").set_index("metric")["value"]

    assert np.isnan(values["value/random"])
    assert values["value"] > 1
    assert "Too few individuals were given 2" in printed
    assert "was given 2; what it does to them is extrapolated" in printed


def test_true_ends_shorten_the_value_and_the_simulated_lives(workdir):
    rng, lines = np.random.default_rng(0), ["ID,timestamp,z1,state1,action,reward,died"]
    for patient, life in enumerate(rng.geometric(0.3, 600)):
        for t in range(min(life, 9)):
            lines.append(f"{patient},{t},{patient % 2},{rng.normal()},{rng.integers(2)},1,{int(t == life - 1)}")
    (workdir / "t.csv").write_text("\n".join(lines))
    table = "env=counterfactual_data env.path=t.csv env.layout=same_row env.terminal=died"
    truth = (1 - 0.63**9) / (1 - 0.63)

    run(f"{table} task=fit out=fit")

    assert run(f"{table} task=evaluate policy=uniform {QUICK}").metrics["value"].value == pytest.approx(truth, abs=0.2)
    simulated = run("env=counterfactual_simulated env.run=fit task=evaluate policy=uniform").metrics
    assert simulated["value"].value == pytest.approx(truth, abs=0.2)


def test_own_rules_with_four_levels_two_states_and_three_actions(workdir):
    (workdir / "rules.py").write_text(
        "def first(zs, ux0, z_coef): return zs + ux0\n"
        "def move(zs, xtm1, atm1, uxt, z_coef): return 0.5 * xtm1 + zs + uxt\n"
        "def pay(zs, xt, at, urtm1, z_coef): return (at - 1) * (xt.sum(axis=1) - 2) + 0.5 * (at == 1)\n"
    )
    rules = "env.f_x0=rules.first env.f_xt=rules.move env.f_rt=rules.pay env.state_dim=2 env.num_actions=3"

    metrics = run(f"env=counterfactual {rules} env.levels=[[0,0],[0,1],[1,0],[1,1]] env.T=4 env.n=1500").metrics

    assert metrics["unfairness"].value < 0.1 < 0.5 < metrics["unfairness/unaware"].value
    assert min(metrics[f"share_{action}"].value for action in range(3)) > 0.1
    assert metrics["value"].low > metrics["value/random"].high


def test_a_function_or_a_policy_with_a_hidden_memory_is_judged_like_any_other(table, workdir):
    (workdir / "mine.py").write_text(
        "def treat(xt): return xt[:, 0] > 0\n"
        "class Smoothed:\n"
        "    def act(self, z, xt, xtm1, atm1, uat):\n"
        "        self.level = xt[:, 0] if xtm1 is None else 0.7 * self.level + 0.3 * xt[:, 0]\n"
        "        return self.level > 0\n"
    )

    def judged(env, policy):
        return run(
            f"{env} task=evaluate policy=python policy.target={policy} task.properties=[value,unfairness]"
        ).metrics

    assert judged(table, "mine.treat") == judged(table, "rlbench.counterfactual.ThresholdAgent")
    assert covers(judged(table, "mine.Smoothed")["value"], judged("env=counterfactual", "mine.Smoothed")["value"].value)


def test_a_wide_table_is_judged(workdir):
    run("env=counterfactual task=sample env.state_dim=25 env.n=200 out=data")
    table = "env=counterfactual_data env.path=data/trajectories.csv"

    metrics = run(f"{table} task=evaluate policy=uniform task.properties=[value] env.resamples=20").metrics

    assert covers(metrics["value"], -0.7765)  # the reward sees the components' mean, which has the same expectation


def test_networks_serve_as_preprocessor_and_judge(table):
    metrics = run(f"{table} task=evaluate solver.model=nn solver.epochs=20 solver.folds=2 env.judge=nn {QUICK}").metrics

    assert metrics["unfairness"].value < 0.2
    assert metrics["value"].value > 1.5


@pytest.mark.parametrize("task", ["fit", "evaluate env.resamples=20"])
def test_the_example_trial_is_plotted(cli, workdir, task):
    outcome = cli(f"experiment=counterfactual_trial task={task} out=run")

    assert outcome.code == 0
    assert "drop out" in outcome.out + outcome.err
    assert (workdir / "run/plot.png").exists()


def test_the_gymnasium_form_passes_the_checker_and_has_the_true_value():
    env = gymnasium.make("rlbench/counterfactual-v0", T=2).unwrapped
    with warnings.catch_warnings(action="error"):
        check_env(env)

    steps = [(env.reset(seed=seed), env.step(1))[1] for seed in range(500)]

    assert [steps[-1][2:4], env.step(0)[2:4]] == [(False, False), (False, True)]
    assert np.mean([step[1] for step in steps]) == pytest.approx(0.22, abs=0.2)  # E[R | A = 1] at t = 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("experiment=counterfactual_trial solver=oracle", "only env=counterfactual has"),
        ("experiment=counterfactual_trial env.layout=null", "env.layout=same_row"),
        ("env=counterfactual env.n=2", "or more individuals"),
        ("env=counterfactual env.n=1e13", "GB of memory"),
        ("env=counterfactual env.z_probs=[0.5,0.6]", "sum to 1"),
        ("env=counterfactual env.levels=[1,1]", "different levels"),
        ("env=counterfactual env.num_actions=3", "the default rules have 2 actions"),
        ("env=counterfactual solver.epochs=3", "used only by a network"),
    ],
)
def test_bad_settings_exit_2(cli, line, message):
    outcome = cli(line)

    assert outcome.code == 2
    assert message in " ".join(outcome.err.split())
