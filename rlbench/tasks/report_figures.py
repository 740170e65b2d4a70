"""A report's figures: curves with their bands, and each metric against each swept parameter."""

import functools
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from rlbench.core.types import FloatArray
from rlbench.evaluation.across_seeds import mean_intervals
from rlbench.runs.figures import figure_into
from rlbench.runs.stored import DamagedRun
from rlbench.tasks.report_runs import Configuration, Study, grouped, is_number
from rlbench.tasks.report_summary import Row, parameters
from rlbench.tasks.report_tables import plain

T = TypeVar("T")
_LOG = logging.getLogger("rlbench")

MOST_PANELS = 15  # of each kind
MOST_SEEDS_DRAWN = 100
MOST_CATEGORIES = 16
MOST_POINTS = 80
COLOURS = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#33bbee", "#999933", "#555555")
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
}


@dataclass(frozen=True)
class Series:
    """A line with its band; the band is NaN where there is none."""

    label: str
    x: FloatArray
    y: FloatArray
    band: FloatArray  # (points, 2)


@dataclass(frozen=True)
class Panel:
    title: str
    subtitle: str
    svg: str
    legend: list[tuple[str, str]]  # colour, label
    omitted: str


def _spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many items, evenly spaced from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _part_of(shown: int, total: int, what: str) -> list[str]:
    return [f"{shown:,} of {total:,} {what}"] * (shown < total)


def _facet_keys(study: Study, overlaid: str | None, on_axis: bool = False) -> list[str]:
    """The settings that get panels of their own. Other games and tasks never share axes; their settings may."""
    facets = [key for key in study.keys if key in ("env", "task") and key != overlaid]
    of_lines = [key for key in study.keys if not (on_axis and key == overlaid)]
    lines = list({each.label(of_lines): each for each in study.configurations}.values())
    for key in (key for key in study.keys if key.startswith(("env.", "task.")) and key != overlaid):
        is_crowded = max(map(len, grouped(lines, lambda each: each.label(facets)).values())) > len(COLOURS)
        sets_rivals_apart = (
            overlaid and not on_axis and len({each.label([*facets, key]) for each in lines}) <= MOST_PANELS // 2
        )
        if is_crowded or sets_rivals_apart:
            facets.append(key)
    return facets


def curve_panels(study: Study, compared: str | None, metrics: Sequence[str], kappa: float) -> tuple[list[Panel], int]:
    """Return the panels, those of the table's `metrics` first, and the number of panels left out."""
    facets = _facet_keys(study, compared)
    others = [key for key in study.keys if key not in facets]
    groups = grouped([each for each in study.configurations if each.jobs], lambda each: each.label(facets))
    # One run of a group tells what it logs, so that only the runs that are drawn need reading.
    logged = {
        facet: list(dict.fromkeys(name for each in (members[0], members[-1]) for name in _curve_names(each)))
        for facet, members in groups.items()
    }
    names = list(dict.fromkeys(name for each in logged.values() for name in each))
    rank = {name: index for index, name in enumerate(metrics)}
    names.sort(key=lambda name: rank.get(name, len(rank)))
    wanted = [(name, facet) for name in names for facet in groups if name in logged[facet]]
    panels = []
    logs: dict[Configuration, list[list[dict[str, Any]]]] = {}
    for name, facet in wanted[:MOST_PANELS]:
        members = _spread(groups[facet], len(COLOURS))
        logs |= {each: _logs(each, MOST_SEEDS_DRAWN) for each in members if each not in logs}
        series = [line for each in members if (line := mean_curve(each.label(others), logs[each], name, kappa))]
        seeds = max(len(each.jobs) for each in members)
        omitted = _part_of(len(members), len(groups[facet]), "configurations")
        omitted += _part_of(MOST_SEEDS_DRAWN, seeds, "seeds")
        panels.append(_panel(name, facet, series, omitted, _draw_curves))
    return panels, len(wanted) - len(panels)


def _logs(configuration: Configuration, most: int) -> list[list[dict[str, Any]]]:
    logs = []
    for job in configuration.jobs[:most]:
        try:
            logs.append([line for line in job.run.curves() if isinstance(line, dict) and is_number(line.get("step"))])
        except DamagedRun as error:
            _LOG.warning(f"{error}; its curves are not drawn")
    return logs


