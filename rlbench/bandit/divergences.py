"""Kullback-Leibler divergences between laws given by their means, and the confidence bounds that they define."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlbench.bandit.jit import formula, inlined, kernel
from rlbench.core.errors import ConfigError
from rlbench.core.types import PositiveFloat, PositiveInt
from rlbench.core.validation import checked

# Compiled code names a family by number. A binomial or a Gaussian of another variance is a multiple of one of these.
BERNOULLI, GAUSSIAN, POISSON, EXPONENTIAL = 0, 1, 2, 3
FAMILIES = {
    "bernoulli": BERNOULLI,
    "binomial": BERNOULLI,
    "gaussian": GAUSSIAN,
    "poisson": POISSON,
    "exponential": EXPONENTIAL,
}
END = -1  # of a linked list of rows
_MOST_ITERATIONS = 100


@formula
def _psi(a: float, b: float, difference: float) -> float:
    """b − a − a·ln(b/a), which keeps its sign and digits when `difference` = b − a is small."""
    if a <= 0:
        return b
    if b <= 0:
        return math.inf
    x = difference / a
    return a * (x - math.log1p(x)) if abs(x) < 0.5 else difference - a * math.log(b / a)


@formula
def divergence(family: int, p: float, q: float) -> float:
    """kl(p, q) in a family; the Gaussian has variance 1. It is infinite where it should be, never clipped."""
    if family == GAUSSIAN:
        return (p - q) * (p - q) / 2
    if family == BERNOULLI:
        return _psi(p, q, q - p) + _psi(1 - p, 1 - q, p - q)
    if family == POISSON or p == q:
        return _psi(p, q, q - p)
    return _psi(q, p, p - q) / q if q > 0 else math.inf


@formula
def variance_at(family: int, q: float) -> float:
    """The variance V(q) of the law with mean q. The slope of kl(p, q) in q is (q − p) / V(q)."""
    if family == BERNOULLI:
        return q * (1 - q)
    if family == GAUSSIAN:
        return 1.0
    return q if family == POISSON else q * q


@formula
def upper_bound(family: int, mean: float, level: float) -> float:
    """The largest q with kl(mean, q) ≤ level (Garivier and Cappé, 2011)."""
    if level <= 0:
        return mean
    if family == GAUSSIAN:
        return mean + math.sqrt(2 * level)
    if family == EXPONENTIAL:
        return mean * _exponential_ratio(level)
    if mean <= 0:
        return level if family == POISSON else -math.expm1(-level)
    bend = 2.0 if family == BERNOULLI else 0.0  # V′(q) = 1 − bend·q
    variance = variance_at(family, mean)
    if level < variance:
        q = mean + math.sqrt(2 * variance * level) + 2 / 3 * (1 - bend * mean) * level  # the root's series
    else:
        q = mean + level + math.sqrt(level * (level + 2 * variance))  # above the root, as are the next two
    if family == BERNOULLI:
        if mean < 1 and q > (1 + mean) / 2:
            near_one = 1 - (1 - mean) * math.exp((mean * math.log(mean) - level) / (1 - mean))
            q = min(q, mean + math.sqrt(level / 2), near_one)
        if q >= 1:
            return 1.0
    # The divergence is convex in q, so Newton's steps are safe from above. Near the root Halley's are quicker.
    for _ in range(_MOST_ITERATIONS if q > mean else 0):
        variance = variance_at(family, q)
        step = (divergence(family, mean, q) - level) * variance / (q - mean)
        curving = step * (1 / (q - mean) - (1 - bend * q) / variance) / 2
        q -= step / (1 - curving) if abs(curving) < 0.2 else step
        if abs(step) < 1e-5 * min(q - mean, variance) or abs(step) < 1e-16 * q:  # the next is lost in rounding
            break
    return q


@formula
def _exponential_ratio(level: float) -> float:
    """q/p where the exponential kl equals `level`. In y = ln(q/p) the divergence y + e⁻ʸ − 1 is convex."""
    y = level + min(1.0, math.sqrt(2 * level))
    for _ in range(_MOST_ITERATIONS):
        slope = -math.expm1(-y)
        step = (y - slope - level) / slope
        y -= step
        if step < 1e-8 * y:
            break
    return math.exp(y)


@checked
def kl(p: float, q: float, family: str = "bernoulli", variance: PositiveFloat = 1.0, trials: PositiveInt = 1) -> float:
    """The divergence from the law of mean p to that of mean q. `trials` is the binomial's."""
    if family not in FAMILIES:
        raise ConfigError(f"family must be one of {', '.join(FAMILIES)}, got {family!r}")
    code = FAMILIES[family]
    if code == GAUSSIAN:
        return divergence(code, p, q) / variance
    if min(p, q) < 0 or (code == BERNOULLI and max(p, q) > trials):
        raise ConfigError(f"{p} and {q} are not both means of the {family} family")
    return trials * divergence(code, p / trials, q / trials)


@inlined
def kinf_of_rows(rows: Any, first: int, threshold: float, bound: float, guess: float) -> tuple[float, float]:
    """Maximise Σ count·ln(1 − λ(value − threshold)) over λ in [0, 1/(bound − threshold)] (Honda and Takemura, 2010).

    The rows form a linked list from `first`, and their mean lies below the threshold. Returns the maximum and its
    slope in the threshold. Only a long list starts from the `guess` of λ, so that equal short lists tie exactly.
    """
    if threshold >= bound:
        return math.inf, math.inf
    low, high = 0.0, 1 / (bound - threshold)
    length, count, at_end, row = 0, 0.0, 0.0, first
    while row != END:
        length, count = length + 1, count + rows[row].count
        at_end += rows[row].count * (bound - threshold) / (bound - rows[row].low)
        row = rows[row].following
    rate = high if at_end <= count else guess if length > 32 and 0 < guess < high else 0.0
    for _ in range(_MOST_ITERATIONS if at_end > count else 0):
        slope, curvature, row = 0.0, 0.0, first
        while row != END:
            gap = threshold - rows[row].low
            term = gap / (1 + rate * gap)
            slope += rows[row].count * term
            curvature += rows[row].count * term * term
            row = rows[row].following
        low, high = (rate, high) if slope > 0 else (low, rate)
        step = slope / curvature
        settled = slope * step <= 1e-14 * count
        if low < rate + step < high * (1 - 1e-14):
            rate += step
        elif not settled:
            rate = (low + high) / 2
        if settled:
            break
    value, row = 0.0, first
    while row != END:
        value += rows[row].count * math.log1p(rate * (threshold - rows[row].low))
        row = rows[row].following
    return value, count * rate


@kernel
def _kinf(rows: Any, threshold: float, bound: float) -> float:
    return kinf_of_rows(rows, 0, threshold, bound, 0.0)[0]


def kinf(samples: ArrayLike, threshold: float, bound: float = 1.0, weights: ArrayLike | None = None) -> float:
    """The least divergence from the samples' law to a law below `bound` whose mean is at least `threshold`."""
    values = np.asarray(samples, dtype=float)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all() or values.max() > bound:
        raise ConfigError(f"samples must be a list of numbers, none above the bound {bound}, got {samples!r:.80}")
    shares = np.ones(len(values)) if weights is None else np.asarray(weights, dtype=float)
    if np.average(values, weights=shares) >= threshold:
        return 0.0
    rows = np.zeros(len(values), [("low", float), ("count", float), ("following", np.int64)])
    rows["low"], rows["count"], rows["following"] = values, shares / shares.sum(), np.arange(1, len(values) + 1)
    rows["following"][-1] = END
    return _kinf(rows, float(threshold), float(bound))
