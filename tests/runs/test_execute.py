import csv
import json
import os
import random
import resource
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml

import rlbench
from rlbench.core.errors import ConfigError, GateFailed
from rlbench.runs.folder import LOCK, locked

pytestmark = pytest.mark.usefixtures("coin")
QUICK = "env=coin plot=false"


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def snapshot(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_run_leaves_a_complete_folder(cli):
    outcome = cli(r"env=coin env.p=0.25 'env.label=$\frac{[bold]$' out=run")

    assert (outcome.code, outcome.err) == (0, "")
    files = {"config.yaml", "run.json", "metrics.jsonl", "results.csv", "policy.npz", "plot.png", LOCK}
    assert set(snapshot("run")) == files
    assert (record("run")["status"], record("run")["format"]) == ("ok", 1)
    assert [Path(name).name for name in record("run")["inputs"]] == ["coin.py"]
    rows = list(csv.reader(Path("run/results.csv").read_text().splitlines()))
    assert rows[:2] == [["metric", "value", "low", "high", "n", "guarantee"], ["prize", "0.25", "", "", "", ""]]
    assert Path("run/metrics.jsonl").read_text().splitlines()[-1] == '{"step": 2, "prize": 2, "overflow": null}'
    np.testing.assert_array_equal(np.load("run/policy.npz", allow_pickle=False)["guess"], [0.25] * 3)


def test_a_replay_gives_the_same_results_and_another_seed_does_not(cli):
    cli(f"{QUICK} env.p=0.3 seed=5 out=first")
    Path("env/coin.yaml").unlink()

    assert cli("first/config.yaml out=again").code == cli("first seed=6 out=other").code == 0
    assert snapshot("again")["results.csv"] == snapshot("first")["results.csv"]
    first, other = (rlbench.load(name).set_index("metric").value for name in ("first", "other"))
    assert (first[["noise", "global_draw"]] != other[["noise", "global_draw"]]).all()


def test_many_steps_are_thinned_but_the_last_is_kept(cli):
    cli(f"{QUICK} solver.steps=1e5 out=run")

    steps = [json.loads(line)["step"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert steps[:1000] == list(range(1000))
    assert steps[-1] == 99_999
    assert len(steps) < 5000


def test_the_same_configuration_may_run_again_and_keeps_the_users_files(cli):
    cli("env=coin env.p=1 out=run")
    Path("run/notes.txt").write_text("mine")

    assert cli(f"{QUICK} env.p=1.0 out=run").code == cli(f"{QUICK} env.p=1e0 out=run").code == 0
    assert Path("run/notes.txt").read_text() == "mine"
    assert not Path("run/plot.png").exists()


@pytest.mark.parametrize("out", ["run", "env", "coin.py"])
def test_anything_else_is_never_overwritten(cli, out):
    cli(f"{QUICK} out=run")
    before = snapshot("run"), snapshot("env")

    assert cli(f"{QUICK} seed=1 out={out}").code == 2
    assert (snapshot("run"), snapshot("env")) == before


def test_a_folder_in_use_is_refused(cli):
    cli(f"{QUICK} out=run")

    with locked(Path("run") / LOCK, wait=False):
        assert "in use" in cli(f"{QUICK} out=run").err


def test_runs_in_the_same_second_get_their_own_folders(cli):
    for _ in range(5):
        cli(QUICK)

    assert len(list(Path("outputs").iterdir())) == 5


@pytest.mark.parametrize(
    ("trouble", "code", "status"),
    [
        ("bug", 1, "failed"),
        ("exit", 1, "failed"),
        ("refuse", 2, "failed"),
        ("ctrl_c", 130, "interrupted"),
        ("sigterm", 143, "interrupted"),
        ("hang_up", 143, "interrupted"),
    ],
)
def test_whatever_ends_a_run_its_work_so_far_is_saved(cli, trouble, code, status):
    outcome = cli(f"{QUICK} solver.trouble={trouble} out=run")

    assert (outcome.code, record("run")["status"]) == (code, status)
    assert ("Traceback" in outcome.err) == (code == 1)
    assert Path("run/policy.npz").exists()
    with pytest.warns(UserWarning, match="did not finish"):
        assert rlbench.load("run").value.tolist() == [-1]


@pytest.mark.parametrize(
    ("gate", "code"),
    [
        ("metric=band require.below=0.61", 0),
        ("metric=band require.below=0.55", 3),
        ("metric=band require.below=0.6", 3),
        ("metric=band require.above=0.39 require.below=0.61", 0),
        ("metric=band require.above=0.45", 3),
        ("metric=prize require.above=0", 0),
        ("metric=nan require.above=0", 3),
        ("metric=nan require.below=0", 3),
    ],
)
def test_a_gate_passes_only_if_the_whole_interval_does(cli, gate, code):
    assert cli(f"{QUICK} require.{gate} out=run").code == code
    assert record("run")["status"] == "ok"


def test_a_saved_policy_brings_its_environment_and_changes_are_told(cli):
    cli(f"{QUICK} env.p=1 env.flips=5 out=solved")

    inherited = rlbench.run(["task=sample", "policy=saved", "policy.run=solved", "plot=false"])
    changed = cli("task=sample policy=saved policy.run=solved env.p=0 plot=false")
    unfit = cli("task=sample policy=saved policy.run=solved env.flips=4")

    assert inherited.metrics["sample_reward"].value == 5
    assert "env.p is 0, and the policy was made with 1.0" in changed.out
    assert unfit.code == 2
    assert "made for flips = 5" in unfit.err


@pytest.mark.parametrize("name", ["policy.npz", "config.yaml"])
@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: b"", lambda data: b"foreign"])
def test_a_damaged_saved_run_is_refused_by_file(cli, name, damage):
    cli(f"{QUICK} out=solved")
    file = Path("solved", name)
    file.write_bytes(damage(file.read_bytes()))

    outcome = cli("task=sample policy=saved policy.run=solved")

    assert outcome.code == 2
    assert name in outcome.err


def test_results_that_were_cut_short_do_not_load(cli):
    cli(f"{QUICK} out=run")
    file = Path("run/results.csv")
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:3]))

    with pytest.raises(ConfigError, match=r"results\.csv is damaged"):
        rlbench.load("run")


