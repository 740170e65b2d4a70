"""task=sample: stream episodes to disk, so that memory does not grow with their number."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING

import numpy as np

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.files import append_csv, whole_file
from rlbench.core.results import Metric, Result
from rlbench.core.types import PositiveInt
from rlbench.runs.context import Run, Task
from rlbench.runs.process import SIGNALS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EPISODES_PLOTTED = 100_000


@dataclass
class Tally:
    """What the episodes written so far add up to."""

    episodes: int = 0
    steps: int = 0
    reward: float = 0.0
    plotted: list[np.ndarray] = field(default_factory=list)  # (2, n): total rewards and lengths

    def add(self, batch: Episodes) -> None:
        if self.episodes < EPISODES_PLOTTED:
            self.plotted.append(np.stack([batch.returns[1.0], batch.lengths]))
        self.episodes += len(batch)
        self.steps += int(batch.lengths.sum())
        # One by one and in order, so that the sum does not depend on how the episodes were batched.
        self.reward = float(np.cumsum([self.reward, *batch.returns[1.0]])[-1])

    def result(self, solved: Result | None) -> Result:
        mean_reward = self.reward / self.episodes if self.episodes else np.nan
        metrics = {"episodes": Metric(self.episodes), "steps": Metric(self.steps), "sample_reward": Metric(mean_reward)}
        return Result(metrics, solved.policy if solved else None, notes=solved.notes if solved else [], details=self)


@dataclass(frozen=True)
class Sample(Task):
    """Write each episode's steps. `sample_reward` describes this sample; `task=evaluate` gives intervals."""

    episodes: PositiveInt | None = None

    def metrics(self, run: Run) -> Sequence[str]:
        return list(Tally().result(None).metrics)

    def execute(self, run: Run) -> Result:
        policy, tally, limit = run.policy(), Tally(), self.episodes or run.problem.sample_size
        solved = run.solved.get("policy")
        run.report.start("sampling", limit)
        with _Tables(run) as tables:
            for batch in run.problem.episodes(policy, run.seed("episodes"), limit, Detail(tables=True)):
                with SIGNALS.held():
                    try:
                        tables.append(batch)
                    except OSError:
                        # The files are discarded, so no result may count their episodes.
                        run.report.keep(lambda: Tally().result(solved))
                        raise
                    tally.add(batch)
                    run.report.keep(lambda: tally.result(solved))
                run.report.advance(tally.episodes)
        return tally.result(solved)

    def plot(self, run: Run, result: Result, figure: "Figure") -> None:
        columns = np.concatenate(result.details.plotted, axis=1)
        for axes, label, values in zip(figure.subplots(1, 2), ("total reward", "length"), columns, strict=True):
            finite = values[np.isfinite(values)]
            levels, counts = np.unique(finite.round(9), return_counts=True)
            if len(levels) <= 40:
                axes.bar(levels, counts, width=0.8 * np.diff(levels).min() if len(levels) > 1 else 0.8, edgecolor="C0")
            else:
                axes.hist(finite, bins=40)
            axes.set(xlabel=label, ylabel="episodes")


class _Tables:
    """CSV files that grow by whole batches. They are kept if the sampling breaks off, but not if a write did."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._open = contextlib.ExitStack()
        self._files: dict[str, IO[str]] = {}

    def append(self, batch: Episodes) -> None:
        with contextlib.ExitStack() as discard_on_error:
            discard_on_error.push(self._open)
            for name, columns in batch.tables.items():
                if new := name not in self._files:
                    self._files[name] = self._open.enter_context(whole_file(self._run.file(f"{name}.csv")))
                append_csv(self._files[name], columns, header=new)
            discard_on_error.pop_all()

    def __enter__(self) -> "_Tables":
        return self

    def __exit__(self, *error: object) -> None:
        self._open.close()
