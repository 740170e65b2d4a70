"""Claim, lock and write a run's folder."""

import contextlib
import dataclasses
import errno
import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from rlbench.core.errors import ConfigError
from rlbench.core.files import PARTIAL_SUFFIX, write_csv, write_json
from rlbench.core.results import Result
from rlbench.core.saved import write_saved
from rlbench.runs.context import Run
from rlbench.runs.stored import DamagedRun, NewerFormat, StoredRun, result_columns

LOCK = ".lock"
LOG = "log.txt"
SLURM_FOLDER = ".slurm"
# What a killed run may have written without listing it in run.json.
_ALWAYS_OURS = ("metrics.jsonl", "results.csv", "policy.npz", "simulator.npz", "trajectories.csv", "plot.png", LOG)
_held_locks: set[IO[str]] = set()


def new_folder(label: str) -> Path:
    """A name under outputs/ that no other run has, however many start in the same second."""
    return Path("outputs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(4)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def contents(folder: Path) -> list[str]:
    """The names in a folder, hidden ones aside."""
    try:
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise ConfigError(f"out={folder} cannot be used ({error.strerror}); name a new or empty folder") from None


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ConfigError(f"{folder} cannot be made ({error.strerror}); name another folder with out=DIR") from None
    if not os.access(folder, os.W_OK):
        raise ConfigError(f"{folder} is read-only; name another folder with out=DIR")


def require_free(folder: Path, identity: str, assigned: bool = False) -> list[str]:
    """Refuse a folder that holds anything but a run of this very configuration, and name that run's files.

    A run that failed before it had results gives way to its correction. A folder that was `assigned` to the job by
    a sweep is the job's, however damaged.
    """
    if not (names := contents(folder)):
        return []
    try:
        record = StoredRun(folder).record
    except NewerFormat:
        raise
    except DamagedRun:
        if assigned:
            return []
        raise ConfigError(
            f"out={folder} holds other files ({', '.join(names[:3])}); name a new or empty folder"
        ) from None
    is_false_start = record["status"] == "failed" and {*names} <= {"config.yaml", "run.json", "metrics.jsonl", LOG}
    if record["identity"] != identity and not is_false_start:
        raise ConfigError(f"out={folder} holds a run with other settings; name another folder, or delete that one")
    return list(record["files"])


@contextlib.contextmanager
def locked(path: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that the system frees when its process ends, however it ends."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise ConfigError(f"{path.parent} is in use by another run; wait for it, or name another folder") from None
        _held_locks.add(file)
        try:
            yield
        finally:
            _held_locks.discard(file)


def _drop_inherited_locks() -> None:
    """A job's child process shares its locks, and would keep them after the job is dead."""
    while _held_locks:
        _held_locks.pop().close()


os.register_at_fork(after_in_child=_drop_inherited_locks)


def clear_earlier_run(folder: Path, listed: list[str]) -> None:
    """Remove what an earlier run of the same configuration wrote, so that two runs never mix. Users' files stay."""
    for path in folder.iterdir():
        if path.name in (*_ALWAYS_OURS, *listed) or (path.name.startswith(".") and path.suffix == PARTIAL_SUFFIX):
            path.unlink()


def save_result(run: Run, result: Result) -> None:
    for kind, saved in (("policy", result.policy), ("simulator", result.simulator)):
        if saved is not None:
            write_saved(run.file(f"{kind}.npz"), dataclasses.replace(saved, signature=run.problem.signature))
    for name, columns in result.tables.items():
        write_csv(run.file(f"{name}.csv"), columns)
    write_csv(run.file("results.csv"), result_columns(result.metrics))


def file_sizes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    """The size of each file that this run wrote, by which a reader tells that one was cut short."""
    return {name: (folder / name).stat().st_size for name in sorted(names) if (folder / name).exists()}


def mark_failed(folder: Path, cause: str) -> None:
    """Record the death of a run's process, which could not record it itself."""
    with contextlib.suppress(ConfigError, OSError), locked(folder / LOCK, wait=False):
        if (run := StoredRun(folder)).status == "running":
            write_json(folder / "run.json", run.record | {"status": "failed", "error": cause, "finished": now()})
