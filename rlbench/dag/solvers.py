"""The exact solver and the learners, as the tasks see them."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.imports import UserObject, import_object
from rlbench.core.protocol import Solver
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.saved import Saved
from rlbench.core.search import Range, Search, Statistic
from rlbench.core.types import Columns, FloatArray, PositiveFloat
from rlbench.dag import exact
from rlbench.dag.graph import Graph
from rlbench.dag.problem import DagProblem
from rlbench.dag.settings import Training

MOST_EDGES_TABULATED = 50_000
POOR_L1 = 0.1
POOR_LOG_Z_ERROR = 0.5
QUALITY = ("l1", "tv", "kl", "reverse_kl", "js", "mean_reward")
# A sweep's report leads with the first of these.
LEARNED = (
    *("l1", "log_z_error", "kl", "modes_found", "modes", "mode_states_found", "log_z", "tv", "reverse_kl", "js"),
    *("mean_reward", "loss", "trajectories", "steps"),
)
SPACE = {"lr": Range(1e-4, 0.3, log=True), "epsilon": Range(0.0, 0.5)}


@dataclass(frozen=True)
class Outcome:
    """What the plot shows."""

    log_policy: FloatArray
    log_z: float
    history: Sequence[dict[str, float]] = ()


def _result(graph: Graph, outcome: Outcome, metrics: dict[str, float], notes: list[str]) -> Result:
    return Result(
        {name: Metric(value) for name, value in metrics.items()},
        policy=Saved({"log_policy": outcome.log_policy}),
        tables=_tables(graph, outcome) if graph.n_edges <= MOST_EDGES_TABULATED else {},
        notes=notes,
        details=outcome,
    )


def _tables(graph: Graph, outcome: Outcome) -> dict[str, Columns]:
    names = np.append(graph.names(np.arange(graph.n_states)).astype(object), np.array([None]))
    log_traffic = exact.log_visits(graph, outcome.log_policy)[graph.origins] + outcome.log_policy
    return {
        "distribution": {
            "state": names[graph.terminals],
            "log_reward": graph.log_rewards,
            "target": np.exp(exact.log_target(graph)),
            "probability": np.exp(log_traffic[graph.stop_edges]),
        },
        "flows": {
            "source": names[graph.origins],
            "dest": names[graph.targets],
            "probability": np.exp(outcome.log_policy),
            "log_flow": outcome.log_z + log_traffic,
        },
    }


@dataclass(frozen=True)
class Exact(Solver):
    """Its errors are measured like a learner's, by a pass of their own."""

    backward: exact.Backward = "uniform"

    def metrics(self, problem: DagProblem) -> Sequence[str]:
        return ["log_z", "log_z_error", *QUALITY, "trajectory_entropy", "modes"]

    def solve(self, problem: DagProblem, seed: int, report: Progress) -> Result:
        graph = problem.graph
        solution = exact.solve_exact(graph, self.backward)
        metrics = {
            "log_z": solution.log_z,
            "log_z_error": abs(solution.log_z - exact.log_partition(graph)),
            **exact.quality(graph, solution.log_policy),
            "trajectory_entropy": exact.trajectory_entropy(graph, solution.log_policy),
            "modes": _count_modes(graph),
        }
        report.log(0, metrics)
        return _result(graph, Outcome(solution.log_policy, solution.log_z), metrics, [])


def _count_modes(graph: Graph) -> int:
    return int(graph.modes().max()) + 1


@dataclass(frozen=True)
class Learner(Solver):
    """Training with a loss that is named, with its keywords, or is the user's."""

    settings: Training
    loss: str | UserObject
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    potential: Any = None

    def metrics(self, problem: DagProblem) -> Sequence[str]:
        self.settings.model_for(problem.graph)
        # The trainer finds these out for any loss; knowing them beforehand lets a sweep skip the job.
        if isinstance(self.loss, str) and self.loss != "tb":
            unused = ["log_z_lr", "backward"] if self.loss.startswith("fm") else ["log_z_lr"]
            self.settings.refuse_unused(unused, "another loss, such as solver=tb")
        if self.settings.device != "cpu":
            from rlbench.core.devices import torch_device

            torch_device(self.settings.device)
        return [*LEARNED, *["converged"] * bool(self.settings.tolerance)]

    def search(self) -> Search:
        statistics = {"l1": Statistic("l1", self.settings.tolerance), "kl": Statistic("kl")}
        if self.settings.tolerance:  # without one, every run takes all its steps
            statistics["steps"] = Statistic("steps", self.settings.steps)
        return Search(SPACE, statistics)

    def solve(self, problem: DagProblem, seed: int, report: Progress) -> Result:
        from rlbench.dag.losses import LOSSES
        from rlbench.dag.trainer import Trainer

        loss = functools.partial(LOSSES[self.loss], **self.keywords) if isinstance(self.loss, str) else self._own_loss()
        trainer = Trainer(problem.graph, loss, seed, self.potential, **dataclasses.asdict(self.settings))
        report.keep(lambda: self._report(problem.graph, trainer.evaluate()))
        return self._report(problem.graph, trainer.run(report))

    def _own_loss(self) -> Any:
        assert isinstance(self.loss, UserObject)
        loss = self.loss.build()
        try:
            inspect.signature(getattr(loss, "forward", loss)).bind("batch")
        except TypeError as error:
            raise ConfigError(f"solver.target={self.loss.target} must be callable as loss(batch): {error}") from None
        return loss

    def _report(self, graph: Graph, trained: Any) -> Result:
        measured, tolerance = trained.metrics | {"modes": _count_modes(graph)}, self.settings.tolerance
        metrics = {name: measured[name] for name in LEARNED}
        if tolerance:
            metrics["converged"] = int(metrics["l1"] < tolerance)
        notes = []
        if metrics["l1"] >= (tolerance or POOR_L1):
            notes.append(
                f"Training ended after {metrics['steps']:,} steps with L1 {metrics['l1']:.3g}, "
                f"not below {tolerance or POOR_L1:g}; try more solver.steps or a larger solver.epsilon."
            )
        elif metrics["log_z_error"] > POOR_LOG_Z_ERROR:
            notes.append(f"The policy is close to the target, but its log Z is off by {metrics['log_z_error']:.3g}.")
        return _result(graph, Outcome(trained.log_policy, metrics["log_z"], trained.history), metrics, notes)


def tb(settings: Training) -> Learner:
    return Learner(settings, "tb")


def db(settings: Training) -> Learner:
    return Learner(settings, "db")


def subtb(settings: Training, lam: PositiveFloat = 0.9) -> Learner:
    return Learner(settings, "subtb", {"lam": lam})


def fm(settings: Training, pooled: bool = False) -> Learner:
    return Learner(settings, "fm_pooled" if pooled else "fm")


def vargrad(settings: Training) -> Learner:
    return Learner(settings, "vargrad")


def fl_db(settings: Training, potential: str | None = None) -> Learner:
    return Learner(settings, "fl_db", potential=potential and import_object(potential, "solver.potential"))


def own_loss(settings: Training, target: str, kwargs: dict[str, Any] | None = None) -> Learner:
    import_object(target, "solver.target")
    return Learner(settings, UserObject(target, kwargs or {}))
