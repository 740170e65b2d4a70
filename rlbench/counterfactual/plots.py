"""Value against unfairness, and simulated against real data."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlbench.core.results import Metric
from rlbench.core.types import FloatArray
from rlbench.counterfactual.batch import Batch, level_indices
from rlbench.counterfactual.fitting import Comparison

MOST_PANELS, MOST_LEVELS_DRAWN = 5, 6


def plot_trade_off(metrics: Mapping[str, Metric], name: str, actions: Sequence[str], figure: Figure) -> None:
    """Each policy as a point with its intervals, beside its action shares: a constant policy is perfectly fair."""
    figure.set_size_inches(10, 4.2)
    points, bars = figure.subplots(1, 2, width_ratios=(3, 2))
    suffixes = dict.fromkeys(row.removeprefix("value") for row in metrics if row.partition("/")[0] == "value")
    policies = {suffix[1:] or name: suffix for suffix in suffixes if suffix not in ("/difference", f"/{name}")}
    for label, suffix in policies.items():
        if (x := metrics.get(f"unfairness{suffix}")) is not None:
            y = metrics[f"value{suffix}"]
            points.errorbar(x.value, y.value, _arms(y), _arms(x), "o", capsize=3, ms=6 if suffix else 9, label=label)
    points.set(xlabel="unfairness: share of decisions that change with the attribute", ylabel="discounted value")
    points.set_title("Better is up and to the left")
    if points.containers:
        points.legend(frameon=False)
    left = np.zeros(len(policies))
    for index, action in enumerate(actions):
        shares = [metrics.get(f"share_{action}{suffix}", Metric(0)).value for suffix in policies.values()]
        shade = str(0.85 - 0.65 * index / max(len(actions) - 1, 1))
        bars.barh(list(policies), shares, left=left, color=shade, edgecolor="white", label=f" {action:.24}")
        left += shares
    bars.set(xlabel="share of decisions", xlim=(0, 1), title="Actions taken")
    bars.invert_yaxis()
    if actions:
        bars.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _arms(metric: Metric) -> list[list[float]] | None:
    if metric.low is None or metric.high is None:
        return None
    return [[max(metric.value - metric.low, 0)], [max(metric.high - metric.value, 0)]]


def plot_fit(comparison: Comparison, figure: Figure) -> None:
    """The mean and the spread over time in each level: dots are the data, and lines the simulator."""
    coding, batches = comparison.coding, (comparison.data, comparison.simulate())
    names = [*coding.state_names[: MOST_PANELS - 1], "reward"]
    figure.set_size_inches(max(9, 3 * len(names) + 2), 5.5)
    grid = figure.subplots(2, len(names), sharex=True, squeeze=False)
    for column, name in enumerate(names):
        for level in range(min(len(coding.levels), MOST_LEVELS_DRAWN)):
            for batch, style in zip(batches, ("o", "-"), strict=True):
                values = _series(batch, None if column == len(names) - 1 else column)
                values = np.ma.masked_invalid(values[level_indices(coding.levels, batch.zs) == level])
                label = coding.level_name(level)[:40] if style == "-" and not column else None
                _draw(grid[0, column], values.mean(axis=0), style, level, label)
                _draw(grid[1, column], values.std(axis=0, ddof=1), style, level, None)
        grid[0, column].set_title(name)
        grid[1, column].set(xlabel="step", ylim=(0, 1.15 * grid[1, column].get_ylim()[1]))
        grid[1, column].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    grid[0, 0].set_ylabel("mean")
    grid[1, 0].set_ylabel("standard deviation")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("Data (dots) and simulator (lines), under the logging policy as fitted")


def _series(batch: Batch, component: int | None) -> FloatArray:
    return (
        batch.padded_rewards(batch.rewards) if component is None else batch.padded_states(batch.states)[..., component]
    )


def _draw(axes: Axes, values: FloatArray, style: str, level: int, label: str | None) -> None:
    axes.plot(values, style, color=f"C{level}", ms=4, label=label)
