import contextlib
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pebble
import pytest

import rlbench

pytestmark = pytest.mark.usefixtures("coin")
SWEEP = "-m env=coin plot=false"
SPAWNED_WORKERS_DIE = "import os, sys\nif '--multiprocessing-fork' in sys.argv:\n    os._exit(1)\n"
EXITS_QUIETLY = "TROUBLE['exit'] = lambda: os._exit(0)\n"


def add_to_coin(code):
    Path("coin.py").write_text(Path("coin.py").read_text() + code)


def starts():
    log = Path("started.log")
    return log.read_text().split() if log.exists() else []


def statuses(sweep):
    return Counter(json.loads(file.read_text())["status"] for file in Path(sweep).glob("*/run.json"))


def finish(process):
    _, err = process.communicate()
    return process.returncode, err


def test_results_are_the_same_alone_with_one_worker_and_with_two(cli, shell):
    line = f"{SWEEP} env.p=0.25,1 seed=range(3)"
    assert cli(f"{line} launcher.workers=1 out=one").code == 0
    assert finish(shell(f"{line} launcher.workers=2 out=two"))[0] == 0
    alone = rlbench.run(["env=coin", "env.p=1", "seed=2", "plot=false"])

    assert Path("one/results.csv").read_bytes() == Path("two/results.csv").read_bytes()
    joined = rlbench.load("one")
    assert list(joined.columns) == ["env.p", "seed", "metric", "value", "low", "high", "n", "guarantee"]
    assert (
        joined[(joined["env.p"] == 1) & (joined.seed == 2)]
        .value.reset_index(drop=True)
        .equals(rlbench.load(alone.folder).value)
    )
    assert set(joined[joined.metric == "jobs_seen"].value) == {1}


def test_a_job_that_fails_or_dies_takes_no_other_with_it(shell):
    line = f"{SWEEP} solver.trouble=die,bug,exit,null seed=0,1 launcher.workers=2 out=sweep"

    code, err = finish(shell(line))

    assert code == 1
    assert statuses("sweep") == {"failed": 6, "ok": 2}
    assert all(err.count(cause) == 2 for cause in ("SIGKILL", "ZeroDivisionError", "SystemExit"))
    logs = [Path(line.split("log: ")[1]) for line in err.splitlines() if "log: " in line]
    assert sum("1 / 0" in log.read_text() for log in logs) == 2
    assert "2 already done, 6 to run" in finish(shell(line))[1]


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_no_worker_is_forked_beside_a_thread_whose_lock_it_could_inherit(shell):
    Path("sitecustomize.py").write_text(
        "import os, threading\n"
        "os.register_at_fork(before=lambda: print(threading.active_count(), file=open('forks.log', 'a'), flush=True))\n"
    )
    line = f"{SWEEP} seed=0,1 solver.trouble=die,null launcher.workers=2 out=sweep"
    screen, terminal = os.openpty()  # on a terminal, a thread draws the bar
    process = shell(line, env=os.environ | {"PYTHONPATH": str(Path.cwd())}, stderr=terminal)
    os.close(terminal)
    with os.fdopen(screen, "rb") as shown, contextlib.suppress(OSError):
        shown.read()

    assert process.wait() == 1
    assert statuses("sweep") == {"failed": 2, "ok": 2}
    assert Path("forks.log").read_text().split() == ["1", "1"]


@pytest.mark.parametrize("others", ["die", "die,null"])
def test_a_death_keeps_its_cause_however_late_the_pool_hears_that_the_job_began(cli, monkeypatch, others):
    receive = pebble.pool.process.WorkerManager.receive

    def receive_late(manager, timeout):
        message = receive(manager, timeout)
        time.sleep(0.5 * isinstance(message, pebble.pool.process.Acknowledgement))
        return message

    monkeypatch.setattr(pebble.pool.process.WorkerManager, "receive", receive_late)

    outcome = cli(f"{SWEEP} solver.trouble={others} seed=0,1 launcher.workers=2 out=sweep")

    assert outcome.err.count("SIGKILL") == 2
    assert statuses("sweep") == Counter(failed=2, ok=2 * ("null" in others))