def _curve_names(configuration: Configuration) -> list[str]:
    names = dict.fromkeys(k for log in _logs(configuration, 1) for line in log for k, v in line.items() if is_number(v))
    return [name for name in names if name != "step" and re.sub("_(low|high)$", "", name) not in names.keys() - {name}]


def _points(log: Sequence[Mapping[str, Any]], name: str) -> FloatArray:
    """(points, 4): step, value, low, high, by step. A step that was logged twice keeps its last line."""
    fields = ("step", name, f"{name}_low", f"{name}_high")
    lines = {line["step"]: line for line in log if name in line}
    cells = [[value if is_number(value := line.get(f)) else None for f in fields] for _, line in sorted(lines.items())]
    return np.array(cells, dtype=np.float64).reshape(-1, 4)


def mean_curve(label: str, logs: Sequence[Sequence[Mapping[str, Any]]], name: str, kappa: float) -> Series | None:
    """The mean over seeds. A run that stopped early keeps its last value, or the mean would be of the slow ones."""
    runs = [points for log in logs if len(points := _points(log, name))]
    if not runs:
        return None
    steps = np.unique(np.concatenate([points[:, 0] for points in runs]))
    steps = steps[steps >= max(points[0, 0] for points in runs)]
    if len(steps) > MOST_POINTS:  # most curves move fastest at their start
        steps = steps[np.unique((np.linspace(0, 1, MOST_POINTS) ** 2 * (len(steps) - 1)).round().astype(int))]
    values = np.stack([np.interp(steps, points[:, 0], points[:, 1]) for points in runs], axis=1)
    if len(runs) > 1:
        return Series(label, steps, values.mean(axis=1), mean_intervals(values, kappa))
    return Series(label, steps, values[:, 0], runs[0][np.searchsorted(runs[0][:, 0], steps), 2:])


def _draw_curves(axes: Axes, series: Sequence[Series]) -> None:
    for colour, line in zip(COLOURS, series, strict=False):
        axes.plot(line.x, line.y, color=colour, linewidth=1.5, marker="o" if len(line.x) < 3 else "")
        axes.fill_between(line.x, line.band[:, 0], line.band[:, 1], color=colour, alpha=0.16, linewidth=0)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    _log_if_wide(axes, "y", [line.y for line in series], ratio=1000)


def parameter_panels(study: Study, rows: Sequence[Row]) -> tuple[list[Panel], int]:
    """Return the panels, and the number left out. Every point is one configuration: none is averaged with another."""
    wanted = list(_parameter_groups(study, [row for row in rows if row.seeds]))
    panels = [_parameter_panel(*group) for group in wanted[:MOST_PANELS]]
    return panels, len(wanted) - len(panels)


def _parameter_groups(study: Study, rows: Sequence[Row]) -> Iterator[tuple[str, str, list[str], list[Row]]]:
    facets = {key: _facet_keys(study, key, on_axis=True) for key in parameters(study)}
    for of_metric in grouped(rows, lambda row: row.metric).values():
        for key, facet_keys in facets.items():
            if key != "env" or len(facets) == 1:
                others = [other for other in study.keys if other != key and other not in facet_keys]
                known = [row for row in of_metric if row.configuration.shown[key]]
                for facet, members in _by_label(known, facet_keys).items():
                    if len({row.configuration.shown[key] for row in members}) > 1:
                        yield key, facet, others, members


def _by_label(rows: Sequence[Row], keys: Sequence[str]) -> dict[str, list[Row]]:
    return grouped(rows, lambda row: row.configuration.label(keys))


