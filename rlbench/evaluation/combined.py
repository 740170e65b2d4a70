"""Methods made of other methods: an intersection, a largest mean, a difference and a threshold test."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.evaluation.betting import Betting
from rlbench.evaluation.classical import Planned
from rlbench.evaluation.method import Interval, Method, running_sums
from rlbench.evaluation.tails import AUTO_SLACK, Band
from rlbench.evaluation.target import Reading, Target

Chooser = Callable[[Target], Method]

_HEDGED_SHARE = 0.1
_STAKES = 0.9 * 0.5 ** np.arange(16)
_LOG_WEIGHTS = -np.log(np.arange(1, 17) * np.arange(2, 18))


class Combined(Method, ABC):
    """Feeds several parts and joins their readings. It goes by the name and the guarantee of the first."""

    def __init__(self, target: Target, parts: Sequence[Method]) -> None:
        super().__init__(target)
        self.parts = tuple(parts)
        self.name, self.guarantee = parts[0].name, parts[0].guarantee

    @abstractmethod
    def _shares(self, samples: FloatArray) -> Sequence[FloatArray]:
        """The samples of each part."""

    @abstractmethod
    def _join(self, parts: Reading) -> Reading:
        """One reading from the parts' readings, stacked along the first axis."""

    def _joined(self, readings: Sequence[Reading]) -> Reading:
        parts = Reading(*map(np.array, zip(*readings, strict=True)))
        return self._join(parts)._replace(trusted=parts.trusted.all(axis=0), converged=parts.converged.all(axis=0))

    def _read(self, samples: FloatArray, at: IntArray) -> Reading:
        shares = zip(self.parts, self._shares(samples), strict=True)
        self.parts, readings = zip(*(part.extended(share, at) for part, share in shares), strict=True)
        return self._joined(readings)

    def _converged(self, readings: Reading) -> BoolArray:
        if isinstance(self.parts[0], Planned) and not self.target.thresholds:
            return readings.converged
        return readings.trusted & self.target.met(readings, AUTO_SLACK if isinstance(self.parts[0], Band) else 1.0)

    def reading(self) -> Reading:
        joined = self._joined([part.reading() for part in self.parts])
        return joined._replace(converged=super().reading().converged).last()


class Hedged(Combined):
    """Bets made for a narrow interval pay late. A second bettor with no aim covers a run that ends early."""

    def __init__(self, target: Target, method: Chooser) -> None:
        spare = _HEDGED_SHARE * target.kappa
        aimless = replace(target, kappa=spare, epsilon=None, relative_error=False, episode_limit=None)
        super().__init__(target, [method(replace(target, kappa=target.kappa - spare)), Betting(aimless)])

    def _shares(self, samples: FloatArray) -> Sequence[FloatArray]:
        return samples, samples

    def _join(self, parts: Reading) -> Reading:
        return Reading._make(column[0] for column in parts)._replace(
            low=parts.low.max(axis=0), high=parts.high.min(axis=0)
        )


class Largest(Combined):
    """The largest of the means of k columns. Each has kappa / k, so choosing the best one biases no interval."""

    def __init__(self, target: Target, method: Chooser, columns: int) -> None:
        super().__init__(target, [method(replace(target, kappa=target.kappa / columns))] * columns)

    def _shares(self, samples: FloatArray) -> Sequence[FloatArray]:
        return list(np.ascontiguousarray(samples.T))

    def _join(self, parts: Reading) -> Reading:
        best = np.expand_dims(parts.value.argmax(axis=0), 0)
        chosen = Reading._make(np.take_along_axis(column, best, axis=0)[0] for column in parts)
        return chosen._replace(low=parts.low.max(axis=0), high=parts.high.max(axis=0))


class Difference(Combined):
    """One statistic minus another, at kappa / 2 each, where that is not the mean of the episodes' differences.

    Samples are pairs along their second axis. `each` is the target of one policy's statistic.
    """

    def __init__(self, target: Target, each: Target, method: Chooser) -> None:
        epsilon = target.epsilon / 2 if isinstance(target.epsilon, float) else target.epsilon
        half = replace(target, epsilon=epsilon, kappa=target.kappa / 2, below=None, above=None)
        super().__init__(target, [method(replace(half, bounds=each.bounds, binomial=each.binomial))] * 2)

    def _shares(self, samples: FloatArray) -> Sequence[FloatArray]:
        return samples[:, 0], samples[:, 1]

    def _join(self, parts: Reading) -> Reading:
        n, mean, variance, value, low, high = parts[:6]
        return Reading(
            n[0], mean[0] - mean[1], variance.sum(axis=0), value[0] - value[1], low[0] - high[1], high[0] - low[1]
        )


@dataclass(frozen=True)
class Threshold:
    """Asks whether the mean is above or below `value`; a wrong verdict has probability at most kappa."""

    value: float


class ThresholdTest(Betting):
    """A mixture of 16 constant bets on each side of the threshold; the first to multiply its wealth by 1/kappa wins.

    The test is one-sided, so it often decides while the two-sided interval beside it still holds the threshold.
    """

    name = "threshold"

    def __init__(self, target: Target, threshold: float) -> None:
        if not target.bounds[0] < threshold < target.bounds[1]:
            raise ConfigError(f"a threshold must lie strictly within the bounds {list(target.bounds)}, got {threshold}")
        self._gated = bool(target.thresholds)
        super().__init__(target if self._gated else replace(target, below=threshold))
        self.verdict = "undecided"
        self._threshold = threshold
        self._log_wealth = np.zeros((2, len(_STAKES)))

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        if self.decided_at is None:
            self._test(samples)
        return super()._interval(samples, at, moments)

    def _test(self, samples: FloatArray) -> None:
        (least, most), threshold = self.target.bounds, self._threshold
        gains = np.stack([(samples - threshold) / (threshold - least), (threshold - samples) / (most - threshold)])
        log_wealth = running_sums(self._log_wealth, np.log1p(_STAKES[:, None] * gains[:, None]))
        self._log_wealth = log_wealth[..., -1].copy()
        needed = -math.log(self.target.kappa)
        close = np.flatnonzero(log_wealth.max(axis=(0, 1)) >= needed)  # a mixture is never ahead of its best bet
        mixed = np.exp(np.minimum(log_wealth[..., close] + _LOG_WEIGHTS[:, None] - needed, 1)).sum(axis=1)
        if (won := np.argwhere(mixed.T >= 1)).size:
            self.decided_at, self.verdict = self.n + int(close[won[0, 0]]) + 1, ("above", "below")[won[0, 1]]

    def _converged(self, readings: Reading) -> BoolArray:
        if self._gated:
            return super()._converged(readings)
        return readings.trusted & (readings.n >= (self.decided_at or math.inf))
