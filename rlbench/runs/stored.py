"""Read run folders and sweeps back from disk."""

import csv
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rlbench.core.errors import ConfigError
from rlbench.core.files import to_json, unescape_text
from rlbench.core.results import Metric
from rlbench.core.version import FORMAT

RESULT_COLUMNS = ("metric", "value", "low", "high", "n", "guarantee")
MANIFEST = "sweep.json"
_RECORD = {"status": str, "identity": str, "versions": dict, "inputs": dict, "files": dict, "notes": list}
# What a file that is cut short, edited or foreign raises while it is parsed.
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error, yaml.YAMLError)


class DamagedRun(ConfigError):
    """A run's file is missing, cut short or not ours."""


class NewerFormat(DamagedRun):
    """A later release wrote the folder. Unlike a damaged one, it is never run into again."""


@dataclass
class StoredRun:
    """A run folder. Each file is read on first use and raises `DamagedRun` if it cannot be."""

    folder: Path

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """run.json: status, error, seed, identity, versions, inputs, started, finished, notes and files."""
        try:
            record: dict[str, Any] = {"inputs": {}, "notes": []} | json.loads((self.folder / "run.json").read_bytes())
            is_newer = record["format"] > FORMAT
        except _DAMAGE as error:
            raise self._damaged("run.json") from error
        if is_newer:
            raise NewerFormat(f"{self.folder} has format {record['format']}; open it with a newer rlbench")
        if not all(isinstance(record.get(key), kind) for key, kind in _RECORD.items()):
            raise self._damaged("run.json")
        return record

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        """config.yaml. Each group (env, task, solver, ...) is a mapping whose `_name_` is the choice."""
        try:
            config: dict[str, Any] = yaml.load((self.folder / "config.yaml").read_bytes(), yaml.CSafeLoader)
            if config["env"]["_name_"] and config["task"]["_name_"] and config["seed"] >= 0:
                return config
        except _DAMAGE as error:
            raise self._damaged("config.yaml") from error
        raise self._damaged("config.yaml")

    @functools.cached_property
    def metrics(self) -> dict[str, Metric]:
        """results.csv. A run that failed or was interrupted may have partial results, or none."""
        if "results.csv" not in self.record["files"]:
            return {}
        try:
            written = (self.folder / "results.csv").read_bytes()
            if len(written) == self.record["files"]["results.csv"]:
                _, *rows = csv.reader(written.decode().splitlines(keepends=True))
                return {unescape_text(name): _metric(*cells) for name, *cells in rows}
        except _DAMAGE as error:
            raise self._damaged("results.csv") from error
        raise self._damaged("results.csv")

    def curves(self) -> list[dict[str, float | None]]:
        """The whole lines of metrics.jsonl."""
        path = self.folder / "metrics.jsonl"
        try:
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []
        except _DAMAGE as error:
            raise self._damaged(path.name) from error

    @property
    def status(self) -> str:
        """running (or killed), ok, failed, interrupted, or damaged."""
        return "damaged" if self.damage else self.record["status"]

    @functools.cached_property
    def damage(self) -> str | None:
        """Why the run cannot be read, if it cannot."""
        try:
            if self.record["status"] != "running":
                _ = self.config, self.metrics
        except DamagedRun as error:
            return str(error)
        return None

    def _damaged(self, name: str) -> DamagedRun:
        state = "is damaged or was not written by rlbench" if os.path.lexists(self.folder / name) else "is missing"
        return DamagedRun(f"{self.folder / name} {state}; give the folder of a run, or run it again")


def _metric(value: str, low: str, high: str, n: str, guarantee: str) -> Metric:
    ends = [float(end) if end else None for end in (low, high)]
    return Metric(float(value or "nan"), ends[0], ends[1], int(n) if n else None, guarantee or None)


def find_runs(root: Path) -> list[StoredRun]:
    """Every folder at or below `root` that holds a run.json, sorted by path."""
    return [StoredRun(folder) for folder in sorted(_run_folders(root))]


def _run_folders(root: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        children[:] = [child for child in children if not child.startswith(".")]
        if "run.json" in files:
            yield Path(folder)


def read_manifest(sweep: Path) -> dict[str, dict[str, Any]] | None:
    """The jobs of the latest command run into a sweep's folder: folder name -> swept key -> value."""
    if not (path := sweep / MANIFEST).is_file():
        return None
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] <= FORMAT:
            return {name: dict(swept) for name, swept in manifest["jobs"].items()}
    except _DAMAGE as error:
        raise DamagedRun(f"{path} is damaged or was not written by rlbench; run its sweep again") from error
    raise NewerFormat(f"{sweep} has format {manifest['format']}; open it with a newer rlbench")


def flat_settings(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A configuration by full key, as on the command line: {"env": "beach_bar", "env.n": 4, "seed": 0}."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if key == "_name_":
            flat[prefix.rstrip(".")] = value
        elif isinstance(value, dict) and ("_name_" in value or key in ("kwargs", "require")):
            flat |= flat_settings(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def varying_settings(runs: Sequence[StoredRun]) -> list[dict[str, Any]]:
    """For each run, the settings in which it differs from a run that has them too."""
    settings = [flat_settings(run.config) for run in runs]
    seen: dict[str, set[str]] = {}
    for flat in settings:
        for key, value in flat.items():
            seen.setdefault(key, set()).add(repr(value))
    keys = [key for key, values in seen.items() if len(values) > 1 and key != "plot"]
    return [{key: flat.get(key) for key in keys} for flat in settings]


def result_columns(metrics: Mapping[str, Metric]) -> dict[str, list[Any]]:
    """The columns of one run's results.csv."""
    fields = {name: [getattr(metric, name) for metric in metrics.values()] for name in RESULT_COLUMNS[1:]}
    return {"metric": list(metrics), **fields}


def joined_results(runs: Sequence[StoredRun], swept: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """The results of several runs in one table, after a column for each key of their `swept` settings."""
    keys = list(dict.fromkeys(key for settings in swept for key in settings))
    columns: dict[str, list[Any]] = {name: [] for name in (*keys, *RESULT_COLUMNS)}
    for run, settings in zip(runs, swept, strict=True):
        for key in keys:
            value = settings.get(key)
            columns[key] += [to_json(value) if isinstance(value, list | dict) else value] * len(run.metrics)
        for name, cells in result_columns(run.metrics).items():
            columns[name] += cells
    return columns