def _parameter_panel(key: str, facet: str, others: Sequence[str], rows: Sequence[Row]) -> Panel:
    numeric = all(is_number(row.configuration.settings[key]) for row in rows)
    values = {row.configuration.shown[key]: row.configuration.settings[key] for row in rows}
    kept = _spread(sorted(values, key=values.__getitem__), MOST_POINTS) if numeric else list(values)[:MOST_CATEGORIES]
    positions = {text: values[text] if numeric else index for index, text in enumerate(kept)}
    lines = _by_label([row for row in rows if row.configuration.shown[key] in positions], others)
    series = []
    for label in _spread(list(lines), len(COLOURS)):
        cells = [[positions[row.configuration.shown[key]], row.mean, row.low, row.high] for row in lines[label]]
        points = np.array(cells, dtype=np.float64)
        points = points[np.argsort(points[:, 0])]
        series.append(Series(label, points[:, 0], points[:, 1], points[:, 2:]))
    omitted = _part_of(len(series), len(lines), "series") + _part_of(len(kept), len(values), "values")
    draw = functools.partial(_draw_numbers, key=key) if numeric else functools.partial(_draw_categories, names=kept)
    return _panel(f"{rows[0].metric} against {key}", facet, series, omitted, draw)


def _draw_numbers(axes: Axes, series: Sequence[Series], key: str) -> None:
    for colour, line in zip(COLOURS, series, strict=False):
        axes.plot(line.x, line.y, color=colour, linewidth=1.2, marker="o", markersize=4 if len(line.x) < 30 else 0)
        axes.plot(*_bars(line), color=colour, linewidth=1.2, alpha=0.6)
    axes.set_xlabel(plain(key, 60))
    xs = np.unique(np.concatenate([line.x for line in series]))
    _log_if_wide(axes, "x", [xs], ratio=20 if np.median(xs) < xs[-1] / 3 else np.inf)
    if len(xs) <= 6:
        axes.set_xticks(xs, list(map(_tick, xs)))
    _log_if_wide(axes, "y", [line.y for line in series], ratio=1000)


def _draw_categories(axes: Axes, series: Sequence[Series], names: Sequence[str]) -> None:
    """Names run down the side, where long ones have room."""
    for index, (colour, line) in enumerate(zip(COLOURS, series, strict=False)):
        dodge = 0.6 * ((index + 0.5) / len(series) - 0.5)
        places, ends = _bars(line)
        axes.plot(line.y, line.x + dodge, "o", color=colour, markersize=4)
        axes.plot(ends, places + dodge, color=colour, linewidth=1.2, alpha=0.6)
    axes.set_yticks(range(len(names)), [plain(name, 28) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    _log_if_wide(axes, "x", [line.y for line in series], ratio=1000)


def _bars(line: Series) -> tuple[FloatArray, FloatArray]:
    """The error bars as one broken line."""
    return np.repeat(line.x, 3), np.column_stack([line.band, np.full(len(line.x), np.nan)]).ravel()


def _log_if_wide(axes: Axes, which: str, arrays: Sequence[FloatArray], ratio: float) -> None:
    values = np.concatenate([np.zeros(0), *arrays])
    values = values[np.isfinite(values)]
    if len(values) and values.min() > 0 and values.max() / values.min() >= ratio:
        axes.set(**{f"{which}scale": "log", f"{which}lim": (values.min() / 1.6, values.max() * 1.6)})
        axis = axes.xaxis if which == "x" else axes.yaxis
        axis.set_major_locator(LogLocator(numticks=6))
        axis.set_minor_locator(NullLocator())


def _tick(value: float, position: Any = None) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else re.sub(r"e\+?(-?)0?", r"e\1", f"{value:g}")


def _panel(
    title: str, facet: str, series: Sequence[Series], omitted: Sequence[str], draw: Callable[..., None]
) -> Panel:
    svg = io.StringIO()
    # Each figure gets its own salt, because the ids of all of them meet in one page.
    style = _STYLE | {"svg.hashsalt": repr((title, facet))}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        try:
            with figure_into(svg, "svg") as figure:
                figure.set_size_inches(4.6, 2.9)
                draw(figure.add_subplot(), series)
        except (ValueError, ArithmeticError):
            return Panel(plain(title), plain(facet), "", [], "nothing: the values are too large to draw")
    # The prologue and the dated metadata have no place inside a page, and the groups' numbered ids would repeat.
    markup = re.sub(r'(?s)\A.*?(?=<svg)|<metadata>.*?</metadata>|(?<=<g) id="[\w.]+"', "", svg.getvalue())
    legend = [(colour, plain(line.label, 160)) for colour, line in zip(COLOURS, series, strict=False) if line.label]
    return Panel(plain(title, 160), plain(facet, 160), re.sub(r"\s*\n\s*", " ", markup), legend, ", ".join(omitted))
