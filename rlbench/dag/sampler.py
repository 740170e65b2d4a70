"""The compiled loop that draws training trajectories, reading the model's weights where torch keeps them."""

import math

import numpy as np
from numpy.typing import NDArray

from rlbench.core.jit import kernel
from rlbench.core.types import IntArray

Singles = NDArray[np.float32]
# The MLP's input rows, the weights and biases of its hidden layers, and its head with its bias.
Weights = tuple[Singles, Singles, Singles, Singles, Singles]


@kernel(fastmath=True)
def _dot(left: Singles, right: Singles) -> np.float32:
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel(fastmath=True)
def _hidden_units(features: IntArray, weights: Weights) -> Singles:
    inputs, layers, biases, _, _ = weights
    units = biases[0].copy()
    for feature in features:
        units += inputs[feature]
    for layer in range(len(layers)):
        below, units = units, biases[layer + 1].copy()
        # About half of the rectified units are 0, and their rows need not be read.
        active = np.flatnonzero(below > 0)
        for k in range(0, len(active) - 3, 4):
            a, b, c, d = active[k], active[k + 1], active[k + 2], active[k + 3]
            row_a, row_b, row_c, row_d = layers[layer, a], layers[layer, b], layers[layer, c], layers[layer, d]
            unit_a, unit_b, unit_c, unit_d = below[a], below[b], below[c], below[d]
            for j in range(len(units)):
                units[j] += unit_a * row_a[j] + unit_b * row_b[j] + unit_c * row_c[j] + unit_d * row_d[j]
        for a in active[len(active) // 4 * 4 :]:
            row_a, unit_a = layers[layer, a], below[a]
            for j in range(len(units)):
                units[j] += unit_a * row_a[j]
    return np.maximum(units, np.float32(0))


@kernel
def _choose(logits: Singles, epsilon: float, temperature: float, draw: float) -> int:
    """Turn a uniform draw into an action of (1 - ε) softmax(logits / T) + ε uniform."""
    if draw < epsilon:
        return min(int(draw / epsilon * len(logits)), len(logits) - 1)
    peak, total = logits.max(), 0.0
    for logit in logits:
        total += math.exp((logit - peak) / temperature)
    remaining, chosen = (draw - epsilon) / (1 - epsilon) * total, 0
    for action, logit in enumerate(logits):
        weight = math.exp((logit - peak) / temperature)
        if weight > 0 and remaining >= 0:  # a remainder left by rounding goes to the last possible action
            remaining, chosen = remaining - weight, action
    return chosen


@kernel
def draw_trajectories(
    offsets: IntArray,
    targets: IntArray,
    source: int,
    logits: Singles,
    network: tuple[IntArray, IntArray, Weights] | None,
    n_trajectories: int,
    epsilon: float,
    temperature: float,
    rng: np.random.Generator,
    edges: IntArray,
) -> int:
    """Write the trajectories' edges one after another, and return their number.

    `logits` has an entry per edge. Given a network (the states' features, the edges' slots and the weights),
    those of a state are computed when it is first met.
    """
    computed = {-1}
    used = 0
    for _ in range(n_trajectories):
        state = source
        while state != len(offsets) - 1:
            first, end = offsets[state], offsets[state + 1]
            if network is not None and end - first > 1 and state not in computed:
                computed.add(state)
                features, slots, weights = network
                units = _hidden_units(features[state], weights)
                for edge in range(first, end):
                    logits[edge] = _dot(weights[3][slots[edge]], units) + weights[4][slots[edge]]
            edges[used] = first + _choose(logits[first:end], epsilon, temperature, rng.random())
            state = targets[edges[used]]
            used += 1
    return used