def test_run_raises_and_leaves_the_callers_generators_alone():
    state = random.getstate()

    with pytest.raises(GateFailed):
        rlbench.run([*QUICK.split(), "require.metric=prize", "require.below=0"])
    with pytest.raises(ZeroDivisionError):
        rlbench.run([*QUICK.split(), "solver.trouble=bug"])
    with pytest.raises(ConfigError, match="list of strings"):
        rlbench.run("env=coin")
    assert random.getstate() == state


def test_sample_keeps_whole_batches_when_it_breaks_off_and_text_stays_text(cli):
    outcome = cli(f"{QUICK} task=sample env.breaks_at=9 env.label=@cmd out=run")

    rows = list(csv.DictReader(Path("run/trajectories.csv").read_text().splitlines()))
    assert outcome.code == 1
    assert [row["episode"] for row in rows] == [str(episode) for episode in range(8) for _ in range(3)]
    assert {row["label"] for row in rows} == {"'@cmd"}


def test_a_full_disk_leaves_no_half_file_and_no_ok(shell):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = shell(f"{QUICK} task=sample task.episodes=5000 out=run", preexec_fn=limit_file_size)
    _, err = process.communicate()

    assert (process.returncode, record("run")["status"]) == (1, "failed")
    assert "Traceback" not in err
    assert not [name for name in snapshot("run") if "trajectories" in name]
    assert "episodes,0," in Path("run/results.csv").read_text()


def test_a_file_that_the_user_saves_during_a_run_is_not_the_runs(cli):
    cli(f"{QUICK} solver.trouble=scribble out=run")
    mine = Path("run/notes.csv").read_text()

    cli(f"{QUICK} solver.trouble=scribble out=run")

    assert Path("run/notes.csv").read_text() == mine
    assert set(record("run")["files"]) == {"metrics.jsonl", "policy.npz", "results.csv"}


def test_a_run_that_failed_gives_way_to_its_correction_only_if_it_has_no_results(cli):
    Path("coin.py").write_text(Path("coin.py").read_text().replace("        return source", "        return source.x"))
    failed = cli(f"{QUICK} task=sample out=empty")
    cli(f"{QUICK} solver.trouble=bug out=partial")

    assert (failed.code, failed.out) == (1, "")
    assert cli(f"{QUICK} out=empty").code == 0
    assert cli(f"{QUICK} out=partial").code == 2


def test_an_interruption_that_the_work_swallows_still_counts(cli):
    assert cli(f"{QUICK} solver.trouble=swallow out=run").code == 130
    assert record("run")["status"] == "interrupted"


