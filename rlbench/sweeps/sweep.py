"""Run a sweep: check every job, run those that are not done, then summarise."""

from collections.abc import Mapping
from pathlib import Path

from rlbench.core.errors import ConfigError, GateFailed, RunError
from rlbench.core.files import write_json
from rlbench.core.version import FORMAT
from rlbench.runs import terminal
from rlbench.runs.build import bind
from rlbench.runs.execute import Plan
from rlbench.runs.folder import LOG, contents, make_folder, new_folder, now, require_free
from rlbench.runs.gate import Gate
from rlbench.runs.process import SIGNALS
from rlbench.runs.progress import RunProgress, Stage
from rlbench.runs.single import judge, show
from rlbench.runs.stored import MANIFEST, DamagedRun, NewerFormat, StoredRun, read_manifest
from rlbench.sweeps.check import Entry, check, words
from rlbench.sweeps.expand import Sweep
from rlbench.sweeps.worker import Assignment, Launcher
from rlbench.tasks.report import Report
from rlbench.tasks.report_runs import counted


def run_sweep(sweep: Sweep, may_fork: bool) -> Path:
    first = sweep.jobs[0].config
    launcher = bind("launcher", first["launcher"]).build()
    if any(job.config["out"] != first["out"] for job in sweep.jobs):
        raise ConfigError("out must be the same for every job; each job gets a folder of its own inside it")
    if any("'__main__." in repr(job.config) for job in sweep.jobs):
        raise ConfigError("other processes run these jobs and cannot import from __main__; move the target to a module")
    threads_before = _native_threads()
    entries = check(sweep)
    may_fork &= _native_threads() <= threads_before  # OpenMP, CUDA and JAX do not survive a fork once they have started
    home = Path(entries[0].plan.config["out"] or new_folder("sweep" if sweep.multirun else entries[0].plan.label))
    jobs = _claim_sweep(home, entries) if sweep.multirun else _claim_run(home, entries[0])
    due = [folder for folder, entry in jobs.items() if not entry.plan.is_done_in(StoredRun(folder))]
    terminal.say(f"{counted(len(jobs), 'job')} in {home}: {len(jobs) - len(due):,} already done, {len(due):,} to run.")
    outcomes: dict[Path, str | None] = {}
    try:
        _launch(launcher, {folder: jobs[folder].plan for folder in due}, home, may_fork, outcomes)
    except KeyboardInterrupt:
        with SIGNALS.held():
            _summarise(home, sweep.multirun, page=False)
        terminal.say(f"Run the same command with out={home} to go on.")
        raise
    if len(outcomes) < len(due):
        terminal.say(f"Run the same command with out={home} to collect the results.")
        if any(entry.plan.config["require"] for entry in entries):
            raise GateFailed("require: undecided while jobs are queued")
        return home
    try:
        _summarise(home, sweep.multirun, page=sweep.draws_page)
    finally:
        _require_success(jobs, outcomes)
    _require_gates(jobs)
    return home


def _native_threads() -> set[Path]:
    return set(Path("/proc/self/task").glob("*"))


def _claim_sweep(home: Path, entries: list[Entry]) -> dict[Path, Entry]:
    if (names := contents(home)) and not _is_a_sweep(home, {entry.name for entry in entries}.intersection(names)):
        raise ConfigError(f"out={home} holds other files ({', '.join(names[:3])}); name a new folder or a sweep's")
    make_folder(home)
    write_json(home / MANIFEST, {"format": FORMAT, "jobs": {entry.name: entry.swept for entry in entries}})
    return {home / entry.name: entry for entry in entries}


def _is_a_sweep(home: Path, our_jobs_there: set[str]) -> bool:
    """Its jobs' folders tell a sweep whose list of jobs is lost or damaged."""
    try:
        return read_manifest(home) is not None or bool(our_jobs_there)
    except NewerFormat:
        raise
    except DamagedRun:
        return bool(our_jobs_there)


def _claim_run(home: Path, entry: Entry) -> dict[Path, Entry]:
    require_free(home, entry.plan.identity)
    make_folder(home)
    return {home: entry}


def _launch(
    launcher: Launcher, due: Mapping[Path, Plan], home: Path, may_fork: bool, outcomes: dict[Path, str | None]
) -> None:
    if not due:
        return
    folders = {folder.absolute(): folder for folder in due}
    assignments = [Assignment(plan.config, folder.absolute(), home.absolute()) for folder, plan in due.items()]
    stage, failed, began = Stage(), 0, now()
    bar = RunProgress(stage, None)
    bar.start("jobs", len(due))
    # In this order, since workers cannot be forked once the bar has its thread.
    with launcher.launch(assignments, may_fork) as ended, terminal.live(stage):
        for folder, cause in ended:
            if cause is None and _is_left_over(due[folders[folder]], StoredRun(folder), began):
                cause = "it did not run, and its earlier results are out of date"
            outcomes[folders[folder]] = cause
            failed += cause is not None
            bar.log(len(outcomes), {"failed": failed} if failed else {})


def _is_left_over(plan: Plan, run: StoredRun, began: str) -> bool:
    """Whether the folder's `ok` is an earlier command's, as when a Slurm task ends before it reaches the job."""
    return not plan.is_done_in(run) and (run.status != "ok" or run.record["finished"] < began)


def _summarise(home: Path, multirun: bool, page: bool) -> None:
    if multirun:
        Report(home).write(page=page)
    elif not (run := StoredRun(home)).damage:
        show(run)


def _require_success(jobs: Mapping[Path, Entry], outcomes: Mapping[Path, str | None]) -> None:
    lines = [
        f"  {words(entry.swept)}: {cause}" + (f"\n    log: {folder / LOG}" if (folder / LOG).exists() else "")
        for folder, entry in jobs.items()
        if (cause := outcomes.get(folder))
    ]
    if lines:
        raise RunError(
            "\n".join([f"{len(lines):,} of {len(jobs):,} jobs failed; the same command retries them", *lines])
        )


def _require_gates(jobs: Mapping[Path, Entry]) -> None:
    """Judge every job, those that were already done too."""
    gated = {folder: entry for folder, entry in jobs.items() if entry.plan.config["require"]}
    lines = []
    for folder, entry in gated.items():
        passed, sentence = judge(Gate(**entry.plan.config["require"]), StoredRun(folder))
        if not passed:
            lines.append(f"  {words(entry.swept)}: {sentence}")
    if lines:
        raise GateFailed("\n".join([f"{len(lines):,} of {len(gated):,} jobs did not pass the gate", *lines]))
    if gated:
        print(f"require: all {len(gated):,} jobs passed")
