"""Mean-field games: ten built-in ones, your own, and solvers for their Nash equilibria."""

from rlbench.mean_field.auto import AutoSolver
from rlbench.mean_field.definition import Successors
from rlbench.mean_field.environment import Environment, exploitability_score
from rlbench.mean_field.omi import OccupationMeasureInclusion
from rlbench.mean_field.omo import MFOMO
from rlbench.mean_field.solvers import (
    BoltzmannPolicyIteration,
    CustomUpdate,
    FictitiousPlay,
    FixedPoint,
    Iterate,
    MunchausenMirrorDescent,
    OnlineMirrorDescent,
    PriorDescent,
)
from rlbench.mean_field.solving import Solution

__all__ = [
    "MFOMO",
    "AutoSolver",
    "BoltzmannPolicyIteration",
    "CustomUpdate",
    "Environment",
    "FictitiousPlay",
    "FixedPoint",
    "Iterate",
    "MunchausenMirrorDescent",
    "OccupationMeasureInclusion",
    "OnlineMirrorDescent",
    "PriorDescent",
    "Solution",
    "Successors",
    "exploitability_score",
]
