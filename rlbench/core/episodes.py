"""Batches of independent episodes, in the one form that evaluating and sampling read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from rlbench.core.types import BoolArray, Columns, FloatArray, IntArray


@dataclass(frozen=True)
class Detail:
    """What to record besides each episode's length, total reward and last step; the rest need not be computed."""

    gammas: tuple[float, ...] = ()  # discounts, other than 1, to sum rewards with
    measures: frozenset[str] = frozenset()  # names from `Problem.properties` that will be read
    trajectories: bool = False  # lists of steps, for a user's check_fn
    tables: bool = False  # rows for trajectories.csv


class Step(tuple[Any, Any, float, bool, bool, Mapping[str, Any]]):
    """`(observation, action, reward, terminated, truncated, info)`; the action was chosen from that observation."""

    next_observation: Any = None

    obs = observation = state = property(itemgetter(0))
    action = property(itemgetter(1))
    reward = property(itemgetter(2))
    terminated = property(itemgetter(3))
    truncated = property(itemgetter(4))
    info = property(itemgetter(5))


@dataclass(frozen=True)
class Episodes:
    """Independent units in the order of their ids. Each array has one entry per unit."""

    ids: IntArray
    lengths: IntArray
    returns: Mapping[float, FloatArray]  # by discount; 1.0 is always there
    final_rewards: FloatArray
    terminated: BoolArray
    truncated: BoolArray
    values: Mapping[str, FloatArray] = field(default_factory=dict)  # the family's own numbers
    trajectories: Iterable[Sequence[Step]] | None = None  # may be lazy, so read it once
    tables: Mapping[str, Columns] = field(default_factory=dict)  # by file stem: "trajectories", "worlds"

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_arrays(
        cls,
        ids: IntArray,
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: FloatArray,
        detail: Detail,
        *,
        terminated: bool | BoolArray,
        lengths: IntArray | None = None,
        values: Mapping[str, FloatArray] | None = None,
        tables: Mapping[str, Columns] | None = None,
    ) -> "Episodes":
        """Summarise padded arrays: observations (n, T or T + 1, ...), actions (n, T, ...), rewards (n, T).

        Rewards past an episode's length must be 0. An episode that did not terminate was truncated.
        """
        n, horizon = rewards.shape
        lengths = np.full(n, horizon) if lengths is None else lengths
        ended = np.broadcast_to(terminated, n)
        return cls(
            ids=ids,
            lengths=lengths,
            returns={gamma: (rewards * gamma ** np.arange(horizon)).sum(axis=1) for gamma in (1.0, *detail.gammas)},
            final_rewards=rewards[np.arange(n), lengths - 1],
            terminated=ended,
            truncated=~ended,
            values=values or {},
            trajectories=_trajectories(observations, actions, rewards, lengths, ended) if detail.trajectories else None,
            tables=tables or {},
        )


def _trajectories(
    observations: np.ndarray, actions: np.ndarray, rewards: FloatArray, lengths: IntArray, terminated: BoolArray
) -> Iterator[list[Step]]:
    for seen, chosen, paid, length, ended in zip(observations, actions, rewards, lengths, terminated, strict=True):
        steps = []
        for t in range(length):
            last = t == length - 1
            step = Step((seen[t], chosen[t], float(paid[t]), bool(last and ended), bool(last and not ended), {}))
            step.next_observation = seen[t + 1] if t + 1 < len(seen) else None
            steps.append(step)
        yield steps


@dataclass(frozen=True)
class Measure:
    """A family's own property: a number per episode whose mean is wanted.

    A function may return (n, k) numbers; the property is then the largest of the k means.
    Declare bounds wherever they are known: they buy an interval that holds at any stopping time.
    """

    function: Callable[[Episodes], FloatArray]
    bounds: tuple[float, float] = (-np.inf, np.inf)
    binomial: bool = False
    default: bool = True  # evaluated when the user names no property
    fineness: float = 1.0  # epsilon=auto asks for this much less of the deviation, for a mean that is small beside it
