"""Run one job into its folder. Whatever happens, run.json says so and what was computed is saved."""

import contextlib
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbench.core.errors import ConfigError, RunError
from rlbench.core.files import whole_file, write_json
from rlbench.core.results import Result
from rlbench.core.streams import seed_globals
from rlbench.core.version import FORMAT, VERSION
from rlbench.runs import folder as folders
from rlbench.runs import provenance
from rlbench.runs.build import CheckedJob, build_run, check_job
from rlbench.runs.config import PARTS, Config, storable
from rlbench.runs.context import Run, Task
from rlbench.runs.process import SIGNALS, captured_output, fresh_start, torch_has_drawn
from rlbench.runs.progress import CurveLog, RunProgress, Stage
from rlbench.runs.stored import StoredRun
from rlbench.runs.yaml_files import to_yaml


@dataclass(frozen=True)
class Plan:
    """A checked job with all that decides its results. Plain data, so that it can be sent to a worker."""

    config: Config
    stored: Config
    identity: str
    inputs: dict[str, str]

    @property
    def label(self) -> str:
        names = [self.config[part]["_name_"] for part in ("env", "task", "solver") if part in self.config]
        return "-".join(name.replace("/", "_") for name in names)

    def is_done_in(self, run: StoredRun) -> bool:
        """Whether the folder holds this job's results, whole and made from the present inputs and version."""
        if run.status != "ok" or run.record["identity"] != self.identity:
            return False
        record, folder = run.record, run.folder
        return (
            record["inputs"] == self.inputs
            and record["versions"].get("rlbench") == VERSION
            and (run.config["plot"] or not self.config["plot"])
            and all(
                (folder / name).is_file() and (folder / name).stat().st_size == size
                for name, size in record["files"].items()
            )
        )


@contextlib.contextmanager
def planned(job: Config) -> Iterator[tuple[Plan, CheckedJob]]:
    """Check a job, and keep the user's modules loaded while the block builds and runs it."""
    modules = provenance.user_modules({part: job[part] for part in PARTS if part in job})
    hashes = provenance.input_hashes([*modules.values(), *provenance.files_in_kwargs(job)])
    had_torch = "torch" in sys.modules
    with contextlib.ExitStack() as loaded:
        loaded.enter_context(fresh_start(modules))
        checked = check_job(job)
        if modules and not had_torch and torch_has_drawn():  # a library brought it in, too late to be seeded
            loaded.close()
            loaded.enter_context(fresh_start(modules))
            checked = check_job(job)
        hashes |= provenance.input_hashes([path for part in checked.parts.values() for path in part.paths])
        stored = storable(checked.config)
        identity = provenance.identity(stored, gate_steers="require" in job["task"].get("_uses_", ()))
        yield Plan(checked.config, stored, identity, hashes), checked


def execute(plan: Plan, job: CheckedJob, folder: Path, stage: Stage, resume: bool = False) -> None:
    """Run the job into `folder`, and raise what ended it, if anything did.

    With `resume`, wait for whoever holds the folder, leave finished results alone, and record even a refusal.
    """
    folders.require_free(folder, plan.identity, assigned=resume)
    folder = folder.absolute()  # the user's code may change directory
    built = None if resume else _build(job)
    folders.make_folder(folder)
    with folders.locked(folder / folders.LOCK, wait=resume):
        earlier = folders.require_free(folder, plan.identity, assigned=resume)
        if resume and plan.is_done_in(StoredRun(folder)):
            return
        with (
            _recorded(plan, folder, earlier) as (notes, files),
            captured_output(folder / folders.LOG) if resume else contextlib.nullcontext(),
        ):
            task, run = built or _build(job)
            notes += run.problem.notes
            run.folder, run.files = folder, files
            _work(task, run, stage, notes)


def _build(job: CheckedJob) -> tuple[Task, Run]:
    seed_globals(job.config["seed"])
    return build_run(job)


@contextlib.contextmanager
def _recorded(plan: Plan, folder: Path, earlier: list[str]) -> Iterator[tuple[list[str], set[str]]]:
    """Keep run.json true: `running` first, so that a killed run counts as unfinished, and `ok` last of all.

    The block adds its notes, and the names of the files that it writes.
    """
    record: dict[str, Any] = {
        "format": FORMAT,
        "status": "running",
        "error": None,
        "seed": plan.config["seed"],
        "identity": plan.identity,
        "versions": provenance.versions(),
        "git_commit": provenance.git_commit(Path.cwd()),
        "inputs": plan.inputs,
        "started": folders.now(),
        "finished": None,
        "notes": list(plan.config["_notes_"]),
        "files": dict.fromkeys(earlier),
    }
    started = time.perf_counter()
    files: set[str] = set()
    write_json(folder / "run.json", record)
    try:
        with SIGNALS.held():
            folders.clear_earlier_run(folder, earlier)
            with whole_file(folder / "config.yaml") as file:
                file.write(to_yaml(plan.stored))
        SIGNALS.check()
        yield record["notes"], files
        record["status"] = "ok"
    except BaseException as error:
        interrupted = isinstance(error, KeyboardInterrupt) or SIGNALS.received
        record |= {"status": "interrupted"} if interrupted else {"status": "failed", "error": describe(error)}
        if not interrupted:
            with contextlib.suppress(OSError), (folder / folders.LOG).open("a", encoding="utf-8") as log:
                traceback.print_exception(error, file=log)
        raise
    finally:
        with SIGNALS.held():
            times = {"finished": folders.now(), "seconds": round(time.perf_counter() - started, 3)}
            sizes = folders.file_sizes(folder, files)
            write_json(folder / "run.json", record | times | {"versions": provenance.versions(), "files": sizes})


def _work(task: Task, run: Run, stage: Stage, notes: list[str]) -> None:
    curves = CurveLog(run.file("metrics.jsonl"))
    run.report, stage.result_so_far = RunProgress(stage, curves), None
    seed_globals(run.seed("task"))
    result = None
    try:
        result = task.execute(run)
        SIGNALS.check()  # code that caught the interruption may have gone on with a hole in its work
    finally:
        with SIGNALS.held():
            if kept := result or (stage.result_so_far and stage.result_so_far()):
                folders.save_result(run, kept)
                notes += [note for note in kept.notes if note not in notes]
            curves.close()
    if run.config["plot"]:
        run.report.start("plotting")
        _plot(task, run, result, notes)


def _plot(task: Task, run: Run, result: Result, notes: list[str]) -> None:
    from rlbench.runs.figures import figure_into

    try:
        with whole_file(run.file("plot.png"), "wb") as file, figure_into(file, "png") as figure:
            task.plot(run, result, figure)
    except NotImplementedError:
        notes.append("This environment has no plot.")
    except (ValueError, ArithmeticError, MemoryError) as error:  # the numbers are sound and saved; say what is not
        notes.append(f"plot.png could not be drawn: {describe(error)}")


def describe(error: BaseException) -> str:
    """One line that says what went wrong."""
    text = " ".join(str(error).split())
    if isinstance(error, ConfigError | RunError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
