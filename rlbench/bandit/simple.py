"""Learners that explore by a fixed schedule or by chance, and the two baselines."""

import math
from typing import Any, ClassVar

from rlbench.bandit.draws import Record, uniform
from rlbench.bandit.jit import inlined
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.learner import Learner, next_in_turn, wins_tie
from rlbench.core.errors import ConfigError
from rlbench.core.search import Range
from rlbench.core.types import PositiveFloat, PositiveInt, Probability


@inlined
def _any_arm(state: Record) -> int:
    return int(uniform(state) * state.n_arms)


@inlined
def _greedy(state: Record, arms: Any) -> int:
    """Find the best mean, and leave the next best in `state.rival`."""
    chosen, state.rival = 0, -math.inf
    for arm in range(1, state.n_arms):
        value, best = arms[arm].mean, arms[chosen].mean
        state.rival = max(state.rival, min(value, best))
        if value > best or (value == best and wins_tie(state, arm, chosen)):
            chosen = arm
    state.leader = chosen
    return chosen


class _Greedy(Learner):
    """Explore with probability epsilon + decay/(t + 1). No mean but the leader's exceeds `rival`."""

    STATE: ClassVar = {"leader": int, "rival": float, "epsilon": float, "decay": float}

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        if state.unpulled:
            return next_in_turn(state, arms, 1)
        if uniform(state) < state.epsilon + state.decay / (state.t + 1):
            return _any_arm(state)
        return state.leader if arms[state.leader].mean > state.rival else _greedy(state, arms)

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        if arm != state.leader:
            state.rival = max(state.rival, arms[arm].mean)


class EpsilonGreedy(_Greedy):
    """After one pull of each arm: with probability epsilon any arm, otherwise the best mean."""

    SPACE: ClassVar = {"epsilon": Range(1e-4, 1, log=True)}

    epsilon: Probability = 0.1


class DecayingEpsilonGreedy(_Greedy):
    """The same with epsilon = min(1, cK / (d²(t + 1))), where d is at most the least gap (Auer et al., 2002)."""

    SPACE: ClassVar = {"c": Range(1e-3, 10, log=True)}  # only c/d² matters

    c: PositiveFloat = 0.15
    d: PositiveFloat = 0.1

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        state.decay = self.c * known.n_arms / self.d / self.d


class ExploreThenCommit(Learner):
    """Pull the arms in turn `pulls_per_arm` times, then the best of them for ever."""

    STATE: ClassVar = {"leader": int, "rival": float, "explored": int, "committed": bool}
    SPACE: ClassVar = {"pulls_per_arm": Range(1, 10_000, log=True, step=1)}

    pulls_per_arm: PositiveInt = 50

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        if state.committed:
            return state.leader
        if state.explored < state.n_arms:
            return next_in_turn(state, arms, state.pulls_per_arm)
        state.committed = True
        return _greedy(state, arms)

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        state.explored += arms[arm].pulls == state.pulls_per_arm


class EXP3(Learner):
    """Exponential weights on importance-weighted losses, at rate √(ln K / (K(t + 1))) (Bubeck and Cesa-Bianchi, 2012).

    Rewards are rescaled from `bounds`, by default the environment's.
    """

    STATE: ClassVar = {"weighed_at": int, "weight": float}
    ARM: ClassVar = {"loss": float, "weight": float}

    bounds: tuple[float, float] | None = None

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        state.low, state.high = known.range_for(str(self.name), self.bounds)
        state.weight, arms.weight = known.n_arms, 1.0

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        if state.weighed_at != state.t:
            rate = math.sqrt(math.log(state.n_arms) / (state.n_arms * (state.t + 1.0)))
            least, total = math.inf, 0.0
            for arm in range(state.n_arms):
                least = min(least, arms[arm].loss)
            for arm in range(state.n_arms):
                arms[arm].weight = math.exp(rate * (least - arms[arm].loss))
                total += arms[arm].weight
            state.weighed_at, state.weight = state.t, total
        position, total = uniform(state) * state.weight, 0.0
        for arm in range(state.n_arms - 1):
            total += arms[arm].weight
            if position < total:
                return arm
        return state.n_arms - 1

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        if reward < state.high:
            arms[arm].loss += (state.high - reward) / (state.high - state.low) * state.weight / arms[arm].weight


class Oracle(Learner):
    """Always the best arm."""

    STATE: ClassVar = {"best": int}

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        if known.optimal_arm is None:
            raise ConfigError("the oracle needs the environment, not the number of arms: Oracle(env)")
        state.best = known.optimal_arm

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        return state.best


class Random(Learner):
    """Every arm equally often."""

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        return _any_arm(state)
