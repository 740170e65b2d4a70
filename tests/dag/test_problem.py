import json
import subprocess
import sys
import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from matplotlib.figure import Figure

import rlbench
from rlbench import dag
from rlbench.core.episodes import Detail
from rlbench.core.protocol import Uniform
from rlbench.core.results import SILENT, Progress
from rlbench.dag import solvers
from rlbench.dag.problem import DagProblem


def run(line):
    return rlbench.run([*line.split(), "plot=false"])


def test_a_users_graph_replaces_the_default_and_its_rewards(cli):
    line = "env=toy_dag task=solve env.connections={0:[3,4],3:[-1],4:[-1]}"

    refused, solved = cli(line), run(f"{line} env.rewards={{3:1,4:2}}")

    assert refused.code == 2
    assert "missing reward for terminating states 3, 4" in " ".join(refused.err.split())
    assert solved.metrics["log_z"].value == pytest.approx(np.log(3))
    assert pd.read_csv(solved.folder / "distribution.csv").probability.tolist() == pytest.approx([1 / 3, 2 / 3])


def test_a_trained_policy_is_logged_saved_and_evaluated(workdir):
    trained = run("env=toy_dag task=solve solver=subtb solver.steps=200 solver.tolerance=0.01 out=trained")
    evaluated = run("task=evaluate policy=saved policy.run=trained").metrics

    curve = [json.loads(line) for line in (trained.folder / "metrics.jsonl").read_text().splitlines()]
    assert curve[0]["l1"] == pytest.approx(1 / 3)
    assert curve[-1]["l1"] == trained.metrics["l1"].value < 0.01
    assert trained.metrics["converged"].value == 1
    for row in pd.read_csv(trained.folder / "distribution.csv").itertuples():
        assert evaluated[f"ends_in/{row.state}"].low < row.probability < evaluated[f"ends_in/{row.state}"].high
    assert evaluated["terminal_reward"].low < trained.metrics["mean_reward"].value < evaluated["terminal_reward"].high
    assert evaluated["terminal_reward"].guarantee == "anytime"


def test_a_saved_policy_is_refused_on_another_graph_of_the_same_size(cli):
    run("env=toy_dag task=solve env.connections={0:[1],1:[2],2:[-1]} env.rewards={2:1} out=chain")

    outcome = cli("task=sample policy=saved policy.run=chain env.connections={0:[2],2:[1],1:[-1]} env.rewards={1:1}")

    assert outcome.code == 2
    assert "does not fit" in outcome.err


def test_any_state_of_a_large_graph_can_be_asked_about(workdir):
    chance = run("env=hypergrid task=evaluate task.properties=[ends_in/6_6]").metrics["ends_in/6_6"]

    assert chance.low < 2.6 / 22.4 < chance.high


def test_sampled_rows_follow_edges_and_pay_at_the_stop(workdir):
    rows = pd.read_csv(run("env=toy_dag task=sample task.episodes=50").folder / "trajectories.csv")
    env, rewards = dag.Toy(), {3: 30, 4: 14, 6: 23, 8: 10, 9: 30, 10: 5}

    assert rows.terminated.sum() == rows.episode.nunique() == 50
    for row in rows.itertuples():
        if row.step == 0:
            env.reset()
        assert env.step(env.eos if row.terminated else (row.state, int(row.next_state)))[2]
        assert row.reward == (rewards[row.state] if row.terminated else 0)


def test_steps_agree_with_the_summaries_of_their_episodes():
    problem = DagProblem(dag.hypergrid())
    batch = problem.rollout(problem.policy(Uniform()), np.arange(20), 0, Detail(gammas=(0.5,), trajectories=True))

    for steps, length, discounted in zip(batch.trajectories, batch.lengths, batch.returns[0.5], strict=True):
        assert len(steps) == length == sum(steps[-1].obs) + 1
        assert sum(0.5**t * step.reward for t, step in enumerate(steps)) == pytest.approx(discounted)


def test_a_users_policy_and_loss(workdir, cli):
    (workdir / "mine.py").write_text(
        "from rlbench.dag import log_z_estimates\n"
        "def onward(state, children): return {children[0]: 1}\n"
        "def one(state, children): return children[0]\n"
        "def power(batch, p): return (batch.log_z - log_z_estimates(batch)).abs().pow(p).mean()\n"
    )

    ended = run("env=toy_dag task=evaluate policy=python policy.target=mine.onward task.episode_limit=200").metrics
    own = run("env=toy_dag task=solve solver=python solver.target=mine.power solver.kwargs.p=2 solver.steps=20").metrics
    built_in = run("env=toy_dag task=solve solver=tb solver.steps=20").metrics

    assert (ended["ends_in/9"].value, ended["length"].value) == (1, 6)
    assert [own[name].value for name in ("l1", "log_z")] == pytest.approx([built_in[n].value for n in ("l1", "log_z")])
    assert "a weight for each" in cli("env=toy_dag task=sample policy=python policy.target=mine.one").err
    assert cli("env=toy_dag task=solve solver=python solver.target=mine.power").code == 2


