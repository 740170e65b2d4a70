"""Reward laws. Any object with a `mean` and a `sample()` is an arm; those here also run in compiled code."""

import functools
import inspect
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlbench.bandit import sampling
from rlbench.bandit.sampling import Row, Sampler
from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray, NonNegativeFloat, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked

Atoms = tuple[FloatArray, FloatArray]  # values and their probabilities

_NEGLIGIBLE = 45.0  # a probability below exp(-45) is lost in the rounding of a sum
_SCIPY_FAMILIES = {"binom": "binomial", "norm": "gaussian", "poisson": "poisson", "expon": "exponential"}


class Arm:
    """An arm that draws from a frozen `scipy.stats` distribution, or from anything with `mean()` and `rvs()`."""

    family: str | None = None  # one of `divergences.FAMILIES`
    bounds: tuple[float, float] | None = None
    variance: float | None = None  # of unbounded rewards, whose scale it tells a learner

    def __init__(self, dist: Any) -> None:
        if not callable(getattr(dist, "mean", None)) or not hasattr(dist, "rvs"):
            raise ConfigError(f"Arm takes a distribution with mean() and rvs(), such as norm(0, 1), got {dist!r:.80}")
        self.dist, self.mean = dist, float(dist.mean())
        self._seedable = "random_state" in inspect.signature(dist.rvs).parameters
        self.is_scipy = type(dist).__module__.startswith("scipy.") and hasattr(dist, "support")
        if self.is_scipy:
            low, high = map(float, dist.support())
            self.bounds = low, high
            if low in (0, -math.inf):  # a shifted law has left its family
                self.family = _SCIPY_FAMILIES.get(getattr(getattr(dist, "dist", None), "name", ""))
            self.variance = float(dist.var()) if high - low == math.inf else None

    def sample(self, rng: np.random.Generator | None = None) -> float:
        """Draw one reward. An environment passes the arm's own stream as `rng`."""
        return float(self.dist.rvs(random_state=np.random.default_rng(rng)) if self._seedable else self.dist.rvs())


class Law(Arm):
    """An arm that compiled code can draw from."""

    bounds: tuple[float, float]

    def __init__(self, row: Row, mean: float, family: str | None = None) -> None:
        self.row, self.mean, self.family, self.bounds = row, float(mean), family, (row.low, row.high)

    def sample(self, rng: np.random.Generator | None = None) -> float:
        key = np.random.default_rng(rng).integers(2**63)
        return float(self._sampler.rewards(0, key, 0, 1)[0])

    def atoms(self) -> Atoms:
        """A bounded law itself if it is discrete, or else a quadrature rule for it."""
        if self.row.table is None:
            raise NotImplementedError
        return self.row.table

    @functools.cached_property
    def _sampler(self) -> Sampler:
        return Sampler([self.row])


class Bernoulli(Law):
    @checked
    def __init__(self, p: Probability) -> None:
        super().__init__(Row(sampling.COIN, p, low=0.0, high=1.0), p, "bernoulli")

    def atoms(self) -> Atoms:
        return np.array([0.0, 1.0]), np.array([1 - self.mean, self.mean])


class Binomial(Law):
    @checked
    def __init__(self, n: PositiveInt, p: Probability) -> None:
        counts = _likely_counts(n * p, n * p * (1 - p), n)
        ratios = (n - counts[:-1]) / counts[1:] * (p / (1 - p) if p < 1 else 1)
        super().__init__(_table_row(counts, ratios, n), n * p, "binomial")


class Poisson(Law):
    @checked
    def __init__(self, mean: NonNegativeFloat) -> None:
        counts = _likely_counts(mean, mean, math.inf)
        super().__init__(_table_row(counts, mean / counts[1:], math.inf), mean, "poisson")
        self.variance = mean


def _likely_counts(mean: float, variance: float, most: float) -> FloatArray:
    """The counts outside which Bernstein's inequality leaves a negligible probability."""
    reach = math.sqrt(2 * _NEGLIGIBLE * variance) + _NEGLIGIBLE if variance else 0.0
    require_memory(200 * reach, f"the law of counts around {mean:g}", "use Gaussian arms")
    return np.arange(max(0, math.floor(mean - reach)), min(most, math.ceil(mean + reach)) + 1, dtype=float)


def _table_row(counts: FloatArray, ratios: FloatArray, most: float) -> Row:
    """The law in which each count is `ratios` times as likely as the one before."""
    with np.errstate(divide="ignore"):
        logs = np.concatenate([[0.0], np.cumsum(np.log(ratios))])
    return Row(sampling.TABLE, low=0.0, high=float(most), table=(counts, _normalised(logs)))


