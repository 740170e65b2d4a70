"""Intervals for a bounded mean that hold at every sample size at once, by betting against the values outside them.

If E y = μ, then E[(1 + λ(y − c)) exp(−λ(μ − c))] ≤ 1 for any stake λ and centre c chosen before y is seen.
So exp(A − Λμ), with A = Σ log(1 + λ(y − c)) + λc and Λ = Σ λ, is a positive supermartingale, and by Ville's
inequality (A − ln(2/κ)) / Λ ever exceeds μ with probability at most κ/2. The choice of λ and c affects only the width.
See Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting".
"""

import functools
import math

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray, IntArray
from rlbench.evaluation.classical import binomial_sample_size, clopper_pearson, least_count
from rlbench.evaluation.method import Interval, Method, running_maxima, running_sums
from rlbench.evaluation.target import Reading, Target

_MOST_STAKE = 2.0  # larger stakes are ruined by one rare loss
_MOST_RISKED = 0.95  # the share of the wealth that one sample may take
_EXACT_SHARE = 0.95  # of kappa, spent by `Binomial` on its exact test


def growth_optimal_stake(gap: FloatArray, centre: FloatArray, variance: FloatArray, skew: FloatArray) -> FloatArray:
    """The best bet against a mean of `centre`, `gap` below the expected one, for a two-point law of these moments."""
    limits = np.maximum(centre / _MOST_RISKED, 1 / _MOST_STAKE)
    return gap / np.maximum(variance - gap * (skew + gap), gap * limits)


class Betting(Method):
    name = "betting"
    guarantee = "anytime"
    needs_bounds = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._powers = np.full(3, 0.5)  # sums of u, u^2 and u^3, starting from one fair coin
        self._totals = np.zeros((2, 2))  # A and Λ, for the lower and the upper side
        self._best = np.zeros(2)

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        wealth, stakes = self._bet(samples)
        best = self._ends(wealth, stakes, at)
        (least, most), span = self.target.bounds, self.target.span
        return least + span * best[0], most - span * best[1]

    def _ends(self, wealth: FloatArray, stakes: FloatArray, at: IntArray) -> FloatArray:
        """(2, len(at)): how far each end has moved in from its bound, as a share of the range."""
        best = running_maxima(self._best, (wealth - self.target.log_odds) / stakes, at)
        self._best = best[:, -1]
        return best

    def _bet(self, samples: FloatArray) -> FloatArray:
        """A and Λ after each sample, (2, 2, n). The upper side is the lower side of 1 − u."""
        u = (samples - self.target.bounds[0]) / self.target.span
        count = np.arange(self.n + 1, self.n + len(u) + 1, dtype=float)
        powers = np.empty((3, len(u) + 1))
        powers[:, 0], powers[0, 1:] = self._powers, u
        np.multiply(u, u, out=powers[1, 1:])
        np.multiply(u, powers[1, 1:], out=powers[2, 1:])
        np.cumsum(powers, axis=1, out=powers)
        self._powers = powers[:, -1].copy()

        mean, second, third = powers[:, :-1] / count  # of the earlier samples only
        variance = np.maximum(second - mean * mean, 1e-300)
        skew = (third - mean * (3 * second - 2 * mean * mean)) / variance
        gap, expected = self._aim(mean, variance, count), np.stack([mean, 1 - mean])
        if not self.target.thresholds:
            gap = np.maximum(gap, 2 * gap - expected[::-1])  # near a bound, this side gets the width left by the other
        gap = np.minimum(gap, 0.75 * expected)
        centre = expected - gap

        terms = np.empty((2, 2, len(u)))
        terms[1] = stake = growth_optimal_stake(gap, centre, variance, np.stack([skew, -skew]))
        terms[0] = np.log1p(stake * (np.stack([u, 1 - u]) - centre)) + stake * centre
        totals = running_sums(self._totals, terms)
        self._totals = totals[..., -1].copy()
        return totals

    def _aim(self, mean: FloatArray, variance: FloatArray, count: FloatArray) -> FloatArray:
        """The half-width, as a share of the range, that each bet is made for."""
        target, odds = self.target, self.target.log_odds
        least, span, limit = target.bounds[0], target.span, target.episode_limit
        reachable = 0.0 if limit is None else np.sqrt(variance * (2 * odds / limit)) + odds / (2 * limit)
        if target.thresholds:
            distances = [np.abs(mean - (threshold - least) / span) for threshold in target.thresholds]
            # A distance within the noise of the mean is no guide, and bets that small would leave the interval wide.
            wanted = np.maximum(np.min(distances, axis=0), np.sqrt(variance / count) / 2)
        elif target.epsilon is None and limit is not None:
            return np.maximum(reachable, 1e-12)
        else:
            wanted = target.half_width(least + span * mean, span * span * variance) / span
        reached = np.sqrt(2 * odds * variance / count) + odds / count
        return np.maximum(np.maximum(np.minimum(wanted, reached), reachable), 1e-12)


