"""Claim, lock and write a run's folder."""

import contextlib
import dataclasses
import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rlbench.core.errors import ConfigError
from rlbench.core.files import PARTIAL_SUFFIX, write_csv, write_json
from rlbench.core.results import Result
from rlbench.core.saved import write_saved
from rlbench.runs.stored import DamagedRun, StoredRun, result_columns

LOCK = ".lock"
LOG = "log.txt"
SLURM_FOLDER = ".slurm"
# What a killed run may have written without listing it in run.json.
_ALWAYS_OURS = ("metrics.jsonl", "results.csv", "policy.npz", "simulator.npz", "trajectories.csv", "plot.png", LOG)


def new_folder(label: str) -> Path:
    """A name under outputs/ that no other run has, however many start in the same second."""
    return Path("outputs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(4)}"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def contents(folder: Path) -> list[str]:
    """The names in a folder, hidden ones aside."""
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"out={folder} is a file; name a new or empty folder")
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith(".")) if folder.exists() else []


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise ConfigError(f"out={folder} cannot be made ({error.strerror}); name another folder") from None


def require_free(folder: Path, identity: str) -> None:
    """Refuse a folder that holds anything but a run of this very configuration."""
    if not (names := contents(folder)):
        return
    with contextlib.suppress(DamagedRun):
        if StoredRun(folder).record["identity"] == identity:
            return
        raise ConfigError(f"out={folder} holds a run with other settings; name another folder, or delete that one")
    raise ConfigError(f"out={folder} holds other files ({', '.join(names[:3])}); name a new or empty folder")


@contextlib.contextmanager
def locked(path: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that the system frees when its process ends, however it ends."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise ConfigError(f"{path.parent} is in use by another run; wait for it, or name another folder") from None
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # a forked child would otherwise keep it


def clear_earlier_run(folder: Path, listed: list[str]) -> None:
    """Remove what an earlier run of the same configuration wrote, so that two runs never mix. Users' files stay."""
    for path in folder.iterdir():
        if path.name in (*_ALWAYS_OURS, *listed) or (path.name.startswith(".") and path.suffix == PARTIAL_SUFFIX):
            path.unlink()


def save_result(folder: Path, result: Result, signature: dict[str, Any]) -> None:
    for kind, saved in (("policy", result.policy), ("simulator", result.simulator)):
        if saved is not None:
            write_saved(folder / f"{kind}.npz", dataclasses.replace(saved, signature=signature))
    for name, columns in result.tables.items():
        write_csv(folder / f"{name}.csv", columns)
    write_csv(folder / "results.csv", result_columns(result.metrics))


def file_sizes(folder: Path, leave_out: set[str]) -> dict[str, int]:
    """The size of each file that this run wrote, by which a reader tells that one was cut short."""
    return {name: os.path.getsize(folder / name) for name in contents(folder) if name not in leave_out}  # noqa: PTH202


def is_abandoned(folder: Path) -> bool:
    """Whether the run says that it is running while no process holds its lock."""
    with contextlib.suppress(ConfigError, OSError), locked(folder / LOCK, wait=False):
        return StoredRun(folder).status == "running"
    return False


def mark_failed(folder: Path, cause: str) -> None:
    """Record the death of a run's process, which could not record it itself."""
    with contextlib.suppress(ConfigError, OSError), locked(folder / LOCK, wait=False):
        if (run := StoredRun(folder)).status == "running":
            write_json(folder / "run.json", run.record | {"status": "failed", "error": cause, "finished": now()})
