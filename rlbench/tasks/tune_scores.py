"""How the runs of one trial make its score. Less is better."""

import math
import statistics
from collections.abc import Sequence


def geometric_mean(values: Sequence[float], shift: float = 0.0) -> float:
    """(Π (x + shift)) ** (1 / count) − shift, with each x at least 0. Logarithms keep the product in range."""
    low, high = max(min(values), 0.0), max(*values, 0.0)
    if low + shift == 0:
        return 0.0
    mean = statistics.geometric_mean(max(value, 0.0) + shift for value in values) - shift
    return min(max(mean, low), high)  # so that a single run scores exactly its own statistic


def failure_rate(values: Sequence[float], threshold: float) -> float:
    """The share of runs at or above the threshold."""
    return math.fsum(value >= threshold for value in values) / len(values)
