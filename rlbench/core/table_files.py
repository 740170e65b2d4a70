"""Turn a text file, a workbook or Parquet into a header and columns of text, found by the names that it must hold."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.files import unescape_text
from rlbench.core.memory import require_memory
from rlbench.core.table_cells import SPACES, TEXT, Cells, as_cells, show
from rlbench.core.table_sheets import sheet_rows, typed_text

HEADER_WITHIN = 200  # rows
LONGEST_FOOTER = 30  # rows
SEPARATORS = "\t,;| "
BYTES_PER_FILE_BYTE = 6
# How the lines start that people and programs put below a table.
REMARK = r"(?i)(sources?|notes?)(:|$)|(exported|generated|printed|created|downloaded|copyright|confidential)\b|©|\*+ "
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAVE_AS = "save it as CSV UTF-8, .xlsx or Parquet"


@dataclass
class Grid:
    """A header and all that lies below it, as written."""

    place: str  # the file, and the sheet if it has several
    header: list[str]
    column: Callable[[int], Cells]
    n_rows: int
    first_row: int  # as a spreadsheet numbers it
    separator: str | None = None  # None where cells have types
    notes: list[str] = field(default_factory=list)
    above: list[list[str]] = field(default_factory=list)  # the rows above the header


def fold(name: str) -> str:
    """A column's name without what varies between savings: case, spaces and the signs that stand for them."""
    folded = re.sub(r"[\s_*#:'\"\u200b\ufeff]|[-.](?=\D)", "", unicodedata.normalize("NFKC", name).casefold())
    return folded or name.strip()


def read_grid(path: Path, names: Sequence[str], sheet: str | int | None) -> Grid:
    """Read the table whose header holds `names`; if none does, the likeliest, so that a message can list its names."""
    try:
        content = _read_bytes(path)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror or error}") from None
    if content.startswith(_WORKBOOK_STARTS):
        return _read_workbook(path, content, names, sheet)
    if sheet is not None:
        raise ConfigError(f"{path} is not a workbook, so it has no sheet {sheet!r}; leave env.sheet out")
    if content.startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet":
        return _read_parquet(path, content)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, row {line}: this is not UTF-8 text; {_SAVE_AS}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(f"{path}, row {line}: a NUL byte shows that this is not UTF-8 text; {_SAVE_AS}")
    return _read_text(str(path), text, names)


def _read_bytes(path: Path) -> bytes:
    require_memory(BYTES_PER_FILE_BYTE * path.stat().st_size, f"reading {path}", "keep only the columns in use")
    if not (compression := {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())):
        return path.read_bytes()
    stream, content = pa.input_stream(pa.py_buffer(path.read_bytes()), compression), io.BytesIO()
    while content.write(stream.read(2**24)):  # its size is known only as it unpacks
        require_memory(BYTES_PER_FILE_BYTE * content.tell(), f"even a part of {path}", "keep only the columns in use")
    return content.getvalue()


