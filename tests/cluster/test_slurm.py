import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("coin")]
ENDLESS = "solver.steps=1e4 solver.pause=0.1"


def statuses(sweep):
    return Counter(json.loads(file.read_text())["status"] for file in Path(sweep).glob("*/run.json"))


def queued():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i"], text=True).split()


@pytest.mark.parametrize("jobs", ["env=coin env.p=0.2,0.8 seed=range(3)", "env=beach_bar,bandit,toy_dag seed=0,1"])
def test_slurm_gives_the_results_of_a_local_sweep(cli, jobs):
    assert cli(f"-m {jobs} plot=false out=local").code == 0
    assert cli(f"-m {jobs} plot=false out=slurm launcher=slurm launcher.jobs_per_task=3").code == 0

    assert Path("slurm/results.csv").read_bytes() == Path("local/results.csv").read_bytes()
    assert len(list(Path("slurm/.slurm").glob("*_log.out"))) == 2


def test_a_single_run_goes_to_slurm_too_and_is_gated(cli):
    outcome = cli("env=coin out=run launcher=slurm require.metric=prize require.below=0.1")

    assert outcome.code == 3
    assert Path("run/plot.png").exists()
    assert list(Path("run/.slurm").glob("*_log.out"))


def test_a_job_that_dies_leaves_the_rest_of_its_task_running(cli):
    outcome = cli("-m env=coin solver.trouble=die,null plot=false out=sweep launcher=slurm launcher.jobs_per_task=2")

    assert outcome.code == 1
    assert "SIGKILL" in outcome.err
    assert statuses("sweep") == {"failed": 1, "ok": 1}


def test_a_user_may_leave_and_collect_later_and_nothing_is_queued_twice(cli):
    line = "-m env=coin seed=range(3) solver.pause=1 plot=false out=sweep launcher=slurm"

    assert cli(f"{line} launcher.wait=false").code == 0
    assert not Path("sweep/results.csv").exists()
    assert cli(line).code == 0

    assert statuses("sweep") == {"ok": 3}
    assert len(list(Path("sweep/.slurm").glob("*_log.out"))) == 3


@pytest.mark.parametrize("signal", [["--signal=USR2"], []])
def test_the_warning_signal_and_scancel_save_as_ctrl_c_does(shell, until, signal):
    process = shell(f"-m env=coin {ENDLESS} plot=false out=sweep launcher=slurm")
    until(lambda: list(Path("sweep").glob("*/metrics.jsonl")))

    subprocess.run(["scancel", *signal, *queued()], check=True)
    _, err = process.communicate()

    assert process.returncode == 1
    assert "Slurm task ended" in err
    assert statuses("sweep") == {"interrupted": 1}
    assert list(Path("sweep").glob("*/policy.npz"))


def test_what_slurm_refuses_is_one_line(cli):
    outcome = cli("env=coin launcher=slurm launcher.slurm_partition=nowhere")

    assert outcome.code == 2
    assert "partition" in outcome.err.splitlines()[-1]
