"""The look of every figure. Labels are never read as TeX, so a user's `$` stays a dollar sign."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import IO, Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatterSciNotation

_STYLE: dict[Any, Any] = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@contextlib.contextmanager
def figure_into(file: IO[Any], image_format: str) -> Iterator[Figure]:
    """An empty figure, saved to `file` when the block ends."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the box drawn in its place says as much
        figure = Figure(figsize=(9, 4), layout="constrained")
        yield figure
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatterSciNotation):
                axis.set_major_formatter(_PowerFormatter())
            if isinstance(axis.get_minor_formatter(), LogFormatterSciNotation):
                axis.set_minor_formatter(_PowerFormatter())
        figure.savefig(file, format=image_format, dpi=130)


class _PowerFormatter(LogFormatterSciNotation):
    """Writes 2×10⁻³ in Unicode, where matplotlib's own ticks need TeX."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        tex = super().__call__(x, pos).removeprefix(r"$\mathdefault{").removesuffix("}$").replace(r"\times", "×")
        return re.sub(r"\^\{(.*)\}", lambda power: power[1].translate(_SUPERSCRIPTS), tex)