def _likeness(row: Iterable[str], names: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: by the names that it holds, then by its cells that are words."""
    cells = [fold(cell) for cell in row]
    return sum(fold(name) in cells for name in names), sum(cell[:1].isalpha() for cell in cells)


def _best_header(rows: Iterable[Sequence[str]], names: Sequence[str]) -> tuple[tuple[int, int], int]:
    """Return the likeness and index of the first row that holds every name, or else of the likeliest."""
    best = (-1, 0), 0
    for index, row in enumerate(itertools.islice(rows, HEADER_WITHIN)):
        best = max(best, (_likeness(row, names), index), key=lambda found: found[0])
        if best[0][0] == len(names) and best[0] > (0, 0):
            break
    return best


def _names(header: Iterable[str]) -> list[str]:
    return [unescape_text(name.strip(SPACES)) for name in header]


def _records(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _read_text(place: str, text: str, names: Sequence[str]) -> Grid:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\n\x1a")
    if not text or text.isspace():
        raise ConfigError(f"{place} is empty")
    if re.match(r'\s*(\[\s*)?\{\s*"|\s*<[?!a-zA-Z][^,;\t]*>', text[:1000]):
        raise ConfigError(f"{place} holds JSON, XML or HTML, not a table; {_SAVE_AS}")
    csv.field_size_limit(max(csv.field_size_limit(), 2**27))
    head = [line[0] for line in itertools.islice(re.finditer(r".*\n|.+", text), HEADER_WITHIN)]
    declared = re.match(r'"?sep=(.)', head[0], re.IGNORECASE)
    separator, index = _find_header(head, names, declared[1] + SEPARATORS if declared else SEPARATORS)
    reader = _records(head[index:], separator)
    header = _names(next(reader))
    body = text[sum(map(len, head[: index + reader.line_num])) :]
    first_row = index + 2
    if separator == " ":
        body, header = re.sub(r"(?m) +$", "", body), [name for name in header if name]
    if re.match(rf'"\d+"{re.escape(separator)}', body) and head[index].startswith('"'):
        # R's write.table names every column but that of its row names.
        header = [""] * (len(next(_records([body.partition("\n")[0]], separator))) == len(header) + 1) + header
    if _likeness(header, names)[0] < len(names):
        body = ""  # the missing name is the fault to report
    columns = _split(body, separator, len(header), place, first_row)
    above = [next(_records([line], separator)) for line in head[:index]]
    return Grid(place, header, columns.__getitem__, len(columns[0]), first_row, separator, above=above)


def _find_header(lines: Sequence[str], names: Sequence[str], separators: str) -> tuple[str, int]:
    """Return the separator and the header's line. Each line is split alone: a title may hold a stray quote."""
    best, found = (-1, 0), (",", 0)
    for separator in separators:
        likeness, index = _best_header((next(_records([line], separator)) for line in lines), names)
        if separator == " ":  # any sentence splits into words, so spaces count only where they give every name
            likeness = likeness if best[0] < likeness[0] == len(names) else (-1, 0)
        if likeness > best:
            best, found = likeness, (separator, index)
        if best[0] == len(names) > 1:
            return found
    if best[0] < len(names):  # a name may have a line break in it
        for separator in separators[:-1]:
            for index, line in enumerate(lines):
                if line.count('"') % 2 and _likeness(next(_records(lines[index:], separator)), names)[0] == len(names):
                    return separator, index
    return found


def _split(body: str, separator: str, width: int, place: str, first_row: int) -> list[Cells]:
    if columns := _split_regular(body, separator, width):
        return columns
    # Often only a footer is ragged, and the rows above it can still be split at speed.
    head, *tail = body.rsplit("\n", 2 * LONGEST_FOOTER)
    cuts_between_rows = len(tail) == 2 * LONGEST_FOOTER and head.rpartition("\n")[2].count('"') % 2 == 0
    if cuts_between_rows and (above := _split_regular(head, separator, width)):
        below = _split_ragged("\n".join(tail), separator, width, place, first_row + len(above[0]))
        return [pa.concat_arrays(parts) for parts in zip(above, below, strict=True)]
    return _split_ragged(body, separator, width, place, first_row)


def _split_regular(body: str, separator: str, width: int) -> list[Cells] | None:
    """Split a body that has one row on each line and every row as wide as the header; None for any other."""
    if separator == " " or not body or ('"' in body and f'{separator} "' in body):
        return None
    keys = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader((body + "\n").encode()),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=2**30),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return [column.combine_chunks() for column in table.columns] if len(table) == body.count("\n") + 1 else None


