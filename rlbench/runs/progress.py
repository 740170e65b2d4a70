"""A run's `Progress`: it writes metrics.jsonl and feeds the terminal."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from rlbench.core.files import to_json
from rlbench.core.results import Progress, Result
from rlbench.runs.process import SIGNALS

POINTS_KEPT_WHOLE = 1000
# After those, each kept point is 0.2% later than the last: a million steps leave about 4,500 lines.
_THINNING = 500


class CurveLog:
    """Appends whole lines to metrics.jsonl, about once a second. The last point is always kept."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: list[str] = []
        self._skipped: tuple[int, Mapping[str, float]] | None = None
        self._seen = self._next_kept = 0
        self._written_at = time.monotonic()

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        self._seen += 1
        if self._seen < self._next_kept:
            self._skipped = step, metrics
            return
        self._skipped = None
        self._next_kept = self._seen + (self._seen // _THINNING if self._seen >= POINTS_KEPT_WHOLE else 1)
        self._lines.append(_line(step, metrics))
        if time.monotonic() > self._written_at + 1:
            self._write()

    def close(self) -> None:
        if self._skipped:
            self._lines.append(_line(*self._skipped))
        self._write()

    def _write(self) -> None:
        with SIGNALS.held(), self._path.open("a", encoding="utf-8") as file:
            file.write("".join(self._lines))
            self._lines, self._written_at = [], time.monotonic()


def _line(step: int, metrics: Mapping[str, float]) -> str:
    return to_json({"step": step, **metrics}) + "\n"


class Stage:
    """Where the work stands. The terminal reads it from its own thread, so reporting costs the work nothing."""

    label = "starting"
    total: int | None = None
    done = 0
    metrics: Mapping[str, float] = {}
    started = 0.0
    result_so_far: Callable[[], Result] | None = None


class RunProgress(Progress):
    def __init__(self, stage: Stage, curves: CurveLog | None) -> None:
        self._stage, self._curves = stage, curves

    def start(self, label: str, total: int | None = None) -> None:
        stage = self._stage
        stage.label, stage.total, stage.done, stage.metrics, stage.started = label, total, 0, {}, time.monotonic()

    def advance(self, done: int) -> None:
        self._stage.done = done
        SIGNALS.check()

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self._stage.metrics = metrics
        if self._curves:
            self._curves.add(step, metrics)
        self.advance(step)

    def keep(self, result_so_far: Callable[[], Result]) -> None:
        self._stage.result_so_far = result_so_far

    def unlogged(self) -> Progress:
        return RunProgress(self._stage, None)
