"""Tell the rows of data from what people put among them: blank rows, repeated headers, comments, totals, footers."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from rlbench.core.table_cells import CellError, Cells, among, as_cells, filled, matches, replace, select, show
from rlbench.core.table_files import LONGEST_FOOTER, REMARK, Grid, fold
from rlbench.core.table_numbers import is_numeric
from rlbench.core.types import BoolArray, IntArray

_TOTAL = r"(?i)(grand |sub-? ?)?totals?([ :].*)?|.+ total:?|summe:?|gesamt\w*:?"
_STATISTIC = r"(?i)(sum|mean|average|avg|median|count|std|sd|stdev|min|max|minimum|maximum|overall|rows|records):?"
_RULE = r"[-=+:|_ ]*[-=_]{3}[-=+:|_ ]*|:?-+:|:-+|```"
_COMMENT = r"#+\s*[^\s\d].*|#+"
_SHEET_ERROR = r"#[A-Z/0]+[!?]?"
_UNIT = r"[-–%$€£]?|[\[(][^\d]*[\])]|[mkµ]g|[cm]m|mmHg|\w{1,4}/\w{2,3}|years|months|weeks|days|USD|EUR"


def data_rows(grid: Grid, column: Callable[[int], Cells], used: Sequence[int]) -> tuple[BoolArray, dict[int, str]]:
    """Return which rows hold data, and by row, the first cell of each other row that says anything.

    Args:
        grid: The file. Rows are counted from the one below its header.
        column: Gives the cells of a column by its position.
        used: The positions of the columns that the caller needs.
    """
    header, n_rows = grid.header, grid.n_rows
    leads = np.full(n_rows, -1)  # the position of each row's first cell that is not blank
    suspect = np.zeros(n_rows, bool)
    for position in range(len(header)):
        if not (waiting := leads < 0).any():
            break
        starts_here = waiting & filled(column(position))
        leads[starts_here] = position
        suspect[starts_here] = matches(select(column(position), starts_here), f"({_TOTAL})|{_RULE}|{_COMMENT}")
    rows = _Rows(header, column, used, keep=leads >= 0)
    rows.drop_repeated_headers()
    rows.drop_units()
    rows.drop_asides(np.flatnonzero(suspect & rows.keep).tolist(), leads)
    rows.drop_footer()
    rows.check_above(grid.above)
    return rows.keep, dict(sorted(rows.left_out.items()))


class _Rows:
    def __init__(
        self, header: Sequence[str], column: Callable[[int], Cells], used: Sequence[int], keep: BoolArray
    ) -> None:
        self.header, self.column, self.used, self.keep = header, column, used, keep
        self.blank = ~keep
        self.left_out: dict[int, str] = {}

    def cells(self, index: int, positions: Sequence[int]) -> list[str]:
        return [self.column(position)[index].as_py() for position in positions]

    def leave_out(self, index: int, text: str) -> None:
        self.keep[index] = False
        self.left_out[index] = text

    def drop_repeated_headers(self) -> None:
        """Joined files repeat their header. If it has changed, the rows below it cannot be read by the first."""
        names = [self.header[position].lower() for position in self.used]
        if not names:
            return
        everywhere = range(len(self.header))
        first = pc.utf8_lower(self.column(self.used[0]))
        for index in np.flatnonzero(among(first, [name.lower() for name in self.header if name])).tolist():
            if list(map(fold, self.cells(index, self.used))) == list(map(fold, names)):
                self.keep[index] = False
            elif len(names) > 1 and set(map(fold, names)) <= set(map(fold, self.cells(index, everywhere))):
                raise CellError(index, "the header is repeated with its columns in another order; put them in one")

    def drop_units(self) -> None:
        """Drop a row of units right below the header."""
        if len(self.keep) > 1 and self.keep[0] and len(self.used) > 1:
            units = [(cell, at) for cell, at in zip(self.cells(0, self.used), self.used, strict=True) if cell]
            if units and all(
                re.fullmatch(_UNIT, cell) and not among(self.column(at)[1:], [cell]).any() for cell, at in units
            ):
                self.leave_out(0, " ".join(cell for cell, _ in units))

    def drop_asides(self, suspects: list[int], leads: IntArray) -> None:
        """Drop rules, comments and totals, wherever they are. A word that is one of the table's labels is data."""
        verdicts: dict[tuple[int, str], bool] = {}
        for index in suspects:
            position = int(leads[index])
            (lead,), cells = self.cells(index, [position]), self.cells(index, self.used)
            if re.fullmatch(_RULE, lead):
                self.keep[index] = not all(re.fullmatch(f"({_RULE})?", cell) for cell in cells)
            elif lead.startswith("#"):
                alone = not any(cell and cell != lead for cell in cells) and not re.fullmatch(_SHEET_ERROR, lead)
                if re.match(r"#+ ", lead) or (alone and self.count(lead, position) == 1):
                    self.leave_out(index, lead)
            else:
                if (position, lead) not in verdicts:
                    verdicts[position, lead] = self.is_total(lead, position, has_gaps=not all(cells))
                if verdicts[position, lead]:
                    self.leave_out(index, lead)

    def is_total(self, lead: str, position: int, has_gaps: bool) -> bool:
        if re.fullmatch(r"(?i)(grand |sub-? ?)totals?:?", lead):
            return True
        if group := re.fullmatch(r"(?i)(.+) total:?|(?:sub-?)?total (?:for |of )?([^(]+)", lead):
            # Of a label or of a column; "Total knee replacement" is neither.
            of = group[1] or group[2]
            if not among(self.column(position), [of]).any() and fold(of) not in map(fold, [*self.header, "rows"]):
                return False
        if any(among(self.column(other), [lead]).any() for other in self.used if other != position):
            return False  # a node of a graph
        return has_gaps or self.count(lead, position) == 1

    def count(self, text: str, position: int) -> int:
        return sum(int(among(self.column(other), [text]).sum()) for other in {position, *self.used})

    def drop_footer(self) -> None:
        """Drop the last rows while they are statistics or remarks that start unlike any row of data."""
        candidates = np.flatnonzero(self.keep)[1:][-LONGEST_FOOTER:].tolist()
        gaps = np.flatnonzero(self.blank[: candidates[-1] if candidates else 0])
        # Rows that follow a blank one at the very end are set apart, and may be remarks of several cells.
        apart = gaps[-1] if len(gaps) and len(self.keep) - gaps[-1] <= LONGEST_FOOTER else len(self.keep)
        for index in reversed(candidates):
            cells = self.cells(index, self.used)
            position = next(position for position in range(len(self.header)) if self.cells(index, [position])[0])
            (lead,) = self.cells(index, [position])
            if self.is_annotated_data(index, position):
                is_footer = False
            elif re.fullmatch(_STATISTIC, lead):
                # Among ids that the caller does not read, the word is no label, however many groups it sums up.
                is_footer = self.count(lead, position) == 1 or (position not in self.used and self.holds_ids(position))
            else:
                others = sum(bool(cell) and cell != lead for cell in cells)
                is_sparse = not all(cells) and others <= 1 and re.search(r"[^\W\d]{2}|=", lead)
                is_sentence = (not others and re.search(r"[\s:=]", lead)) or ": " in lead + " "
                is_remark = (re.match(REMARK, lead) and not lead.isalpha()) or (
                    is_sparse and (is_sentence or index > apart)
                )
                is_footer = bool(is_remark) and self.is_strange(lead, position, index)
            if not is_footer:
                return
            self.leave_out(index, lead)

    def holds_ids(self, position: int) -> bool:
        """Whether the first row of data has a digit there, as row numbers, ids and dates do and names do not."""
        return bool(re.search(r"\d", self.cells(int(self.keep.argmax()), [position])[0]))

    def is_annotated_data(self, index: int, position: int) -> bool:
        """Whether a row is complete, has a label from above, and starts with a name or a note: Max, placebo, 0.5."""
        cells = self.cells(index, self.used)
        if position in self.used or not all(cells) or self.holds_ids(position):
            return False
        words = [(cell, at) for cell, at in zip(cells, self.used, strict=True) if not is_numeric(as_cells([cell]))]
        return any(among(self.column(at)[:index], [cell]).any() for cell, at in words)

    def check_above(self, above: list[list[str]]) -> None:
        """Sorting a file moves its header down among the rows. Tell those from titles and settings by their shape."""
        if not above or len(self.used) < 2 or not self.keep.any():
            return
        numeric = [is_numeric(select(self.column(position), self.keep)[:100]) for position in self.used]
        alike = {}
        for index, row in enumerate(above, start=-len(above) - 1):
            cells = [row[position].strip() if position < len(row) else "" for position in self.used]
            if any(numeric) and all(cells) and [is_numeric(as_cells([cell])) for cell in cells] == numeric:
                alike[index] = cells[0]
        # The names of settings, as in "Patients,20", are words, and none occurs twice.
        for index, lead in alike.items():
            if numeric[0] or self.count(lead, self.used[0]) or list(alike.values()).count(lead) > 1:
                raise CellError(index, f"this looks like data, but the header is in row {len(above) + 1}; move it up")
        self.left_out |= alike

    def is_strange(self, lead: str, position: int, index: int) -> bool:
        """Whether no row above has this text, even with other digits: Patient 17 is at home below Patient 16."""
        shape = re.sub(r"[0-9]+", "0", lead)
        above = replace(self.column(position)[:index].unique(), r"\d+", "0")
        return self.count(lead, position) == 1 and not among(above, [shape]).any()


def describe(left_out: dict[int, str], first_row: int) -> str:
    listed = [f"row {first_row + index} ({show(text)})" for index, text in list(left_out.items())[:3]]
    more = f" and {len(left_out) - 3} more" if len(left_out) > 3 else ""
    return f"left out as totals or remarks: {', '.join(listed)}{more}"
