"""What the three counterfactual environments share as tasks see them, and their solver."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbench.core.errors import NotApplicable
from rlbench.core.protocol import Problem, Solver
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.streams import derive_seed, generator
from rlbench.core.types import FloatArray, NonNegativeFloat, PositiveFloat, PositiveInt
from rlbench.counterfactual.batch import Batch
from rlbench.counterfactual.coding import Coding
from rlbench.counterfactual.dynamics import Means, Mode
from rlbench.counterfactual.fitting import SimulatorRecord, fit_rows, fit_simulator
from rlbench.counterfactual.policies import Baseline, LearnedPolicy, Name, Recipe, has_converged, learn, make_policy
from rlbench.counterfactual.refits import Refits
from rlbench.counterfactual.regression import Kind
from rlbench.counterfactual.storage import pack

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class TradeOff:
    """What the plot of value against unfairness needs besides the metrics."""

    name: str
    actions: Sequence[str]


class CounterfactualProblem(Problem):
    coding: Coding
    gamma: float
    baselines: Sequence[Baseline]
    model: Kind = "auto"  # of the simulator that `fit` learns
    device: str = "cpu"
    truth: Means | None = None
    seen: np.ndarray = np.empty(0, dtype=np.uint64)  # fingerprints of the real individuals behind the training data

    @abstractmethod
    def training_data(self, seed: int) -> Batch:
        """The logged trajectories that solvers and `fit` learn from."""

    @abstractmethod
    def assess(self, policy: LearnedPolicy, seed: int, report: Progress) -> Result:
        """Measure a policy that was learned from `training_data(seed)`, beside the baselines."""

    @property
    def signature(self) -> dict[str, Any]:
        # Levels and actions are compared by `policy`, since a table of new individuals need not have them all.
        sizes = {"number of attributes": len(self.coding.z_names), "number of states": len(self.coding.state_names)}
        return {"family": "counterfactual", **sizes}

    @property
    def own_rows(self) -> list[str]:
        return ["value", "unfairness", *(f"share_{label}" for label in self.coding.actions)]

    @property
    def rows(self) -> list[str]:
        """The rows of `assess`."""
        return [row + suffix for suffix in ("", *(f"/{name}" for name in self.baselines)) for row in self.own_rows]

    def policy(self, source: Any) -> Any:
        return make_policy(source, len(self.coding.actions), self.truth)

    def require_solvable(self, name: str) -> None:
        if "oracle" in (name, *self.baselines) and self.truth is None:
            raise NotApplicable("the oracle needs the true rules, which only env=counterfactual has; use fair")

    def baseline_recipe(self, policy: Any, name: Name) -> Recipe:
        """A baseline is learned with the policy's own settings."""
        recipe = policy.record.recipe if isinstance(policy, LearnedPolicy) else Recipe()
        return replace(recipe, name=name, device=self.device)

    def fit(self, seed: int, report: Progress) -> Result:
        report.start("fitting")
        batch = self.training_data(seed)
        self.coding.require_individuals(batch, 2, "task=fit")
        simulator, result = fit_simulator(batch, self.coding, self.model, derive_seed(seed, "simulator"), self.device)
        refits = Refits.of(batch, self.coding.levels, len(self.coding.actions), generator(seed, "refits"))
        record = SimulatorRecord(simulator.fitted, refits, self.coding, len(batch), batch.horizon, self.seen)
        return replace(result, simulator=pack(record))

    @property
    def fit_metrics(self) -> Sequence[str]:  # type: ignore[override]
        return fit_rows(self.coding)

    def plot(self, result: Result, figure: "Figure") -> None:
        from rlbench.counterfactual.plots import plot_fit, plot_trade_off

        if isinstance(result.details, TradeOff):
            plot_trade_off(result.metrics, result.details.name, result.details.actions, figure)
        else:
            plot_fit(result.details, figure)


def tables_for(problem_ends: bool, **tables: dict[str, FloatArray]) -> dict[str, Any]:
    """Leave the column of true ends out where there are none."""
    return {name: {k: v for k, v in table.items() if problem_ends or k != "terminal"} for name, table in tables.items()}


@dataclass(frozen=True)
class PolicySolver(Solver):
    """FQI on the inputs that the recipe names."""

    recipe: Recipe

    def metrics(self, problem: CounterfactualProblem) -> Sequence[str]:
        problem.require_solvable(self.recipe.name)
        return [*problem.rows, "iterations", "converged"]

    def policy(self, problem: CounterfactualProblem, seed: int, report: Progress) -> tuple[LearnedPolicy, Result]:
        report.start("learning")
        batch, recipe = problem.training_data(seed), self.recipe
        record, changes = learn(recipe, batch, problem.coding, problem.gamma, seed, problem.truth, report)
        record = replace(record, seen=problem.seen)
        converged = has_converged(recipe, problem.gamma, batch.horizon, changes)
        notes = [] if converged else [f"Q still changed by {changes[-1]:.1e} of its size at iteration {len(changes)}."]
        if rare := [label for label, kept in zip(problem.coding.actions, record.logged, strict=True) if not kept]:
            notes.append(f"The policy never takes {', '.join(rare)}: logged too rarely to learn from.")
        if record.dynamics:
            notes.append(f"The preprocessor's model of the next state is {record.dynamics.states[0][0].name}.")
        metrics = {"iterations": Metric(len(changes)), "converged": Metric(int(converged))}
        return LearnedPolicy(record, problem.truth), Result(metrics, pack(record), notes=notes)

    def solve(self, problem: CounterfactualProblem, seed: int, report: Progress) -> Result:
        policy, learned = self.policy(problem, seed, report)
        report.keep(lambda: learned)
        assessed = problem.assess(policy, seed, report.unlogged())
        metrics, notes = assessed.metrics | learned.metrics, learned.notes + assessed.notes
        return replace(assessed, metrics=metrics, policy=learned.policy, notes=notes)


def with_fqi(
    recipe: Recipe,
    q_model: Kind = "auto",
    max_iter: PositiveInt = 1000,
    tolerance: NonNegativeFloat = 1e-4,
    hidden: tuple[PositiveInt, ...] = (32, 32),
    epochs: PositiveInt = 100,
    learning_rate: PositiveFloat = 0.01,
    device: str = "cpu",
) -> PolicySolver:
    """The settings that every solver has."""
    networks: dict[str, Any] = {"hidden": hidden, "epochs": epochs, "learning_rate": learning_rate}
    if "nn" not in (recipe.model, q_model):
        for key in (key for key, value in networks.items() if value != getattr(recipe, key)):
            raise NotApplicable(f"solver.{key} is used only by a network; add solver.q_model=nn or solver.model=nn")
    return PolicySolver(
        replace(recipe, q_model=q_model, max_iter=max_iter, tolerance=tolerance, device=device, **networks)
    )


def fair(model: Kind = "auto", mode: Mode = "single", folds: PositiveInt = 5) -> Recipe:
    return Recipe("fair", model, mode, folds)


def unaware() -> Recipe:
    return Recipe("unaware")


def full() -> Recipe:
    return Recipe("full")


def oracle() -> Recipe:
    return Recipe("oracle")
