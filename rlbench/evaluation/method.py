"""What all interval methods share: running moments, and readings that do not depend on how samples are batched."""

import copy
import math
from typing import Any, Self

import numpy as np

from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.evaluation.target import Reading, Target

Interval = tuple[FloatArray, FloatArray]


def running_sums(carried: Any, terms: FloatArray) -> FloatArray:
    """Continue sums along the last axis, in place. Adding strictly in order makes them the same for any batching."""
    terms[..., 0] += carried
    return np.cumsum(terms, axis=-1, out=terms)


def running_maxima(carried: Any, values: FloatArray, at: IntArray) -> FloatArray:
    """The largest of `carried` and the values up to each position in `at`, along the last axis."""
    stretches = np.maximum.reduceat(values, np.concatenate([[0], at[:-1] + 1]), axis=-1)
    return np.maximum(np.maximum.accumulate(stretches, axis=-1), np.expand_dims(carried, -1))


class Method:
    """A way to turn samples into intervals.

    `extended` leaves the method as it was, so a run can look ahead through a batch and keep only a part of it.
    That rests on shallow copies: a subclass rebinds its attributes, and never changes one in place.
    """

    name: str
    guarantee: str  # anytime, fixed_n, asymptotic or approximate
    min_samples = 2
    needs_bounds = False
    needs_binomial = False
    verdict: str | None = None
    decided_at: int | None = None

    def __init__(self, target: Target) -> None:
        self.target = target
        self.n = 0
        self._origin = 0.0  # the first sample; squares about it lose no digits to a large mean
        self._sums = np.zeros(3)  # of x, x - origin and (x - origin)^2
        self._readings = Reading(0, math.nan, math.nan, math.nan, *target.bounds, trusted=False)

    def extended(self, samples: FloatArray, at: IntArray | None = None) -> tuple[Self, Reading]:
        """The method after more samples, and its readings at the positions `at`, which end with the last sample."""
        successor = copy.copy(self)
        readings = successor._read(samples, np.array([len(samples) - 1]) if at is None else at)
        successor.n += len(samples)
        successor._readings = readings._replace(converged=successor._converged(readings))
        return successor, successor._readings

    def reading(self) -> Reading:
        """The estimate from all samples so far."""
        return self._readings.last()

    def _read(self, samples: FloatArray, at: IntArray) -> Reading:
        moments = self._moments(samples, at)
        low, high = self._interval(samples, at, moments)
        return self._framed(moments._replace(low=low, high=high, trusted=self._trusted(moments)))

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        """Take in the samples that follow the first `self.n`, and return the interval at each position."""
        raise NotImplementedError

    def _moments(self, samples: FloatArray, at: IntArray) -> Reading:
        if self.n == 0:
            self._origin = samples[0]
        shifted = samples - self._origin
        total, first, second = sums = running_sums(self._sums, np.stack([samples, shifted, shifted * shifted]))[:, at]
        self._sums = sums[:, -1]
        n = self.n + at + 1
        mean = np.clip(np.where(second == 0, self._origin, total / n), *self.target.bounds)
        return Reading(n, mean, np.maximum(second / n - (first / n) ** 2, 0), mean, *self.target.bounds)

    def _framed(self, reading: Reading) -> Reading:
        """Clip the interval to the bounds, and widen it if need be to hold the estimate."""
        least, most = self.target.bounds
        return reading._replace(
            low=np.fmin(np.maximum(reading.low, least), reading.value),
            high=np.fmax(np.minimum(reading.high, most), reading.value),
        )

    def _trusted(self, moments: Reading) -> BoolArray:
        return moments.n >= (self.target.min_samples or self.min_samples)

    def _converged(self, readings: Reading) -> BoolArray:
        return readings.trusted & self.target.met(readings)


class Known(Method):
    """Bounds that leave one value, such as the length of an episode under a fixed horizon."""

    name = "known"
    guarantee = "anytime"
    min_samples = 1

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        return moments.mean, moments.mean
