"""The outcome of replicates."""

from dataclasses import dataclass, fields

import numpy as np

from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray, IntArray


def checkpoints(horizon: int, count: int = 100) -> IntArray:
    """Times up to the horizon that suit a linear axis and a logarithmic one: `count` of each kind."""
    times = np.concatenate([np.linspace(0, horizon, count + 1)[1:], np.geomspace(1, horizon, count)])
    return np.unique(np.round(times).clip(1, horizon).astype(np.int64))


@dataclass(frozen=True)
class Runs:
    """One row for each replicate.

    Attributes:
        times: (checkpoints,) numbers of pulls, the last being the horizon.
        regret: (replicates, checkpoints) pseudo-regret, the sum of the gaps of the arms pulled so far.
        pulls: (replicates, arms) pulls at the horizon.
        paid: (replicates, 2) the total reward and the last one.
        arms, rewards: (replicates, logged) the first pulls, if they were asked for.
    """

    times: IntArray
    regret: FloatArray
    pulls: IntArray
    paid: FloatArray
    arms: IntArray
    rewards: FloatArray

    @classmethod
    def empty(cls, replicates: int, n_arms: int, times: IntArray, logged: int) -> "Runs":
        require_memory(
            8.0 * replicates * (3 * len(times) + 2 * n_arms + 2 * logged),  # with the copies that summaries make
            f"{replicates} replicates of {n_arms} arms" + (f" with a log of {logged} pulls" if logged else ""),
            "lower the number of replicates" + (" or the horizon" if logged else ""),
        )
        widths = [(len(times), float), (n_arms, int), (2, float), (logged, int), (logged, float)]
        return cls(times, *(np.zeros((replicates, width), kind) for width, kind in widths))

    def __len__(self) -> int:
        return len(self.regret)

    def __getitem__(self, rows: slice) -> "Runs":
        return Runs(self.times, *(getattr(self, field.name)[rows] for field in fields(self)[1:]))

    @property
    def final_regret(self) -> FloatArray:
        return self.regret[:, -1]

    @property
    def total_reward(self) -> FloatArray:
        return self.paid[:, 0]
