"""The picture of a search: the score by trial, and against each setting."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlbench.core.search import Range

if TYPE_CHECKING:
    from rlbench.tasks.tune import Study


def plot_study(study: "Study", figure: Figure) -> None:
    count = 1 + len(study.space)
    columns = count if count <= 3 else min(4, math.ceil(count / 2))
    rows = math.ceil(count / columns)
    figure.set_size_inches(1.5 + 3.4 * columns, 0.8 + 2.8 * rows)
    first, *others = figure.subplots(rows, columns, sharey=True, squeeze=False).flat
    scores = np.array([trial.score for trial in study.trials])
    failed, positive = np.isposinf(scores), scores[np.isfinite(scores) & (scores > 0)]
    if scores.min() >= 0 and len(positive) and positive.max() > 20 * positive.min():
        first.set_yscale("log")
        scores = np.where(scores > 0, scores, positive.min() / 10)  # an exact 0 is drawn a decade below
    best = study.best.number

    def scatter(axes: Any, positions: Sequence[float]) -> None:
        x = np.array(positions, np.float64)
        axes.plot(x[~failed], scores[~failed], "o", color="C0", alpha=0.6, markersize=4, label="trial")
        axes.plot(x[0], scores[0], "s", color="C2", fillstyle="none", markersize=9, label="as given")
        axes.plot(x[best], scores[best], "*", color="C3", markersize=13, label=f"best: {study.best.score:.3g}")
        if failed.any():
            top = np.full(failed.sum(), 0.98)
            axes.plot(x[failed], top, "x", color="gray", transform=axes.get_xaxis_transform(), label="diverged")

    first.step(range(len(scores)), np.minimum.accumulate(scores), where="post", color="C3", linewidth=1)
    scatter(first, range(len(scores)))
    first.set_xlabel("trial")
    first.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    for axes, (name, dimension) in zip(others, study.space.items(), strict=False):
        axes.set_xlabel(name)
        scatter(axes, _lay_out(axes, dimension, [trial.values.get(name) for trial in study.trials]))
    for axes in others[len(study.space) :]:
        axes.set_axis_off()
    figure.supylabel(study.label, fontsize="medium")
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)


def _lay_out(axes: Any, dimension: Range | list[Any], values: list[Any]) -> list[float]:
    """Set up a setting's axis, and return each value's place on it. Null lies to the left of a range."""
    if isinstance(dimension, list):
        choices = dimension + [value for value in values[:1] if value not in dimension]
        axes.set_xticks(range(len(choices)), map(str, choices))
        axes.set_xlim(-0.5, len(choices) - 0.5)
        return [choices.index(value) for value in values]
    low, high = dimension.low, dimension.high
    null = low * (low / high) ** 0.2 if dimension.log else low - 0.2 * (high - low)
    if dimension.log:
        axes.set_xscale("log")
    if None in values:
        ticks = (np.geomspace if dimension.log else np.linspace)(low, high, 3)
        axes.set_xticks([null, *ticks], ["null", *(f"{tick:.3g}" for tick in ticks)])
    return [null if value is None else value if isinstance(value, int | float) else math.nan for value in values]
