"""The process-wide state that a job depends on: signals, thread pools, global generators and the user's modules."""

import contextlib
import faulthandler
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import threadpoolctl

from rlbench.core.streams import seed_globals
from rlbench.runs.provenance import imported_by

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Signals:
    """Turns Ctrl-C, SIGTERM, a hang-up and Slurm's warning (SIGUSR2) into KeyboardInterrupt, except while saving."""

    received: int | None = None
    _held = False
    _last_raised = -1.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.received, self._last_raised = None, -1.0
        on_main_thread = threading.current_thread() is threading.main_thread()
        hang_up = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)  # nohup's choice stands
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, *hang_up) if on_main_thread else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)  # None is a handler that was set outside Python

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        before, self._held = self._held, True
        try:
            yield
        finally:
            self._held = before

    def check(self) -> None:
        """Raise again for a signal whose exception was swallowed, as happens inside the compiler's callbacks."""
        if self.received and not self._held:
            raise KeyboardInterrupt

    @property
    def exit_code(self) -> int:
        return 130 if self.received in (None, signal.SIGINT) else 143

    def _handle(self, number: int, frame: object) -> None:
        self.received = self.received or number
        # A worker gets Ctrl-C and its pool's SIGTERM together; the second must not cut short the first's saving.
        if not self._held and time.monotonic() > self._last_raised + 1:
            self._last_raised = time.monotonic()
            raise KeyboardInterrupt


SIGNALS = Signals()


@contextlib.contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Fix the threads of BLAS and torch, loaded yet or not: their sums round differently with each count."""
    variables = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    os.environ.update(dict.fromkeys(variables, str(count)))
    with contextlib.ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        restore.enter_context(threadpoolctl.threadpool_limits(count, user_api="blas"))
        restore.callback(set_variables, variables)
        yield


def set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def fresh_start(modules: Mapping[str, Path]) -> Iterator[None]:
    """Run a job as a new process would, with the user's modules imported anew.

    Otherwise a module's state would pass from job to job, and results would depend on the number of workers.
    """
    if any(path.split(".")[0] == "torch" for name, file in modules.items() for path in imported_by(name, file)):
        importlib.import_module("torch")  # so that it is seeded before the module draws from it
    if modules:
        seed_globals(0)  # what a module draws while it is imported is part of the code, the same for every seed
    # Any other module is a library that was installed in editable mode, and may not bear a second import.
    homes = {Path(folder).absolute() for folder in ("", *os.environ.get("PYTHONPATH", "").split(os.pathsep))}
    new = [name for name, file in modules.items() if name not in sys.modules and homes.intersection(file.parents)]
    # Python trusts bytecode of the same second and size, which would hide a quick edit that the hashes see.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, sys.dont_write_bytecode or bool(new)
    try:
        with contextlib.chdir(Path.cwd()):  # some simulators move to their own folder
            yield
    finally:
        sys.dont_write_bytecode = writes_none
        for name in new:
            sys.modules.pop(name, None)


def torch_has_drawn() -> bool:
    if not (torch := sys.modules.get("torch")):
        return False
    return not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(torch.initial_seed()).get_state())


@contextlib.contextmanager
def captured_output(log: Path) -> Iterator[None]:
    """Send all that the job prints, and the stack of a crash, to its log. An empty log is removed."""
    with log.open("a", encoding="utf-8", buffering=1) as file, contextlib.ExitStack() as restore:
        for descriptor in (1, 2):  # compiled code and child processes write here, past sys.stdout
            original = os.dup(descriptor)
            restore.callback(os.close, original)
            restore.callback(os.dup2, original, descriptor)
            os.dup2(file.fileno(), descriptor)
        restore.enter_context(contextlib.redirect_stdout(file))
        restore.enter_context(contextlib.redirect_stderr(file))
        faulthandler.enable(2)
        yield
    if not log.stat().st_size:
        log.unlink()
