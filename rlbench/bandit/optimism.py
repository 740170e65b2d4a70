"""Learners that pull each arm once and then the arm with the highest index."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from rlbench.bandit.divergences import BERNOULLI, divergence, upper_bound, variance_at
from rlbench.bandit.draws import Record
from rlbench.bandit.jit import formula, inlined, is_ours
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.learner import Learner, next_in_turn, wins_tie
from rlbench.bandit.parametric import ParametricLearner, rescale
from rlbench.core.errors import ConfigError
from rlbench.core.search import Range
from rlbench.core.types import FloatArray, NonNegativeFloat, PositiveFloat, PositiveInt

_ROUNDING = 1e-12  # relative room that a shortcut leaves for the rounding errors of an index


def scan(index: Any, state: Record, arms: Any) -> int:
    """The plain rule: compute every index."""
    if state.unpulled:
        return next_in_turn(state, arms, 1)
    chosen, best = 0, -math.inf
    for arm in range(state.n_arms):
        value = index(state, arms[arm], state.t)
        if value > best or (value == best and wins_tie(state, arm, chosen)):
            chosen, best = arm, value
        elif math.isnan(value):
            raise ValueError("an index is NaN")
    return chosen


class IndexLearner(Learner):
    """Define the static method `index`; ties are broken at random."""

    @staticmethod
    def index(state: Record, arm: Record, t: int) -> float:
        """The index of a pulled arm after t pulls in all."""
        raise NotImplementedError

    @classmethod
    def rule(cls) -> tuple[Callable[..., int], Callable[..., Any]]:
        return scan, cls.index

    def indices(self) -> FloatArray:
        """Each arm's index as it stands; infinite for an unpulled arm."""
        state, arms = self.records
        return np.array([self.index(state, arm, state.t) if arm.pulls else math.inf for arm in arms])


@inlined
def search(index: Any, state: Record, arms: Any) -> int:
    """Select as `scan` does, when the index of a resting arm never falls as t grows.

    An arm's index at the end of a window of time is then a ceiling until the arm is pulled, and only the arms whose
    ceiling reaches the best index so far need computing. Leaves the highest ceiling of the others in `state.rival`.
    """
    expired = state.t > state.window_end
    if expired:
        state.window_end = state.t + int(state.window * math.sqrt(float(state.n_arms) * state.t))
    top, first, second = 0, -math.inf, -math.inf
    for arm in range(state.n_arms):
        if expired or arms[arm].ceiling == math.inf:
            ceiling = index(state, arms[arm], state.window_end)
            arms[arm].ceiling = ceiling + _ROUNDING * abs(ceiling)
        second = max(second, min(first, arms[arm].ceiling))
        if arms[arm].ceiling > first:
            top, first = arm, arms[arm].ceiling
    chosen, best = top, index(state, arms[top], state.t)
    for arm in range(state.n_arms if second >= best else 0):
        if arms[arm].ceiling >= best and arm != top:
            value = best if _alike(arms[arm], arms[chosen]) else index(state, arms[arm], state.t)
            if value > best or (value == best and wins_tie(state, arm, chosen)):
                chosen, best = arm, value
    state.current, state.rival = chosen, second if chosen == top else first
    return chosen


@inlined
def _alike(arm: Record, other: Record) -> bool:
    """Among thousands of arms most tie, and need no index of their own."""
    return arm.ceiling == other.ceiling and arm.pulls == other.pulls and arm.total == other.total


@inlined
def forget_ceiling(state: Record, arms: Any, arm: int) -> None:
    arms[arm].ceiling = math.inf
    if arm != state.current:
        state.rival = math.inf


def stay_or_search(index: Any, state: Record, arms: Any) -> int:
    if state.unpulled:
        return next_in_turn(state, arms, 1)
    if state.t <= state.window_end and index(state, arms[state.current], state.t) > state.rival:
        return state.current
    return search(index, state, arms)


class GrowingIndexLearner(IndexLearner):
    """For an index that never falls while its arm rests. Its `learn` must call `forget_ceiling`."""

    STATE: ClassVar = {"current": int, "rival": float, "window": float, "window_end": int}
    ARM: ClassVar = {"ceiling": float}
    WINDOW: ClassVar[float] = 0.04  # times √(Kt): longer windows cost fewer renewals and give looser ceilings

    def start(self, known: Knowledge) -> tuple[np.recarray, np.recarray]:
        state, arms = super().start(known)
        state.window = self.WINDOW
        return state, arms

    @classmethod
    def rule(cls) -> tuple[Callable[..., int], Callable[..., Any]]:
        # A subclass elsewhere may replace the index by one that falls, or `learn` by one that keeps a stale ceiling.
        trusted = is_ours(cls.index) and is_ours(cls.learn)
        return cls.shortcut if trusted else scan, cls.index

    shortcut = staticmethod(stay_or_search)

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        forget_ceiling(state, arms, arm)


@formula
def ucb_radius(c: float, width: float, t: int) -> float:
    return width * math.sqrt(c * math.log(t))


