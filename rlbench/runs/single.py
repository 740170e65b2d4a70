"""One run in this process, told on the terminal."""

import contextlib
from pathlib import Path

from rlbench.core.errors import GateFailed
from rlbench.core.results import Metric
from rlbench.runs import terminal
from rlbench.runs.config import Config
from rlbench.runs.execute import execute, planned
from rlbench.runs.folder import new_folder, now
from rlbench.runs.gate import Gate
from rlbench.runs.process import limited_threads
from rlbench.runs.progress import Stage
from rlbench.runs.stored import StoredRun


def run_single(job: Config) -> StoredRun:
    stage, began = Stage(), now()
    with planned(job) as (plan, checked), limited_threads(plan.config["threads"]):
        folder = Path(plan.config["out"] or new_folder(plan.label))
        try:
            with terminal.live(stage), contextlib.chdir(Path.cwd()):
                execute(plan, checked, folder, stage)
        except BaseException:
            run = StoredRun(folder)
            if run.status in ("failed", "interrupted") and run.record.get("started", "") >= began:
                show(run)
            raise
    run = StoredRun(folder)
    show(run)
    if checked.gate:
        passed, sentence = judge(checked.gate, run)
        if not passed:
            raise GateFailed(sentence)
        print(sentence)
    return run


def show(run: StoredRun) -> None:
    if run.metrics:
        terminal.console().print(terminal.metrics_table(run.metrics))
    for note in run.record["notes"]:
        print(note)
    if run.metrics or run.status == "ok":
        print(f"{'Saved in' if run.status == 'ok' else 'What was computed is saved in'} {run.folder}", flush=True)


def judge(gate: Gate, run: StoredRun) -> tuple[bool, str]:
    """Whether a run passes the gate, and a sentence that says why."""
    measured = run.metrics.get(gate.metric, Metric(float("nan")))
    verdict = gate.verdict(measured)
    found = f"{terminal.number(measured.value)} {terminal.interval(measured)}".strip()
    return verdict == "passed", f"require {gate}: {verdict} with {found}"
