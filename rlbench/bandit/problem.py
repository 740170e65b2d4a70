"""A bandit as the tasks see it: one episode is the whole run of a fresh learner."""

import copy
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbench.bandit import fitting, plots
from rlbench.bandit.arms import Empirical
from rlbench.bandit.batches import Batches
from rlbench.bandit.environment import GymBandit, StochasticBanditEnv
from rlbench.bandit.learner import Learner
from rlbench.bandit.players import make
from rlbench.bandit.runs import Runs
from rlbench.bandit.simple import Random
from rlbench.bandit.simulation import Horizon, affordable_replicates, play
from rlbench.bandit.summary import lai_robbins, optimal_share
from rlbench.core.episodes import Detail, Episodes, Measure
from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.imports import UserObject
from rlbench.core.memory import require_memory
from rlbench.core.protocol import Problem, Uniform
from rlbench.core.results import Progress, Result
from rlbench.core.saved import Saved
from rlbench.core.types import Columns, IntArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PULLS_PER_ROLLOUT = 2_000_000
_PULLS_LOGGED_AT_ONCE = 200_000
_BYTES_PER_LOGGED_PULL = 80.0  # its row, and the copies made on the way to the file


def save_learner(learner: Any) -> Saved:
    """A learner starts each run afresh, so its name and settings are all that there is to keep."""
    if isinstance(learner, UserObject):
        return Saved({}, {"target": learner.target, "kwargs": learner.kwargs})
    return Saved({}, {"learner": type(learner).__name__, "settings": learner.settings})


def load_learner(saved: Saved) -> Learner:
    import rlbench.bandit

    # A file never chooses what gets imported.
    found = vars(rlbench.bandit).get(saved.settings.get("learner", ""))
    if not (isinstance(found, type) and issubclass(found, Learner)):
        target = saved.settings.get("target", "module.name")
        raise NotApplicable(f"that run's learner is your own code; name it with policy=python policy.target={target}")
    return found(**saved.settings["settings"])


