"""The course of an evaluation's intervals, and its plot."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from rlbench.core.results import Metric
from rlbench.runs.gate import Gate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 24


@dataclass
class History:
    """Every row at counts that grow geometrically, so a million episodes leave under a hundred points."""

    counts: list[int] = field(default_factory=list)
    points: list[Mapping[str, Metric]] = field(default_factory=list)

    def add(self, count: int, metrics: Mapping[str, Metric]) -> dict[str, float]:
        """Record a point and return it as a line of metrics.jsonl, which is empty if there is nothing new."""
        if count <= (self.counts[-1] if self.counts else 0):
            return {}
        self.counts.append(count)
        self.points.append(metrics)
        return {
            name + suffix: math.nan if number is None else number
            for name, metric in metrics.items()
            for suffix, number in (("", metric.value), ("_low", metric.low), ("_high", metric.high))
        }


def plot_narrowing(history: History, gate: Gate | None, figure: "Figure") -> None:
    """A panel for each row; a baseline shares the panel of its property."""
    names = list(history.points[-1]) if history.points else []
    panels = [name for name in names if name.removesuffix("/baseline") not in set(names) - {name}][:MOST_PANELS]
    columns = 2 if len(panels) == 4 or len(panels) < len(names) else max(min(len(panels), 3), 1)
    rows = max(math.ceil(len(panels) / columns), 1)
    figure.set_size_inches(max(4.6 * columns, 6), 3.4 * rows)
    for index, name in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        shown = [row for row in (name, f"{name}/baseline") if row in names]
        marks = [0.0] if name.endswith("/difference") else []
        if gate is not None and gate.metric in shown:
            marks = [threshold for threshold in (gate.above, gate.below) if threshold is not None]
        _draw_panel(axes, history, shown, marks)


def _draw_panel(axes: "Axes", history: History, names: list[str], marks: list[float]) -> None:
    first = int(np.searchsorted(history.counts, history.counts[-1] / 100))
    counts, points = np.array(history.counts[first:]), history.points[first:]
    curves = [np.array([(p[name].value, p[name].low, p[name].high) for p in points]).T for name in names]
    # The first intervals fill the bounds; a view that held them would flatten the last ones to a line.
    late = np.concatenate([marks, *(curve[:, counts >= counts[-1] / 15].ravel() for curve in curves)])
    least, most = late[np.isfinite(late)].min(), late[np.isfinite(late)].max()
    room = 0.15 * (most - least) or 0.05 * abs(most) or 1.0
    for (value, low, high), label, colour in zip(curves, ("policy", "baseline"), ("C0", "C1"), strict=False):
        low, high = np.clip([low, high], least - 2 * room, most + 2 * room)
        axes.fill_between(counts, low, high, color=colour, alpha=0.25, linewidth=0)
        axes.plot(counts, value, color=colour, label=label, marker="o", markersize=3, markevery=[-1])
    for mark in marks:
        axes.axhline(mark, color="0.3", linestyle="--", linewidth=1)
    if len(names) > 1:
        axes.legend(frameon=False)
    last = history.points[-1][names[0]]
    title = f"{names[0]}\n{last.value:.4g} in [{last.low:.4g}, {last.high:.4g}], {last.guarantee}"
    axes.set_title(title, fontsize="medium")
    axes.set(xscale="log", xlabel="episodes", ylim=(least - room, most + room))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter("")
