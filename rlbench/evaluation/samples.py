"""Check that samples are finite numbers within their property's bounds."""

import math
import numbers
from typing import Any

import numpy as np

from rlbench.core.errors import RunError
from rlbench.core.types import FloatArray
from rlbench.evaluation.target import Bounds

_ROUNDING = 1e-9


class BadSample(RunError, ValueError):
    """A sample that is not a finite number within its property's bounds. Dropping it would bias the estimate."""


def admitted(samples: FloatArray | list[Any], bounds: Bounds, binomial: bool) -> tuple[FloatArray, str | None]:
    """The samples before the first bad one, clipped of rounding errors, and what is wrong with that one."""
    values, complaint = _as_numbers(samples)
    least, most = bounds
    finite = [abs(bound) for bound in bounds if math.isfinite(bound)]
    slack = _ROUNDING * (most - least if 0 < most - least < math.inf else max([1.0, *finite]))
    good = np.isfinite(values) & (values >= least - slack) & (values <= most + slack)
    if binomial:
        good &= np.abs(values - np.rint(values)) <= slack
    if not good.all():
        where = tuple(np.argwhere(~good)[0])
        values, complaint = values[: where[0]], _complaint(float(values[where]), bounds, binomial)
    return np.rint(values) if binomial else np.clip(values, least, most), complaint


def _complaint(value: float, bounds: Bounds, binomial: bool) -> str:
    if not math.isfinite(value):
        return f"{value}, which is not a finite number; no sample is dropped, so mend what produced it"
    if binomial:
        return f"{value!r}, but a binomial sample is 0 or 1; for other values give bounds in place of binomial"
    return f"{value!r}, outside the bounds {list(bounds)}; give bounds that no episode can leave"


def _as_numbers(samples: FloatArray | list[Any]) -> tuple[FloatArray, str | None]:
    """The samples before the first that is no number, and a complaint about that one."""
    if isinstance(samples, np.ndarray) and samples.dtype.kind in "biuf":
        return samples.astype(np.float64, copy=False), None
    values: list[Any] = []
    for sample in samples:
        # An array or tensor of one element counts as its number.
        number = sample.item() if type(sample) is not float and _is_single(sample) else sample
        if not isinstance(number, float | numbers.Real):
            return np.array(values, float), f"{sample!r:.60}, which is not a number; return one for each episode"
        values.append(number)
    return np.array(values, float), None


def _is_single(sample: Any) -> bool:
    return hasattr(sample, "item") and math.prod(getattr(sample, "shape", ())) == 1
