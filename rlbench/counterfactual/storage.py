"""Save this package's frozen records as plain arrays and JSON."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.saved import Saved
from rlbench.counterfactual.coding import Coding
from rlbench.counterfactual.dynamics import Dynamics
from rlbench.counterfactual.refits import Refits
from rlbench.counterfactual.regression import Basis, Model
from rlbench.counterfactual.simulator import Fitted

Record = TypeVar("Record")


def pack(record: Any) -> Saved:
    """Each array is stored under its path in the record, such as `q.weights`."""
    arrays: dict[str, np.ndarray] = {}

    def describe(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = value
            return {"array": path}
        if is_dataclass(value):
            parts = {
                part.name: describe(getattr(value, part.name), f"{path}.{part.name}".lstrip("."))
                for part in fields(value)
            }
            return {"type": type(value).__name__, "fields": parts}
        if isinstance(value, tuple | list):
            return [describe(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value

    return Saved(arrays, describe(record, ""))


def unpack(saved: Saved, kind: type[Record], *parts: type) -> Record:
    """Rebuild a record of type `kind`. A file can name no classes but it, its `parts` and the models."""
    classes = {known.__name__: known for known in (kind, *parts, Basis, Model, Dynamics, Fitted, Refits, Coding)}

    def build(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(build, value))
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return saved.arrays[value["array"]]
        return classes[value["type"]](**{name: build(item) for name, item in value["fields"].items()})

    try:
        if isinstance(record := build(saved.settings), kind):
            return record
    except (KeyError, TypeError, AttributeError):
        pass
    raise ConfigError("that run was not saved by a counterfactual environment, or its file is damaged; run it again")
