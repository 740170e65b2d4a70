"""What a person sees: a live bar while the work runs, then a short table."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping
from datetime import timedelta

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from rlbench.core.results import Metric
from rlbench.runs.progress import Stage

MOST_ROWS = 24
_QUIET_SECONDS = 0.5  # quick work needs no bar


def console(stderr: bool = False) -> Console:
    """A console that prints users' text as it is, and wraps lines only on a terminal."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 240)


def say(text: str) -> None:
    """Print a line that is not a result."""
    print(text, file=sys.stderr)


@contextlib.contextmanager
def live(stage: Stage) -> Iterator[None]:
    """Show the stage's bar and latest metrics, on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    shown_from = time.monotonic() + _QUIET_SECONDS
    stage.started = time.monotonic()
    with Live(
        get_renderable=lambda: _view(stage) if time.monotonic() > shown_from else "",
        console=console(stderr=True),
        refresh_per_second=5,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield


def _view(stage: Stage) -> RenderableType:
    line = Table.grid(padding=(0, 2))
    count = f"{stage.done:,}" + (f"/{stage.total:,}" if stage.total else "") if stage.done else ""
    elapsed = time.monotonic() - stage.started
    clock = str(timedelta(seconds=round(elapsed)))
    if stage.total and stage.done:  # "up to", since most work can end before its limit
        clock += f", up to {timedelta(seconds=round(min(elapsed * (stage.total / stage.done - 1), 1e9)))} left"
    line.add_row(stage.label, ProgressBar(stage.total, stage.done, width=30), count, clock)
    logged = dict(stage.metrics)
    metrics = {
        name: Metric(value, logged.get(f"{name}_low"), logged.get(f"{name}_high"))
        for name, value in logged.items()
        if not (name.endswith(("_low", "_high")) and name.rpartition("_")[0] in logged)
    }
    return Group(line, metrics_table(metrics)) if metrics else line


def metrics_table(metrics: Mapping[str, Metric]) -> Table:
    shown = {name: m for row, (name, m) in enumerate(metrics.items()) if row < MOST_ROWS or name == "converged"}
    columns = {
        "metric": list(shown),
        "value": [number(metric.value) for metric in shown.values()],
        "interval": [interval(metric) for metric in shown.values()],
        "n": ["" if metric.n is None else f"{metric.n:,}" for metric in shown.values()],
        "guarantee": [metric.guarantee or "" for metric in shown.values()],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    table = Table(box=None, pad_edge=False)
    for name in filled:
        table.add_column(name, justify="right" if name in ("value", "n") else "left", overflow="fold")
    for row in zip(*filled.values(), strict=True):
        table.add_row(*row)
    if len(metrics) > len(shown):
        table.add_row(f"and {len(metrics) - len(shown):,} more")
    return table


def number(value: float | None) -> str:
    if value is None:
        return ""
    is_large = 1e5 <= abs(value) < 1e15
    return f"{value:,.0f}" if is_large else f"{value:,.6g}"


def interval(metric: Metric) -> str:
    return "" if metric.low is None and metric.high is None else f"[{number(metric.low)}, {number(metric.high)}]"
