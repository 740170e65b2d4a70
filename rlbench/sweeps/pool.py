"""A pebble process pool that runs a list of jobs, and tells which of them died with its process."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import types
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from multiprocessing import resource_tracker
from multiprocessing.context import ForkProcess, SpawnContext, SpawnProcess
from multiprocessing.process import BaseProcess
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import pebble

from rlbench.runs.folder import mark_failed
from rlbench.runs.process import SIGNALS, limited_threads, set_variables
from rlbench.sweeps.worker import Assignment, Outcome, run_job, use_cores

SECONDS_TO_SAVE, SECONDS_TO_CLOSE = 60, 5
MOST_IDLE_DEATHS = 3
_SAFE_PATH = "PYTHONSAFEPATH"
_lasting = contextlib.ExitStack()  # what a worker sets up for its whole life
_busy_pids: "ctypes.Array[ctypes.c_int]"  # a worker's view of `_Workers.busy_pids`


class _Usual(NamedTuple):
    """Settings that starting a worker changes, as a job would find them in the command's own process."""

    safe_path: str | None
    start_method: str | None


class _Workers(SpawnContext):
    """Starts the pool's processes, and knows which one is inside each job.

    pebble does not always know: it misses a process that exits with 0, or dies before its first message is read.
    """

    def __init__(self, n_jobs: int, may_fork: bool) -> None:
        self.may_fork = may_fork
        self.processes: list[BaseProcess] = []
        self.busy_pids = self.RawArray(ctypes.c_int, n_jobs)

    def Process(self, **arguments: Any) -> BaseProcess:  # type: ignore[override]
        # A fork copies the locks that other threads hold, and nothing frees them in the child. pebble replaces a
        # dead worker from a thread, so only the first workers can be forks.
        fork = self.may_fork and threading.active_count() == 1
        process = ForkProcess(**arguments) if fork else SpawnProcess(**arguments)
        self.processes.append(process)
        return process

    def pop_death(self, job: int) -> int | None:
        """The exit code of the process that ended inside this job, if one did."""
        if pid := self.busy_pids[job]:
            for process in self.processes:
                if process.pid == pid and process.exitcode is not None:
                    self.processes.remove(process)  # which closes its pipes
                    self.busy_pids[job] = 0
                    return process.exitcode
        return None

    def cannot_start(self) -> bool:
        """Whether workers keep dying outside any job, and none is at work."""
        idle_deaths = sum(process.exitcode is not None for process in self.processes)
        return idle_deaths >= MOST_IDLE_DEATHS and not any(self.busy_pids)


@contextlib.contextmanager
def pooled(jobs: Sequence[Assignment], n_workers: int, cores_each: int, may_fork: bool) -> Iterator[Iterator[Outcome]]:
    """Start the jobs, and give their outcomes as they end. Those that a broken pool cut off have none."""
    workers = _Workers(len(jobs), may_fork)
    usual = _Usual(os.environ.get(_SAFE_PATH), multiprocessing.get_start_method(allow_none=True))
    settings = (cores_each, jobs[0].config["threads"], workers.busy_pids, usual)
    pool = pebble.ProcessPool(n_workers, 0, _start_worker, settings, workers)
    with _spawning_apart(usual):
        try:
            _start_resource_tracker()
            futures: dict[Future[str | None], int] = {}
            with contextlib.suppress(RuntimeError):  # raised once the pool is broken
                for index, job in enumerate(jobs):
                    futures[pool.schedule(_run_in_worker, (job, index))] = index
            yield _outcomes(pool, workers, jobs, futures)
        finally:
            with SIGNALS.held():
                _stop(pool, workers)


@contextlib.contextmanager
def _spawning_apart(usual: _Usual) -> Iterator[None]:
    """Keep a new interpreter from running the user's script again, and from taking their select.py for Python's."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    set_variables({_SAFE_PATH: "1"})
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        set_variables({_SAFE_PATH: usual.safe_path})


def _stop(pool: pebble.ProcessPool, workers: _Workers) -> None:
    """Wait on no pipe without a limit: a process that a job left behind keeps its worker's pipes open."""
    pool.stop()
    # pebble would give each worker three seconds in turn; they are all told at once, and given time to save.
    started = [process for process in workers.processes if process.pid]
    for process in started:
        process.terminate()
    told = time.monotonic()
    for process in started:
        patience = SECONDS_TO_SAVE if process.pid in workers.busy_pids[:] else SECONDS_TO_CLOSE
        while process.is_alive() and time.monotonic() < told + patience:
            time.sleep(0.005)
        process.kill()
    closing = threading.Thread(target=pool.join, daemon=True)
    closing.start()
    closing.join(SECONDS_TO_CLOSE)


def _start_resource_tracker() -> None:
    """Python's keeper of the pool's semaphores would die of a hang-up or Slurm's warning, with tracebacks."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGUSR2))
    try:
        resource_tracker.ensure_running()  # it inherits the mask
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _outcomes(
    pool: pebble.ProcessPool, workers: _Workers, jobs: Sequence[Assignment], waiting: dict[Future[str | None], int]
) -> Iterator[Outcome]:
    ended: SimpleQueue[Future[str | None]] = SimpleQueue()
    for future in waiting:
        future.add_done_callback(ended.put)
    is_broken = False
    while waiting and not is_broken:
        try:
            candidates = [ended.get(timeout=1)]
        except Empty:
            # A broken pool never ends the futures of jobs that it had not yet sent.
            is_broken = not pool.active or workers.cannot_start()
            candidates = list(waiting)
        for future in (future for future in candidates if future in waiting):
            folder = jobs[waiting[future]].folder
            if (code := workers.pop_death(waiting[future])) is not None:
                del waiting[future]
                mark_failed(folder, cause := _death(code))
                yield folder, cause
            elif future.done():
                del waiting[future]
                if future.exception() is None:
                    yield folder, future.result()


def _death(code: int) -> str:
    if code == -signal.SIGKILL:
        return "its process was killed (SIGKILL), perhaps for lack of memory"
    names = {-number.value: number.name for number in signal.Signals}
    return f"its process died ({names.get(code, f'exit code {code}')})"


def _start_worker(cores: int, threads: int, busy_pids: "ctypes.Array[ctypes.c_int]", usual: _Usual) -> None:
    global _busy_pids
    _busy_pids = busy_pids
    set_variables({_SAFE_PATH: usual.safe_path})
    multiprocessing.set_start_method(usual.start_method, force=True)
    use_cores(cores)
    _lasting.enter_context(limited_threads(threads))
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """An orphan would hold its folder's lock against the command that resumes the sweep."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(job: Assignment, index: int) -> str | None:
    _busy_pids[index] = os.getpid()
    started = time.monotonic()
    try:
        with SIGNALS.watching():
            cause = run_job(job)
            SIGNALS.check()
    except KeyboardInterrupt:
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(SIGNALS.exit_code)  # the job is saved; returning would fetch the next one
    if time.monotonic() > started + 0.5:
        gc.collect()  # a large job's arrays may hang in reference cycles; a tiny job is not worth the search
    _busy_pids[index] = 0
    return cause
