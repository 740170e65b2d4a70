"""launcher=slurm: submitit job arrays, several jobs to a task."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rlbench.core.errors import ConfigError
from rlbench.core.files import write_json
from rlbench.core.imports import import_extra
from rlbench.core.types import NonNegativeInt, PositiveFloat, PositiveInt
from rlbench.runs.folder import LOCK, SLURM_FOLDER, locked, mark_failed
from rlbench.runs.process import SIGNALS
from rlbench.runs.stored import StoredRun
from rlbench.runs.terminal import say
from rlbench.sweeps.local import LocalLauncher
from rlbench.sweeps.worker import Assignment, Launcher, Outcome

USUAL_TASKS = 100
LONGEST_POLL_SECONDS = 30


@dataclass(frozen=True)
class SlurmLauncher(Launcher):
    """Every field after `wait` goes to `submitit.AutoExecutor.update_parameters`."""

    jobs_per_task: PositiveInt | None = None
    wait: bool = True
    timeout_min: PositiveInt = 60
    cpus_per_task: PositiveInt = 1
    mem_gb: PositiveFloat | None = None
    gpus_per_node: NonNegativeInt | None = None
    name: str = "rlbench"
    slurm_partition: str | None = None
    slurm_account: str | None = None
    slurm_qos: str | None = None
    slurm_constraint: str | None = None
    slurm_array_parallelism: PositiveInt = 256
    slurm_signal_delay_s: PositiveInt = 90
    slurm_setup: list[str] | None = None
    slurm_additional_parameters: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        import_extra("submitit", "slurm")
        if not shutil.which("sbatch"):
            raise ConfigError("launcher=slurm needs sbatch, which is not on PATH; use a login node, or launcher=local")
        # Slurm may send its warning up to a minute early.
        if self.timeout_min * 60 <= self.slurm_signal_delay_s + 60:
            raise ConfigError(
                f"launcher.timeout_min={self.timeout_min} leaves no time before the warning signal; "
                "raise it, or lower launcher.slurm_signal_delay_s"
            )

    @contextlib.contextmanager
    def launch(self, jobs: Sequence[Assignment], may_fork: bool) -> Iterator[Iterator[Outcome]]:
        logs = jobs[0].home / SLURM_FOLDER
        logs.mkdir(exist_ok=True)
        with locked(logs / LOCK, wait=True), SIGNALS.held():
            tasks = _still_queued(logs)
            tasks |= self._submit([job for job in jobs if job.folder.name not in tasks], logs)
        tasks_by_folder = {job.folder: tasks[job.folder.name] for job in jobs}
        arrays = " ".join(sorted({task.partition("_")[0] for task in tasks_by_folder.values()}))
        say(f"Queued as Slurm job {arrays}. It goes on if you leave: the same command collects it, scancel ends it.")
        yield _watch(tasks_by_folder, logs) if self.wait else iter(())

    def _submit(self, jobs: Sequence[Assignment], logs: Path) -> dict[str, str]:
        """Queue the jobs, and return the id of each one's task by the name of its folder."""
        if not jobs:
            return {}
        submitit = import_extra("submitit", "slurm")
        executor = submitit.AutoExecutor(logs, cluster="slurm")
        ours = ("jobs_per_task", "wait")
        executor.update_parameters(**{k: v for k, v in asdict(self).items() if v is not None and k not in ours})
        size = self.jobs_per_task or math.ceil(len(jobs) / USUAL_TASKS)
        chunks = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        try:
            submitted = executor.map_array(run_task, chunks, [Path.cwd()] * len(chunks))
        except submitit.core.utils.FailedJobError as error:
            raise ConfigError(f"Slurm refused the jobs; check the launcher's settings: {error}") from None
        tasks = {job.folder.name: task.job_id for chunk, task in zip(chunks, submitted, strict=True) for job in chunk}
        write_json(logs / f"tasks-{submitted[0].job_id}.json", tasks)
        return tasks


def run_task(jobs: Sequence[Assignment], directory: Path) -> None:
    """An array task: a pool of one worker, so that a job which kills its process takes no other with it."""
    os.chdir(directory)
    launcher = LocalLauncher(workers=1, cores=int(os.environ.get("SLURM_CPUS_PER_TASK", 1)))
    with SIGNALS.watching(), launcher.launch(jobs, may_fork=True) as ended:
        for folder, cause in ended:
            print(f"{folder.name}: {cause or 'ok'}", flush=True)


def _queue() -> set[str] | None:
    """The user's pending and running tasks, or None if Slurm does not answer. Unlike sacct, every cluster has it."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={os.getuid()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if answer.returncode else set(answer.stdout.split())


def _still_queued(logs: Path) -> dict[str, str]:
    """The jobs that an earlier command queued and that Slurm still holds, so that none is queued twice."""
    earlier = [pair for file in logs.glob("tasks-*.json") for pair in json.loads(file.read_bytes()).items()]
    queue = _queue() if earlier else set()
    if queue is None:
        raise ConfigError("squeue does not answer, so it is unknown which jobs are still queued; try again later")
    return {name: task for name, task in earlier if task in queue}


def _watch(tasks: Mapping[Path, str], logs: Path) -> Iterator[Outcome]:
    waiting, pause = dict(tasks), 0.5
    while waiting:
        SIGNALS.check()  # one that came while the jobs were being queued
        time.sleep(pause)
        pause = min(pause * 1.2, LONGEST_POLL_SECONDS)
        if (queue := _queue()) is None:
            continue
        for folder in [folder for folder, task in waiting.items() if task not in queue]:
            cause = f"its Slurm task ended before it did; see {logs / waiting.pop(folder)}_0_log.err"
            mark_failed(folder, cause)
            run = StoredRun(folder)
            yield folder, None if run.status == "ok" else (not run.damage and run.record["error"]) or cause
