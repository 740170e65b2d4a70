"""task=fit."""

from collections.abc import Sequence

from rlbench.core.results import Result
from rlbench.runs.context import Run, Task


class Fit(Task):
    """Learn a simulator of the environment."""

    def metrics(self, run: Run) -> Sequence[str]:
        return run.problem.fit_metrics

    def execute(self, run: Run) -> Result:
        return run.problem.fit(run.seed("fit"), run.report)
