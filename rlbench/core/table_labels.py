"""Read a column of ids or categories, so that one label has one code however the file was saved."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlbench.core.table_cells import (
    CellError,
    Cells,
    as_cells,
    as_numpy,
    distinct,
    matches,
    narrow,
    replace,
    show,
    take,
)
from rlbench.core.types import FloatArray, IntArray

_WHOLE = r"0|-?[1-9]\d{0,14}"  # no leading zero, and few enough digits for a float to hold
_NUMBER = rf"({_WHOLE}|-0|-?[1-9]\d{{0,2}}([., ]\d{{3}}){{1,4}})([.,]\d+)?([eE][+-]\d+)?"


def read_labels(
    cells: Cells, as_numbers: Callable[[Cells], FloatArray | None], allow_alike: bool
) -> tuple[IntArray, list[str]]:
    """Return `(codes, levels)` for cells of which none is blank. The levels do not depend on the order of the rows.

    `as_numbers` reads cells that look like numbers in the file's own way, or gives None if they are to stay text.
    """
    codes, spellings = distinct(cells)
    try:
        if matches(spellings, _WHOLE).all():
            merged, levels = np.arange(len(spellings)), spellings
            order = np.argsort(as_numpy(spellings.cast(pa.int64())))
        elif (values := _values(spellings, as_numbers)) is not None:
            numbers, merged = np.unique(values + 0.0, return_inverse=True)  # adding zero turns -0 into 0
            levels, order = as_cells(map(number_text, numbers.tolist())), np.arange(len(numbers))
        else:
            merged, levels = distinct(_respell(spellings))
            if not allow_alike:
                _require_one_spelling(levels, merged)
            order = _natural_order(levels)
    except CellError as error:
        raise CellError(int(np.argmax(codes == error.index)), error.message) from None
    return np.argsort(order)[merged][codes], take(levels, order).to_pylist()


def number_text(value: float) -> str:
    """The shortest text for a number: 1 for 1.0."""
    return str(int(value)) if abs(value) < 1e16 and value == int(value) else repr(value)


def _values(spellings: Cells, as_numbers: Callable[[Cells], FloatArray | None]) -> FloatArray | None:
    """The labels as numbers, unless some are not, or they count as 1.9, 1.10, 1.11 do."""
    signed = replace(replace(spellings, "^−", "-"), r"^\+", "")
    if not matches(signed, _NUMBER).all():
        return None
    tens = take(signed, np.flatnonzero(matches(signed, r"\d+[.,][1-9]\d*0"))).to_pylist()
    known = set(signed.to_pylist()) if tens else set()
    for label in tens:
        whole, mark, count = re.split("([.,])", label)
        if {label.rstrip("0"), f"{whole}{mark}{int(count) - 1}"} <= known:
            return None
    return as_numbers(signed)


def _respell(spellings: Cells) -> Cells:
    """Join spellings that no reader would tell apart: of accents, spaces, 1 and 1.0, TRUE and True."""
    if not matches(spellings, r"[!-~]+( [!-~]+)*").all():
        texts = narrow(spellings).to_pylist()
        spellings = as_cells(" ".join(unicodedata.normalize("NFC", text).split()) for text in texts)
    if matches(spellings, "(?i)true|false").all():
        return pc.ascii_capitalize(spellings)
    padded = r"(0|-?[1-9]\d*)\.00?"
    return replace(spellings, f"^{padded}$", r"\1") if matches(spellings, padded).any() else spellings


def _require_one_spelling(levels: Cells, merged: IntArray) -> None:
    """Refuse "Male" beside "male" or "Male.". Codes such as A and a, or the genotypes AA and Aa, are distinct."""
    folded, lowered = distinct(pc.utf8_rtrim(pc.utf8_lower(levels), "."))
    if len(lowered) == len(levels):
        return
    seen: dict[int, str] = {}
    for index in np.flatnonzero(np.bincount(folded)[folded] > 1):
        label = str(levels[index])
        usual = label in (label.lower(), label.upper(), label.title(), label.capitalize())
        if usual and re.match(r"[^\W\d]{3}", label) and (other := seen.setdefault(folded[index], label)) != label:
            raise CellError(
                int(np.argmax(merged == index)),
                f"{show(label)} and {show(other)} look like one label; spell them alike, or rename one of them",
            )


def _natural_order(levels: Cells) -> IntArray:
    """Sort with the digits as numbers, so that P2 comes before P10."""
    padded = replace(replace(pc.utf8_lower(levels), r"\d+", "0" * 19 + r"\0"), r"0*(\d{20})", r"\1")
    keys = pa.RecordBatch.from_arrays([padded, levels], ["padded", "written"])
    return as_numpy(pc.sort_indices(keys, [("padded", "ascending"), ("written", "ascending")])).astype(np.int64)