def test_a_pool_that_breaks_hands_on_the_jobs_that_it_had_not_yet_sent(cli, monkeypatch):
    update = pebble.pool.process.PoolManager.update_status

    def break_once(manager):
        if len(starts()) > 1:
            monkeypatch.setattr(pebble.pool.process.PoolManager, "update_status", update)
            raise BrokenProcessPool

    monkeypatch.setattr(pebble.pool.process.PoolManager, "update_status", break_once)

    # More jobs than the pipe to the workers can hold.
    assert cli(f"{SWEEP} seed=range(300) launcher.workers=1 out=sweep").code == 0
    assert statuses("sweep") == {"ok": 300}


def test_workers_that_cannot_start_end_the_sweep_with_one_line(cli, monkeypatch):
    Path("sitecustomize.py").write_text(SPAWNED_WORKERS_DIE)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))

    outcome = cli(f"{SWEEP} out=sweep")

    assert outcome.code == 1
    assert outcome.err.splitlines()[-1] == "error: the worker processes died before they could start a job"


@pytest.mark.filterwarnings("ignore:1 of 2 runs")
def test_a_job_after_a_death_runs_as_it_would_before_it(shell):
    Path("select.py").write_text("raise SystemExit('a file of the user, named like a module of Python')")
    as_users_write = """
import multiprocessing
PRIZE = float(__import__("tor" + "ch").rand(()))  # as through a library
TROUBLE[None] = lambda: multiprocessing.Process(target=lambda: None).start()
"""
    add_to_coin(as_users_write)

    _, err = finish(shell(f"{SWEEP} solver.trouble=die,null launcher.workers=1 out=sweep"))
    assert finish(shell("env=coin plot=false out=alone"))[0] == 0

    assert "a file of the user" not in err
    assert rlbench.load("sweep").value.equals(rlbench.load("alone").value)


def test_workers_that_cannot_start_after_a_quiet_death_end_the_sweep(shell):
    add_to_coin(EXITS_QUIETLY)
    Path("sitecustomize.py").write_text(SPAWNED_WORKERS_DIE)
    line = f"{SWEEP} solver.trouble=exit,null launcher.workers=1 out=sweep"

    code, err = finish(shell(line, env=os.environ | {"PYTHONPATH": str(Path.cwd())}))

    assert code == 1
    assert "died before they could start a job" in err


def test_a_process_that_a_job_leaves_behind_does_not_hold_up_a_signal(shell, until):
    leave = "TROUBLE[None] = lambda: (os.fork() and Path('left').touch(), time.sleep(1e4))\n"
    add_to_coin(leave)
    process = shell(f"{SWEEP} seed=range(200) launcher.workers=1 out=sweep", stdout=None, stderr=None)
    until(Path("left").exists)

    process.terminate()
    try:
        until(lambda: process.poll() is not None)
    finally:
        os.killpg(process.pid, signal.SIGKILL)

    assert process.returncode == 143


def test_a_job_that_leaves_quietly_has_failed(shell):
    add_to_coin(EXITS_QUIETLY)

    assert finish(shell(f"{SWEEP} solver.trouble=exit,null launcher.workers=1 out=sweep"))[0] == 1
    assert statuses("sweep") == {"failed": 1, "ok": 1}