def _split_ragged(body: str, separator: str, width: int, place: str, first_row: int) -> list[Cells]:
    """Split any body, padding short rows. Refuse what would shift cells or swallow rows."""
    rows: list[list[str]] = []
    try:
        rows.extend(_records(io.StringIO(re.sub(r'(?m)" +$', '"', body)), separator))
    except csv.Error as error:
        raise ConfigError(f"{place}, row {first_row + len(rows)}: {error}") from None
    if '"' in body:
        _require_closed_quotes(rows, separator, width, place, first_row)
    widths = np.array([len(row) for row in rows], int)
    # An extra cell that is empty shows a shift only where the last column may be empty and other rows have no extra.
    last_is_optional = (widths > width).any() and any(len(row) == width and not row[-1] for row in rows if any(row))
    for index in np.flatnonzero((widths > width) | ((widths < width) & (separator == " "))).tolist():
        row = rows[index]
        if not row or re.match(rf"{REMARK}|#+(\s|$)|[-`]{{3}}[-` ]*$", row[0]):
            rows[index] = [separator.join(row)]  # its separators are only punctuation
        elif len(row) < width or "".join(row[width - last_is_optional :]).strip(SPACES):
            remedy = "write NA in empty cells" if len(row) < width else f"put quotes around a cell with {separator!r}"
            raise ConfigError(f"{place}, row {first_row + index}: {len(row)} cells under a header of {width}; {remedy}")
    columns = itertools.islice(itertools.zip_longest(*rows, fillvalue=""), width)
    cells = [as_cells(column) for column in columns]
    return cells + [as_cells([""] * len(rows))] * (max(width, 1) - len(cells))


def _require_closed_quotes(rows: list[list[str]], separator: str, width: int, place: str, first_row: int) -> None:
    """A stray quote makes one cell of all the rows up to the next. Such a cell has whole rows' worth of separators."""
    between_cells = re.compile(re.escape(separator) + ("" if separator == " " else "(?! )"))
    for index, row in enumerate(rows):
        for cell in row:
            if "\n" in cell and len(between_cells.findall(cell)) >= max(width - 1, 1):
                raise ConfigError(
                    f"{place}, row {first_row + index}: the quote that opens {show(cell)} is not closed in its row, "
                    "so it swallows the rows below; close it or remove it"
                )


def _read_workbook(path: Path, content: bytes, names: Sequence[str], sheet: str | int | None) -> Grid:
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = book.sheet_names
        if sheet is None:
            chosen = [s.name for s in book.sheets_metadata if s.visible == python_calamine.SheetVisibleEnum.Visible]
        else:
            chosen = [title for title in titles if title == str(sheet)]
            chosen = chosen or [title for title in titles if fold(title) == fold(str(sheet))]
            if not chosen:
                raise ConfigError(f"{path} has no sheet {str(sheet)!r} (env.sheet); {suggest(sheet, titles)}")
        sheets = {title: rows for title in chosen if (rows := sheet_rows(book, title, content))}
    except python_calamine.CalamineError as error:
        raise ConfigError(f"{path} cannot be opened as a workbook ({error}); {_SAVE_AS}") from None
    if not sheets:
        raise ConfigError(f"{path} is empty" if sheet is None else f"{path}, sheet {chosen[0]} is empty")
    headers = {title: _best_header((list(map(typed_text, r)) for r in rows), names) for title, rows in sheets.items()}
    suitable = [title for title in sheets if headers[title][0][0] == len(names)]
    if len(suitable) > 1:
        raise ConfigError(f"{path} has several sheets with these columns ({', '.join(suitable)}); set env.sheet to one")
    title = max(sheets, key=lambda title: headers[title][0])
    index = headers[title][1]
    header, *body = sheets[title][index:]
    return Grid(
        place=f"{path}, sheet {title}" if len(titles) > 1 else str(path),
        header=_names(map(typed_text, header)),
        column=lambda position: as_cells(typed_text(row[position]) for row in body),
        n_rows=len(body),
        first_row=index + 2,
        notes=[f"{path}: read the sheet {title}, as no other has the columns"] * (len(sheets) > 1),
        above=[list(map(typed_text, row)) for row in sheets[title][:index]],
    )


def _read_parquet(path: Path, content: bytes) -> Grid:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(content))
        n_cells = file.metadata.num_rows * file.metadata.num_columns
        require_memory(32 * n_cells, f"reading {path}", "keep only the columns in use")
        table = file.read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(f"{path} cannot be opened as Parquet ({error!s:.100}); {_SAVE_AS}") from None

    def column(position: int) -> Cells:
        values = table.column(position)
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.timestamp(values.type.unit))
        try:
            return values.cast(TEXT).combine_chunks().fill_null(as_cells([""])[0])
        except pa.ArrowException:
            name = table.column_names[position]
            raise ConfigError(f"{path}, column {name}: holds {values.type}; give each value its own column") from None

    return Grid(str(path), _names(table.column_names), column, len(table), first_row=1)
