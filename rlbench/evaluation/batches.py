"""Move between one observation, action or info per copy and the batched form that vector environments use."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_IMMUTABLE = frozenset({int, float, bool, str, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_})


def stack(space: Space[Any], items: Sequence[Any]) -> Any:
    """Batch members of a space: an array, a dict or tuple of batches, or for any other space a tuple of members."""
    if isinstance(space, ARRAY_SPACES):
        return np.array(items, dtype=space.dtype)
    if isinstance(space, spaces.Dict):
        return {key: stack(part, [item[key] for item in items]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(stack(part, [item[i] for item in items]) for i, part in enumerate(space))
    return tuple(items)


def row(space: Space[Any], batch: Any, index: int) -> Any:
    """One member of a batch."""
    if type(batch) is np.ndarray:
        return batch[index]
    if isinstance(space, spaces.Dict):
        return {key: row(part, batch[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(row(part, batch[i], index) for i, part in enumerate(space))
    return batch[index]


def rows(space: Space[Any], batches: Sequence[Any], index: int) -> list[Any]:
    """The same member of each of several batches."""
    if isinstance(space, ARRAY_SPACES):
        return [batch[index] for batch in batches]
    return [row(space, batch, index) for batch in batches]


def info_row(infos: Any, index: int) -> dict[str, Any]:
    """One copy's info, from a list of them or from Gymnasium's dict of arrays, where `_key` masks `key`."""
    if not isinstance(infos, dict):
        return infos[index]
    info = {}
    for key, values in infos.items():
        mask = infos.get(f"_{key}")
        is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_mask or (mask is not None and not mask[index]):
            continue
        if isinstance(values, dict):
            info[key] = info_row(values, index)
        else:
            info[key] = values[index] if isinstance(values, list | tuple) or np.ndim(values) else values
    return info


def snapshot(value: Any) -> Any:
    """A copy that the environment and the policy cannot overwrite. Objects other than containers are shared."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if kind is dict or isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([snapshot(item) for item in value])
    return copy.deepcopy(value) if isinstance(value, set | tuple) or hasattr(value, "__array__") else value


def as_array(value: Any) -> np.ndarray:
    """An array, also from a torch tensor on any device."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def as_actions(space: Space[Any], actions: Any, n: int) -> Any:
    """Put what a policy returned for `n` observations in batched form, or raise `ValueError` saying what is amiss."""
    if isinstance(space, ARRAY_SPACES):
        return _as_action_array(space, actions if type(actions) is np.ndarray else as_array(actions), n)
    if isinstance(space, spaces.Dict):
        if not isinstance(actions, Mapping) or set(actions) != set(space.keys()):
            raise ValueError(f"a dict with the keys {', '.join(space.keys())} is needed, got {actions!r:.60}")
        return {key: as_actions(part, actions[key], n) for key, part in space.items()}
    size = len(space) if isinstance(space, spaces.Tuple) else n
    if not isinstance(actions, list | tuple | np.ndarray) or len(actions) != size:
        raise ValueError(f"a sequence of length {size} is needed, got {actions!r:.60}")
    if isinstance(space, spaces.Tuple):
        return tuple(as_actions(part, actions[i], n) for i, part in enumerate(space))
    return tuple(actions)


def _as_action_array(space: Any, actions: np.ndarray, n: int) -> np.ndarray:
    shape = (n, *space.shape)
    if actions.shape != shape:
        # Only axes of length one may differ, so that a transposed batch is never taken for a good one.
        if [size for size in actions.shape if size != 1] != [size for size in shape if size != 1]:
            raise ValueError(f"an array of shape {shape} is needed, got shape {actions.shape}")
        actions = actions.reshape(shape)
    kind = actions.dtype.kind
    if kind not in "biuf":
        raise ValueError(f"numbers are needed, got {actions.flat[0]!r:.60}")
    if kind in "iu" and space.dtype.kind != "f":
        return actions
    if kind == "f" and space.dtype.kind != "f" and (fractions := actions[actions != np.floor(actions)]).size:
        raise ValueError(f"whole numbers are needed, got {fractions[0]}")
    return actions if kind == space.dtype.kind else actions.astype(space.dtype)
