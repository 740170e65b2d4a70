"""The cells of a workbook's sheet. A formula that failed, or has no value yet, must not pass for a blank."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from rlbench.core.table_labels import number_text

UNCALCULATED = "#UNCALCULATED!"
FAILED_FORMULAS = ("#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!", UNCALCULATED)
# A formula whose value is the empty text has a type, t="str".
_WITHOUT_VALUE = rb'<c r="([A-Z]+)(\d+)"(?: s="\d+"| t="n")*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'


def sheet_rows(book: Any, title: str, content: bytes) -> list[list[Any]]:
    """A sheet's cells, with the value of a cell that is merged downwards in each of its rows."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged = sheet.merged_cell_ranges or []
    except MergedCellsNotSupported:  # in .ods
        sheet, merged = book.get_sheet_by_name(title, load_merged_cells=False), []
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row, column in _uncalculated(content, title) if rows else ():
        rows += [[""] * len(rows[0]) for _ in range(row + 1 - len(rows))]
        if column < len(rows[row]):
            rows[row][column] = UNCALCULATED
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
    return rows


def typed_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        text = number_text(value)
        return text + "0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could be taken for thousands
    if hasattr(value, "total_seconds"):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(getattr(value, "value", value))  # an error has its text there


def _uncalculated(content: bytes, title: str) -> Iterator[tuple[int, int]]:
    """The rows and columns of formulas that a program wrote into an .xlsx, and that calamine gives as blanks."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).findall(".//{*}sheet")
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            ids = {sheet.get("name"): value for sheet in sheets for key, value in sheet.items() if key.endswith("}id")}
            file = {link.get("Id"): link.attrib["Target"] for link in links}[ids[title]]
            markup = archive.read(file[1:] if file.startswith("/") else f"xl/{file}")
    except (zipfile.BadZipFile, KeyError):  # another kind of workbook
        return
    for letters, number in re.findall(_WITHOUT_VALUE, markup) if b"<f" in markup else ():
        column = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
        yield int(number) - 1, column - 1
