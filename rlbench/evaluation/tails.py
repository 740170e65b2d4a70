"""Quantiles and CVaR from the Dvoretzky-Kiefer-Wolfowitz band around the sample's distribution, in bounded memory."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.evaluation.classical import Planned
from rlbench.evaluation.method import Interval, Method
from rlbench.evaluation.target import Bounds, Reading, Target

MOST_CELLS = 2**16
FIRST_LOOK = 100
AUTO_SLACK = 5.0  # a tail rests on a small share of the samples, so epsilon="auto" asks less of it


class Histogram(NamedTuple):
    """Sorted cells, each with its count and its least and greatest sample.

    Each distinct value has a cell of its own while they are few. After that, values share a cell if they agree in
    all but their last `dropped` bits. The cells depend only on which samples were seen, not on their order or batches.
    """

    counts: IntArray = np.empty(0, dtype=np.int64)
    least: FloatArray = np.empty(0)
    greatest: FloatArray = np.empty(0)
    dropped: int = 0

    def merged(self, samples: FloatArray) -> "Histogram":
        samples = np.sort(samples) + 0.0  # -0.0 and 0.0 differ in their bits
        order = np.argsort(least := np.concatenate([self.least, samples]), kind="stable")
        least, dropped = least[order], self.dropped
        changed_bits = least.view(np.uint64)[1:] ^ least.view(np.uint64)[:-1]
        while np.count_nonzero(changed_bits >> dropped) >= MOST_CELLS:
            dropped += 1
        starts = np.concatenate([[0], np.flatnonzero(changed_bits >> dropped) + 1])
        counts = np.concatenate([self.counts, np.ones(len(samples), dtype=np.int64)])[order]
        greatest = np.concatenate([self.greatest, samples])[order]
        return Histogram(np.add.reduceat(counts, starts), least[starts], np.maximum.reduceat(greatest, starts), dropped)


@dataclass(frozen=True)
class Quantile:
    """The least value that a share `q` of the episodes do not exceed."""

    q: float

    def __post_init__(self) -> None:
        if not 0 < self.q < 1:
            raise ConfigError(f"a quantile must lie between 0 and 1, got {self.q}; for the median write 0.5")

    def of(self, values: FloatArray, ranks: IntArray, shift: float, bounds: Bounds) -> float:
        """The statistic of sorted `values` with cumulative counts `ranks`, with every level moved by `shift`."""
        level = self.q + shift
        if not 0 < level <= 1:
            return bounds[level > 1]
        # Without the factor, 100 * 0.07 would round up to the eighth sample.
        return float(values[np.searchsorted(ranks, ranks[-1] * level * (1 - 1e-15))])


@dataclass(frozen=True)
class CVaR:
    """The mean of the share `alpha` of episodes with the lowest values, or with the highest."""

    alpha: float
    tail: Literal["lower", "upper"] = "lower"

    def __post_init__(self) -> None:
        if not 0 < self.alpha <= 1:
            raise ConfigError(f"the share in a CVaR must be above 0 and at most 1, got {self.alpha}; for 5% write 0.05")
        if self.tail not in ("lower", "upper"):
            raise ConfigError(f"the tail of a CVaR must be lower or upper, got {self.tail!r}")

    def of(self, values: FloatArray, ranks: IntArray, shift: float, bounds: Bounds) -> float:
        """See `Quantile.of`. Levels moved below 0 or above 1 take the value of that bound."""
        start = 0.0 if self.tail == "lower" else 1 - self.alpha
        edges = np.concatenate([[-np.inf, 0], ranks / ranks[-1], [np.inf]]) - shift
        weights = np.diff(np.clip(edges, start, start + self.alpha))
        padded = np.concatenate([bounds[:1], values, bounds[1:]])[weights > 0]
        return float(np.clip((padded * weights[weights > 0]).sum() / weights.sum(), padded[0], padded[-1]))


MEAN = CVaR(1.0)


class Band(Method, ABC):
    """Intervals for a statistic of the whole distribution.

    A band costs a pass over the histogram, so it is drawn only after 100, 200, 400, ... samples and at the episode
    limit. In between, the interval is that of the last look.
    """

    def __init__(self, target: Target, statistic: Quantile | CVaR = MEAN) -> None:
        super().__init__(target)
        self.statistic = statistic
        self._histogram = Histogram()
        self._waiting: tuple[FloatArray, ...] = ()  # samples not yet in the histogram
        self._looks = 0
        self._seen = (math.nan, *target.bounds)  # value, low and high at the last look

    @abstractmethod
    def _look(self) -> tuple[float, float, float]:
        """The value and the interval at a planned count."""

    def _read(self, samples: FloatArray, at: IntArray) -> Reading:
        moments = self._moments(samples, at)
        low, high = self._interval(samples, at, moments)
        return moments._replace(value=self._values, low=low, high=high, trusted=self._trusted(moments))

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        seen, taken = np.tile(self._seen, (len(at), 1)), 0
        while (count := self._next_look(self.n + taken)) <= self.n + len(samples):
            self._store(samples[taken : count - self.n])
            taken = count - self.n
            seen[moments.n >= count] = self._seen = self._look()
            self._looks += 1
        self._store(samples[taken:])
        self._values = seen[:, 0]
        return seen[:, 1], seen[:, 2]

    def _next_look(self, n: int) -> int:
        doubled, limit = FIRST_LOOK << (n // FIRST_LOOK).bit_length(), self.target.episode_limit
        return limit if limit is not None and n < limit < doubled else doubled

    def _store(self, samples: FloatArray) -> None:
        self._waiting += (samples.copy(),)
        if len(self._waiting) > 256 or sum(map(len, self._waiting)) > MOST_CELLS:
            self._histogram, self._waiting = self._current(), ()

    def _current(self) -> Histogram:
        return self._histogram.merged(np.concatenate(self._waiting)) if self._waiting else self._histogram

    def _band(self, kappa: float) -> tuple[float, float, float]:
        """The value, and its interval at this fixed count. Each end takes the safe side of every cell."""
        counts, least, greatest, _ = self._current()
        ranks, bounds = np.cumsum(counts), self.target.bounds
        radius = math.sqrt(math.log(2 / kappa) / (2 * ranks[-1]))
        return (
            self.statistic.of(least + (greatest - least) / 2, ranks, 0.0, bounds),
            self.statistic.of(least, ranks, -radius, bounds),
            self.statistic.of(greatest, ranks, radius, bounds),
        )


class AnytimeBand(Band):
    """Look j spends kappa / ((j + 1)(j + 2)), so the intervals of all looks hold together."""

    name = "dkw_sequence"
    guarantee = "anytime"

    def _look(self) -> tuple[float, float, float]:
        value, low, high = self._band(self.target.kappa / ((self._looks + 1) * (self._looks + 2)))
        return value, min(max(low, self._seen[1]), value), max(min(high, self._seen[2]), value)

    def _converged(self, readings: Reading) -> BoolArray:
        return readings.trusted & self.target.met(readings, AUTO_SLACK)

    def reading(self) -> Reading:
        if self.n == 0:
            return super().reading()
        return self._framed(super().reading()._replace(value=self._band(self.target.kappa)[0])).last()


class FixedBand(Band):
    """One band at the full kappa, for a count chosen beforehand."""

    name = "dkw"
    guarantee = "fixed_n"

    def _look(self) -> tuple[float, float, float]:
        return self._band(self.target.kappa)

    def reading(self) -> Reading:
        if self.n == 0:
            return super().reading()
        value, low, high = self._look()
        return super().reading()._replace(value=value, low=low, high=high)


class DKW(Planned, FixedBand):
    """The band's interval for the mean. It lies within Hoeffding's, so it plans the same sample size."""

    name = "dkw"

    def reading(self) -> Reading:
        reading = super().reading()
        return self._framed(reading._replace(value=reading.mean)).last()
