"""Write files that appear whole or not at all, as strict JSON and as CSV that spreadsheets cannot execute."""

import contextlib
import csv
import json
import math
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from rlbench.core.types import Columns

# A spreadsheet reads text that starts with one of the first four as a formula.
ESCAPED_STARTS = ("=", "+", "-", "@", "'")
PARTIAL_SUFFIX = ".partial"


def expanded(path: object) -> Path:
    """The path with a leading ~ resolved. Unlike pathlib, it takes Excel's ~$book.xlsx for the name that it is."""
    return Path(os.path.expanduser(os.fspath(path) if isinstance(path, os.PathLike) else str(path)))  # noqa: PTH111


@contextlib.contextmanager
def whole_file(path: Path, mode: str = "w") -> Iterator[IO[Any]]:
    """Open a hidden file that takes the name `path` only if the block ends without an error."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with partial.open(mode) if "b" in mode else partial.open(mode, encoding="utf-8", newline="") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def jsonable(value: Any) -> Any:
    """Plain lists, dicts and numbers, with null for NaN and the infinities, and text for anything else."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return str(value)


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(jsonable(value), indent=indent, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as file:
        file.write(to_json(value, indent=2) + "\n")


def escape_text(text: str) -> str:
    return "'" + text if text.startswith(ESCAPED_STARTS) else text


def unescape_text(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(ESCAPED_STARTS) else text


def write_csv(path: Path, columns: Columns) -> None:
    with whole_file(path) as file:
        append_csv(file, columns, header=True)


def append_csv(file: IO[str], columns: Columns, header: bool) -> None:
    """Write rows with every digit of each number. None and NaN are empty cells."""
    writer = csv.writer(file, lineterminator="\n")
    if header:
        writer.writerow(map(escape_text, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))


def _cells(column: np.ndarray | Sequence[Any]) -> Sequence[Any]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf" and not np.isnan(column).any():
        return (column.astype(np.int8) if column.dtype == bool else column).tolist()
    return [_cell(value) for value in (column.tolist() if isinstance(column, np.ndarray) else column)]


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return escape_text(value)
    return None if value != value else value
