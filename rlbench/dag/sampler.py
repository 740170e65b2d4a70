"""The compiled loops of a training step: drawing trajectories, and indexing the logits that their loss needs."""

import math

import numpy as np
from numpy.typing import NDArray

from rlbench.core.compiled import compiled
from rlbench.core.types import FloatArray, IntArray

Singles = NDArray[np.float32]
# The states' features, the edges' slots, then the MLP's input rows, hidden layers, biases, head and head's bias.
Network = tuple[IntArray, IntArray, Singles, Singles, Singles, Singles, Singles]


@compiled(fastmath=True)
def _dot(left: Singles, right: Singles) -> np.float32:
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compiled(fastmath=True)
def _add_layer(units: Singles, weight: Singles, below: Singles) -> None:
    """units += relu(below) @ weight. About half of the rectified units are 0, and their rows need not be read."""
    active, n = np.zeros(len(below) + 4, np.uint32), 0
    values = np.zeros(len(below) + 4, np.float32)
    for i in range(len(below)):
        active[n], values[n] = i, max(below[i], np.float32(0))
        n += below[i] > 0
    for k in range(0, n, 4):
        a, b, c, d = active[k], active[k + 1], active[k + 2], active[k + 3]
        at_a, at_b, at_c, at_d = values[k], values[k + 1], values[k + 2], values[k + 3]
        for j in range(len(units)):
            units[j] += at_a * weight[a, j] + at_b * weight[b, j] + at_c * weight[c, j] + at_d * weight[d, j]


@compiled(fastmath=True)
def _hidden_units(features: IntArray, inputs: Singles, layers: Singles, biases: Singles) -> Singles:
    units = biases.copy()
    first, last = units[0], units[-1]
    for feature in features:
        row = inputs[feature]
        for j in range(len(first)):
            first[j] += row[j]
    for layer in range(len(layers)):
        _add_layer(units[layer + 1], layers[layer], units[layer])
    for j in range(len(last)):
        last[j] = max(last[j], np.float32(0))
    return last


@compiled
def choose(logits: Singles, epsilon: float, temperature: float, draw: float) -> int:
    """Turn a uniform draw into an action of (1 - ε) softmax(logits / T) + ε uniform."""
    if draw < epsilon:
        return min(int(draw / epsilon * len(logits)), len(logits) - 1)
    peak, total = logits[0], 0.0
    for logit in logits:
        peak = max(peak, logit)
    for logit in logits:
        total += math.exp((logit - peak) / temperature)
    remaining, chosen = (draw - epsilon) / (1 - epsilon) * total, 0
    for action, logit in enumerate(logits):
        weight = math.exp((logit - peak) / temperature)
        if weight > 0:  # so a remainder left by rounding goes to the last possible action
            remaining, chosen = remaining - weight, action
        if remaining < 0:
            break
    return chosen


@compiled
def draw_trajectories(
    offsets: IntArray,
    targets: IntArray,
    source: int,
    logits: Singles,
    network: Network | None,
    epsilon: float,
    temperature: float,
    draws: FloatArray,
) -> IntArray:
    """The edges of one trajectory after another, each made from a row of uniform `draws`.

    `logits` has an entry per edge. Given a network, those of a state are computed when it is first met,
    from the weights where torch keeps them.
    """
    edges, used = np.empty(draws.size, np.int64), 0
    computed = {-1}
    for row in draws:
        state = source
        for draw in row:
            first, end = offsets[state], offsets[state + 1]
            if network is not None and end - first > 1 and state not in computed:
                computed.add(state)
                features, slots, inputs, layers, biases, head, head_bias = network
                units = _hidden_units(features[state], inputs, layers, biases)
                for edge in range(first, end):
                    logits[edge] = _dot(head[slots[edge]], units) + head_bias[slots[edge]]
            edges[used] = first + choose(logits[first:end], epsilon, temperature, draw)
            state = targets[edges[used]]
            used += 1
            if state == len(offsets) - 1:
                break
    return edges[:used].copy()


@compiled
def distinct(states: IntArray, scratch: IntArray) -> tuple[IntArray, IntArray]:
    """The distinct states, and each given state's row among them. `scratch` has an entry per state, of any value."""
    found, rows, n = np.empty_like(states), np.empty_like(states), 0
    for i, state in enumerate(states):
        if not (0 <= scratch[state] < n and found[scratch[state]] == state):
            found[n], scratch[state] = state, n
            n += 1
        rows[i] = scratch[state]
    return found[:n], rows


@compiled
def index_choices(
    graph: tuple[IntArray, IntArray, IntArray, IntArray],
    layout: tuple[int, IntArray, IntArray, int],
    states: IntArray,
    rows: IntArray,
    edges: IntArray,
) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """List the logits of each state's forward choice, as group 2·row, and of its backward choice, as 2·row + 1.

    Returns their positions in the model's output and their groups; then the member and the group of each of the
    T transitions, and of its undoing. After a stop comes the source, whose one placeholder for a parent undoes
    the stop with probability 1. Shorter groups are padded to `width` entries, whose group is -1.
    """
    (offsets, in_offsets, in_edges, in_ranks), (stride, forward, backward, width) = graph, layout
    sizes, starts = np.empty(2 * len(states), np.int64), np.zeros(2 * len(states) + 1, np.int64)
    for group in range(len(sizes)):
        state, ends = states[group // 2], in_offsets if group % 2 else offsets
        sizes[group] = max(ends[state + 1] - ends[state], 1)
        starts[group + 1] = starts[group] + max(sizes[group], width)
    positions, groups = np.zeros(starts[-1], np.int64), np.full(starts[-1], -1)
    for group, size in enumerate(sizes):
        row, state = group // 2, states[group // 2]
        for k in range(size):
            groups[starts[group] + k] = group
            if group % 2 == 0:
                positions[starts[group] + k] = stride * row + forward[offsets[state] + k]
            elif row != rows[0]:
                positions[starts[group] + k] = stride * row + backward[in_edges[in_offsets[state] + k]]
    n = len(edges)
    members, chosen_groups = np.empty(2 * n, np.int64), np.empty(2 * n, np.int64)
    for t, edge in enumerate(edges):
        row, following = rows[t], rows[(t + 1) % n]
        chosen_groups[t], chosen_groups[n + t] = 2 * row, 2 * following + 1
        members[t] = starts[2 * row] + edge - offsets[states[row]]
        members[n + t] = starts[2 * following + 1] + (in_ranks[edge] if following != rows[0] else 0)
    return positions, groups, members, chosen_groups
