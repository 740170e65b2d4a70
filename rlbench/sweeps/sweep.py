"""Run a sweep: check every job, run those that are not done, then summarise."""

import contextlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbench.core.errors import ConfigError, GateFailed, NotApplicable, RunError
from rlbench.core.files import write_json
from rlbench.core.version import FORMAT
from rlbench.runs import terminal
from rlbench.runs.build import CheckedJob, bind, build_run
from rlbench.runs.execute import Plan, planned
from rlbench.runs.folder import LOG, contents, make_folder, new_folder, require_free
from rlbench.runs.gate import Gate
from rlbench.runs.process import SIGNALS, limited_threads
from rlbench.runs.progress import RunProgress, Stage
from rlbench.runs.single import judge, show
from rlbench.runs.stored import MANIFEST, StoredRun, flat_settings, read_manifest
from rlbench.sweeps.expand import Sweep
from rlbench.sweeps.worker import Assignment, Launcher
from rlbench.tasks.report import Report


@dataclass(frozen=True)
class Entry:
    """A checked job of a sweep."""

    plan: Plan
    swept: dict[str, Any]

    @property
    def name(self) -> str:
        """The folder's name depends on the configuration alone, so that a wider sweep finds the narrower one's runs."""
        return f"{self.plan.label}-seed{self.plan.config['seed']}-{self.plan.identity[:10]}"


def run_sweep(sweep: Sweep, may_fork: bool) -> Path:
    first = sweep.jobs[0].config
    launcher = bind("launcher", first["launcher"]).build()
    if any(job.config["out"] != first["out"] for job in sweep.jobs):
        raise ConfigError("out must be the same for every job; each job gets a folder of its own inside it")
    entries = _check(sweep)
    home = Path(entries[0].plan.config["out"] or new_folder("sweep" if sweep.multirun else entries[0].plan.label))
    jobs = _claim_sweep(home, entries) if sweep.multirun else _claim_run(home, entries[0])
    due = [folder for folder, entry in jobs.items() if not entry.plan.is_done_in(StoredRun(folder))]
    terminal.say(f"{len(jobs):,} jobs in {home}: {len(jobs) - len(due):,} already done, {len(due):,} to run.")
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


def _check(sweep: Sweep) -> list[Entry]:
    """Find every job's mistakes before any runs. Jobs that differ in seed alone are built once."""
    entries, skipped = {}, list(sweep.skipped)
    built: dict[str, str | None] = {}
    with limited_threads(1):
        for job in sweep.jobs:
            try:
                with planned(job.config) as (plan, checked):
                    if (key := repr(plan.stored | {"seed": None})) not in built:
                        built[key] = _refusal(checked)
            except ConfigError as error:
                raise ConfigError(f"{error} (in the job {_words(job.swept)})" if job.swept else str(error)) from None
            if built[key]:
                skipped.append(str(built[key]))
            else:
                stored = flat_settings(plan.stored)
                entries[plan.identity] = Entry(plan, {name: stored.get(name, v) for name, v in job.swept.items()})
    if not entries:
        raise NotApplicable(skipped[-1])
    for reason, count in Counter(skipped).items():
        terminal.say(f"Skipped {count:,}: {reason.partition('; choose from')[0]}")
    return list(entries.values())


def _refusal(job: CheckedJob) -> str | None:
    try:
        build_run(job)
    except NotApplicable as reason:
        return str(reason)
    return None


def _claim_sweep(home: Path, entries: list[Entry]) -> dict[Path, Entry]:
    if (names := contents(home)) and read_manifest(home) is None:
        raise ConfigError(f"out={home} holds other files ({', '.join(names[:3])}); name a new folder or a sweep's")
    make_folder(home)
    write_json(home / MANIFEST, {"format": FORMAT, "jobs": {entry.name: entry.swept for entry in entries}})
    return {home / entry.name: entry for entry in entries}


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
    stage, failed = Stage(), 0
    bar = RunProgress(stage, None)
    bar.start("jobs", len(due))
    with terminal.live(stage), contextlib.closing(launcher.launch(assignments, may_fork)) as ended:
        for folder, cause in ended:
            if cause is None and not due[folders[folder]].is_done_in(StoredRun(folder)):
                cause = "its results are out of date; an input may have changed while the sweep ran"
            outcomes[folders[folder]] = cause
            failed += cause is not None
            bar.log(len(outcomes), {"failed": failed} if failed else {})


def _summarise(home: Path, multirun: bool, page: bool) -> None:
    if multirun:
        Report(home).write(page=page)
    elif not StoredRun(home).damage:
        show(StoredRun(home))


def _require_success(jobs: Mapping[Path, Entry], outcomes: Mapping[Path, str | None]) -> None:
    lines = [
        f"  {_words(entry.swept)}: {cause}" + (f"\n    log: {folder / LOG}" if (folder / LOG).exists() else "")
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
            lines.append(f"  {_words(entry.swept)}: {sentence}")
    if lines:
        raise GateFailed("\n".join([f"{len(lines):,} of {len(gated):,} jobs did not pass the gate", *lines]))
    if gated:
        print(f"require: all {len(gated):,} jobs passed")


def _words(swept: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in swept.items()) or "the job"
