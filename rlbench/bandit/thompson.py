"""Thompson sampling, which skips the draws that cannot win.

Fix a level z that the winning draw nearly always exceeds. Every posterior here is log-concave, so above z its density
f lies under f(z)·exp(−λ(x − z)), where λ = −(ln f)′(z). If that envelope has a small mass q, the arm *sleeps*: only
with probability q does it propose z + Exp(λ), accepted with probability f/envelope. This is exactly its law above z.
When no draw exceeds z, the sleepers draw conditioned on lying below it. The winner has the law of the plain rule.
"""

import math
from typing import Any, ClassVar

from rlbench.bandit.divergences import BERNOULLI, END, GAUSSIAN, POISSON
from rlbench.bandit.draws import Record, exponential, gamma, normal, uniform
from rlbench.bandit.jit import formula, inlined
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.learner import next_in_turn
from rlbench.bandit.parametric import ParametricLearner

_DROWSY = 0.25  # the largest q of a sleeper
_DRAWS_PER_PLAN = 40  # times K: planning costs about as much as five draws of each arm


@inlined
def _draw(state: Record, arm: Record) -> float:
    """A score that orders the arms as a posterior draw of the mean does."""
    if state.kind == GAUSSIAN:
        return arm.a + normal(state) / math.sqrt(arm.b)
    x = gamma(state, arm.a)
    if state.kind == BERNOULLI:
        return x / (x + gamma(state, arm.b))
    return x / arm.b  # the exponential family's score is minus the rate, so its b is negative


@formula
def _log_density(kind: int, a: float, b: float, x: float) -> float:
    """Of a score, up to `_log_normaliser`."""
    if kind == GAUSSIAN:
        return -b * (x - a) * (x - a) / 2
    if kind == BERNOULLI:
        return (a - 1) * math.log(x) + (b - 1) * math.log1p(-x) if 0 < x < 1 else -math.inf
    return (a - 1) * math.log(b * x) - b * x if b * x > 0 else -math.inf


@formula
def _log_normaliser(kind: int, a: float, b: float) -> float:
    if kind == GAUSSIAN:
        return math.log(b / (2 * math.pi)) / 2
    if kind == BERNOULLI:
        return math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    return math.log(abs(b)) - math.lgamma(a)


@formula
def _decay(kind: int, a: float, b: float, x: float) -> float:
    """Minus the slope of the log-density."""
    if kind == GAUSSIAN:
        return b * (x - a)
    return ((b - 1) / (1 - x) if kind == BERNOULLI else b) - (a - 1) / x


@inlined
def _plan(state: Record, arms: Any) -> None:
    """Take as z the lowest winning draw since the last plan, and decide who sleeps."""
    z = state.level = state.lowest
    state.lowest, state.budget, state.awake = math.inf, _DRAWS_PER_PLAN * state.n_arms, END
    rate = 0.0
    for index in range(state.n_arms):
        arm = arms[index]
        arm.decay = _decay(state.kind, arm.a, arm.b, z)
        arm.asleep = False
        if arm.decay > 0:
            if math.isnan(arm.normaliser):
                arm.normaliser = _log_normaliser(state.kind, arm.a, arm.b)
            arm.height = _log_density(state.kind, arm.a, arm.b, z)
            mass = math.exp(arm.height + arm.normaliser) / arm.decay
            if mass < _DROWSY and arm.height > -math.inf:
                arm.asleep = True
                rate -= math.log1p(-mass)
        if not arm.asleep:
            arm.following, state.awake = state.awake, index
        arm.rate = rate
    state.clock = exponential(state)


@inlined
def _sleeper_at(arms: Any, n_arms: int, position: float) -> int:
    """The first arm whose cumulative rate exceeds `position`."""
    low, size = 0, n_arms
    while size > 1:
        half = size // 2
        low += half * (arms[low + half - 1].rate <= position)
        size -= half
    return low


@inlined
def _offer(state: Record, arm: int, score: float) -> None:
    state.budget -= 1
    if score > state.best:
        state.chosen, state.best = arm, score


@inlined
def _wake_sleepers(state: Record, arms: Any) -> None:
    """Sleepers wake at the points of one Poisson process, in which each holds a stretch of length −ln(1 − q)."""
    while state.clock < arms[state.n_arms - 1].rate:
        index = _sleeper_at(arms, state.n_arms, state.clock)
        arm = arms[index]
        state.clock = arm.rate + exponential(state)
        if arm.asleep:
            excess = exponential(state)
            score = state.level + excess / arm.decay
            if score > state.best:
                shortfall = arm.height - excess - _log_density(state.kind, arm.a, arm.b, score)
                _offer(state, index, score if exponential(state) > shortfall else -math.inf)
    state.clock -= arms[state.n_arms - 1].rate


@inlined
def _draw_sleepers_below(state: Record, arms: Any) -> None:
    state.budget -= 8 * state.n_arms  # a few such misses mean that z is too high
    for index in range(state.n_arms):
        if arms[index].asleep:
            score = math.inf
            while score > state.level:
                score = _draw(state, arms[index])
            _offer(state, index, score)


class Thompson(ParametricLearner):
    """Pull the arm whose posterior draw of the mean is highest (Thompson, 1933).

    Bounded rewards have a uniform prior and are rounded at random to the ends of their range (Agrawal and Goyal,
    2012). The other families pull each arm once and have flat priors; the exponential has Jeffreys's.
    """

    STATE: ClassVar = {
        **dict.fromkeys(("level", "lowest", "clock", "best"), float),
        **dict.fromkeys(("budget", "awake", "chosen"), int),
    }
    ARM: ClassVar = {
        **dict.fromkeys(("a", "b", "normaliser", "height", "decay", "rate"), float),
        **dict.fromkeys(("asleep", "following"), int),
    }

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        super().prepare(known, state, arms)
        state.lowest = math.nan  # no arm sleeps under the first plan
        arms.a, arms.b = 1.0, 1.0

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        pulled = arms[arm]
        if state.kind == BERNOULLI:
            successes = (reward - state.low) * pulled.weight / (state.high - state.low)
            if successes != math.floor(successes):
                successes = min(math.floor(successes + uniform(state)), pulled.weight)
            pulled.a += successes
            pulled.b += pulled.weight - successes
        elif state.kind == GAUSSIAN:
            pulled.a, pulled.b = pulled.mean, pulled.pulls * pulled.weight
        elif state.kind == POISSON:
            pulled.a, pulled.b = 1 + pulled.total, pulled.pulls
        else:
            pulled.a, pulled.b = pulled.pulls, -pulled.total
        pulled.normaliser = math.nan
        if pulled.asleep:
            pulled.asleep, pulled.following, state.awake = False, state.awake, arm

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        if state.unpulled and state.kind != BERNOULLI:
            return next_in_turn(state, arms, 1)
        if state.budget <= 0:
            _plan(state, arms)
        state.best, arm = -math.inf, state.awake
        while arm != END:
            _offer(state, arm, _draw(state, arms[arm]))
            arm = arms[arm].following
        _wake_sleepers(state, arms)
        if state.best <= state.level:
            _draw_sleepers_below(state, arms)
        state.lowest = min(state.lowest, state.best)
        return state.chosen