def test_a_killed_job_that_is_slow_to_start_again_is_not_taken_for_dead(shell):
    slow = "if __import__('multiprocessing').parent_process() and Path('slow').exists():\n    time.sleep(3)\n"
    add_to_coin(slow)
    assert finish(shell(f"{SWEEP} out=sweep"))[0] == 0
    (record,) = Path("sweep").glob("*/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"status": "running"}))
    Path("slow").touch()

    assert finish(shell(f"{SWEEP} out=sweep"))[0] == 0
    assert statuses("sweep") == {"ok": 1}


def test_a_mistake_in_any_job_is_found_before_any_runs(cli):
    outcome = cli(f"{SWEEP} env.flips=1,2,abc out=sweep")

    assert outcome.code == 2
    assert "env.flips=abc" in outcome.err
    assert not Path("sweep").exists()


def test_only_what_is_missing_or_out_of_date_runs_again(shell, monkeypatch, cli):
    def reruns(seeds="0,1"):
        before = len(starts())
        assert finish(shell(f"{SWEEP} env.path=a.txt,b.txt seed={seeds} out=sweep"))[0] == 0
        return len(starts()) - before

    for name in ("a.txt", "b.txt"):
        Path(name).write_text("1")
    Path("helper.py").write_text("X = 1")
    add_to_coin("import helper\n")
    assert reruns() == 4
    assert reruns("0,1,2") == 2
    Path("a.txt").write_text("2")
    next(Path("sweep").glob("*seed2*/policy.npz")).unlink()
    assert reruns("0,1") == 2
    Path("helper.py").write_text("X = 2")
    assert reruns() == 4

    assert "0 to run" in cli(f"{SWEEP} env.path=a.txt,b.txt seed=0,1 out=sweep").err
    monkeypatch.setattr("rlbench.runs.execute.VERSION", "99")
    assert "4 to run" in cli(f"{SWEEP} env.path=a.txt,b.txt seed=0,1 out=sweep").err


def test_a_changed_saved_run_reruns_the_jobs_that_use_it(cli):
    line = "-m task=sample policy=saved policy.run=solved plot=false out=sweep"
    cli("env=coin plot=false out=solved")
    cli(line)
    cli("env=coin plot=false out=solved")
    assert "0 to run" in cli(line).err

    Path("coin.py").write_text(Path("coin.py").read_text().replace("problem.flips, problem.p", "problem.flips, 7"))
    cli("env=coin plot=false out=solved")
    inputs = json.loads(next(Path("sweep").glob("*/run.json")).read_text())["inputs"]
    assert str(Path("solved/policy.npz").resolve()) in inputs
    assert "1 to run" in cli(line).err


def test_jobs_that_were_already_done_are_still_gated(cli):
    line = f"{SWEEP} env.p=0.2,0.8 out=sweep"
    cli(line)

    outcome = cli(f"{line} require.metric=prize require.below=0.5")

    assert (outcome.code, len(starts())) == (3, 2)
    assert "env.p=0.8" in outcome.err
    assert cli(f"{line} require.metric=prize require.below=0.9").code == 0


def test_a_sweep_killed_at_random_moments_ends_as_an_undisturbed_one(shell, until):
    line = f"{SWEEP} seed=range(40) solver.pause=0.005 launcher.workers=2"
    finish(shell(f"{line} out=calm"))
    rng, finished = random.Random(0), {}
    for kill in (os.killpg, os.kill, os.killpg):
        goal = len(starts()) + rng.randint(1, 6)
        process = shell(f"{line} out=rough")
        until(lambda goal=goal, process=process: len(starts()) >= goal or process.poll() is not None)
        time.sleep(rng.random() * 0.02)
        if process.poll() is None:
            kill(process.pid, signal.SIGKILL)
        process.communicate()
        records = {file: file.read_text() for file in Path("rough").glob("*/run.json")}
        finished = {file: text for file, text in records.items() if '"ok"' in text} | finished

    assert finish(shell(f"{line} out=rough"))[0] == 0
    assert Path("rough/results.csv").read_bytes() == Path("calm/results.csv").read_bytes()
    assert finished
    assert all(file.read_text() == text for file, text in finished.items())


def test_two_identical_sweeps_at_once_run_each_job_once(shell):
    processes = [shell(f"{SWEEP} seed=range(30) solver.pause=0.01 out=sweep") for _ in range(2)]

    assert [finish(process)[0] for process in processes] == [0, 0]
    assert statuses("sweep") == {"ok": 30}
    assert len(starts()) == 30


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 143), (os.killpg, signal.SIGUSR2, 143)],
)
def test_a_signal_saves_the_running_jobs_and_starts_no_more(shell, until, send, number, code):
    process = shell(f"{SWEEP} seed=range(6) solver.steps=1e4 solver.pause=0.1 launcher.workers=2 out=sweep")
    until(lambda: len(list(Path("sweep").glob("*/metrics.jsonl"))) == 2)

    send(process.pid, number)

    _, err = process.communicate()
    assert process.returncode == code
    assert "Traceback" not in err
    assert statuses("sweep") == {"interrupted": 2}
    assert len(list(Path("sweep").glob("*/policy.npz"))) == 2