class BanditProblem(Problem):
    """A bandit with a budget of T pulls, which cuts the last batch."""

    def __init__(self, env: StochasticBanditEnv, T: Horizon = 1000, batches: Any = None) -> None:
        if not isinstance(env, StochasticBanditEnv):
            raise ConfigError(f"a bandit must be a StochasticBanditEnv or a list of arms, got a {type(env).__name__}")
        self.env, self.T = env, T
        self.known = dataclasses.replace(env.knowledge, horizon=T)
        batches = getattr(env, "batchsize", None) if batches is None else batches
        try:
            self.batches = (
                None
                if batches is None
                else Batches.parse(f"baba,{T}" if batches == "baba" else batches, env.number_arms)
            )
        except ConfigError as error:
            raise ConfigError(f"env.batches: {error}") from None
        if self.batches and self.batches(0) > T:
            raise ConfigError(
                f"env.batches: the first batch of {self.batches(0):.6g} pulls exceeds env.T={T}, so no reward would "
                "ever be seen; lower it or raise env.T"
            )
        self.reward_bounds, self.length_bounds = self.known.bounds or Problem.reward_bounds, (T, T)
        self.most_regret = T * float(env.gaps.max()) * (1 + 1e-12)  # with room for the rounding of a sum
        self.batch_size = min(max(_PULLS_PER_ROLLOUT // (T + env.number_arms), 8), 1024)
        self.sample_size = min(max(100_000 // T, 1), 100)
        self.episode_limit = 20_000
        if env.number_arms >= T:
            self.notes = [f"env.T={T} is too short to try all {env.number_arms:,} arms and then use what they paid."]
        self.fit_metrics = fitting.metric_names(env.labels)

    @functools.cached_property
    def lai_robbins(self) -> float:
        return lai_robbins(self.env)

    @property
    def signature(self) -> dict[str, Any]:
        return dict(fitting.SIGNATURE)

    @property
    def properties(self) -> Mapping[str, Measure]:
        return {
            "regret": Measure(lambda episodes: episodes.values["regret"], (0.0, self.most_regret or 1.0)),
            "optimal_share": Measure(lambda episodes: episodes.values["optimal_share"], (0.0, 1.0), default=False),
        }

    def policy(self, source: Any) -> Any:
        source = Random() if isinstance(source, Uniform) else source
        if not isinstance(source, Saved | UserObject | Learner):
            raise NotApplicable("a bandit's policy is a learner; use policy=solved, saved, python or uniform")
        learner = load_learner(source) if isinstance(source, Saved) else source
        if isinstance(example := make(learner, self.env, self.T, 0), Learner):
            example.check(self.known)
        # The slowest learner of an evaluation sets its length.
        self.episode_limit = min(self.episode_limit, affordable_replicates(example, self.env, self.T))
        return learner

    def episodes(self, policy: Any, seed: int, limit: int | None, detail: Detail) -> Iterator[Episodes]:
        if detail.tables:
            require_memory(_BYTES_PER_LOGGED_PULL * self.T, f"a log of {self.T:,} pulls a run", "lower env.T")
        size = min(self.batch_size, max(_PULLS_LOGGED_AT_ONCE // max(self._logged(detail), 1), 1))
        if not isinstance(policy, Learner):  # perhaps plain Python, and a time limit is tested between batches
            size = max(size // 16, 1)
        sized = copy.copy(self)
        sized.batch_size = size
        return Problem.episodes(sized, policy, seed, limit, detail)

    def _logged(self, detail: Detail) -> int:
        """How many of an episode's pulls must be kept. A discounted sum needs only those that still weigh."""
        if detail.tables or detail.trajectories:
            return self.T
        reach = (math.log(1e-18) / math.log(gamma) if 0 < gamma < 1 else gamma * self.T for gamma in detail.gammas)
        return min(self.T, max((math.ceil(pulls) + 1 for pulls in reach), default=0))

    def rollout(self, policy: Any, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        runs = Runs.empty(len(ids), self.env.number_arms, np.array([self.T]), self._logged(detail))
        for _ in play(self.env, policy, self.batches, runs, int(ids[0]), seed):
            pass
        logged = runs if runs.arms.size else dataclasses.replace(runs, rewards=runs.paid[:, 1:])
        episodes = Episodes.from_arrays(
            ids,
            np.zeros((len(ids), runs.arms.shape[1] + 1), int),
            logged.arms,
            logged.rewards,
            detail,
            terminated=False,
            values={"regret": runs.final_regret, "optimal_share": optimal_share(self.env, runs)},
            tables={"trajectories": self._rows(ids, runs)} if detail.tables else None,
        )
        returns = {**episodes.returns, 1.0: runs.total_reward}
        return dataclasses.replace(
            episodes, lengths=np.full(len(ids), self.T), returns=returns, final_rewards=runs.paid[:, 1]
        )

    def _rows(self, ids: IntArray, runs: Runs) -> Columns:
        rows = {"episode": np.repeat(ids, self.T), "t": np.tile(np.arange(self.T), len(ids))}
        if self.batches:
            rows["round"] = np.tile(self.batches.round_of(np.arange(self.T), self.T), len(ids))
        numbered = self.env.labels == list(map(str, range(self.env.number_arms)))
        arms = runs.arms.ravel() if numbered else np.array(self.env.labels, dtype=object)[runs.arms.ravel()]
        return rows | {"arm": arms, "reward": runs.rewards.ravel()}

    def fit(self, seed: int, report: Progress) -> Result:
        """Fit the log, or else T draws of each arm (fewer if that would exceed a million in all)."""
        laws = self.env.plain_arms
        if all(isinstance(law, Empirical) for law in laws):
            return fitting.fit(laws, self.env.labels, independent=False)
        env, draws = StochasticBanditEnv(laws, self.env.name), min(self.T, max(10**6 // len(laws), 100))
        env.reset(seed)
        observed = [Empirical([env.step(arm) for _ in range(draws)]) for arm in range(len(laws))]
        return fitting.fit(observed, self.env.labels, independent=True)

    def plot(self, result: Result, figure: "Figure") -> None:
        (plots.plot_fit if result.simulator else plots.plot_regret)(result, figure)

    def gym_env(self) -> GymBandit:
        if self.batches:
            raise NotApplicable("the Gymnasium form shows each reward at once; leave out batches, or use BatchMAB")
        return GymBandit(self.env, self.T)


def from_user(target: str, kwargs: dict[str, Any] | None = None) -> StochasticBanditEnv:
    """A user's environment or list of arms, or the factory of one."""
    source = UserObject(target, kwargs or {})
    built = source.call() if callable(source.resolve()) else source.build()
    return StochasticBanditEnv(built, target) if isinstance(built, list | tuple) else built
