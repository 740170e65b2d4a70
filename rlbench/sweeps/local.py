"""launcher=local: a pool of processes on this machine, in which a job that dies takes no other with it."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rlbench.core.errors import RunError
from rlbench.core.types import PositiveInt
from rlbench.sweeps.pool import pooled
from rlbench.sweeps.worker import Assignment, Launcher, Outcome

MOST_FALSE_STARTS = 5


@dataclass(frozen=True)
class LocalLauncher(Launcher):
    workers: PositiveInt | None = None
    cores: PositiveInt | None = None

    @contextlib.contextmanager
    def launch(self, jobs: Sequence[Assignment], may_fork: bool) -> Iterator[Iterator[Outcome]]:
        # A fork starts at once, but is safe only on Linux, and before any thread or CUDA context exists.
        may_fork &= sys.platform == "linux" and all(job.config["device"] == "cpu" for job in jobs)
        with contextlib.ExitStack() as pool:
            yield self._until_all_end(jobs, self._start(jobs, may_fork, pool), pool)

    def _start(self, jobs: Sequence[Assignment], may_fork: bool, pool: contextlib.ExitStack) -> Iterator[Outcome]:
        cores = self.cores or _cores()
        workers = min(self.workers or max(1, cores // jobs[0].config["threads"]), len(jobs))
        return pool.enter_context(pooled(jobs, workers, max(1, cores // workers), may_fork))

    def _until_all_end(
        self, jobs: Sequence[Assignment], outcomes: Iterator[Outcome], pool: contextlib.ExitStack
    ) -> Iterator[Outcome]:
        """Give the jobs that a broken pool cut off to a new one."""
        waiting, false_starts = {job.folder: job for job in jobs}, 0
        while waiting:
            false_starts += 1
            for folder, cause in outcomes:
                false_starts = 0
                del waiting[folder]
                yield folder, cause
            pool.close()
            if false_starts == MOST_FALSE_STARTS:
                raise RunError("the worker processes died before they could start a job")
            if waiting:
                outcomes = self._start(list(waiting.values()), False, pool)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
