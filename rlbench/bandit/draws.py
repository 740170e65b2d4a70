"""Random numbers for compiled code.

`branch` is counter-based, so the n-th reward of an arm depends on nothing but its key and n. The other functions
advance the `stream` field of the record that they are given.
"""

import math
from typing import Any

import numpy as np

from rlbench.bandit.jit import formula, inlined
from rlbench.core.streams import GOLDEN, derive_seed, mix

Record = Any  # one row of a structured array, whose fields numba reads as attributes

_mix = formula(mix)


@formula
def branch(key: Any, n: Any) -> Any:
    """The n-th 64 random bits of a key, which can serve as a key in turn."""
    return _mix(key + np.uint64(n) * GOLDEN)


@formula
def tie_rank(key: Any, selection: int, arm: int) -> Any:
    """Order the arms at random, afresh for each selection and whichever of them are looked at."""
    return branch(branch(key, selection), arm)


def replicate_keys(seed: int, stream: str, ids: Any) -> np.ndarray:
    return branch(np.uint64(derive_seed(seed, stream)), np.array(ids, dtype=np.uint64, ndmin=1))


@formula
def to_unit(bits: Any) -> float:
    """A uniform number strictly between 0 and 1."""
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def _bits(state: Record) -> Any:
    state.stream += GOLDEN
    return _mix(state.stream)


@inlined
def uniform(state: Record) -> float:
    """Draw from the uniform law on (0, 1)."""
    return to_unit(_bits(state))


@inlined
def exponential(state: Record) -> float:
    """Draw from the exponential law of mean 1."""
    return -math.log(uniform(state))


def _ziggurat(layers: int = 256, tail: float = 3.6541528853610088) -> tuple[np.ndarray, np.ndarray]:
    """The widths and heights of equally large layers under exp(-x²/2), from the bottom up."""
    height = math.exp(-(tail**2) / 2)
    area = tail * height + math.sqrt(math.pi / 2) * math.erfc(tail / math.sqrt(2))
    widths = [area / height, tail]
    for _ in range(layers - 2):
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    edges = np.array([*widths, 0.0])
    return edges, np.exp(-(edges**2) / 2)


_WIDTHS, _HEIGHTS = _ziggurat()


@formula
def _normal(stream: Any) -> tuple[float, Any]:
    """The ziggurat of Marsaglia and Tsang (2000). Returns the draw and the advanced stream."""
    while True:
        stream += GOLDEN
        bits = _mix(stream)
        layer = bits & np.uint64(255)
        x = (2 * to_unit(bits) - 1) * _WIDTHS[layer]
        above = layer + np.uint64(1)
        if abs(x) < _WIDTHS[above]:
            return x, stream
        while True:
            stream += GOLDEN
            u = to_unit(_mix(stream))
            if layer:
                if _HEIGHTS[layer] + u * (_HEIGHTS[above] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
                    return x, stream
                break
            stream += GOLDEN
            beyond = -math.log(u) / _WIDTHS[1]
            if -2 * math.log(to_unit(_mix(stream))) > beyond * beyond:
                return math.copysign(_WIDTHS[1] + beyond, x), stream


@formula
def _gamma(stream: Any, shape: float) -> tuple[float, Any]:
    """Marsaglia and Tsang's (2000) method, for a shape of at least 1."""
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x, stream = _normal(stream)
        stream += GOLDEN
        u, v, square = to_unit(_mix(stream)), 1 + c * x, x * x
        v = v * v * v
        if v > 0 and (u < 1 - 0.0331 * square * square or math.log(u) < square / 2 + d * (1 - v + math.log(v))):
            return d * v, stream


@inlined
def normal(state: Record) -> float:
    """Draw from the standard normal law."""
    x, state.stream = _normal(state.stream)
    return x


@inlined
def gamma(state: Record, shape: float) -> float:
    """Draw from the gamma law of rate 1. The shape must be at least 1."""
    x, state.stream = _gamma(state.stream, shape)
    return x