def test_a_setting_that_the_loss_ignores_is_refused_before_any_work(cli, workdir):
    assert cli("env=toy_dag task=solve solver=fm solver.backward=uniform out=run").code == 2
    assert not (workdir / "run").exists()


def test_huge_rewards_are_evaluated_as_logarithms(workdir):
    line = "env=toy_dag env.connections={0:[1,-1],1:[-1]} env.log_rewards={0:-1000,1:1000}"

    assert run(f"{line} task=solve").metrics["log_z"].value == 1000
    assert run(f"{line} task=evaluate task.episode_limit=200").metrics["log_reward"].value == 1000


def test_solving_exactly_sampling_and_evaluating_need_no_torch(workdir):
    script = (
        "import sys, rlbench\n"
        "for task in ('solve', 'sample', 'evaluate'): rlbench.run(['env=toy_dag', 'plot=false', 'task=' + task])\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_interrupted_training_keeps_its_policy():
    class Interrupting(Progress):
        def keep(self, result_so_far):
            self.result_so_far = result_so_far

        def advance(self, done):
            if done == 7:
                raise KeyboardInterrupt

    report = Interrupting()
    with pytest.raises(KeyboardInterrupt):
        solvers.tb(dag.Training()).solve(DagProblem(dag.toy_dag()), 0, report)

    assert report.result_so_far().metrics["steps"].value == 7


@pytest.mark.parametrize("solver", [solvers.Exact(), solvers.db(dag.Training(steps=2, model="table", tolerance=0.1))])
@pytest.mark.parametrize(
    ("graph", "shown"),
    [(dag.toy_dag(), "flows"), (dag.hypergrid(3, 4), "target"), (dag.random_dag(200), "terminating states")],
)
def test_a_solver_gives_the_rows_that_it_names_and_a_plot_suits_the_graph(solver, graph, shown):
    problem, figure = DagProblem(graph), Figure()
    result = solver.solve(problem, 0, SILENT)

    problem.plot(result, figure)

    assert list(result.metrics) == solver.metrics(problem)
    assert any(shown in axes.get_title() for axes in figure.axes)
    assert any(axes.get_xlabel() == "training step" for axes in figure.axes) == isinstance(solver, solvers.Learner)


def test_long_names_stay_apart_in_the_plot():
    names = ["a long common start, then 1", "a long common start, then 2"]
    graph = dag.toy_dag({"s": names} | {name: [-1] for name in names}, dict.fromkeys(names, 1))
    problem, figure = DagProblem(graph), Figure()

    problem.plot(solvers.Exact().solve(problem, 0, SILENT), figure)

    assert len({label.get_text() for label in figure.axes[1].get_xticklabels()}) == 2


def test_tuning_improves_on_a_poor_rate(workdir):
    pytest.importorskip("optuna")
    line = "env=toy_dag task=tune solver=db solver.steps=40 solver.lr=1e-5 task.trials=4 plot=false"

    metrics = rlbench.run(line.split()).metrics

    assert metrics["l1"].value == pytest.approx(metrics["score"].value)
    assert metrics["score"].value < metrics["score/initial"].value


@pytest.mark.parametrize("name", ["toy_dag", "hypergrid", "random_dag"])
def test_the_gymnasium_form_passes_its_checker_and_masks_tell_what_is_valid(name):
    env = gymnasium.make(f"rlbench/{name}-v0").unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)

    env.action_space.seed(0)
    for _ in range(20):
        (state, info), over = env.reset(), False
        while not over:
            action, before, mask = env.action_space.sample(), state, info["action_mask"]
            state, reward, terminated, truncated, info = env.step(action)
            assert info["valid"] == mask[action] == (terminated or not np.array_equal(state, before))
            assert (reward > 0) == terminated
            over = terminated or truncated


def test_a_grid_action_moves_along_its_axis_and_invalid_ones_end_in_truncation():
    env = dag.DagEnv(dag.hypergrid(2, 3))
    env.reset()

    steps = [env.step(0) for _ in range(50)]

    assert steps[-1][0].tolist() == [2, 0]
    assert [step[3] for step in steps] == [False] * 49 + [True]
