import csv
import json
import signal

import pytest

from rlbench.core.saved import read_saved

LOTTERY = '''
from dataclasses import dataclass

import numpy as np

from rlbench.core.episodes import Episodes, Measure
from rlbench.core.protocol import Problem, Solver, Uniform
from rlbench.core.results import Metric, Result
from rlbench.core.saved import Saved
from rlbench.core.streams import generator


@dataclass
class Lottery(Problem):
    """Two steps that each pay a uniform draw from [0, 1], times 0.5 under the uniform policy and 0.6 if solved."""

    batch_size: int = 1000
    breaks_at: int | None = None
    logged: bool = False
    reward_bounds, length_bounds, episode_limit = (0, 1), (2, 2), 20_000
    estimate_metrics = ("value", "spread")
    signature = {"family": "lottery"}
    properties = {
        "value": Measure(lambda e: e.returns[1.0], (0, 2)),
        "best_step": Measure(lambda e: e.values["steps"] * [1, 0.5], (0, 1), default=False),
    }

    def policy(self, source):
        return 0.5 if isinstance(source, Uniform) else source.arrays["stake"]

    def rollout(self, policy, ids, seed, detail):
        if self.breaks_at in ids:
            raise RuntimeError("the policy broke")
        paid = policy * generator(seed).random((ids[-1] + 1, 2))[ids]
        return Episodes.from_arrays(ids, paid, paid, paid, detail, terminated=True, values={"steps": paid})

    def estimate(self, request, seed, report):
        return Result({name: Metric(request.kappa) for name in request.properties or self.estimate_metrics})


class Bold(Solver):
    def metrics(self, problem):
        return []

    def solve(self, problem, seed, report):
        return Result({}, Saved({"stake": np.array(0.6)}), notes=["It was easy."])


def early(trajectory, level=0.3):
    return trajectory[0].reward < level


def scaled(self, trajectory):
    return self.factor * trajectory[-1].reward


def rare_nan(trajectory):
    return np.nan if trajectory[0].reward > 0.599 else 1.0
'''
ENV = "_family_: lottery\n_tasks_: [evaluate]\n_solver_: bold\n_target_: lottery.Lottery\n"


@pytest.fixture
def evaluate(cli, workdir):
    """Run task=evaluate on the lottery; the outcome also has the rows of results.csv."""
    (workdir / "lottery.py").write_text(LOTTERY)
    for group, name, text in (
        ("env", "lottery", ENV),
        ("solver", "bold", "_family_: lottery\n_target_: lottery.Bold\n"),
    ):
        (workdir / group).mkdir()
        (workdir / group / f"{name}.yaml").write_text(text)

    def run(line="", out="run", code=0):
        outcome = cli(f"env=lottery task=evaluate plot=false out={out} {line}")
        assert outcome.code == code, outcome.err
        outcome.rows = read_rows(workdir / out) if code != 2 else None
        return outcome

    return run


def read_rows(folder):
    with (folder / "results.csv").open() as file:
        rows = {row.pop("metric"): row for row in csv.DictReader(file)}
    return {
        name: {key: cell if key == "guarantee" else float(cell) for key, cell in row.items() if cell}
        for name, row in rows.items()
    }


def holds(row, value):
    return row["low"] <= value <= row["high"]


def test_defaults_evaluate_the_familys_measures_of_the_solved_policy(evaluate, workdir):
    rows = evaluate().rows

    assert list(rows) == ["value", "converged"]
    assert holds(rows["value"], 0.6)
    assert (rows["value"]["guarantee"], rows["converged"]) == ("anytime", {"value": 1})
    assert read_saved(workdir / "run", "policy").arrays["stake"] == 0.6
    assert json.loads((workdir / "run/run.json").read_text())["notes"] == ["It was easy."]
    log = [json.loads(line) for line in (workdir / "run/metrics.jsonl").read_text().splitlines()]
    assert log[-1] == {"step": rows["value"]["n"], "value": rows["value"]["value"]} | {
        f"value_{end}": rows["value"][end] for end in ("low", "high")
    }
    assert log[0]["value_high"] - log[0]["value_low"] > 10 * (rows["value"]["high"] - rows["value"]["low"])


