"""NumPy and torch arrays side by side, without importing torch."""

import sys
from typing import Any, TypeAlias

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray

Array: TypeAlias = Any  # a NumPy array or a torch tensor

# Sums of float32 probabilities are off by up to about 1e-6. What passes is then scaled to sum to 1 in float64.
SUM_TOLERANCE = 1e-5


def is_tensor(value: object) -> bool:
    return not isinstance(value, np.ndarray) and isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def namespace(array: Array) -> Any:
    """The module, `numpy` or `torch`, whose functions work on this array."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def to_numpy(value: Any) -> np.ndarray:
    return value.numpy(force=True) if is_tensor(value) else np.asarray(value)


def each_action(per_state: Array, m: int) -> Array:
    """Repeat (..., n) as (..., n, m). NumPy does this five times faster than it broadcasts over a short last axis."""
    if isinstance(per_state, np.ndarray):
        return per_state[..., None].repeat(m, -1)
    return per_state[..., None].expand(*per_state.shape, m)


def real_array(value: Any, what: str) -> np.ndarray:
    """The value as a NumPy array of real numbers, which may share its memory."""
    try:
        array = to_numpy(value)
    except (ValueError, TypeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"{what} must be an array of real numbers, got {value!r:.60}")
    return array


def position(flat_index: Any, shape: tuple[int, ...]) -> int | tuple[int, ...]:
    """A flat state or action as the user writes it: a number, or coordinates on a grid."""
    index = tuple(map(int, np.unravel_index(flat_index, shape)))
    return index[0] if len(index) == 1 else index


def distributions(value: Any, outer: tuple[int, ...], inner: tuple[int, ...], what: str) -> FloatArray:
    """Check that an array of shape `outer + inner` sums to 1 over `inner`, and return its rows, flat, in float64."""
    array = real_array(value, what)
    if array.shape != outer + inner:
        raise ConfigError(f"{what} must have shape {outer + inner}, got {array.shape}")
    rows = array.astype(np.float64, order="C").reshape(-1, np.prod(inner))
    if not (valid := (rows >= 0) & np.isfinite(rows)).all():
        first = np.argmin(valid)
        raise ConfigError(f"{what} must hold probabilities, got {rows.flat[first]:g} at {position(first, array.shape)}")
    totals = rows.sum(axis=1, keepdims=True)
    worst = np.argmax(abs(totals - 1))
    if abs(totals.flat[worst] - 1) > SUM_TOLERANCE:
        where = f" over the actions at (t, state) = {position(worst, outer)}" if outer else ""
        raise ConfigError(f"{what} must sum to 1{where}, got {totals.flat[worst]:.8g}")
    return rows / totals
