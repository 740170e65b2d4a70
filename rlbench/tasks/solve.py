"""task=solve."""

from collections.abc import Sequence

from rlbench.core.results import Result
from rlbench.runs.context import Run, Task


class Solve(Task):
    """Run the solver on the environment."""

    def metrics(self, run: Run) -> Sequence[str]:
        assert run.solver is not None
        return run.solver.metrics(run.problem)

    def execute(self, run: Run) -> Result:
        assert run.solver is not None
        return run.solver.solve(run.problem, run.seed("solve"), run.report)
