"""What a task is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlbench.core.protocol import Problem, Solver
from rlbench.core.results import SILENT, Progress, Result
from rlbench.core.streams import derive_seed, seed_globals
from rlbench.runs.gate import Gate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Run:
    """A job whose parts are built. `folder` and `report` are set once its folder is locked."""

    config: dict[str, Any]
    problem: Problem
    solver: Solver | None
    sources: dict[str, Any]  # for "policy" and "baseline": a Solver, or a source for `Problem.policy`
    gate: Gate | None
    folder: Path = Path()
    report: Progress = SILENT
    solved: dict[str, Result] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)

    def file(self, name: str) -> Path:
        """Where to write a result. Only these files are listed in run.json, and replaced by a later run."""
        self.files.add(name)
        return self.folder / name

    def seed(self, stream: str) -> int:
        """The seed of one stream: solving draws from "solve", and episodes from "episodes"."""
        return derive_seed(self.config["seed"], stream)

    def policy(self, role: str = "policy") -> Any:
        """Make the policy of a role in `sources`, running its solver first if it has one."""
        source = self.sources[role]
        if isinstance(source, Solver):
            policy, self.solved[role] = source.policy(self.problem, self.seed("solve"), self.report.unlogged())
        else:
            policy = self.problem.policy(source)
        seed_globals(self.seed(role))  # loading a model may have reseeded them
        return policy


class Task(ABC):
    """A task's settings are its constructor's parameters."""

    @abstractmethod
    def metrics(self, run: Run) -> Sequence[str]:
        """Name the rows of the result, and refuse what cannot work. Called before the folder is made."""

    @abstractmethod
    def execute(self, run: Run) -> Result:
        """Do the work."""

    def plot(self, run: Run, result: Result, figure: "Figure") -> None:
        """Draw plot.png."""
        run.problem.plot(result, figure)
