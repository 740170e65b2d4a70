"""Folders that a release wrote keep opening. Those under tests/format_1 are never regenerated."""

import csv
import shutil
from pathlib import Path

import pytest

import rlbench
from rlbench.runs.stored import StoredRun

STORED = Path(__file__).parent / "format_1"
RUNS = sorted(file.parent.name for file in STORED.glob("*/run.json"))


@pytest.fixture(autouse=True)
def stored(workdir):
    shutil.copytree(STORED, workdir, dirs_exist_ok=True)


def run(line):
    return rlbench.run([*line.split(), "plot=false"]).metrics


@pytest.mark.parametrize("name", [*RUNS, "sweep"])
def test_the_results_load_as_they_were_written(name):
    rows = list(csv.DictReader(Path(name, "results.csv").read_text().splitlines()))

    loaded = rlbench.load(name)

    assert loaded.metric.tolist() == [row["metric"] for row in rows]
    assert loaded.value.tolist() == pytest.approx([float(row["value"] or "nan") for row in rows], nan_ok=True)


@pytest.mark.parametrize("name", RUNS)
def test_the_settings_replay(name):
    assert run(name).keys() >= StoredRun(Path(name)).metrics.keys()


@pytest.mark.parametrize(
    ("name", "measured", "claimed"),
    [
        ("mean_field_solve", "value", "value"),
        ("mean_field_tune", "value", "value"),
        ("bandit_solve", "regret", "regret"),
        ("counterfactual_solve", "value", "value"),
        ("dag_solve", "terminal_reward", "mean_reward"),
    ],
)
def test_a_policy_acts_as_it_did(name, measured, claimed):
    then = StoredRun(Path(name)).metrics[claimed]

    now = run(f"policy=saved policy.run={name} task.kappa=1e-4")[measured]

    assert now.low <= (then.high or then.value)
    assert (then.low or then.value) <= now.high


def test_the_simulators_and_trajectories_are_inputs_still():
    fitted = StoredRun(Path("bandit_fit")).metrics
    means = [metric.value for name, metric in fitted.items() if name.startswith("mean/")]

    best = run("env=bandit_simulated env.run=bandit_fit solver=random env.T=1000")["regret"]

    assert best.value == pytest.approx(1000 * (max(means) - sum(means) / len(means)), rel=0.02)
    assert (
        run("env=counterfactual_simulated env.run=counterfactual_fit task=sample task.episodes=7")["steps"].value == 14
    )
    assert (
        run("env=counterfactual_data env.path=counterfactual_sample/trajectories.csv task=fit")["state_mse"].value > 0
    )


def test_a_report_reads_them_all(cli):
    assert cli("task=report task.path=sweep out=report").code == 0
    assert Path("report/results.csv").read_text() == Path("sweep/results.csv").read_text()
