"""Monte-Carlo evaluation of policies, with intervals that state their guarantee and keep it."""

import importlib
from typing import TYPE_CHECKING, Any

from rlbench.evaluation.combined import Threshold
from rlbench.evaluation.loop import Clearance, Evaluation
from rlbench.evaluation.predefined import create_predefined_property, get_predefined_properties
from rlbench.evaluation.properties import Property, create_custom_property
from rlbench.evaluation.samples import BadSample
from rlbench.evaluation.tails import CVaR, Quantile

if TYPE_CHECKING:
    from rlbench.evaluation.envs import create_eval_envs
    from rlbench.evaluation.evaluator import Evaluator
    from rlbench.evaluation.logs import jsons_to_df

# Imported on first use, so that evaluating a built-in family does not wait for Gymnasium.
_LAZY = {"Evaluator": "evaluator", "create_eval_envs": "envs", "jsons_to_df": "logs"}

__all__ = [
    "BadSample",
    "CVaR",
    "Clearance",
    "Evaluation",
    "Evaluator",
    "Property",
    "Quantile",
    "Threshold",
    "create_custom_property",
    "create_eval_envs",
    "create_predefined_property",
    "get_predefined_properties",
    "jsons_to_df",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
