"""launcher=local: a pebble process pool, in which a job that dies takes no other with it."""

import concurrent.futures
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from queue import Empty, SimpleQueue

import pebble

from rlbench.core.types import PositiveInt
from rlbench.runs.folder import is_abandoned, mark_failed
from rlbench.runs.process import SIGNALS, limited_threads
from rlbench.sweeps.worker import Assignment, Launcher, Outcome, run_job, use_cores

SECONDS_TO_SAVE = 60
_lasting = contextlib.ExitStack()  # what a worker sets up for its whole life


@dataclass(frozen=True)
class LocalLauncher(Launcher):
    workers: PositiveInt | None = None
    cores: PositiveInt | None = None

    def launch(self, jobs: Sequence[Assignment], may_fork: bool) -> Generator[Outcome, None, None]:
        waiting = {job.folder: job for job in jobs}
        # A fork starts at once, but is safe only on Linux, and before any thread or CUDA context exists.
        fork = may_fork and sys.platform == "linux" and all(job.config["device"] == "cpu" for job in jobs)
        cores, threads = self.cores or _cores(), jobs[0].config["threads"]
        while count := len(waiting):
            workers = min(self.workers or max(1, cores // threads), count)
            with _pool(workers, max(1, cores // workers), threads, fork) as pool:
                for folder, cause in _outcomes(pool, list(waiting.values())):
                    del waiting[folder]
                    yield folder, cause
            if len(waiting) == count:
                raise BrokenProcessPool("the worker processes died before they could start a job")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _pool(workers: int, cores_each: int, threads: int, fork: bool) -> Iterator[pebble.ProcessPool]:
    others, main = set(multiprocessing.active_children()), sys.modules["__main__"]
    # A spawned worker would run the user's script again, sweep and all. Jobs are plain data and need none of it.
    sys.modules["__main__"] = types.ModuleType("__main__")
    context = multiprocessing.get_context("fork" if fork else "spawn")
    pool = pebble.ProcessPool(workers, 0, _start_worker, (cores_each, threads), context)
    try:
        yield pool
    finally:
        with SIGNALS.held():
            pool.stop()
            # pebble would give each worker three seconds in turn; they are all told at once, and given time to save.
            ours = set(multiprocessing.active_children()) - others
            for worker in ours:
                worker.terminate()
            for worker in ours:
                worker.join(SECONDS_TO_SAVE)
            pool.join()
            sys.modules["__main__"] = main


def _outcomes(pool: pebble.ProcessPool, jobs: Sequence[Assignment]) -> Iterator[Outcome]:
    """Yield jobs as they end. Those that a broken pool never started are left for the next pool."""
    ended: SimpleQueue[concurrent.futures.Future[str | None]] = SimpleQueue()
    folders = {}
    with contextlib.suppress(RuntimeError):  # raised once the pool is broken
        for job in jobs:
            future = pool.schedule(_run_in_worker, (job,))
            folders[future] = job.folder
            future.add_done_callback(ended.put)
    while folders:
        try:
            done = [ended.get(timeout=2)]
        except Empty:
            # pebble loses track of a job whose process dies before the pool has heard that it began.
            done = [future for future, folder in folders.items() if future.running() and is_abandoned(folder)]
        for future in (future for future in done if future in folders):
            folder = folders.pop(future)
            error = future.exception() if future.done() else pebble.ProcessExpired("")
            if error is None:
                yield folder, future.result()
            elif not isinstance(error, BrokenProcessPool) or is_abandoned(folder):
                mark_failed(folder, cause := _death(getattr(error, "exitcode", 0)))
                yield folder, cause


def _death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed (SIGKILL), perhaps for lack of memory"
    how = f" ({signal.Signals(-code).name})" if code < 0 else f" (exit code {code})" if code else ""
    return f"its process died{how}"


def _start_worker(cores: int, threads: int) -> None:
    use_cores(cores)
    _lasting.enter_context(limited_threads(threads))
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """An orphan would hold its folder's lock against the command that resumes the sweep."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(job: Assignment) -> str | None:
    started = time.monotonic()
    try:
        with SIGNALS.watching():
            cause = run_job(job)
            SIGNALS.check()
    except KeyboardInterrupt:
        os._exit(SIGNALS.exit_code)  # the job is saved; returning would fetch the next one
    if time.monotonic() > started + 0.5:
        gc.collect()  # a large job's arrays may hang in reference cycles; a tiny job is not worth the search
    return cause
