"""The picture of a solution: exploitability by iteration, and the crowd over time."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlbench.core.types import FloatArray
from rlbench.mean_field.solving import Solution

_MOST_LINES = 6
_SHARE = "share of the crowd"


def plot_solution(solution: Solution, figure: Figure) -> None:
    figure.set_size_inches(11, 4.4)
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 1.25))[0]
    _convergence(solution, left.subplots())
    S = [size for size in solution.game.env.S if size > 1] or [1]
    mu = solution.best.mu.reshape(-1, *S).clip(min=1e-300)  # a logarithmic colour scale leaves zeros blank
    if len(S) > 1:
        _maps(mu, right)
    elif S[0] > _MOST_LINES:
        _heat_map(mu, right)
    else:
        _lines(mu, right.subplots())


def _convergence(solution: Solution, axes: Any) -> None:
    curve = np.array(solution.exploitabilities)
    positive = curve[curve > 0]
    if len(positive):
        axes.set_yscale("log")
        curve = np.where(curve > 0, curve, positive.min() / 10)  # an exact equilibrium is drawn a decade below
    axes.plot(curve, linewidth=1)
    best = solution.best_iteration
    axes.plot(best, curve[best], "o", color="C3", label=f"best: {solution.exploitability:.3g}")
    if solution.tolerance > 0:
        axes.axhline(solution.tolerance, color="gray", linestyle=":", label="tolerance")
    axes.set(xlabel="iteration", ylabel="exploitability")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.legend(loc="upper right")


def _lines(mu: FloatArray, axes: Any) -> None:
    axes.plot(mu, marker="o" if len(mu) <= 20 else None, label=[f"state {s}" for s in range(mu.shape[1])])
    axes.set(xlabel="time", ylabel=_SHARE)
    axes.update_datalim([(0, 0)])
    axes.autoscale()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _heat_map(mu: FloatArray, figure: Any) -> None:
    axes = figure.subplots()
    image = axes.imshow(mu.T, origin="lower", aspect="auto", interpolation="nearest", norm=_colours(mu))
    axes.set(xlabel="time", ylabel="state")
    axes.grid(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label=_SHARE)


def _maps(mu: FloatArray, figure: Any) -> None:
    """The grid at up to four times. Further leading axes, such as floors, lie side by side in reading order."""
    times = np.unique(np.linspace(0, len(mu) - 1, 4).round().astype(int))
    panels = figure.subplots(math.ceil(len(times) / 2), min(2, len(times)), squeeze=False)
    colours = _colours(mu[times])
    for axes in panels.flat:
        axes.set_axis_off()
    for axes, t in zip(panels.flat, times, strict=False):
        image = axes.imshow(_mosaic(mu[t].reshape(-1, *mu.shape[-2:])), interpolation="nearest", norm=colours)
        axes.set_title(f"t = {t}")
    figure.colorbar(image, ax=panels, label=_SHARE)
    if mu.ndim > 3:
        figure.supxlabel("one tile for each floor (leading state index), from 0 at the top left", fontsize="small")


def _mosaic(tiles: FloatArray) -> FloatArray:
    count, height, width = tiles.shape
    columns = min(count, math.ceil(math.sqrt(1.5 * count * (height + 1) / (width + 1))))
    rows = math.ceil(count / columns)
    spaced = np.pad(tiles, ((0, rows * columns - count), (0, 1), (0, 1)), constant_values=np.nan)
    return (
        spaced.reshape(rows, columns, height + 1, width + 1).swapaxes(1, 2).reshape(rows * (height + 1), -1)[:-1, :-1]
    )


def _colours(mu: FloatArray) -> Normalize:
    """Logarithmic where a few crowded cells would leave all the others one colour."""
    top = mu.max()
    return LogNorm(max(mu.min(), top * 1e-4), top, clip=False) if top > 20 * mu.mean() else Normalize(0, top)
