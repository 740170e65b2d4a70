"""The earlier runs that a job builds on: the one that it replays, and those whose policies it uses."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlbench.core.errors import ConfigError
from rlbench.core.files import expanded
from rlbench.runs.provenance import changed_inputs
from rlbench.runs.stored import DamagedRun, NewerFormat, StoredRun


def saved_runs(actors: Mapping[str, Mapping[str, Any]]) -> list[StoredRun]:
    """The run behind each role that acts by a saved policy."""
    runs = []
    for role, actor in actors.items():
        if actor.get("_name_") == "saved" and actor.get("run"):
            if not (path := expanded(actor["run"])).exists():
                raise ConfigError(f"{role}.run: there is no folder {path}")
            runs.append(StoredRun(path.parent if path.is_file() else path))
    return runs


def cautions(saved: Sequence[StoredRun], study: Path | None) -> list[str]:
    """Why the job may not give what the user expects of those runs. `study` is the file that is being run."""
    replayed = [StoredRun(study.parent)] if study and study.name == "config.yaml" else []
    notes = []
    for run in (*replayed, *saved):
        try:
            record = run.record
        except NewerFormat:
            raise
        except DamagedRun:
            continue  # the settings and the policy are files of their own, and are checked as they are read
        if run in saved and record["status"] != "ok":
            notes.append(f"{run.folder} did not finish ({record['status']}); its policy is the best that it had found.")
        notes += [f"{name} has changed since {run.folder} was run." for name in changed_inputs(record["inputs"])]
    return list(dict.fromkeys(notes))
