"""The picture of a solved graph: its flows or its maps, and the learning curve."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from rlbench.core.types import FloatArray
from rlbench.dag import exact
from rlbench.dag.graph import Graph
from rlbench.dag.grid import Grid
from rlbench.dag.solvers import Outcome

MOST_STATES_DRAWN = 40
MOST_EDGES_DRAWN = 200
MOST_EDGES_LABELLED = 24
LABEL_INCHES = (0.45, 0.22)
MOST_BARS = 30
MOST_POINTS = 5000
CURVES = {"l1": "L1", "kl": "KL(target ‖ learned)", "log_z_error": "log Z error"}


def draw(figure: Figure, graph: Graph, outcome: Outcome) -> None:
    log_visits = exact.log_visits(graph, outcome.log_policy)
    reached = np.exp(log_visits[graph.terminals] + outcome.log_policy[graph.stop_edges])
    target, name = np.exp(exact.log_target(graph)), "learned" if outcome.history else "exact policy"
    maps = isinstance(graph, Grid) and graph.D > 1
    network = not maps and graph.n_states <= MOST_STATES_DRAWN and graph.n_edges <= MOST_EDGES_DRAWN
    widths = ([1, 1.15] if maps else [max(1.5, graph.longest / 6), 1] if network else [1.2]) + [1.2] * bool(
        outcome.history
    )
    figure.set_size_inches(min(4.2 * sum(widths), 22), 4.4)
    panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    if isinstance(graph, Grid) and maps:
        _maps(panels[:2], graph, {name: reached, "target R / Z": target})
    else:
        if network:
            _flows(panels[0], graph, np.exp(log_visits[graph.origins] + outcome.log_policy), outcome.log_z)
        _distribution(panels[int(network)], graph, reached, target, name)
    if outcome.history:
        _learning_curve(panels[-1], outcome.history, int(graph.modes().max()) + 1)


def _layout(graph: Graph) -> FloatArray:
    """A column for each depth, in which states are sorted by the mean height of their parents."""
    places = np.zeros((graph.n_states, 2))
    for depth in range(1, graph.longest):
        column = np.flatnonzero(graph.depths[:-1] == depth)
        pull = [places[graph.origins[graph.targets == state], 1].mean() for state in column]
        places[column, 0] = depth
        places[column[np.argsort(np.negative(pull), kind="stable")], 1] = (len(column) - 1) / 2 - np.arange(len(column))
    return places


def _flows(axes: Axes, graph: Graph, shares: FloatArray, log_z: float) -> None:
    """Edges as wide as their flows. The flow that stops at a state is written under it."""
    scale, unit = (np.exp(log_z), f"Z = {np.exp(log_z):.4g}") if abs(log_z) < 9 else (1.0, "shares of Z")
    places, moves = _layout(graph), np.flatnonzero(graph.targets != graph.sink)
    names, nodes = [_short(label) for label in graph.labels], []
    for label, (x, y), rank in zip(names, places, graph.terminal_ranks, strict=True):
        shape = "circle,pad=0.45" if len(label) <= 2 else "round,pad=0.45"
        box = {"boxstyle": shape, "fc": "#ffd9a8" if rank >= 0 else "white", "ec": "0.3"}
        nodes.append(axes.text(x, y, label, size=8, ha="center", va="center", bbox=box, zorder=0).get_bbox_patch())
    axes.scatter(places[:, 0], places[:, 1], s=0)  # texts do not set the limits
    inches = np.array([5.5, 2.8]) / np.maximum(np.ptp(places, axis=0), 1)  # roughly, for a unit of each axis
    taken = list(places * inches)
    for edge in moves:
        start, end = places[graph.origins[edge]], places[graph.targets[edge]]
        bend = 0.0 if end[0] - start[0] == 1 else 0.2 if start[1] + end[1] < 0 else -0.2
        arrow = {"arrowstyle": "-|>", "color": "C0", "alpha": 0.6, "lw": 0.4 + 6 * shares[edge], "joinstyle": "miter"}
        arrow |= {"patchA": nodes[graph.origins[edge]], "patchB": nodes[graph.targets[edge]], "shrinkA": 0}
        arrow |= {"connectionstyle": f"arc3,rad={bend}"}
        axes.annotate("", end, start, arrowprops=arrow, zorder=1)
        if len(moves) <= MOST_EDGES_LABELLED:
            backing = {"fc": "white", "ec": "none", "pad": 0.5, "alpha": 0.8}
            ends = np.array([start, end])
            share = _clearest_share(ends * inches, bend, taken)
            taken.append(_along_arc(ends * inches, bend, share))
            text, spot = f"{scale * shares[edge]:.3g}", functools.partial(_when_drawn, axes, ends, bend, share)
            axes.annotate(text, (0, 0), xycoords=spot, size=8, ha="center", va="center", bbox=backing)
    for state, edge in zip(graph.terminals, graph.stop_edges, strict=True):
        text, below = f"{scale * shares[edge]:.3g}", (0, -19)
        axes.annotate(text, places[state], below, textcoords="offset points", size=8, ha="center", color="#a85400")
    axes.set(title=f"flows ({unit}); orange states terminate", xmargin=0.05 + 0.008 * max(map(len, names)), ymargin=0.2)
    axes.set_axis_off()


def _along_arc(ends: FloatArray, bend: float, share: float) -> FloatArray:
    """A point of matplotlib's arc3, a quadratic Bézier curve, between two points on the page."""
    across = np.array([1, -1]) * (ends[1] - ends[0])[::-1]
    return (1 - share) * ends[0] + share * ends[1] + 2 * share * (1 - share) * bend * across