@functools.lru_cache(maxsize=64)
def successes_needed(epsilon: float, kappa: float) -> int:
    """The least k for which the wait for k rare successes gives their rate to a relative error of epsilon."""
    from scipy.special import gammainccinv, gammaincinv

    def suffices(k: int) -> bool:
        low, high = gammaincinv(k, kappa / 2), gammainccinv(k, kappa / 2)
        return bool(high - low <= epsilon * (high + low))

    return least_count(suffices)


class Binomial(Betting):
    """Betting, and one exact test at a checkpoint for the zone of rates in which betting would be slower.

    Only the test of the true rate can err, so each candidate rate may spend its kappa in its own way. Those outside
    the zone spend it all on betting; those inside spend most of it on the exact test and the rest on betting.
    """

    name = "binomial"
    needs_binomial = True

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        epsilon = target.epsilon
        if epsilon is None or epsilon == "auto":
            raise ConfigError("the method binomial needs a number as epsilon; give one, or use the method betting")
        epsilon = min(epsilon, 1.0)  # any interval meets a larger one
        self._exact_kappa = _EXACT_SHARE * target.kappa
        self._last_chance = target.episode_limit or math.inf
        if target.relative_error:
            self.checkpoint = successes_needed(epsilon, self._exact_kappa)
            self.zone = (0.0, 1 - self.checkpoint * epsilon**2 / (2 * target.log_odds))
        else:
            planned = binomial_sample_size(clopper_pearson, epsilon, self._exact_kappa)
            self.checkpoint = self._last_chance = min(planned, target.episode_limit or planned)
            room = 0.25 - self.checkpoint * epsilon**2 / (2 * target.log_odds)
            self.zone = (0.5 - math.sqrt(room), 0.5 + math.sqrt(room)) if room >= 0 else (1.0, 0.0)
        self._successes = 0
        self._best_in_zone = np.zeros(2)
        self._exact = (math.inf, 0.0, 1.0)  # the count at which the exact test was made, and its interval

    def _interval(self, samples: FloatArray, at: IntArray, moments: Reading) -> Interval:
        wealth, stakes = self._bet(samples)
        low, from_top = self._ends(wealth, stakes, at)
        high, (zone_low, zone_high) = 1 - from_top, self.zone
        if zone_low > zone_high:
            return low, high

        odds = self.target.log_odds - math.log(1 - _EXACT_SHARE)
        best = running_maxima(self._best_in_zone, (wealth - odds) / stakes, at)
        self._best_in_zone = best[:, -1]
        self._test_exactly(samples)
        tested_at, exact_low, exact_high = self._exact
        tested = moments.n >= tested_at
        inner_low = np.maximum(np.maximum(best[0], zone_low), np.where(tested, exact_low, 0))
        inner_high = np.minimum(np.minimum(1 - best[1], zone_high), np.where(tested, exact_high, 1))

        # The rates not ruled out lie in up to three pieces: left of the zone, in it and right of it.
        lows = np.stack([low, inner_low, np.maximum(low, zone_high)])
        highs = np.stack([np.minimum(high, zone_low), inner_high, high])
        present = (lows <= highs) & np.stack([low < zone_low, np.ones_like(tested), high > zone_high])
        return np.where(present, lows, 1).min(axis=0), np.where(present, highs, 0).max(axis=0)

    def _test_exactly(self, samples: FloatArray) -> None:
        if self._exact[0] < math.inf:
            return
        successes = self._successes + np.cumsum(samples[: int(min(len(samples), self._last_chance - self.n))])
        self._successes = int(successes[-1])
        if self.target.relative_error and self._successes >= (k := self.checkpoint):
            n = self.n + int(np.searchsorted(successes, k)) + 1
            # The last sample was a success by design, so the upper end leaves it out.
            low = clopper_pearson(k, n, self._exact_kappa)[0]
            high = clopper_pearson(k - 1, n - 1, self._exact_kappa)[1]
        elif (n := self.n + len(successes)) == self._last_chance:
            low, high = clopper_pearson(self._successes, n, self._exact_kappa)
        else:
            return
        self._exact = (n, float(low), float(high))
