"""Sample, fit, solve and evaluate. Importing the package registers the `rlbench/<env>-v0` Gymnasium ids."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium

from rlbench.configs import __file__ as _configs
from rlbench.core.version import VERSION as __version__

if TYPE_CHECKING:
    import pandas

    from rlbench.runs.stored import StoredRun

__all__ = ["__version__", "load", "run"]


def run(overrides: Sequence[str]) -> "StoredRun":
    """Do what the command line would with these arguments, and raise on any failure or failed gate.

    Returns the run, with its `folder` and `metrics`. For a sweep only `folder` is there; `load` reads either.
    """
    from rlbench.main import run_from_python

    return run_from_python(overrides)


def load(path: "str | PathLike[str]") -> "pandas.DataFrame":
    """The results of a run, or of the finished runs below a folder with a column for each swept key."""
    from rlbench.core.files import expanded
    from rlbench.runs.frames import load_results

    return load_results(expanded(path))


for _file in sorted((Path(_configs).parent / "env").glob("*.yaml")):
    if _file.stem != "gym":
        gymnasium.register(f"rlbench/{_file.stem}-v0", "rlbench.runs.gym_forms:make", kwargs={"_name_": _file.stem})
