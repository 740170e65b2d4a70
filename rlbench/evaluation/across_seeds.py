"""Summarise scores over training seeds.

Agarwal et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical Precipice".

Scores have the shape (runs, tasks), or (runs,) for one task: one number for each trained policy. The episodes of one
policy are not runs. Axes before those two are batches.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlbench.core.errors import ConfigError
from rlbench.core.results import Metric
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, NonNegativeInt, OpenProbability, PositiveInt
from rlbench.core.validation import checked

ENOUGH_RUNS = 10  # with fewer, intervals over seeds cover noticeably less often than they claim
RESAMPLES = 2000
_CELLS_AT_ONCE = 2**21


def _matrix(scores: ArrayLike) -> FloatArray:
    try:
        matrix = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError):
        raise ConfigError("scores must be numbers of shape (runs, tasks), with as many runs for each task") from None
    if not matrix.ndim or not matrix.size:
        raise ConfigError(f"scores must have the shape (runs, tasks) or (runs,), got {matrix.shape}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def mean(scores: ArrayLike) -> Any:
    """The mean of the tasks' means."""
    return _matrix(scores).mean(axis=(-2, -1))


def median(scores: ArrayLike) -> Any:
    """The median of the tasks' means."""
    return np.median(_matrix(scores).mean(axis=-2), axis=-1)


def iqm(scores: ArrayLike) -> Any:
    """The interquartile mean: of all n scores, without the n // 4 lowest and the n // 4 highest."""
    matrix = _matrix(scores)
    ordered = np.sort(matrix.reshape(*matrix.shape[:-2], -1))
    # NaN sorts last, and must not be trimmed away as if it were a high score.
    return np.where(np.isnan(ordered[..., -1]), np.nan, _middle_half(ordered).mean(axis=-1))[()]


def _middle_half(ordered: np.ndarray) -> np.ndarray:
    n = ordered.shape[-1]
    return ordered[..., n // 4 : n - n // 4]


def optimality_gap(scores: ArrayLike, goal: float = 1.0) -> Any:
    """How far the scores fall short of `goal` on average; a score above it earns nothing more."""
    return goal - mean(np.minimum(_matrix(scores), goal))


def probability_of_improvement(scores: ArrayLike, other: ArrayLike) -> float:
    """P(X > Y) + P(X = Y) / 2 for a run X of `scores` and a run Y of `other`, averaged over the tasks."""
    x, y = _matrix(scores), np.sort(_matrix(other), axis=0)
    if x.ndim != 2 or x.shape[1:] != y.shape[1:]:
        raise ConfigError(
            f"both scores must have the shape (runs, tasks) with the same tasks, got {x.shape}, {y.shape}"
        )
    if np.isnan(x).any() or np.isnan(y).any():
        return math.nan
    twice_wins = sum(
        int(theirs.searchsorted(ours, "left").sum() + theirs.searchsorted(ours, "right").sum())
        for ours, theirs in zip(x.T, y.T, strict=True)
    )
    return twice_wins / (2 * x.size * len(y))


@checked
def stratified_bootstrap(
    scores: Any,
    statistic: Callable[..., Any] = iqm,
    kappa: OpenProbability = 0.05,
    resamples: PositiveInt = 10_000,
    seed: NonNegativeInt = 0,
) -> Metric:
    """A statistic with its percentile interval, from resampling the runs of each task separately.

    `statistic` maps (..., runs, tasks) to (...), as `iqm`, `mean`, `median` and `optimality_gap` do.
    """
    matrix, rng = _matrix(scores), generator(seed, "across seeds")
    if matrix.ndim != 2 or len(matrix) < 2:
        raise ConfigError(f"an interval needs scores of shape (runs, tasks) with at least 2 runs, got {matrix.shape}")
    runs, tasks = matrix.shape
    replicas = [
        statistic(matrix[rng.integers(runs, size=(size, runs, tasks)), np.arange(tasks)])
        for size in _batches(resamples, matrix.size)
    ]
    low, high = np.quantile(np.concatenate(replicas), [kappa / 2, 1 - kappa / 2])
    return Metric(float(statistic(matrix)), float(low), float(high), runs, "approximate")


def _batches(total: int, cells_each: int) -> list[int]:
    size = max(_CELLS_AT_ONCE // cells_each, 1)
    return [min(size, total - start) for start in range(0, total, size)]


def iqm_intervals(samples: FloatArray, kappa: float) -> FloatArray:
    """The percentile interval of `iqm` for many single tasks at once: finite (samples, runs) -> (samples, 2).

    A resample's IQM is a weighted sum of the sorted scores, with weights that depend on the draws alone. All samples
    share the draws, so each interval is the same whatever is computed beside it.
    """
    if len(samples) > (most := _CELLS_AT_ONCE // RESAMPLES):
        return np.vstack(
            [iqm_intervals(samples[start : start + most], kappa) for start in range(0, len(samples), most)]
        )
    ordered, runs = np.sort(samples), samples.shape[1]
    middle = ordered[:, [runs // 2]]  # measured from here, equal scores give an interval of exactly no width
    rng, replicas = generator(0, "across seeds"), []
    for size in _batches(RESAMPLES, runs):
        kept = _middle_half(np.sort(rng.integers(runs, size=(size, runs), dtype=np.int32)))
        counts = np.bincount((kept + runs * np.arange(size)[:, None]).ravel(), minlength=size * runs)
        replicas.append((ordered - middle) @ counts.reshape(size, runs).T.astype(np.float64) / kept.shape[1])
    beyond = int(RESAMPLES * kappa / 2)
    return middle + np.sort(np.hstack(replicas))[:, [beyond, -1 - beyond]]


def mean_intervals(samples: FloatArray, kappa: float) -> FloatArray:
    """Student's interval for the mean over two or more seeds: (samples, runs) -> (samples, 2).

    With three seeds of normal scores it holds its level, where a bootstrap's 95% is 75%.
    """
    runs = samples.shape[1]
    offsets = samples - samples[:, :1]
    radius = student_quantile(runs - 1, kappa) * offsets.std(axis=1, ddof=1) / math.sqrt(runs)
    return (samples[:, 0] + offsets.mean(axis=1))[:, None] + radius[:, None] * [-1, 1]


@functools.cache
def student_quantile(freedom: int, kappa: float) -> float:
    """The t that |T| exceeds with probability `kappa`, to six digits.

    Importing SciPy for it would take as long as summarising 500 runs. With T = sqrt(freedom) tan(θ), the angle has the
    smooth density cos(θ)^(freedom - 1) on a bounded range, which is summed here from the far end.
    """
    angles = np.linspace(min(math.pi / 2, 12 / math.sqrt(freedom)), 0, 20_001)
    tail = np.append(0, np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)))
    return math.sqrt(freedom) * math.tan(np.interp(kappa * tail[-1], tail, angles))
