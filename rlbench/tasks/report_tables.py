"""The table over seeds as people read it: in the terminal, in Markdown and in LaTeX. Users' text stays text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.table import Table

from rlbench.tasks.report_runs import grouped
from rlbench.tasks.report_summary import Row

# Heads each file, so that a report can tell its own from a user's.
SIGNATURE = "Written by rlbench task=report, which replaces this file while this line is in it."

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After the \\ that ends a row, these would be taken for its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# pdfLaTeX stops at these, and researchers' labels are full of them.
_MATHS = (
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi πpi ρrho "
    "σsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΦPhi ΨPsi ΩOmega "
    "≤leq ≥geq ≠neq ≈approx ∞infty"
)
_LATEX |= {word[0]: f"$\\{word[1:]}$" for word in _MATHS.split()}


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[str]
    numeric: bool = False


def plain(text: str, longest: int | None = None) -> str:
    """Text on one line, with no control characters. If too long it loses its middle: paths differ at their ends."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+", " ", text)
    if longest is None or len(text) <= longest:
        return text
    return f"{text[: longest // 2 - 1]}…{text[-longest // 2 :]}"


def level(kappa: float) -> str:
    return f"{100 * (1 - kappa):.10g}%"


def columns(rows: Sequence[Row], keys: Sequence[str], kappa: float, brief: bool = False) -> list[Column]:
    """The columns that have anything to say. A `brief` table leaves the IQM's interval out."""
    digits = [_digits(row) for row in rows]

    def numbers(name: str, field: str) -> Column:
        return Column(name, [_number(getattr(row, field), n) for row, n in zip(rows, digits, strict=True)], True)

    def intervals(name: str, prefix: str) -> Column:
        ends = zip(rows, numbers("", f"{prefix}low").cells, numbers("", f"{prefix}high").cells, strict=True)
        return Column(name, [_interval(*cells) for cells in ends])

    rivals = {row.against for row in rows if row.improvement is not None}
    has_seeds = any(row.seeds > 1 for row in rows)
    found = [
        Column("metric", [row.metric for row in rows]),
        *(Column(key, [row.configuration.shown[key] for row in rows]) for key in keys),
        Column("seeds", [f"{row.seeds}" + f" of {row.seeds + row.missing}" * (row.missing > 0) for row in rows], True),
        numbers("mean" if has_seeds else "value", "mean"),
        intervals(f"{level(kappa)} interval" if has_seeds else "interval", ""),
        *([numbers("IQM", "iqm")] if has_seeds else []),
        *([] if brief else [intervals("IQM interval", "iqm_")]),
        Column("P(better)", ["" if row.improvement is None else f"{row.improvement:.2f}" for row in rows], True),
    ]
    if len(rivals) > 1:
        found.append(Column("against", ["" if row.improvement is None else str(row.against) for row in rows]))
    return [Column(plain(c.name), list(map(plain, c.cells)), c.numeric) for c in found if any(c.cells)]


def _interval(row: Row, low: str, high: str) -> str:
    if row.seeds > 1 and low and row.low == row.high:
        return "all equal"
    return f"[{low}, {high}]" if low or high else ""


def _digits(row: Row) -> int:
    """Four significant digits, or as many as it takes to show the interval's width."""
    width = (row.high or 0) - (row.low or 0)
    if not row.mean or not math.isfinite(row.mean) or not 0 < width < math.inf:
        return 4
    return min(max(4, math.floor(math.log10(abs(row.mean))) - math.floor(math.log10(width)) + 2), 8)


def _number(value: float | None, digits: int) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if 10**digits - 1 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def abridged(rows: Sequence[Row], most_metrics: int, most_rows: int, least_each: int) -> list[Row]:
    """The first configurations of the first metrics, with at least `least_each` for a metric that is shown at all."""
    by_metric = grouped(rows, lambda row: row.metric)
    groups = list(by_metric.values())[:most_metrics]
    each = max(most_rows // max(len(groups), 1), least_each)
    shown: list[Row] = []
    for group in groups:
        if len(shown) + len(group[:each]) <= most_rows:
            shown += group[:each]
    return list(rows) if len(rows) <= most_rows and len(by_metric) <= most_metrics else shown


def for_terminal(table: Sequence[Column]) -> Table:
    shown = Table(box=None, pad_edge=False)
    for column in table:
        shown.add_column(column.name, justify="right" if column.numeric else "left", overflow="fold")
    for cells in zip(*(column.cells for column in table), strict=True):
        shown.add_row(*(plain(cell, 60) for cell in cells))
    return shown


def as_markdown(table: Sequence[Column], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|(?<=\w):(?=//)", r"\\\g<0>", text)
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    header, *body = zip(*(map(escape, [column.name, *column.cells]) for column in table), strict=True)
    rule = ["---:" if column.numeric else "---" for column in table]
    lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *body)]
    return "\n\n".join([f"<!-- {SIGNATURE} -->", "\n".join(lines), *(escape(plain(note)) for note in notes)]) + "\n"


def as_latex(table: Sequence[Column], notes: Sequence[str]) -> str:
    """A booktabs tabular, with the notes as comments for whoever writes its caption."""
    escapes = str.maketrans(_LATEX)

    def escape(text: str) -> str:
        return re.sub(r"(?<![\w.-])-(?=\d)", "$-$", text.translate(escapes)).replace("--", "-{}-")

    header, *body = (
        " & ".join(map(escape, cells)) + r" \\"
        for cells in zip(*([column.name, *column.cells] for column in table), strict=True)
    )
    comments = [f"% {plain(line)}" for line in (SIGNATURE, "Needs the package booktabs.", *notes)]
    begin = r"\begin{tabular}{" + "".join("r" if column.numeric else "l" for column in table) + "}"
    return "\n".join([*comments, begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])