@formula
def ucb_spread(pulls: Any) -> float:
    return 1 / math.sqrt(pulls)


@formula
def ucb_index(mean: float, radius: float, spread: float) -> float:
    return mean + radius * spread


class WidthLearner(GrowingIndexLearner):
    """Its bonus scales with `width`: by default the rewards' range, or else their deviation but at least 1."""

    STATE: ClassVar = {"width": float}

    width: PositiveFloat | None = dataclasses.field(default=None, kw_only=True)

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        state.width = self.width or known.width


class UCB1(WidthLearner):
    """mean + width·√(c ln t / N) (Auer, Cesa-Bianchi and Fischer, 2002)."""

    SPACE: ClassVar = {"c": Range(0.01, 10, log=True)}

    c: NonNegativeFloat = 2.0

    @staticmethod
    def index(state: Record, arm: Record, t: int) -> float:
        return ucb_index(arm.mean, ucb_radius(state.c, state.width, t), ucb_spread(arm.pulls))


class UCBV(WidthLearner):
    """mean + √(2 variance ln t / N) + 3 width ln t / N (Audibert, Munos and Szepesvári, 2009)."""

    ARM: ClassVar = {"origin": float, "squares": float, "spread": float}

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        pulled = arms[arm]
        if pulled.pulls == 1 and abs(reward) > 100 * state.width:
            pulled.origin = reward  # far from 0, squares would lose the variance in rounding
        pulled.squares += (reward - pulled.origin) ** 2
        pulled.spread = max(pulled.squares / pulled.pulls - (pulled.mean - pulled.origin) ** 2, 0.0)
        forget_ceiling(state, arms, arm)

    @staticmethod
    def index(state: Record, arm: Record, t: int) -> float:
        level = math.log(t) / arm.pulls
        return arm.mean + math.sqrt(2 * arm.spread * level) + 3 * state.width * level


class MOSSAnytime(WidthLearner):
    """mean + width·√(max(0, ln(t / (K N))) / N) (Degenne and Perchet, 2016)."""

    STATE: ClassVar = {"horizon": int}

    @staticmethod
    def index(state: Record, arm: Record, t: int) -> float:
        share = (state.horizon or t) / (state.n_arms * arm.pulls)
        return arm.mean + state.width * math.sqrt(math.log(share) / arm.pulls) if share > 1 else arm.mean


class MOSS(MOSSAnytime):
    """The same with the horizon in place of t (Audibert and Bubeck, 2009). `reset(horizon)` may give it."""

    horizon: PositiveInt | None = None

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        super().prepare(known, state, arms)
        if not (self.horizon or known.horizon):
            raise ConfigError("MOSS needs the number of pulls: give horizon=T, call reset(T), or use MOSSAnytime")
        state.horizon = self.horizon or known.horizon


@inlined
def _exploration(state: Record, arm: Record, t: int) -> float:
    """The divergence that KL-UCB allows an arm."""
    level = math.log(t / arm.pulls if state.plus else t)
    if state.c:
        level += state.c * math.log(max(1.0, level))
    return level / (arm.pulls * arm.weight)


class KLUCB(ParametricLearner, GrowingIndexLearner):
    """The largest q with N·kl(mean, q) ≤ ln t + c ln ln t (Garivier and Cappé, 2011)."""

    STATE: ClassVar = {"plus": bool, "level": float}
    WINDOW: ClassVar[float] = 0.2
    SPACE: ClassVar = {"c": Range(0, 3)}

    c: NonNegativeFloat = 0.0

    @staticmethod
    def index(state: Record, arm: Record, t: int) -> float:
        return upper_bound(state.kind, arm.mean, _exploration(state, arm, t))

    @staticmethod
    def shortcut(index: Any, state: Record, arms: Any) -> int:
        """The current arm beats a ceiling M if kl(mean, M) is within its allowance, which needs no root."""
        if state.unpulled:
            return next_in_turn(state, arms, 1)
        arm, rival = arms[state.current], state.rival
        if state.t <= state.window_end and rival < (1.0 if state.kind == BERNOULLI else math.inf):
            # kl ≤ gap² / (2·least variance between the two), and `level` ≤ ln t: this test takes no logarithm.
            gap = rival - arm.mean
            variance = min(variance_at(state.kind, arm.mean), variance_at(state.kind, rival))
            if gap < 0 or gap * gap * arm.pulls * arm.weight < 2 * variance * state.level:
                return state.current
            if divergence(state.kind, arm.mean, rival) < _exploration(state, arm, state.t) * (1 - 1e-9):
                return state.current
        state.level = 0.0 if state.plus else math.log(state.t) * (1 - 1e-9)
        return search(index, state, arms)

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        rescale(state, arms[arm])
        forget_ceiling(state, arms, arm)


class KLUCBPlus(KLUCB):
    """KL-UCB with t/N in place of t."""

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        super().prepare(known, state, arms)
        state.plus = True
