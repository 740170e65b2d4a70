"""Columns of text cells as Arrow arrays.

Arrays cross to and from NumPy through their buffers: `pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas,
which takes longer than reading most tables.
"""

import string
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rlbench.core.files import ESCAPED_STARTS
from rlbench.core.types import BoolArray, IntArray

Cells: TypeAlias = pa.LargeStringArray  # without nulls: a blank cell is ""

TEXT = pa.large_string()
# With the no-break and zero-width spaces that pasted text brings, and the mark that joined files leave.
SPACES = " \t\r\n\v\f\x1a\xa0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202a\u202c\u202f\u2060\u3000\ufeff"
_FULL_WIDTH = {ord(char) + 0xFEE0: char for char in string.ascii_letters + string.digits + ".+-%"}
_ESCAPED = "^'([" + "".join(f"\\{start}" for start in ESCAPED_STARTS) + "])"


class CellError(Exception):
    """What is wrong with the cell at `index`; the table adds the file, row and column."""

    def __init__(self, index: int, message: str) -> None:
        self.index, self.message = int(index), message


def as_cells(texts: Iterable[str]) -> Cells:
    encoded = list(map(str.encode, texts))
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    return pa.Array.from_buffers(TEXT, len(encoded), [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))])


def as_numpy(array: pa.Array) -> NDArray[Any]:
    """A read-only view of an array of numbers or truth values that has no nulls."""
    if not len(array):
        return np.zeros(0, bool if array.type == pa.bool_() else np.int64)
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def take(cells: Cells, indices: IntArray) -> Cells:
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
    return cells.take(pa.Array.from_buffers(pa.int64(), len(indices), [None, buffer]))


def select(cells: Cells, mask: BoolArray) -> Cells:
    return cells if mask.all() else take(cells, np.flatnonzero(mask))


def distinct(cells: Cells) -> tuple[IntArray, Cells]:
    """Return `(codes, values)` with `values[codes] == cells`, the values in order of first appearance."""
    encoded = cells.dictionary_encode()
    return as_numpy(encoded.indices).astype(np.int64), encoded.dictionary


def filled(cells: Cells) -> BoolArray:
    return as_numpy(pc.binary_length(cells)) > 0


def matches(cells: Cells, pattern: str) -> BoolArray:
    """Which cells match a regular expression from end to end."""
    return as_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def among(cells: Cells, texts: Iterable[str]) -> BoolArray:
    return as_numpy(pc.is_in(cells, value_set=as_cells(texts)))


def replace(cells: Cells, pattern: str, replacement: str) -> Cells:
    return pc.replace_substring_regex(cells, pattern, replacement)


def may_hold(cells: Cells, *texts: str) -> bool:
    """False only if no cell contains any of the texts. A hundred times quicker than asking each cell."""
    content = cells.buffers()[2]
    joined = content.to_pybytes() if content else b""
    return any(text.encode() in joined for text in texts)


def tidy(cells: Cells) -> Cells:
    """Remove surrounding spaces, and the guards against spreadsheets: our apostrophe, and ="007"."""
    cells = pc.utf8_trim(cells, SPACES)
    if may_hold(cells, '="'):
        cells = replace(cells, r'^="([^"]*)"$', r"\1")
    return replace(cells, _ESCAPED, r"\1") if may_hold(cells, "'") else cells


def narrow(cells: Cells) -> Cells:
    """Turn the full-width letters and digits that East Asian keyboards type into the usual ones."""
    if not matches(cells, r".*[\x{ff05}-\x{ff5a}].*").any():
        return cells
    return as_cells(text.translate(_FULL_WIDTH) for text in cells.to_pylist())


def show(cell: Any) -> str:
    """A cell for a message: quoted, on one line, and short."""
    text = str(cell)
    return repr(text if len(text) <= 40 else text[:37] + "...")
