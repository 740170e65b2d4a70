"""The one reader for tables that users bring: CSV and its kin, workbooks and Parquet.

Every cell is read as text, and a column gets its meaning from the method that asks for it. A file as people save it
gives what the clean file gives; what is broken or ambiguous raises a `ConfigError` with the file, row and column.
This module imports pyarrow, so import it only where a table is read.
"""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.files import expanded
from rlbench.core.table_cells import CellError, Cells, among, as_cells, distinct, filled, may_hold, select, show, tidy
from rlbench.core.table_files import Grid, fold, read_grid
from rlbench.core.table_labels import read_labels
from rlbench.core.table_numbers import decimal_marks, is_numeric, marked, read_numbers
from rlbench.core.table_rows import data_rows, describe
from rlbench.core.table_sheets import FAILED_FORMULAS, UNCALCULATED
from rlbench.core.table_times import are_packed_dates, read_times
from rlbench.core.types import BoolArray, FloatArray, IntArray

Settings = Mapping[str, str | Sequence[str] | None]

_LOG = logging.getLogger("rlbench")


def read_table(
    path: str | Path, columns: Settings, optional: Settings | None = None, sheet: str | int | None = None
) -> "Table":
    """Read a table, finding its header and separator by the names of the columns that it must have.

    Args:
        path: A text file (it may be compressed), a workbook or a Parquet file.
        columns: For each setting, the column or columns that it names: `{"env.arm": "arm", "env.z": ["sex", "age"]}`.
        optional: Likewise, for columns that may be absent; ask `Table.has`.
        sheet: The name of a workbook's sheet, needed if several have the columns.
    """
    required = _settings_by_name(columns)
    grid = read_grid(expanded(path), list(required), sheet)
    table = Table(grid, required, _settings_by_name(optional or {}))
    for note in table.notes:
        _LOG.warning(note)
    return table


def _settings_by_name(settings: Settings) -> dict[str, str]:
    return {
        str(name): setting
        for setting, names in settings.items()
        if names is not None
        for name in ([names] if isinstance(names, str | int) else names)
    }


