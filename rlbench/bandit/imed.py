"""Indexed minimum empirical divergence (Honda and Takemura, 2015): pull the arm of least N·D(arm, best mean) + ln N."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rlbench.bandit.divergences import EXPONENTIAL, divergence, variance_at
from rlbench.bandit.draws import Record
from rlbench.bandit.jit import inlined
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.learner import Learner, next_in_turn, wins_tie
from rlbench.bandit.parametric import ParametricLearner, rescale
from rlbench.core.types import FloatArray

_ROUNDING = 1e-7  # room that the shortcuts leave for the rounding errors of an index


def least_index(cost: Any, state: Record, arms: Any) -> int:
    """Select the arm of least index while computing few of them.

    An index is convex in the best mean, so its tangent stays below it until the arm is pulled: an arm whose tangent
    lies above the least index so far is out. The tangents also say how long a winning leader must keep winning.
    """
    if arms[state.leader].pulls < state.until and arms[state.leader].mean > state.floor:
        return state.leader
    if state.unpulled:
        return next_in_turn(state, arms, 1)
    leader, best_mean, second_mean = 0, -math.inf, -math.inf
    for arm in range(state.n_arms):
        second_mean = max(second_mean, min(best_mean, arms[arm].mean))
        if arms[arm].mean > best_mean:
            leader, best_mean = arm, arms[arm].mean
    x = -1 / best_mean if state.reciprocal else best_mean
    chosen, least, runner_up = leader, math.log(arms[leader].pulls), math.inf
    for arm in range(state.n_arms):
        rival = arms[arm]
        if arm == leader:
            continue
        value = rival.level + rival.slope * (x - rival.anchor)
        if not value > least + _ROUNDING:
            if x != rival.anchor:
                value, rival.slope = cost(state, arms, arm, best_mean) if rival.mean < best_mean else (0.0, 0.0)
                rival.level, rival.anchor = value + math.log(rival.pulls), x
            value = rival.level
            if value < least or (value == least and wins_tie(state, arm, chosen)):
                chosen, least = arm, value
        runner_up = min(runner_up, value)
    state.leader, state.until = leader, 0.0
    if chosen == leader and runner_up > least + 4 * _ROUNDING:
        # The leader wins while ln N stays under a line halfway to the runner-up, and the others stay above it.
        line = min((least + runner_up) / 2, least + 1)
        floor = -math.inf
        for arm in range(state.n_arms):
            rival = arms[arm]
            if arm != leader and rival.slope > 0:
                floor = max(floor, rival.anchor - (rival.level - line) / rival.slope if rival.level < math.inf else x)
        state.floor = max(second_mean, -1 / floor if state.reciprocal else floor)
        state.until = math.exp(line - _ROUNDING)
    return chosen


@inlined
def forget_tangent(state: Record, arms: Any, arm: int) -> None:
    arms[arm].anchor = math.nan
    if arm != state.leader:
        state.until = 0.0


class DivergenceLearner(Learner):
    """Define `cost`, and a `learn` that calls `forget_tangent`."""

    # With `reciprocal` the tangents are drawn against −1/mean, in which the exponential divergence is convex.
    STATE: ClassVar = {"leader": int, "until": float, "floor": float, "reciprocal": bool}
    ARM: ClassVar = {"anchor": float, "level": float, "slope": float}

    @staticmethod
    def cost(state: Record, arms: Any, arm: int, best_mean: float) -> tuple[float, float]:
        """N·D for an arm below the best mean, and its slope in that mean."""
        raise NotImplementedError

    @classmethod
    def rule(cls) -> tuple[Callable[..., int], Callable[..., Any]]:
        return least_index, cls.cost

    def indices(self) -> FloatArray:
        """Each arm's index as it stands; −∞ for an unpulled arm."""
        state, arms = self.records
        own = arms[: state.n_arms]
        best = max((arm.mean for arm in own if arm.pulls), default=0.0)
        with np.errstate(divide="ignore"):
            costs = [
                self.cost(state, arms, a, best)[0] if arm.pulls and arm.mean < best else 0 for a, arm in enumerate(own)
            ]
            return costs + np.log([arm.pulls for arm in own])


class IMED(ParametricLearner, DivergenceLearner):
    """D is the divergence of the rewards' family."""

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        super().prepare(known, state, arms)
        state.reciprocal = state.kind == EXPONENTIAL

    @staticmethod
    def cost(state: Record, arms: Any, arm: int, best_mean: float) -> tuple[float, float]:
        evidence, mean = arms[arm].pulls * arms[arm].weight, arms[arm].mean
        slope = (best_mean - mean) / (1.0 if state.reciprocal else variance_at(state.kind, best_mean))
        return evidence * divergence(state.kind, mean, best_mean), evidence * slope

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        rescale(state, arms[arm])
        forget_tangent(state, arms, arm)
