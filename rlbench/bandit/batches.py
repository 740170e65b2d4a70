"""Bandits whose rewards are seen only after a whole batch of pulls."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbench.bandit.environment import StochasticBanditEnv, check_arm
from rlbench.core.errors import ConfigError, suggest
from rlbench.core.types import IntArray

Schedule = str | int | Sequence[int] | Callable[[int], int]

MOST_PULLS = 10**15  # a float still counts them exactly

_NAMED: dict[str, Callable[[int], int]] = {
    "constant": lambda k: 10,
    "linear": lambda k: k + 1,
    "quadratic": lambda k: (k + 1) ** 2,
    "cubic": lambda k: (k + 1) ** 3,
    "exp": lambda k: 2**k,
    "surexp": lambda k: int(math.exp(k**1.5)),
    "doubleexp": lambda k: int(math.exp(2**k)),
    "abrupt": lambda k: 100 if k % 4 == 1 else (k + 1) ** 3,
    "exotic": lambda k: _NAMED[("linear", "exp", "constant", "cubic")[k % 4]](k),
}


@dataclass(frozen=True)
class Batches:
    """The size of each round: `sizes`, and `later` after them, unless a name or a function gives it."""

    sizes: tuple[int, ...] = ()
    later: int = 1
    rule: str | Callable[[int], int] | None = None

    @classmethod
    def parse(cls, schedule: "Schedule | Batches", n_arms: int) -> "Batches":
        if isinstance(schedule, Batches):
            return schedule
        if isinstance(schedule, str):
            name, _, horizon = schedule.partition(",")
            if name == "baba":
                with contextlib.suppress(ValueError):
                    if 1 <= float(horizon) <= MOST_PULLS:
                        return cls(baba_grid(n_arms, float(horizon)))
                raise ConfigError(f"the baba schedule needs its horizon, as in 'baba,5000', got {schedule!r}")
            if schedule not in _NAMED:
                raise ConfigError(f"there is no batch schedule {schedule!r}; {suggest(schedule, [*_NAMED, 'baba'])}")
            return cls(later=_NAMED[schedule](0)) if schedule == "constant" else cls(rule=schedule)
        if callable(schedule):
            return cls(rule=schedule)
        if not isinstance(schedule, Iterable):
            return cls(later=_checked_size(schedule, 0))
        if sizes := tuple(_checked_size(size, k) for k, size in enumerate(schedule)):
            return cls(sizes)
        raise ConfigError("a list of batch sizes needs at least one, as in [10, 100]")

    def __call__(self, k: int) -> int:
        if self.rule is None:
            return self.sizes[k] if k < len(self.sizes) else self.later
        try:
            return _checked_size((_NAMED[self.rule] if isinstance(self.rule, str) else self.rule)(k), k)
        except OverflowError:
            raise ConfigError(f"batch {k} is too large for a float; play fewer rounds") from None

    def plan(self, horizon: int) -> tuple[IntArray, int]:
        """The sizes that a budget of pulls reaches, the last one cut, and the size of any round after them."""
        sizes: list[int] = []
        left = horizon
        while left and (self.rule is not None or len(sizes) < len(self.sizes)):
            sizes.append(min(self(len(sizes)), left))
            left -= sizes[-1]
        return np.array(sizes, dtype=np.int64), min(self.later, horizon)

    def rounds(self, horizon: int) -> int:
        return int(self.round_of(np.array(horizon - 1), horizon)) + 1

    def round_of(self, pulls: IntArray, horizon: int) -> IntArray:
        """The rounds in which pulls fall, both counted from 0."""
        sizes, later = self.plan(horizon)
        return np.searchsorted(np.cumsum(sizes), pulls, side="right") + np.maximum(pulls - sizes.sum(), 0) // later


def _checked_size(size: Any, k: int) -> int:
    if isinstance(size, int | float | np.integer) and not isinstance(size, bool) and size >= 1 and size % 1 == 0:
        return int(size)
    raise ConfigError(f"a batch size must be a whole number of at least 1, got {size!r:.80} for batch {k}")


def baba_grid(n_arms: int, horizon: float) -> tuple[int, ...]:
    """The five batches of each epoch of BABA (Jin et al., 2021), up to the epoch that reaches the horizon."""

    def epoch(start: int, end: int) -> list[int]:
        bits = math.log2(end)
        first = [n_arms * math.ceil(bits / math.log2(bits)), round(bits**2), *[round(n_arms * bits**2)] * 2]
        return [*first, end - start - sum(first)]

    # An epoch's first four batches only grow with its end, so no end below their sum can hold them.
    end = 10
    while (rest := epoch(0, end)[-1]) <= 0:
        end += 1 - rest
    sizes = epoch(0, end)
    while end < horizon:
        start, end = end, max(math.ceil(end ** (1 + 1 / (1 + math.log2(math.log2(math.log2(end)))))), 2 * end)
        sizes += epoch(start, end)
    return tuple(sizes)


class BatchMAB(StochasticBanditEnv):
    """A bandit that is played in rounds.

    Args:
        mab: The arms.
        batchsize: A function of the round 0, 1, ...; a list, after which the size is 1; one size; or a name.
    """

    def __init__(self, mab: StochasticBanditEnv, batchsize: Schedule) -> None:
        self.mab, self.round = mab, 0
        self.batchsize = Batches.parse(batchsize, mab.number_arms)
        super().__init__(mab.plain_arms, f"B{mab.name}-batch-{self.batchsize(0)}")
        self.labels = mab.labels

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Reseed, and announce the size of the first batch."""
        super().reset(seed, options)
        self.round = 0
        return {"nextbatchsize": self.batchsize(0), "mean": 0}

    def step(self, action: Any) -> Any:
        """Pull the arms of one batch. Returns their rewards, the next size and the sum of their true means."""
        size = self.batchsize(self.round)
        if not hasattr(action, "__len__") or len(action) != size:
            got = len(action) if hasattr(action, "__len__") else f"{action!r:.80}"
            raise ConfigError(f"batch {self.round} takes a list of exactly {size} arms, got {got}")
        arms = [check_arm(arm, self.number_arms) for arm in action]
        rewards = list(map(super().step, arms))
        self.last, self.round = (arms, rewards), self.round + 1
        return rewards, {"nextbatchsize": self.batchsize(self.round), "mean": sum(map(self.expected_reward, arms))}