class Table:
    """The rows of data in a file, in its order. Columns are named as in the settings, whatever their case in the file.

    Attributes:
        names: The header, as written. Any of these columns can be read.
        rows: For each row, its number as a spreadsheet or an editor shows it.
        notes: What was left out, such as a row of totals. `read_table` has logged these as warnings.
    """

    def __init__(self, grid: Grid, required: Mapping[str, str], optional: Mapping[str, str]) -> None:
        self._grid, self._settings = grid, {**optional, **required}
        self._whole_column = functools.cache(lambda position: tidy(grid.column(position)))
        self.names = [name for name in grid.header if name]
        used = list(dict.fromkeys(self._position(name) for name in required))
        for name in filter(self.has, optional):
            self._position(name)
        try:
            self._keep, left_out = data_rows(grid, self._column_or_blanks, used)
        except CellError as error:
            raise ConfigError(f"{grid.place}, row {grid.first_row + error.index}: {error.message}") from None
        self.rows: IntArray = np.flatnonzero(self._keep) + grid.first_row
        self.notes = grid.notes + [f"{grid.place}: {describe(left_out, grid.first_row)}"] * bool(left_out)
        if not len(self):
            raise ConfigError(f"{grid.place} has no rows of data below its header")

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.names)

    def text(self, column: str) -> NDArray[Any]:
        """The cells as written, without surrounding spaces: an array of `str` objects. To compare them use `labels`."""
        codes, texts = distinct(self._cells(column))
        return np.array(texts.to_pylist(), dtype=object)[codes]

    def blank(self, column: str) -> BoolArray:
        """Which cells have no value: the empty ones and, if all the others are numbers, those such as NA."""
        return self._blank(self._cells(column))

    def marked(self, column: str) -> BoolArray:
        """Which cells are empty or read NA, None, null, ".", #N/A and the like, even in a column of text."""
        return marked(self._cells(column))

    def numbers(self, column: str, allow_blank: bool = False) -> FloatArray:
        """Finite numbers. A blank cell is refused, or NaN if allowed. TRUE and yes are 1; FALSE and no are 0."""
        cells = self._cells(column)
        with self._locating(column):
            values = read_numbers(cells, self._grid.separator, self._decimal_marks)
        if not allow_blank:
            self._require_values(column, np.isnan(values))
        return values

    def labels(
        self, column: str | Sequence[str], allow_blank: bool = False, allow_alike: bool = False
    ) -> tuple[IntArray, list[str]]:
        """Return `(codes, levels)`: row i has the label `levels[codes[i]]`. A blank cell is refused, or -1 if allowed.

        Levels are sorted (2 before 10, P2 before P10), so they do not depend on the order of the rows. `1.0` is the
        label "1", and `007` is not. Given several columns, as for the two ends of an edge, they share their levels and
        `codes` has a row for each column. `Male` beside `male` is refused as a slip, unless `allow_alike`.
        """
        columns = [column] if isinstance(column, str) else list(column)
        cells = pa.concat_arrays([self._cells(name) for name in columns])
        present = ~self._blank(cells)
        if not allow_blank:
            for name, known in zip(columns, present.reshape(len(columns), -1), strict=True):
                self._require_values(name, ~known)
        codes = np.full(len(cells), -1)
        try:
            codes[present], levels = read_labels(select(cells, present), self._label_numbers, allow_alike)
        except CellError as error:
            which, index = divmod(int(np.flatnonzero(present)[error.index]), len(self))
            raise self.error(index, columns[which], error.message) from None
        return codes if isinstance(column, str) else codes.reshape(len(columns), -1), levels

    def order(self, column: str) -> FloatArray:
        """Numbers that sort a time column.

        Dates give days since 1970, "Week 2" gives 14 days, and a number or "V2" gives that number. A column with labels
        that have no distance, such as "Baseline" or "Cycle 2 Day 8", gives ranks.
        """
        cells = self._cells(column)
        self._require_values(column, marked(cells))
        spellings = cells.unique()
        if is_numeric(spellings[:1000]) and not are_packed_dates(spellings):
            return self.numbers(column)
        with self._locating(column):
            return read_times(cells)

    def error(self, row_index: int, column: str, message: str) -> ConfigError:
        """An error about a cell, to raise. `row_index` counts this table's rows from 0; the message has the file's."""
        name = self._grid.header[self._position(column)] if self.has(column) else column
        return ConfigError(f"{self._grid.place}, row {self.rows[row_index]}, column {_one_line(name)}: {message}")

    def _position(self, column: str) -> int:
        header, place = self._grid.header, self._grid.place
        found = [position for position, name in enumerate(header) if name == column]
        found = found or [position for position, name in enumerate(header) if name and fold(name) == fold(column)]
        setting = f" ({self._settings[column]})" if column in self._settings else ""
        if not found:
            spare = [_one_line(name) for name in self.names if fold(name) not in map(fold, self._settings)]
            hint = suggest(column, spare)
            if not hint.startswith("did you mean"):
                hint = "its header has " + ", ".join(map(_one_line, self.names[:30])) + ", ..." * (len(self.names) > 30)
            raise ConfigError(f"{place} has no column {column!r}{setting}; {hint}")
        for other in found[1:]:
            if not self._whole_column(other).equals(self._whole_column(found[0])):
                raise ConfigError(
                    f"{place}, row {max(self._grid.first_row - 1, 1)}: columns {found[0] + 1} and {other + 1} "
                    f"are both named {column!r}{setting} and differ; rename or remove one"
                )
        return found[0]

    def _column_or_blanks(self, position: int) -> Cells:
        """A column for telling rows apart. One of Parquet's lists is no fault unless the caller asks for it."""
        try:
            return self._whole_column(position)
        except ConfigError:
            return as_cells([""] * self._grid.n_rows)

    def _cells(self, column: str) -> Cells:
        cells = select(self._whole_column(self._position(column)), self._keep)
        if may_hold(cells, "#") and (failed := among(cells, FAILED_FORMULAS)).any():
            index = int(failed.argmax())
            if str(cells[index]) == UNCALCULATED:
                raise self.error(
                    index, column, "the formula has no value yet; open the file in a spreadsheet and save it"
                )
            raise self.error(index, column, f"a formula gave {cells[index]}; repair it, or write the value")
        return cells

    def _blank(self, cells: Cells) -> BoolArray:
        empty, missing = ~filled(cells), marked(cells)
        return missing if (missing != empty).any() and is_numeric(cells.unique()) else empty

    def _require_values(self, column: str, blank: BoolArray) -> None:
        if blank.any():
            index, others = int(blank.argmax()), int(blank.sum()) - 1
            cell = str(self._cells(column)[index])
            found = f"{show(cell)} marks a missing value" if cell else "the value is missing"
            also = f" (as in {others} more {'row' if others == 1 else 'rows'})" * (others > 0)
            raise self.error(index, column, f"{found}{also}; fill it in or remove the row")

    def _decimal_marks(self) -> set[str]:
        columns = (select(self._whole_column(position), self._keep) for position in range(len(self._grid.header)))
        return set().union(*(decimal_marks(cells.unique()[:1000]) for cells in columns))

    def _label_numbers(self, cells: Cells) -> FloatArray | None:
        if self._grid.separator in (",", None) and may_hold(cells, ","):
            return None  # "1,2" is more likely a pair than a number here
        try:
            return read_numbers(cells, self._grid.separator, self._decimal_marks)
        except CellError:
            return None

    @contextlib.contextmanager
    def _locating(self, column: str) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            raise self.error(error.index, column, error.message) from None


def _one_line(name: str) -> str:
    return " ".join(name.split())[:60]
