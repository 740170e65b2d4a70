"""What replicates say: regret with its interval and quantiles, pulls, and the Lai-Robbins constant."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlbench.bandit.arms import Law
from rlbench.bandit.divergences import kinf, kl
from rlbench.bandit.environment import StochasticBanditEnv
from rlbench.bandit.runs import Runs
from rlbench.core.results import Metric
from rlbench.core.types import FloatArray
from rlbench.evaluation.across_seeds import mean_intervals

KAPPA = 0.05
_ENOUGH_REPLICATES = 100  # with fewer, Student's interval for a skewed regret covers well under 95%
MOST_ARMS_LISTED = 20  # in results.csv; arms.csv has them all
QUANTILES = {"q10": 0.1, "q25": 0.25, "median": 0.5, "q75": 0.75, "q90": 0.9}


def lai_robbins(env: StochasticBanditEnv) -> float:
    """The constant C in liminf regret / ln T ≥ C: the sum of gap / divergence over the worse arms.

    The divergence is the family's, or Kinf for other bounded arms. Good learners stay below C ln T at every practical
    horizon. NaN if the arms declare too little.
    """
    known, best, total = env.knowledge, env.optimal_mean, 0.0
    high = known.bounds[1] if known.bounds else math.inf
    for index, (arm, mean) in enumerate(zip(env.rewarddistributions, env.means, strict=True)):
        if mean == best:
            continue
        if known.family == "gaussian" and known.variances:
            distance = kl(mean, best, "gaussian", known.variances[index])
        elif known.family in ("bernoulli", "poisson", "exponential"):
            distance = kl(mean, best, known.family)
        elif known.family == "binomial" and known.bounded:
            distance = kl(mean, best, "binomial", trials=int(high))
        elif known.bounded and isinstance(arm, Law):
            values, weights = arm.atoms()
            distance = kinf(np.minimum(values, high), best, high, weights)
        else:
            return math.nan
        total += (best - mean) / distance if distance > 0 else math.inf
    return total


def mean_metrics(samples: np.ndarray, low: float = -math.inf, high: Any = math.inf) -> list[Metric]:
    """The mean of each column of (replicates, columns), with Student's 95% interval cut to what is possible.

    Where all replicates agree that would be a point. The interval then allows for an outcome at either bound that is
    rare enough to have been missed, as Clopper and Pearson's does.
    """
    n, columns = len(samples), np.ascontiguousarray(samples.T, dtype=float)
    ends = mean_intervals(columns, KAPPA) if n > 1 else np.empty((len(columns), 2))
    means = columns[:, 0] + (columns - columns[:, :1]).mean(axis=1)  # exact if the replicates agree
    limits = np.c_[np.minimum(low, means), np.maximum(high, means)]
    agree, unseen = np.ptp(columns, axis=1) == 0, 1 - (KAPPA / 2) ** (1 / n)
    ends[agree] = (means[:, None] + unseen * (limits - means[:, None]))[agree]
    rows = np.c_[means, ends.clip(limits[:, :1], limits[:, 1:])]
    guarantee = "asymptotic" if n >= _ENOUGH_REPLICATES else "approximate"
    return [Metric(row[0], row[1], row[2], n, guarantee) for row in rows.tolist()]


def mean_metric(samples: FloatArray, low: float = -math.inf, high: float = math.inf) -> Metric:
    return mean_metrics(samples[:, None], low, high)[0]


def quantile_metric(samples: FloatArray, level: float, low: float, high: float) -> Metric:
    """A quantile between the two order statistics that hold it with probability 95%, whatever the law."""
    n, ordered = len(samples), np.concatenate([[low], np.sort(samples), [max(high, samples.max())]])
    ranks = np.arange(1, n + 1)
    log_binomial = np.append(0, np.cumsum(np.log((n - ranks + 1) / ranks * level / (1 - level))))
    below = np.cumsum(np.exp(log_binomial + n * math.log1p(-level)))
    first, last = np.searchsorted(below, [KAPPA / 2, 1 - KAPPA / 2])
    return Metric(float(np.quantile(samples, level)), float(ordered[first]), float(ordered[last + 1]), n, "fixed_n")


def spread_columns(name: str, metrics: Sequence[Metric]) -> dict[str, list[Any]]:
    """Metrics as the columns `name`, `name_low` and `name_high`."""
    endings = {"": "value", "_low": "low", "_high": "high"}
    return {name + ending: [getattr(metric, field) for metric in metrics] for ending, field in endings.items()}


def regret_curve(env: StochasticBanditEnv, runs: Runs) -> dict[str, Any]:
    """The mean regret with its interval, and the quantiles, at each checkpoint."""
    quantiles = np.quantile(runs.regret, list(QUANTILES.values()), axis=0)
    means = spread_columns("regret", mean_metrics(runs.regret, 0.0, runs.times * env.gaps.max()))
    error = runs.regret.std(axis=0, ddof=1) / math.sqrt(len(runs)) if len(runs) > 1 else runs.times * math.nan
    return {"t": runs.times, **means, "regret_se": error, **dict(zip(QUANTILES, quantiles, strict=True))}


def optimal_share(env: StochasticBanditEnv, runs: Runs) -> FloatArray:
    """Each replicate's share of pulls that went to a best arm."""
    return runs.pulls[:, env.gaps == 0].sum(axis=1) / runs.times[-1]
