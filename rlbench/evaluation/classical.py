"""Intervals that are a formula in the count, mean and variance of the samples."""

import bisect
import functools
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.evaluation.method import Interval, Method, running_maxima
from rlbench.evaluation.target import Reading, Target

CONSTANT_UNTIL = 10_000  # equal samples before a method that relies on their variance believes it to be zero
_MOST_PLANNED = 2**40  # no run gets this far


def normal_quantile(kappa: float) -> float:
    return -NormalDist().inv_cdf(kappa / 2)


def clopper_pearson(successes: Any, n: Any, kappa: float) -> Interval:
    """The exact binomial interval of Clopper and Pearson (1934)."""
    from scipy.special import betainccinv, betaincinv

    low = np.where(successes > 0, betaincinv(successes, n - successes + 1, kappa / 2), 0.0)
    return low, np.where(successes < n, betainccinv(successes + 1, n - successes, kappa / 2), 1.0)


def wilson(successes: Any, n: Any, kappa: float) -> Interval:
    """Wilson's score interval with continuity correction."""
    z, p = normal_quantile(kappa), successes / n

    def end(side: int) -> FloatArray:
        root = np.sqrt(np.maximum(z**2 - 1 / n + 4 * successes * (1 - p) - side * (4 * p - 2), 0))
        return (2 * successes + z**2 + side * (1 + z * root)) / (2 * (n + z**2))

    return np.where(successes > 0, end(-1), 0.0), np.where(successes < n, end(1), 1.0)


