"""`task=solve` for a learner: run replicates and report their regret."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbench.bandit import summary
from rlbench.bandit.learner import Learner
from rlbench.bandit.optimism import WidthLearner
from rlbench.bandit.players import make
from rlbench.bandit.problem import BanditProblem, save_learner
from rlbench.bandit.runs import Runs, checkpoints
from rlbench.bandit.simulation import affordable_replicates, compiles, play
from rlbench.core.errors import ConfigError
from rlbench.core.protocol import Solver
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.search import Search, Statistic
from rlbench.core.types import Columns, PositiveInt

_ROUND_COUNTS = (1000, 500, 200, 100, 50, 20, 10)


@dataclass(frozen=True)
class BanditSolver(Solver):
    """A `Learner`, or a user's object by its import path. Without `replicates`, their number suits the work."""

    learner: Any
    replicates: PositiveInt | None = None

    def __post_init__(self) -> None:
        if isinstance(self.learner, Learner) and (self.learner.arms, self.learner.seed) != (None, None):
            raise ConfigError("a learner takes its arms from env= and its seed from seed=; set those instead")

    def metrics(self, problem: BanditProblem) -> Sequence[str]:
        problem.policy(self.learner)
        labels = problem.env.labels
        return [
            "regret",
            "regret_se",
            *(f"regret_{name}" for name in summary.QUANTILES),
            "optimal_share",
            *(f"pulls/{label}" for label in labels if len(labels) <= summary.MOST_ARMS_LISTED),
            *(["rounds"] if problem.batches else []),
            *(["lai_robbins"] if not math.isnan(problem.lai_robbins) else []),
        ]

    def policy(self, problem: BanditProblem, seed: int, report: Progress) -> tuple[Any, Result]:
        return problem.policy(self.learner), Result({}, save_learner(self.learner), notes=self._notes(problem))

    def search(self) -> Search:
        return Search(getattr(self.learner, "SPACE", {}), {"regret": Statistic("regret")})

    def solve(self, problem: BanditProblem, seed: int, report: Progress) -> Result:
        runs, done = Runs.empty(self._replicates(problem), problem.env.number_arms, checkpoints(problem.T), 0), 0
        report.start("replicates", len(runs))
        report.keep(lambda: self._result(problem, runs[:done]))
        for done in play(problem.env, self.learner, problem.batches, runs, 0, seed):
            report.advance(done)
        result = self._result(problem, runs)
        if self.replicates is None and len(runs) < _ROUND_COUNTS[0]:
            result.notes.append(f"Runs are slow here, so there are {len(runs)}; solver.replicates asks for more.")
        curve = result.tables["regret"]
        report.start("regret", problem.T)
        for row, t in enumerate(runs.times.tolist()):
            report.log(t, {name: curve[name][row] for name in ("regret", "regret_low", "regret_high")})
        return result

    def _replicates(self, problem: BanditProblem) -> int:
        if self.replicates:
            return self.replicates
        example = make(self.learner, problem.env, problem.T, 0)
        most = affordable_replicates(example, problem.env, problem.T)
        most = most if compiles(example, problem.env) else min(most, 100)
        return next(count for count in _ROUND_COUNTS if count <= most)

    def _result(self, problem: BanditProblem, runs: Runs) -> Result:
        if not len(runs):
            return Result({}, save_learner(self.learner))
        env, final, most = problem.env, runs.final_regret, problem.T * float(problem.env.gaps.max())
        share, pulls = summary.optimal_share(env, runs), summary.mean_metrics(runs.pulls, 0, problem.T)
        curve = summary.regret_curve(env, runs)
        rows = {
            "regret": summary.mean_metric(final, 0.0, most),
            "regret_se": Metric(float(curve["regret_se"][-1])),
            **{f"regret_{name}": summary.quantile_metric(final, q, 0.0, most) for name, q in summary.QUANTILES.items()},
            "optimal_share": summary.mean_metric(share, 0.0, 1.0),
            **{f"pulls/{label}": metric for label, metric in zip(env.labels, pulls, strict=True)},
            "rounds": Metric(problem.batches.rounds(problem.T) if problem.batches else problem.T),
            "lai_robbins": Metric(problem.lai_robbins),
        }
        tables: dict[str, Columns] = {
            "regret": curve,
            "arms": {"arm": env.labels, "mean": env.means, "gap": env.gaps, **summary.spread_columns("pulls", pulls)},
            "replicates": {
                "replicate": np.arange(len(runs)),
                "regret": final,
                "total_reward": runs.total_reward,
                "optimal_share": share,
            },
        }
        name = self.learner.name if isinstance(self.learner, Learner) else self.learner.target
        title = f"{name} on {env.displayname}, {len(runs):,} replicates"
        metrics = {metric: rows[metric] for metric in self.metrics(problem)}
        return Result(metrics, save_learner(self.learner), tables=tables, notes=self._notes(problem), details=title)

    def _notes(self, problem: BanditProblem) -> list[str]:
        if isinstance(self.learner, WidthLearner) and not (self.learner.width or problem.known.bounded):
            width = f"{self.learner.name} takes a width of {problem.known.width:.3g}"
            return [f"These rewards have no range, so {width}; solver.width sets it."]
        return []
