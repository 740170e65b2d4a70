"""The targets of the `policy` group that every family shares."""

from pathlib import Path

from rlbench.core.saved import Saved, read_saved


def saved(run: Path) -> Saved:
    return read_saved(run, "policy")


def solved() -> None:
    """Has no settings of its own: the job's solver is the source."""
