"""The regret figure, and the arms of a fitted log."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbench.bandit.summary import MOST_ARMS_LISTED
from rlbench.core.results import Result
from rlbench.core.types import Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_regret(result: Result, figure: "Figure") -> None:
    """Regret against linear and logarithmic time, and where the pulls went."""
    curve, arms, title = result.tables["regret"], result.tables["arms"], result.details
    figure.set_size_inches(12, 4)
    linear, logarithmic, pulls = figure.subplots(1, 3, width_ratios=[3, 3, 2])
    for axes in (linear, logarithmic):
        axes.fill_between(curve["t"], curve["q10"], curve["q90"], color="C0", alpha=0.15, lw=0, label="10% to 90%")
        axes.fill_between(curve["t"], curve["q25"], curve["q75"], color="C0", alpha=0.3, lw=0, label="25% to 75%")
        axes.plot(curve["t"], curve["median"], "--", color="C0", label="median")
        axes.plot(curve["t"], curve["regret"], color="C0", label="mean")
        axes.set(xlabel="pulls t", ylabel="regret", ylim=(0, None))
    logarithmic.set_xscale("log")
    if (constant := result.metrics.get("lai_robbins")) and 0 < constant.value < math.inf:
        # The slope is what matters, so the line may leave the axes rather than flatten the regret.
        bound, top = constant.value * np.log(curve["t"]), logarithmic.get_ylim()[1]
        logarithmic.set_ylim(top=bound[-1] if top < bound[-1] < 2.5 * top else top)
        (line,) = logarithmic.plot(curve["t"], bound, ":", color="black")
        slope = float(f"{constant.value:.3g}")
        logarithmic.legend([line], [f"Lai–Robbins: {slope:,g} ln t"], edgecolor="none", loc="upper left")
    linear.legend(frameon=False, reverse=True)
    _plot_arms(pulls, arms, "pulls")
    pulls.set_yscale("symlog", linthresh=1)
    pulls.yaxis.set_major_formatter("{x:g}")
    pulls.set(ylabel="mean pulls", ylim=(0, 2 * max(arms["pulls"])))
    figure.suptitle(title)


def plot_fit(result: Result, figure: "Figure") -> None:
    means, pulls = figure.subplots(1, 2)
    _plot_arms(means, result.tables["arms"], "mean")
    _plot_arms(pulls, result.tables["arms"], "pulls")
    means.set_ylabel("mean reward, with its 95% interval")
    pulls.set(ylabel="pulls in the log", ylim=(0, None))


def _plot_arms(axes: "Axes", table: Columns, column: str) -> None:
    labels: list[Any] = [f"{label:.20}" for label in table["arm"]]
    if len(labels) > MOST_ARMS_LISTED:
        axes.plot(np.asarray(table[column])[np.argsort(table["mean"])[::-1]], ".", markersize=3)
        axes.set_xlabel("arms, from the highest mean down")
        return
    places, slanted = np.arange(len(labels)), sum(map(len, labels)) > 30
    axes.plot(places, table[column], "o", clip_on=False)
    if f"{column}_low" in table:
        axes.vlines(places, table[f"{column}_low"], table[f"{column}_high"])
    axes.set_xticks(places, labels, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set(xlabel="arm", xlim=(-0.5, len(labels) - 0.5))