def test_results_and_curves_do_not_depend_on_the_batch_size(evaluate, workdir):
    for size in (37, 20_000):
        evaluate(f"env.batch_size={size} baseline=uniform task.epsilon=0.02", out=f"run{size}")

    for name in ("results.csv", "metrics.jsonl"):
        assert (workdir / "run37" / name).read_bytes() == (workdir / "run20000" / name).read_bytes()


def test_every_kind_of_property_holds_its_true_value(evaluate, workdir):
    (workdir / "experiment").mkdir()
    (workdir / "experiment/kinds.yaml").write_text(
        """# @package _global_
task:
  epsilon: 0.03
  joint_kappa: 0.05
  properties:
    total_reward:
    episode_length:
    best_step:
    first: {id: return, gamma: 0}
    median: {id: return, gamma: 0, quantile: 0.5}
    top: {id: return, gamma: 0, cvar: 0.5, tail: upper, bounds: [0, 0.6], epsilon: 0.05}
    poor: {id: final_reward_below, threshold: 0.06, against: 0.2}
    early: {target: lottery.early, binomial: true, kwargs: {level: 0.15}}
    scaled: {target: lottery.scaled, kwargs: {factor: 10}, relative_error: true}
    classic: {id: value, method: ebstop, epsilon: null}
"""
    )

    rows = evaluate("experiment=kinds").rows

    truths = {"total_reward": 0.6, "episode_length": 2, "best_step": 0.3, "first": 0.3, "median": 0.3, "top": 0.45}
    truths |= {"poor": 0.1, "early": 0.25, "scaled": 3, "classic": 0.6}
    assert all(holds(rows[name], truth) for name, truth in truths.items())
    assert all(rows[name]["high"] - rows[name]["low"] < 0.2 for name in truths)
    assert [name for name in truths if rows[name]["guarantee"] != "anytime"] == ["scaled"]
    assert (rows["poor/verdict"]["value"], rows["converged"]["value"]) == (-1, 1)


@pytest.mark.parametrize(
    "line",
    [
        "task.properties=termination",
        "task.properties=[termination]",
        "task.properties={termination:null}",
        "task.properties=[{id:termination}]",
        "task.properties=[{name:termination,id:truncation}]",
        "task.properties.termination.epsilon=0.1",
        "task.properties.termination=truncation",
    ],
)
def test_properties_may_be_written_in_several_forms(evaluate, line):
    assert list(evaluate(f"{line} task.episode_limit=10").rows) == ["termination", "converged"]


def test_a_baseline_adds_its_rows_and_the_paired_difference(evaluate):
    rows = evaluate("baseline=uniform task.properties={value:{margin:0.05},best_step:null} task.epsilon=0.02").rows

    for name, unit in (("value", 1), ("best_step", 0.5)):
        assert holds(rows[f"{name}/baseline"], 0.5 * unit)
        assert holds(rows[f"{name}/difference"], 0.1 * unit)
        assert rows[f"{name}/difference"]["value"] == pytest.approx(rows[name]["value"] / 6)  # the same draws
    assert rows["value/difference/verdict"] == {"value": 1}


@pytest.mark.parametrize(
    ("gate", "code", "decided"),
    [
        ("require.metric=value require.above=0.58", 0, True),
        ("require.metric=value require.above=0.55 require.below=0.65", 0, True),
        ("require.metric=value require.below=0.58", 3, True),
        ("require.metric=value require.below=0.6", 3, False),
        ("require.metric=truncation require.below=0.01", 0, True),
        ("require.metric=value/difference require.above=0.09 baseline=uniform", 0, True),
    ],
)
def test_a_gate_ignores_epsilon_and_samples_until_it_is_decided(evaluate, gate, code, decided):
    rows = evaluate(f"{gate} task.epsilon=0.5", code=code).rows

    assert rows["converged"]["value"] == decided
    assert 100 < rows["value"]["n"] < 20_000 if decided else rows["value"]["n"] == 20_000


