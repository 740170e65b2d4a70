"""Read a log of pulls."""

from pathlib import Path

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.tables import read_table
from rlbench.core.types import FloatArray


def read_log(
    path: Path, arm: str = "arm", reward: str = "reward", sheet: str | int | None = None
) -> dict[str, FloatArray]:
    """The rewards of each arm, by its label in natural order. Other columns and the order of rows do not matter."""
    if arm == reward:
        raise ConfigError(f"env.arm and env.reward both name the column {arm!r}; give each its own")
    table = read_table(path, columns={"env.arm": arm, "env.reward": reward}, sheet=sheet)
    codes, labels = table.labels(arm)
    by_arm = table.numbers(reward)[np.argsort(codes, kind="stable")]
    return dict(zip(labels, np.split(by_arm, np.cumsum(np.bincount(codes))[:-1]), strict=True))
