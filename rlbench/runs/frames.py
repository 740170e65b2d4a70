"""Stored results as a DataFrame."""

import warnings
from collections import Counter
from pathlib import Path

import pandas as pd

from rlbench.core.errors import ConfigError
from rlbench.runs.stored import StoredRun, find_runs, joined_results, read_manifest, varying_settings

_TYPES = {"value": float, "low": float, "high": float, "n": "Int64"}


def load_results(path: Path) -> pd.DataFrame:
    """A single run gives whatever it saved. A folder of runs gives the finished ones, and a warning for the rest."""
    folder = path.parent if path.name == "results.csv" else path
    if (folder / "run.json").exists():
        run = StoredRun(folder)
        if run.record["status"] != "ok":
            warnings.warn(f"{folder} did not finish ({run.record['status']}); its results are partial", stacklevel=3)
        return pd.DataFrame(joined_results([run], [{}])).astype(_TYPES)
    manifest = read_manifest(folder)
    runs = [StoredRun(folder / name) for name in manifest] if manifest else find_runs(folder)
    if not runs:
        raise ConfigError(f"{path} holds no run; give the folder of a run or of a sweep")
    finished = [run for run in runs if run.status == "ok"]
    if len(finished) < len(runs):
        warnings.warn(f"{len(runs) - len(finished)} of {len(runs)} runs in {folder} have no results", stacklevel=3)
    if mixed := _mixed_origins(finished):
        warnings.warn(f"the runs in {folder} were made with different versions of {', '.join(mixed)}", stacklevel=3)
    swept = [manifest[run.folder.name] for run in finished] if manifest else varying_settings(finished)
    return pd.DataFrame(joined_results(finished, swept)).astype(_TYPES)


def _mixed_origins(runs: list[StoredRun]) -> list[str]:
    """The inputs that changed between runs, as they have when a sweep is stopped while it brings them up to date."""
    origins = {("rlbench", run.record["versions"].get("rlbench")) for run in runs}
    origins |= {pair for run in runs for pair in run.record["inputs"].items()}
    return sorted(name for name, count in Counter(name for name, _ in origins).items() if count > 1)
