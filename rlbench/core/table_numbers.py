"""Read a column of numbers as people and spreadsheets write them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlbench.core.table_cells import (
    CellError,
    Cells,
    among,
    as_numpy,
    matches,
    may_hold,
    narrow,
    replace,
    select,
    show,
)
from rlbench.core.types import BoolArray, FloatArray

# What R, SAS, Stata, pandas, databases and spreadsheets write for a missing number.
NO_VALUE = (
    *("", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "none", "null", "(null)", "\\n", "missing"),
    *(".", "-", "--", "–", "—", "?", "#n/a", "#na", "#nv", "#null!"),
)
_TRUE, _FALSE = "true|yes|wahr|vrai|verdadero", "false|no|falsch|faux|falso"
_CURRENCY = r"\p{Sc}|USD|EUR|GBP|CHF"
_GAP = r"[ \x{a0}\x{2009}\x{202f}]"
_GROUPERS = r" \x{a0}\x{2009}\x{202f}'’"


def marked(cells: Cells) -> BoolArray:
    """Which cells are empty or say that there is no value."""
    return among(pc.ascii_lower(cells), NO_VALUE)


def is_numeric(cells: Cells) -> bool:
    """Whether every cell is a number or a mark for a missing one."""
    point, comma = _readings(_undress(cells))
    return bool(np.all(~np.isnan(point) | ~np.isnan(comma) | marked(cells)))


def decimal_marks(cells: Cells) -> set[str]:
    """The decimal marks that a numeric column shows beyond doubt: 0,5 and 1,234.5 show theirs, 1,234 does not."""
    return _marks_shown(*_readings(_undress(cells))) if may_hold(cells, ".", ",") and is_numeric(cells) else set()


def read_numbers(cells: Cells, separator: str | None, marks_elsewhere: Callable[[], set[str]]) -> FloatArray:
    """Return finite numbers, with NaN where a cell is empty or marked as missing.

    Args:
        cells: The column.
        separator: The file's; None for a workbook or Parquet.
        marks_elsewhere: The `decimal_marks` of the whole file, asked for only if the column leaves doubt.
    """
    values = _plain_numbers(cells, separator)
    if values is None:
        plain = _undress(cells)
        point, comma = _readings(plain)
        values = np.where(np.isnan(point), comma, point)
        if (unread := np.isnan(values) & ~marked(cells)).any():
            index = int(unread.argmax())
            raise CellError(index, f"{show(cells[index])} is not a number; write one such as 12 or -0.5")
        if (doubtful := np.abs(point - comma) > 0).any():
            mark = _decimal_mark(plain, doubtful, _marks_shown(point, comma), separator, marks_elsewhere)
            if mark is None:
                index = int(doubtful.argmax())
                raise _doubt(index, cells[index], point[index], comma[index])
            values[doubtful] = (point if mark == "." else comma)[doubtful]
        _require_one_unit(cells, values)
    if (infinite := np.isinf(values)).any():
        index = int(infinite.argmax())
        raise CellError(index, f"{show(cells[index])} is not a finite number")
    return values


def _cast(cells: Cells, chosen: BoolArray) -> FloatArray:
    values = np.full(len(cells), np.nan)
    values[chosen] = as_numpy(select(cells, chosen).cast(pa.float64()))
    return values


def _plain_numbers(cells: Cells, separator: str | None) -> FloatArray | None:
    """The usual column, in one pass: numbers with one kind of decimal mark, or None."""
    mark = "," if may_hold(cells, ",") else "."
    if mark == "," and may_hold(cells, "."):
        return None
    if mark == "," or separator is not None:
        head = cells[:1000]
        if may_hold(cells, mark) and not matches(head, rf"-?(0\{mark}\d+|\d+\{mark}(\d\d?|\d{{4,}}))").any():
            return None
    try:
        return _cast(pc.replace_substring(cells, ",", ".") if mark == "," else cells, ~marked(cells))
    except pa.ArrowInvalid:
        return None


def _undress(cells: Cells) -> Cells:
    """Rewrite signs, currencies, percentages and truth values, leaving digits with their marks and an exponent."""
    if np.all(matches(cells, r"-?[0-9.,]*") | marked(cells)):
        return cells
    cells = narrow(cells)
    for pattern, replacement in (
        (f"(?i)^({_TRUE})$", "1"),
        (f"(?i)^({_FALSE})$", "0"),
        ("[−–‐‑]", "-"),
        (f"^'|{_GAP}*({_CURRENCY}){_GAP}*", ""),
        (rf"^\({_GAP}*(.*?){_GAP}*\)$", r"-\1"),  # accountants' negatives
        (r"^(.*\d)-$", r"-\1"),
        (f"^([+-]){_GAP}+", r"\1"),
        (f"{_GAP}*%$", "e-2"),
    ):
        cells = replace(cells, pattern, replacement)
    return cells


def _readings(cells: Cells) -> tuple[FloatArray, FloatArray]:
    """The column read with a decimal point and with a decimal comma; NaN where a cell cannot be read so."""

    def read(mark: str, other: str) -> FloatArray:
        grouper = f"[{other}{_GROUPERS}]"
        grouped = rf"[1-9]\d{{0,2}}({grouper}\d{{3}})+"
        lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if other == "," else ""
        fraction = rf"\{mark}\d*"
        valid = matches(
            cells, rf"[+-]?((\d+({fraction})?|\{mark}\d+)([eE][+-]?\d+)?|({grouped}{lakhs})({fraction})?(e-2)?)"
        )
        return _cast(pc.replace_substring(replace(cells, grouper, ""), mark, "."), valid)

    return read(".", ","), read(",", ".")


def _marks_shown(point: FloatArray, comma: FloatArray) -> set[str]:
    only = {".": np.isnan(comma) & ~np.isnan(point), ",": np.isnan(point) & ~np.isnan(comma)}
    return {mark for mark, cells in only.items() if cells.any()}


def _decimal_mark(
    cells: Cells, doubtful: BoolArray, shown: set[str], separator: str | None, marks_elsewhere: Callable[[], set[str]]
) -> str | None:
    """Settle cells such as 1,234 by their column, else by the rest of the file, else by its separator."""
    used = {mark for mark in ".," if matches(select(cells, doubtful), rf".*\{mark}.*").any()}
    if separator is None:
        # A workbook's true numbers come with points whatever its language, so they say nothing about its text.
        shown = shown if used == {"."} else shown - {"."}
    if shown or len(used) > 1:
        return shown.pop() if len(shown) == 1 else None
    (mark,) = used
    if mark == "." and separator in (",", None):
        return None if separator and marks_elsewhere() == {","} else "."
    # Three fixed decimals would show in 950 too, and free ones would drop the last zero of 1,250.
    if matches(cells, r"-?[1-9]\d\d").any() and matches(select(cells, doubtful), ".*0").any():
        return "," if mark == "." else "."
    if separator is None:
        return None
    if len(elsewhere := marks_elsewhere()) == 1:
        return elsewhere.pop()
    return mark if mark == ("," if separator == ";" else ".") else None


def _doubt(index: int, cell: object, point: float, comma: float) -> CellError:
    fraction, whole = sorted((point, comma), key=abs)
    return CellError(
        index,
        f"{show(cell)} may be {fraction:g} or {whole:g}; save the column without thousands separators, "
        "and if these are decimals, with four places, or save the table as .xlsx with cells of type Number",
    )


def _require_one_unit(cells: Cells, values: FloatArray) -> None:
    """Refuse 12% beside 15, and dollars beside euros."""
    percent = matches(cells, ".*%.*")
    if percent.any() and (bare := ~percent & (np.abs(values) > 0)).any():
        index = int(bare.argmax())
        other = show(cells[int(percent.argmax())])
        raise CellError(index, f"{show(cells[index])} has no % sign and {other} has; write all with it or all without")
    if (priced := matches(cells, f".*({_CURRENCY}).*")).any():
        signs = replace(select(cells, priced), f".*({_CURRENCY}).*", r"\1")
        if (foreign := ~among(signs, [str(signs[0])])).any():
            index = int(np.flatnonzero(priced)[foreign.argmax()])
            raise CellError(index, f"{show(cells[index])} is not in {signs[0]} as those above are; use one currency")
