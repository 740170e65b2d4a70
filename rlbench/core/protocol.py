"""What a family provides so that every task works on it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbench.core.episodes import Detail, Episodes, Measure
from rlbench.core.errors import NotApplicable
from rlbench.core.results import Progress, Result
from rlbench.core.search import Search
from rlbench.core.types import IntArray

if TYPE_CHECKING:
    import gymnasium
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Uniform:
    """The source of the policy that takes every valid action equally often."""


@dataclass(frozen=True)
class Estimation:
    """What `task=evaluate` asks of a logged table."""

    policy: Any
    baseline: Any | None
    properties: Sequence[str]  # empty: the family's defaults
    kappa: float


class Problem(ABC):
    """An environment as tasks see it. Building one is cheap and checks its settings; policies are opaque."""

    reward_bounds: tuple[float, float] = (-np.inf, np.inf)  # of one step
    length_bounds: tuple[float, float] = (1, np.inf)
    batch_size: int = 1024  # episodes a rollout; small enough to stay in memory and take well under a second
    sample_size: int = 100  # episodes that `task=sample` draws if the user names no number
    episode_limit: int = 100_000  # where `task=evaluate` ends if the user sets no limit
    logged: bool = False  # a table and no simulator: `estimate` stands in for `rollout`
    fit_metrics: Sequence[str] = ()
    estimate_metrics: Sequence[str] = ()
    notes: Sequence[str] = ()  # what the user should know of the environment, such as dropouts in a table

    @property
    @abstractmethod
    def signature(self) -> dict[str, Any]:
        """What a saved policy must match, as JSON; the first key is `family`."""

    @property
    def properties(self) -> Mapping[str, Measure]:
        """The family's own metrics. Without a default among them, `total_reward` is evaluated."""
        return {}

    def return_bounds(self, gamma: float) -> tuple[float, float]:
        """Bounds on the discounted sum of rewards, where they are tighter than reward and length bounds imply."""
        return -np.inf, np.inf

    @abstractmethod
    def policy(self, source: Any) -> Any:
        """Make the family's kind of policy from a `Uniform`, a `Saved` or a `UserObject`."""

    @abstractmethod
    def rollout(self, policy: Any, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        """Play the episodes with these consecutive ids.

        The outcome depends only on the arguments. The environment's noise and the policy's are separate streams,
        so two policies given the same ids and seed meet the same luck.
        """

    def episodes(self, policy: Any, seed: int, limit: int | None, detail: Detail) -> Iterator[Episodes]:
        """Yield episodes 0, 1, ... in batches, up to `limit`. Override it to keep simulators busy across batches."""
        for start in itertools.count(0, self.batch_size) if limit is None else range(0, limit, self.batch_size):
            stop = start + self.batch_size if limit is None else min(start + self.batch_size, limit)
            yield self.rollout(policy, np.arange(start, stop), seed, detail)

    def episode_seed(self, seed: int, episode: int) -> int | None:
        """The seed that replays one episode, where it has its own; a message about that episode names it."""
        return None

    def fit(self, seed: int, report: Progress) -> Result:
        """Learn a simulator, sampling the data first if there is no table."""
        raise NotApplicable("this environment has nothing to fit")

    def estimate(self, request: Estimation, seed: int, report: Progress) -> Result:
        """Evaluate from a logged table."""
        raise NotApplicable("this environment has no logged table")

    def plot(self, result: Result, figure: "Figure") -> None:
        """Draw the result of a solver, of `fit` or of `estimate`."""
        raise NotImplementedError

    def gym_env(self) -> "gymnasium.Env[Any, Any]":
        """The environment that `rlbench/<env>-v0` makes."""
        raise NotApplicable("this environment has no Gymnasium form; for a table, run task=fit and use its simulator")


class Solver(ABC):
    """A method with its settings."""

    @abstractmethod
    def metrics(self, problem: Any) -> Sequence[str]:
        """Name the rows that `solve` will give, or raise `NotApplicable`. Called before any work starts."""

    @abstractmethod
    def solve(self, problem: Any, seed: int, report: Progress) -> Result:
        """Return metrics, the policy to save and what `problem.plot` needs."""

    def search(self) -> Search | None:
        """What `task=tune` may vary and how it judges a run, or None if there is nothing to tune."""
        return None

    def policy(self, problem: Any, seed: int, report: Progress) -> tuple[Any, Result]:
        """The policy that `policy=solved` acts by, and the result whose policy and notes the run keeps."""
        result = self.solve(problem, seed, report)
        return problem.policy(result.policy), result