def _clearest_share(ends: FloatArray, bend: float, taken: list[FloatArray]) -> float:
    """Where along an arc a label has room; the middle if it can. Distances are in inches."""
    shares = (0.5, 0.38, 0.62, 0.27, 0.73)
    room = [np.abs((taken - _along_arc(ends, bend, share)) / LABEL_INCHES).max(axis=1).min() for share in shares]
    return shares[np.minimum(room, 1).argmax()]


def _when_drawn(axes: Axes, ends: FloatArray, bend: float, share: float, renderer: object) -> Affine2D:
    """An arc bends on the page, so its points are known only once the figure is laid out."""
    return Affine2D().translate(*_along_arc(axes.transData.transform(ends), bend, share))


def _short(label: object) -> str:
    """Long names lose their middle: those of states that grow from one another differ at their ends."""
    text = " ".join(str(label).split())
    return text if len(text) <= 13 else f"{text[:5]}…{text[-7:]}"


def _distribution(axes: Axes, graph: Graph, reached: FloatArray, target: FloatArray, name: str) -> None:
    if len(target) <= MOST_BARS:
        names, positions = [_short(label) for label in graph.names(graph.terminals)], np.arange(len(target))
        axes.bar(positions - 0.2, reached, 0.4, label=name)
        axes.bar(positions + 0.2, target, 0.4, label="target R / Z")
        axes.set_xticks(positions, names, rotation=90 if sum(map(len, names)) > 24 else 0)
        axes.set(xlabel="terminating state", ylabel="probability", ymargin=0.2)
        axes.legend(ncols=2, loc="upper center")
        return
    shown = np.argsort(target)[np.linspace(0, len(target) - 1, min(len(target), MOST_POINTS)).astype(int)]
    shown = shown[target[shown] > 0]
    axes.plot(target[shown], target[shown], color="0.7", lw=1)
    axes.scatter(target[shown], np.maximum(reached[shown], target[shown] * 1e-12), s=6, zorder=2)
    axes.set(xscale="log", yscale="log", xlabel="target R / Z", ylabel=name, title="terminating states")


def _maps(panels: Sequence[Axes], grid: Grid, distributions: dict[str, FloatArray]) -> None:
    planes = {name: values.reshape(grid.H, grid.H, -1).sum(axis=2) for name, values in distributions.items()}
    highest = max(plane.max() for plane in planes.values())
    for axes, (name, plane) in zip(panels, planes.items(), strict=True):
        image = axes.imshow(plane.T, origin="lower", vmin=0, vmax=highest)
        axes.set(title=name + (", other axes summed" if grid.D > 2 else ""), xlabel="x₀", ylabel="x₁")
        axes.locator_params(integer=True)
    panels[-1].figure.colorbar(image, ax=panels[-1], label="probability", shrink=0.8)


def _learning_curve(axes: Axes, history: Sequence[dict[str, float]], n_modes: int) -> None:
    steps = [point["steps"] for point in history]
    for metric, label in CURVES.items():
        axes.plot(steps, np.maximum([point[metric] for point in history], 1e-9), label=label)
    axes.set(yscale="log", xlabel="training step", ylabel="exact error")
    axes.set_title(f"{history[-1]['modes_found']} of {n_modes} modes found" if n_modes else "")
    axes.legend()
