"""A store of past trajectories. It keeps their edges only, since old log-probabilities must never be reused."""

import numpy as np

from rlbench.core.memory import require_memory
from rlbench.core.types import IntArray
from rlbench.dag.graph import Graph
from rlbench.dag.policies import Trajectories


class Replay:
    """Keeps the `newest` trajectories or those with the `best` rewards; draws `uniform`ly or by `reward`."""

    def __init__(self, graph: Graph, size: int, keep: str = "newest", draw: str = "uniform"):
        require_memory(size * (128 + 8 * graph.longest), f"a replay of {size:,} trajectories", "lower replay_size")
        self.graph, self.size, self.keep, self.by_reward = graph, size, keep, draw == "reward"
        self.trajectories: list[IntArray] = []
        self._log_rewards = np.empty(size)
        self._seen = 0

    def add(self, edges: IntArray) -> None:
        """Offer complete trajectories, given one after another."""
        offered = Trajectories(self.graph, edges)
        log_rewards = self.graph.log_rewards[offered.terminal_ranks]
        for trajectory, log_reward in zip(np.split(edges, offered.ends[:-1] + 1), log_rewards, strict=True):
            place = self._seen % self.size
            if self._seen >= self.size and self.keep == "best":
                place = int(self._log_rewards.argmin())
                if log_reward < self._log_rewards[place]:
                    continue
            self.trajectories[place : place + 1] = [trajectory.copy()]
            self._log_rewards[place] = log_reward
            self._seen += 1

    def draw(self, n: int, rng: np.random.Generator) -> IntArray:
        """The edges of `n` trajectories, drawn with replacement."""
        chances = None
        if self.by_reward:
            log_rewards = self._log_rewards[: len(self.trajectories)]
            chances = np.exp(log_rewards - log_rewards.max())
            chances /= chances.sum()
        return np.concatenate([self.trajectories[place] for place in rng.choice(len(self.trajectories), n, p=chances)])
