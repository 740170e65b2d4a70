"""A graph as the tasks see it."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbench.core.episodes import Detail, Episodes, Measure, Step
from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.imports import UserObject
from rlbench.core.protocol import Problem, Uniform
from rlbench.core.results import Result
from rlbench.core.saved import Saved
from rlbench.core.streams import generator
from rlbench.core.types import Columns, FloatArray, IntArray
from rlbench.dag.exact import uniform_policy
from rlbench.dag.graph import STOP, Graph, graph_of, ranges
from rlbench.dag.policies import Sampler, Trajectories, plain_states, tabulate

if TYPE_CHECKING:
    import gymnasium
    from matplotlib.figure import Figure

ENDS_IN = "ends_in/"
MOST_ENDS_LISTED = 12
LARGEST_AVERAGED = 1e100  # intervals square the rewards and sum them


class Properties(Mapping[str, Measure]):
    """Holds `ends_in/<state>` for every terminating state, but lists and evaluates them by default only if few."""

    def __init__(self, graph: Graph):
        self._graph = graph
        rewards, log_rewards = graph.rewards, graph.log_rewards
        moderate = bool(1 / LARGEST_AVERAGED < rewards.max() < LARGEST_AVERAGED)
        self._listed = {
            "terminal_reward": Measure(lambda batch: batch.final_rewards, _bounds(rewards)),
            "log_reward": self._of_end(log_rewards, bounds=_bounds(log_rewards), default=not moderate),
            "length": Measure(lambda batch: batch.lengths.astype(float), _bounds(np.array([1, graph.longest]))),
            "in_mode": self._of_end(graph.modes() >= 0, bounds=(0, 1), binomial=True, default=False),
        }
        if not moderate:
            del self._listed["terminal_reward"]
        for state in graph.terminals[:MOST_ENDS_LISTED]:
            self._listed[f"{ENDS_IN}{graph.labels[state]}"] = self._ends_in(state)

    @staticmethod
    def _of_end(values: np.ndarray, **settings: Any) -> Measure:
        return Measure(lambda batch: values[batch.values["terminal_rank"].astype(int)].astype(float), **settings)

    def _ends_in(self, state: int) -> Measure:
        rank = np.searchsorted(self._graph.terminals, state)
        few = len(self._graph.terminals) <= MOST_ENDS_LISTED
        return Measure(lambda batch: (batch.values["terminal_rank"] == rank).astype(float), (0, 1), True, few)

    def __getitem__(self, name: str) -> Measure:
        if name not in self._listed and name.startswith(ENDS_IN):
            state = self._graph.index(name.removeprefix(ENDS_IN))
            if state is not None and self._graph.terminal_ranks[state] >= 0:
                return self._ends_in(state)
        return self._listed[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)


def _bounds(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


class DagProblem(Problem):
    """An episode is a trajectory, which earns the reward of its last state when it stops."""

    def __init__(self, environment: Any):
        self.graph = graph_of(environment)
        self.reward_bounds = (0.0, float(self.graph.rewards.max()))

    # Lazy, because finding the longest trajectory is a pass that solving does not need.
    @cached_property
    def length_bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return 1, self.graph.longest

    @cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        return min(max(2**19 // self.graph.longest, 1), 4096)

    @cached_property
    def episode_limit(self) -> int:  # type: ignore[override]
        return min(max(2 * 10**8 // self.graph.longest, 1000), 2_000_000)

    def return_bounds(self, gamma: float) -> tuple[float, float]:
        """Only the stop is rewarded, so these are much tighter than the bounds of a step times the length."""
        low, high = _bounds(self.graph.rewards)
        return (low if gamma == 1 else 0.0), high

    @property
    def signature(self) -> dict[str, Any]:
        return {"family": "dag", **self.graph.structure}

    @cached_property
    def properties(self) -> Mapping[str, Measure]:
        return Properties(self.graph)

    def policy(self, source: Any) -> Sampler:
        if isinstance(source, Uniform):
            return Sampler(self.graph, uniform_policy(self.graph))
        if isinstance(source, Saved):
            if "log_policy" not in source.arrays:
                raise ConfigError("the saved policy has no array log_policy; run task=solve again")
            return Sampler(self.graph, source.arrays["log_policy"])
        if not isinstance(source, UserObject):
            raise NotApplicable("a graph takes policy=uniform, solved, saved or python")
        if not callable(function := source.build(graph=self.graph)):
            raise ConfigError(f"{source.target} must be callable as policy(state, children)")
        return Sampler(self.graph, tabulate(self.graph, function))

    def rollout(self, policy: Sampler, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        drawn = policy.draw(len(ids), generator(seed, "policy", ids[0]))
        rewards = self.graph.rewards[drawn.terminal_ranks]
        return Episodes(
            ids=ids,
            lengths=drawn.lengths,
            returns={gamma: rewards * gamma ** (drawn.lengths - 1) for gamma in (1.0, *detail.gammas)},
            final_rewards=rewards,
            terminated=np.ones(len(ids), bool),
            truncated=np.zeros(len(ids), bool),
            values={"terminal_rank": drawn.terminal_ranks.astype(float)},
            trajectories=self._steps(drawn, rewards) if detail.trajectories else None,
            tables={"trajectories": self._table(drawn, ids, rewards)} if detail.tables else {},
        )

    @cached_property
    def _plain_states(self) -> list[Any]:
        return [*plain_states(self.graph), STOP]

    def _steps(self, drawn: Trajectories, rewards: FloatArray) -> Iterator[list[Step]]:
        """The action of a step is the child that it moves to, or -1."""
        plain = self._plain_states
        moves = zip(drawn.states.tolist(), self.graph.targets[drawn.edges].tolist(), strict=True)
        for length, reward in zip(drawn.lengths.tolist(), rewards.tolist(), strict=True):
            steps = []
            for state, child in itertools.islice(moves, length):
                stops = child == self.graph.sink
                steps.append(Step((plain[state], plain[child], reward if stops else 0.0, stops, False, {})))
                steps[-1].next_observation = plain[state if stops else child]
            yield steps

    def _table(self, drawn: Trajectories, ids: IntArray, rewards: FloatArray) -> Columns:
        states = self.graph.names(drawn.states)
        children = np.roll(states, -1).astype(object)
        children[drawn.ends] = None
        paid, log_rewards = np.zeros(len(states)), np.full(len(states), np.nan)
        paid[drawn.ends], log_rewards[drawn.ends] = rewards, self.graph.log_rewards[drawn.terminal_ranks]
        return {
            "episode": ids.repeat(drawn.lengths),
            "step": ranges(np.zeros_like(ids), drawn.lengths),
            "state": states,
            "next_state": children,
            "reward": paid,
            "log_reward": log_rewards,
            "terminated": ~np.isnan(log_rewards),
        }

    def plot(self, result: Result, figure: "Figure") -> None:
        from rlbench.dag.plot import draw

        draw(figure, self.graph, result.details)

    def gym_env(self) -> "gymnasium.Env[Any, Any]":
        from rlbench.dag.gym_env import DagEnv

        return DagEnv(self.graph)
