"""What runs in a pool's process or in a Slurm task: one job after another."""

import contextlib
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbench.runs.config import Config
from rlbench.runs.execute import describe, execute, planned
from rlbench.runs.folder import locked
from rlbench.runs.process import SIGNALS
from rlbench.runs.progress import Stage


@dataclass(frozen=True)
class Assignment:
    config: Config
    folder: Path
    home: Path  # the sweep's folder


Outcome = tuple[Path, str | None]  # a job's folder, and why it failed if it did


class Launcher(ABC):
    @abstractmethod
    def launch(self, jobs: Sequence[Assignment], may_fork: bool) -> AbstractContextManager[Iterator[Outcome]]:
        """Start the jobs, and give their outcomes as they end. One without is still queued or running elsewhere."""


def run_job(job: Assignment) -> str | None:
    """Run a job and return why it failed, if it did. Only a signal gets past it, as KeyboardInterrupt."""
    try:
        with planned(job.config) as (plan, checked), _compiling_in_turn(job.home):
            execute(plan, checked, job.folder, Stage(), resume=True)
    except BaseException as error:  # sys.exit in a user's code ends that job and no other
        if isinstance(error, KeyboardInterrupt) or SIGNALS.received:
            raise KeyboardInterrupt from None
        return describe(error)
    return None


def use_cores(cores: int) -> None:
    """Keep compiled parallel loops to this worker's share of the cores."""
    cores = min(cores, int(os.environ.get("NUMBA_NUM_THREADS") or cores))
    if numba := sys.modules.get("numba"):
        # Imported before the fork, so it has read the variable already.
        numba.config.NUMBA_NUM_THREADS = numba.np.ufunc.parallel.NUM_THREADS = cores
    os.environ["NUMBA_NUM_THREADS"] = str(cores)


@contextlib.contextmanager
def _compiling_in_turn(sweep: Path) -> Iterator[None]:
    """Let one job of a sweep at a time into numba's compiler and its cache.

    The cache has no lock of its own, so two writers can pair one's index with the other's code. Taking turns also
    means that a kernel is compiled once, and that the other jobs load it.
    """
    if "numba" not in sys.modules:
        yield
        return
    from numba.core import event

    class Turn(event.Listener):
        depth = 0
        held = contextlib.ExitStack()

        def on_start(self, _: Any) -> None:
            self.depth += 1
            if self.depth == 1:
                self.held.enter_context(locked(sweep / ".compiler.lock", wait=True))

        def on_end(self, _: Any) -> None:
            self.depth -= 1
            if self.depth == 0:
                self.held.close()

    with Turn.held, event.install_listener("numba:compiler_lock", Turn()):
        yield