def _normalised(log_weights: FloatArray) -> FloatArray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


class Gaussian(Law):
    @checked
    def __init__(self, mu: float, var: PositiveFloat = 1.0) -> None:
        super().__init__(Row(sampling.NORMAL, mu, math.sqrt(var)), mu, "gaussian")
        self.variance = var


class TruncatedGaussian(Law):
    """A normal law of location `loc`, conditioned on [low, high]. Its mean is not `loc`."""

    @checked
    def __init__(self, loc: float, sigma: PositiveFloat, low: float, high: float) -> None:
        if not 1e-100 < sigma < 1e100:
            raise ConfigError(f"sigma must lie between 1e-100 and 1e100, got {sigma}")
        if low >= high:
            raise ConfigError(f"low must be below high, got low={low} and high={high}")
        super().__init__(Row(sampling.TRUNCATED_NORMAL, loc, sigma, low, high), math.nan)
        # The closed form cancels far in a tail and for a wide sigma; quadrature is exact to rounding in both.
        self.mean = float(np.dot(*self.atoms()))

    def atoms(self) -> Atoms:
        loc, sigma, (low, high) = self.row.a, self.row.b, self.bounds
        mode = min(max(loc, low), high)
        fall = 2 * _NEGLIGIBLE * sigma**2
        reach = fall / (math.sqrt((mode - loc) ** 2 + fall) + abs(mode - loc))
        offsets, weights = _quadrature(max(low - mode, -reach), min(high - mode, reach))
        return mode + offsets, _normalised(np.log(weights) - offsets * (offsets + 2 * (mode - loc)) / (2 * sigma**2))


class Exponential(Law):
    """An exponential law of mean `mean`; with a cap, the lesser of the two, whose mean is lower."""

    @checked
    def __init__(self, mean: PositiveFloat, cap: PositiveFloat | None = None) -> None:
        row = Row(sampling.CAPPED_EXPONENTIAL, mean, low=0.0, high=cap or math.inf)
        super().__init__(row, -mean * math.expm1(-row.high / mean), None if cap else "exponential")
        self.variance = None if cap else mean * mean

    def atoms(self) -> Atoms:
        scale, cap = self.row.a, self.row.high
        values, weights = _quadrature(0.0, min(cap, _NEGLIGIBLE * scale))
        return np.append(values, cap), np.append(weights * np.exp(-values / scale) / scale, math.exp(-cap / scale))


class Beta(Law):
    @checked
    def __init__(self, a: PositiveFloat, b: PositiveFloat) -> None:
        super().__init__(Row(sampling.BETA, a, b, 0.0, 1.0), a / (a + b))

    def atoms(self) -> Atoms:
        from scipy.special import betaincinv

        levels, weights = _quadrature(0.0, 1.0)
        # A smooth step crowds the levels towards 0 and 1, where the quantile function is steep.
        smooth, slope = levels**2 * (3 - 2 * levels), 6 * levels * (1 - levels)
        return betaincinv(self.row.a, self.row.b, smooth), weights * slope


class Empirical(Law):
    """Uniform resampling of observed rewards, each seen `counts` times."""

    def __init__(self, samples: ArrayLike, counts: ArrayLike | None = None) -> None:
        try:
            observed = np.asarray(samples, dtype=float)
        except (TypeError, ValueError):
            observed = np.empty(0)
        if observed.ndim != 1 or not len(observed) or not np.isfinite(observed).all():
            raise ConfigError(f"each arm needs a list of one or more finite rewards, got {samples!r:.80}")
        values, positions = np.unique(observed, return_inverse=True)
        self.counts = np.bincount(positions, None if counts is None else np.asarray(counts)).astype(np.int64)
        low, high = map(float, values[[0, -1]])
        if low >= 0 and high <= 1:  # shares, whose range is [0, 1] or a tenth of it and so on, whichever ends were seen
            low, high = 0.0, high and max(high, 10.0 ** math.ceil(math.log10(high)))
        row = Row(sampling.TABLE, low=low, high=high, table=(values, self.counts / self.counts.sum()))
        mean = np.clip(math.fsum(values * self.counts) / self.counts.sum(), values[0], values[-1])
        super().__init__(row, mean, "bernoulli" if np.isin(values, (0, 1)).all() else None)


def _quadrature(low: float, high: float) -> Atoms:
    nodes, weights = _gauss_legendre()
    return low + (nodes + 1) * (high - low) / 2, weights * (high - low) / 2


@functools.cache
def _gauss_legendre() -> Atoms:
    return np.polynomial.legendre.leggauss(128)
