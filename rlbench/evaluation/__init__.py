"""Monte-Carlo evaluation of policies, with intervals that state their guarantee and keep it."""

from rlbench.evaluation.combined import Threshold
from rlbench.evaluation.envs import create_eval_envs
from rlbench.evaluation.evaluator import Evaluator
from rlbench.evaluation.logs import jsons_to_df
from rlbench.evaluation.loop import Clearance, Evaluation
from rlbench.evaluation.predefined import create_predefined_property, get_predefined_properties
from rlbench.evaluation.properties import Property, create_custom_property
from rlbench.evaluation.samples import BadSample
from rlbench.evaluation.tails import CVaR, Quantile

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