def test_a_dead_runs_child_does_not_keep_its_folder_locked(shell):
    Path("stay").touch()
    try:
        shell(f"{QUICK} solver.trouble=orphan out=run", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait()

        with locked(Path("run") / LOCK, wait=False):
            assert record("run")["status"] == "running"
    finally:
        Path("stay").unlink()


def test_runs_from_several_threads_give_the_result_of_one_alone():
    def draw(_):
        return rlbench.run(iter([*QUICK.split(), "solver.pause=0.02"])).metrics["global_draw"].value

    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(draw, range(3))) == {draw(None)}


def test_a_notebook_that_changes_directory_gets_the_new_ones_modules(coin, monkeypatch, tmp_path_factory):
    other = shutil.copytree(coin, tmp_path_factory.mktemp("other"), dirs_exist_ok=True)
    (other / "coin.py").write_text(Path("coin.py").read_text().replace("PRIZE = 1.0", "PRIZE = 8.0"))
    assert rlbench.run(QUICK.split()).metrics["prize"].value == 0.5

    monkeypatch.chdir(other)

    assert rlbench.run(QUICK.split()).metrics["prize"].value == 4


def test_a_replay_and_a_saved_policy_tell_of_changed_inputs_and_unfinished_work(cli):
    Path("bonus.txt").write_text("1")
    cli(f"{QUICK} env.path=bonus.txt out=run")
    cli(f"{QUICK} solver.trouble=ctrl_c out=cut")
    assert "changed" not in cli("run").out

    Path("bonus.txt").write_text("2")

    assert "bonus.txt has changed since run was run" in cli("run").out
    assert "bonus.txt has changed" in cli("task=sample policy=saved policy.run=run plot=false").out
    assert "cut did not finish" in cli("task=sample policy=saved.yaml policy.run=cut plot=false").out


@pytest.mark.parametrize("line", ["run", f"{QUICK} out=run", "task=sample policy=saved policy.run=run"])
def test_a_later_releases_run_is_refused_as_such(cli, line):
    cli(f"{QUICK} out=run")
    Path("run/run.json").write_text(json.dumps({"format": 2}))

    outcome = cli(line)

    assert outcome.code == 2
    assert "newer rlbench" in outcome.err


def test_the_order_of_kwargs_is_not_a_setting(cli):
    line = f"{QUICK} task=sample policy=python policy.target=coin.Coin out=run"
    cli(f"{line} policy.kwargs.p=1 policy.kwargs.flips=2")

    assert cli(f"{line} policy.kwargs.flips=2 policy.kwargs.p=1").code == 0


def test_text_that_the_terminal_cannot_show_does_not_fail_a_run(shell):
    process = shell(f"{QUICK} out=é", env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert process.communicate()[0].endswith("Saved in \\xe9\n")
    assert process.returncode == 0


def test_a_file_that_restates_a_default_outranks_the_saved_run(cli):
    Path("study.yaml").write_text("defaults: [override /env: left_right]\nenv: {mu0: [1, 0, 0]}\n")
    cli("env=left_right env.mu0=[0,1,0] solver.max_iter=1 plot=false out=solved")

    outcome = cli("study.yaml task=sample policy=saved policy.run=solved --dry-run")

    assert yaml.safe_load(outcome.out)["env"]["mu0"] == [1, 0, 0]


def test_a_baseline_made_with_other_settings_is_told(cli):
    for p in (0.25, 0.75):
        cli(f"{QUICK} env.p={p} out=p{p}")

    outcome = cli("policy=saved policy.run=p0.25 baseline=saved baseline.run=p0.75 task.episode_limit=8 plot=false")

    assert "env.p is 0.25, and the policy of p0.75 was made with 0.75" in outcome.out


def test_code_that_changes_directory_leaves_the_results_where_they_belong(cli, coin):
    assert cli(f"{QUICK} solver.trouble=wander out=run").code == 0
    assert (Path.cwd(), record("run")["status"]) == (coin, "ok")


def test_a_module_on_pythonpath_is_imported_anew_too(monkeypatch, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("code")
    Path("coin.py").rename(elsewhere / "coin.py")
    monkeypatch.setenv("PYTHONPATH", str(elsewhere))
    monkeypatch.syspath_prepend(elsewhere)

    assert [rlbench.run(QUICK.split()).metrics["jobs_seen"].value for _ in range(2)] == [1, 1]


def test_load_warns_of_runs_that_were_made_from_different_data(cli):
    for seed in (0, 1):
        Path("bonus.txt").write_text(str(seed))
        cli(f"{QUICK} env.path=bonus.txt seed={seed} out=runs/{seed}")

    with pytest.warns(UserWarning, match=r"different versions of \S+bonus.txt$"):
        rlbench.load("runs")