def least_count(suffices: Callable[[int], bool]) -> int:
    """The least n >= 1 that suffices, given that all larger ones do."""
    most = 1
    while most < _MOST_PLANNED and not suffices(most):
        most *= 2
    return bisect.bisect_left(range(most), True, lo=most // 2 + 1, key=suffices) if most > 1 else 1


@functools.lru_cache(maxsize=64)
def binomial_sample_size(interval: Callable[[Any, Any, float], Interval], epsilon: float, kappa: float) -> int:
    """The least n whose widest interval, that of n / 2 successes, is at most 2 epsilon wide."""

    def suffices(n: int) -> bool:
        low, high = interval(n / 2, n, kappa)
        return bool(high - low <= 2 * epsilon)

    return least_count(suffices)


def hoeffding_sample_size(epsilon: float, kappa: float, span: float) -> int:
    return math.ceil(min(math.log(2 / kappa) / 2 * (span / epsilon) * (span / epsilon), _MOST_PLANNED))


def is_constant(moments: Reading) -> BoolArray:
    """Whether the samples so far differ by rounding at most."""
    return np.sqrt(moments.variance) <= 1e-13 * np.abs(moments.mean)


class Planned(Method):
    """An interval that is valid at a sample size chosen beforehand, and so converges by count and not by width."""

    guarantee = "fixed_n"
    needs_bounds = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if target.relative_error or target.epsilon == "auto":
            raise ConfigError(
                f"the method {self.name} fixes its sample size beforehand, so it needs an absolute epsilon or none; "
                "give one, or leave the method to be chosen"
            )
        self.planned = math.inf if target.epsilon is None else self._sample_size(target.epsilon)

    def _sample_size(self, epsilon: float) -> int:
        return hoeffding_sample_size(epsilon, self.target.kappa, self.target.span)

    def _converged(self, readings: Reading) -> BoolArray:
        return readings.trusted & (self.target.met(readings) if self.target.thresholds else readings.n >= self.planned)


class Hoeffding(Planned):
    name = "hoeffding"

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        radius = self.target.span * np.sqrt(self.target.log_odds / (2 * moments.n))
        return moments.mean - radius, moments.mean + radius


class ClopperPearson(Planned):
    name = "clopper_pearson"
    needs_binomial = True
    _formula = staticmethod(clopper_pearson)

    def _sample_size(self, epsilon: float) -> int:
        return binomial_sample_size(self._formula, epsilon, self.target.kappa)

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        return self._formula(np.rint(moments.mean * moments.n), moments.n, self.target.kappa)


class Wilson(ClopperPearson):
    name = "wilson"
    guarantee = "approximate"
    _formula = staticmethod(wilson)


class Normal(Method):
    name = "normal"
    guarantee = "approximate"
    min_samples = 30

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        radius = self._radius(moments)
        return moments.mean - radius, moments.mean + radius

    def _radius(self, moments: Reading) -> FloatArray:
        return normal_quantile(self.target.kappa) * np.sqrt(moments.variance / moments.n)

    def _trusted(self, moments: Reading) -> BoolArray:
        return super()._trusted(moments) & ((moments.n >= CONSTANT_UNTIL) | ~is_constant(moments))


class StudentT(Normal):
    name = "student_t"

    def _radius(self, moments: Reading) -> FloatArray:
        from scipy.special import stdtrit

        freedom = np.maximum(moments.n - 1, 1)
        radius = -stdtrit(freedom, self.target.kappa / 2) * np.sqrt(moments.variance / freedom)
        return np.where(moments.n > 1, radius, np.inf)


class Asymptotic(Normal):
    """A confidence sequence for a mean without bounds, valid in the limit of many samples.

    Waudby-Smith et al. (2024), "Time-uniform central limit theory and asymptotic confidence sequences".
    """

    name = "asymptotic"
    guarantee = "asymptotic"
    min_samples = 100
    _TIGHTEST_AT = 1000

    def _radius(self, moments: Reading) -> FloatArray:
        n, kappa = moments.n.astype(float), self.target.kappa
        evidence = -2 * math.log(kappa)
        rho = (evidence + math.log1p(evidence)) / self._TIGHTEST_AT
        scale = 2 * (n * rho + 1) / (n * n * rho) * np.log(np.sqrt(n * rho + 1) / kappa)
        radius = np.sqrt(scale * moments.variance * n / np.maximum(n - 1, 1))
        # Equal samples say nothing of how far away a rare one may lie, so they earn no interval of width zero.
        withheld = is_constant(moments) & (n < CONSTANT_UNTIL)
        if self.target.thresholds:  # a gate must not pass on too few samples, however the run ends
            withheld |= n < (self.target.min_samples or self.min_samples)
        return np.where(withheld, np.inf, radius)


class AdjustedNormal(Method):
    """The normal interval after adding z^2 / 2 samples at each bound, which keeps it honest about rare events."""

    name = "adjusted_normal"
    guarantee = "approximate"
    min_samples = 30
    needs_bounds = True

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        z, (least, most) = normal_quantile(self.target.kappa), self.target.bounds
        count = moments.n + z**2
        centre = (moments.n * moments.mean + z**2 / 2 * (least + most)) / count
        squares = moments.n * (moments.variance + (moments.mean - centre) ** 2)
        radius = z * np.sqrt(squares + z**2 / 2 * ((least - centre) ** 2 + (most - centre) ** 2)) / count
        return centre - radius, centre + radius


class EBStop(Method):
    """The intersection of empirical Bernstein intervals at every n. Mnih et al. (2008)."""

    name = "ebstop"
    guarantee = "anytime"
    needs_bounds = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._best = np.full(2, -np.inf)  # the lower end, and the upper one negated

    def _moments(self, samples: FloatArray, at: IntArray) -> Reading:
        self._each = super()._moments(samples, np.arange(len(samples)))
        n, mean, variance = (column[at] for column in self._each[:3])
        return Reading(n, mean, variance, mean, *self.target.bounds)

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        n, mean, variance = self._each[:3]
        evidence = np.log(3.0 * n * (n + 1) / self.target.kappa)
        radius = np.sqrt(2 * variance * evidence / n) + 3 * self.target.span * evidence / n
        best = running_maxima(self._best, np.stack([mean - radius, -mean - radius]), at)
        self._best = best[:, -1]
        return best[0], -best[1]