def test_a_file_may_hold_a_sweep_and_the_command_line_narrows_it(cli):
    sweep = 'hydra:\n  mode: MULTIRUN\n  sweeper:\n    params: {seed: range(5), env.p: "0.1,0.2"}\n'
    Path("study.yaml").write_text(f"env: coin\nplot: false\n{sweep}")

    assert cli("study.yaml seed=7 out=sweep").code == 0
    assert statuses("sweep") == {"ok": 2}


def test_pairs_that_do_not_apply_are_skipped_and_told(cli):
    outcome = cli("-m env=coin,left_right solver=guess,fictitious_play --dry-run")
    ran = cli("-m env=coin solver=guess,fictitious_play plot=false out=sweep")

    assert outcome.out.count("_name_: solve") == 2
    assert ran.code == 0
    assert "Skipped 1: solver=fictitious_play does not apply to env=coin" in ran.err


def test_a_sweep_does_not_move_into_a_folder_of_other_files(cli):
    assert cli(f"{SWEEP} seed=0,1 out=env").code == 2
    assert [path.name for path in Path("env").iterdir()] == ["coin.yaml"]


def test_a_sweep_repairs_its_damaged_files_and_counts_duplicates(cli):
    line = f"{SWEEP} seed=0,1,2,2 out=sweep"
    cli(line)
    results = Path("sweep/results.csv").read_bytes()
    first, second, _ = sorted(Path("sweep").glob("*/run.json"))
    first.write_text(first.read_text()[:20])
    second.write_text('{"format": 1, "status": "ok", "identity": "x"}')
    Path("sweep/sweep.json").write_text("")

    outcome = cli(line)

    assert outcome.code == 0
    assert "1 already done, 2 to run" in outcome.err
    assert "Skipped 1: the same settings as another job" in outcome.err
    assert Path("sweep/results.csv").read_bytes() == results


def test_a_glob_sweeps_over_the_runs_of_another_sweep(cli):
    for p in (0, 1):
        cli(f"env=coin env.p={p} plot=false out=solved/p{p}")
    Path("solved/results.csv").touch()

    assert cli("-m task=sample policy=saved policy.run=glob(solved/*) plot=false out=sweep").code == 0
    assert rlbench.load("sweep").query("metric == 'sample_reward'").value.tolist() == [0, 3]


def test_code_that_starts_threads_as_it_is_checked_still_has_them_in_a_worker(shell):
    pool = (
        "from concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\nPOOL.submit(int).result()\n"
    )
    Path("runtime.py").write_text(pool)
    uses_pool = "RUNTIME = __import__('runtime')\nTROUBLE[None] = lambda: RUNTIME.POOL.submit(int).result(60)\n"
    add_to_coin(uses_pool)

    assert finish(shell(f"{SWEEP} out=sweep"))[0] == 0


def test_a_worker_keeps_parallel_kernels_to_its_share_of_the_cores(shell):
    tells = "import numba\nTROUBLE[None] = lambda: print(numba.get_num_threads(), os.environ['OMP_NUM_THREADS'])\n"
    add_to_coin(tells)
    line = f"{SWEEP} seed=0,1 launcher.workers=2 launcher.cores=2 out=sweep"

    finish(shell(line, env=os.environ | {"NUMBA_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}))

    assert [log.read_text().splitlines()[-1] for log in Path("sweep").glob("*/log.txt")] == ["1 1"] * 2


def test_a_file_named_in_kwargs_is_an_input(cli):
    Path("mine.py").write_text("def policy(path):\n    return None\n")
    Path("weights.txt").write_text("1")
    line = f"{SWEEP} task=sample policy=python policy.target=mine.policy policy.kwargs.path=weights.txt out=sweep"
    assert cli(line).code == 0
    assert "0 to run" in cli(line).err

    Path("weights.txt").write_text("2")

    assert "1 to run" in cli(line).err