def test_a_limit_that_comes_first_is_reported_and_can_be_gated(evaluate):
    outcome = evaluate("task.episode_limit=120 require.metric=converged require.above=0.5", code=3)

    assert (outcome.rows["value"]["n"], outcome.rows["converged"]["value"]) == (120, 0)
    assert "task.episode_limit ended the run" in outcome.out + outcome.err


def test_without_epsilon_all_episodes_are_played(evaluate):
    rows = evaluate("task.epsilon=null task.episode_limit=7000 task.properties=termination").rows

    assert rows["termination"] == pytest.approx(
        {"value": 1, "low": 0.025 ** (1 / 7000), "high": 1, "n": 7000, "guarantee": "fixed_n"}
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env.breaks_at=1500", "the policy broke"),
        ("task.properties.value.target=lottery.rare_nan", "gave nan"),
        ("task.properties.value.bounds=[0,1.17]", "outside the bounds"),
    ],
)
def test_a_failure_keeps_the_results_so_far(evaluate, workdir, line, message):
    outcome = evaluate(f"{line} task.epsilon=1e-4", code=1)

    assert message in outcome.err
    assert outcome.rows["value"]["n"] > 0
    assert outcome.rows["converged"]["value"] == 0
    assert (workdir / "run/policy.npz").exists()


def test_ctrl_c_keeps_the_results_so_far(coin, shell, until):
    process = shell("env=coin task=evaluate task.epsilon=1e-6 task.time_limit=5 out=run")
    log = coin / "run/metrics.jsonl"
    until(lambda: log.exists() and log.stat().st_size)

    process.send_signal(signal.SIGINT)

    assert process.wait() == 130
    assert holds(read_rows(coin / "run")["total_reward"], 1.5)


def test_a_logged_table_is_estimated_with_its_share_of_kappa(evaluate):
    assert evaluate("env.logged=true task.joint_kappa=0.1").rows == {
        name: {"value": 0.05} for name in ("value", "spread")
    }
    assert list(evaluate("env.logged=true task.properties=[spread]", out="other").rows) == ["spread"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("task.properties=[valu]", "did you mean value?"),
        ("task.properties=[]", "is empty"),
        ("task.properties=[value,value]", "twice"),
        ("task.properties=3", "write a list of ids"),
        ("task.properties.converged=value", "already use the name converged"),
        ("task.properties.return.gama=0.5", "did you mean gamma?"),
        ("task.properties.value.quantil=0.5", "did you mean quantile?"),
        ("task.properties.value.quantile=50", "task.properties.value.quantile should be less than 1"),
        ("task.properties.value.threshold=0.5", "write against"),
        ("task.properties.value.against=7", "strictly within the bounds"),
        ("task.properties.value.bounds=3", "[least,greatest]"),
        ("task.properties.value.margin=0", "add baseline"),
        ("task.properties.value.tail=upper", "add cvar"),
        ("task.properties={value:{quantile:0.5,cvar:0.5}}", "do not go together"),
        ("task.properties={x:{target:lottery.early,kwargs:{levl:1}}}", "did you mean level?"),
        ("task.properties.x.target=lottery.Bold", "must be a function"),
        ("task.relative_error=true", "task.epsilon=0.05"),
        ("task.kappa=0.1 task.joint_kappa=0.1", "only one"),
        ("require.metric=vale require.below=1", "did you mean value?"),
        ("env.logged=true task.epsilon=0.1", "not used on a logged table"),
        ("env.logged=true task.properties=termination", "cannot give"),
    ],
)
def test_mistakes_are_refused_in_one_line_before_any_work(evaluate, workdir, line, message):
    outcome = evaluate(line, code=2)

    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert not (workdir / "run").exists()


@pytest.mark.parametrize("limit", [1, 300])
def test_the_plot_is_drawn_for_infinite_and_exact_intervals_too(evaluate, workdir, limit):
    properties = "task.properties={value:null,episode_length:null,$x$:{target:lottery.early}}"

    evaluate(f"{properties} baseline=uniform task.episode_limit={limit} plot=true")

    assert (workdir / "run/plot.png").read_bytes().startswith(b"\x89PNG")
