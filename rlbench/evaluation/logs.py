"""The folder that an `Evaluator` writes for each run, and the table made from it."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlbench.core.errors import ConfigError
from rlbench.core.files import to_json, whole_file, write_csv, write_json
from rlbench.core.types import FloatArray
from rlbench.evaluation.properties import Property

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
SETTINGS, RESULTS = "settings.json", "results.jsonl"


class RunLog:
    """`<parent>/<stem>_<k>/`, with k one above the highest so far, and a folder in it for each property."""

    def __init__(self, parent: Path, stem: str, settings: Mapping[str, Any], properties: Sequence[Property]) -> None:
        self.folder = _next_folder(parent / stem)
        self._folders = {prop: self.folder / _folder_name(prop) for prop in properties}
        for prop, folder in self._folders.items():
            folder.mkdir()
            write_json(folder / SETTINGS, prop.get_settings() | {"property_dir": str(folder)})
        write_json(self.folder / SETTINGS, {**settings, "property_ids": [prop.property_id for prop in properties]})

    def write_results(self, total_episodes: int, time_passed: float) -> None:
        _append(self.folder / "resources.jsonl", [{"total_episodes": total_episodes, "time_passed": time_passed}])
        for prop, folder in self._folders.items():
            _append(folder / RESULTS, [prop.get_log_line()])

    def write_samples(self, prop: Property, samples: FloatArray) -> None:
        _append(self._folders[prop] / "full_results.jsonl", samples.tolist())

    def write_trajectories(self, trajectories: Iterable[Sequence[Any]]) -> None:
        _append(self.folder / "trajectories.jsonl", map(list, trajectories))


def _next_folder(stem: Path) -> Path:
    stem.parent.mkdir(parents=True, exist_ok=True)
    numbered = (re.fullmatch(re.escape(stem.name) + r"_(\d+)", path.name) for path in stem.parent.iterdir())
    numbers = itertools.count(max((int(match[1]) for match in numbered if match), default=-1) + 1)
    while True:
        folder = stem.with_name(f"{stem.name}_{next(numbers)}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue  # another process took this number
        return folder


def _folder_name(prop: Property) -> str:
    return re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", prop.name)[:60] + f"_{prop.property_id}"


def _append(path: Path, records: Iterable[Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(to_json(record) + "\n" for record in records)


def jsons_to_df(
    log_dir: PathLike,
    save_path: PathLike | None = None,
    *,
    include_timeseries: bool = False,
    first_converged_row: bool = False,
    save: bool = True,
    only_latest: bool = True,
) -> "pd.DataFrame":
    """Join a run's logs into a table with a row for each property: its last line, `converged@` and all settings.

    Args:
        log_dir: A run's own folder, or the folder given to `Evaluator`.
        save_path: A file or folder; by default results.jsonl in `log_dir`. A name that ends in .csv gives CSV.
        include_timeseries: Give every logged line.
        first_converged_row: Give the first converged line, where there is one, in place of the last.
        only_latest: Of several runs in `log_dir`, read only the newest. The column `run` tells them apart.
    """
    import pandas as pd

    runs = _runs(Path(log_dir))
    rows = [
        row
        for run in (runs[-1:] if only_latest else runs)
        for row in _rows(run, include_timeseries, first_converged_row)
    ]
    if save:
        _save(rows, Path(save_path or log_dir))
    return pd.DataFrame(rows)


def _runs(folder: Path) -> list[Path]:
    """The runs at or just below a folder, oldest first."""
    for candidates in ([folder / SETTINGS], folder.glob(f"*/{SETTINGS}")):
        if found := [path.parent for path in candidates if path.is_file() and "property_ids" in _read(path)]:
            return sorted(found, key=lambda run: (_read(run / SETTINGS).get("started", ""), len(run.name), run.name))
    raise ConfigError(f"{folder} holds no evaluation logs; give the log_dir of an Evaluator that has run")


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def _rows(run: Path, every_line: bool, first_converged: bool) -> list[dict[str, Any]]:
    run_settings, rows = _read(run / SETTINGS), []
    for property_id in run_settings["property_ids"]:
        for results in run.glob(f"*_{property_id}/{RESULTS}"):
            # What follows the last line end was cut off by a kill.
            lines = [json.loads(line) for line in results.read_text(encoding="utf-8").split("\n")[:-1]]
            converged = [line for line in lines if line["intv_converged"]]
            shared = {"converged@": converged[0]["total_episodes"] if converged else -1, "run": run.name}
            shared |= run_settings | _read(results.with_name(SETTINGS))
            chosen = lines if every_line else converged[:1] if first_converged and converged else lines[-1:]
            rows += [line | shared | line for line in chosen]
    return rows


def _save(rows: list[dict[str, Any]], path: Path) -> None:
    path = path / RESULTS if path.is_dir() else path
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        names = dict.fromkeys(name for row in rows for name in row)
        write_csv(path, {name: [_cell(row.get(name)) for row in rows] for name in names})
        return
    with whole_file(path) as file:
        file.writelines(to_json(row) + "\n" for row in rows)


def _cell(value: Any) -> Any:
    return to_json(value) if isinstance(value, list | dict) else value
