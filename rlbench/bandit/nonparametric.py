"""Learners that assume only an upper bound on the rewards, and so keep them all.

An arm's rewards form a binary search tree in the spare rows. A leaf is one distinct value; every node knows how many
rewards it holds and their least and greatest. Memory grows with the number of distinct values.
"""

import math
from typing import Any, ClassVar

from rlbench.bandit.divergences import END, kinf_of_rows
from rlbench.bandit.draws import Record, gamma
from rlbench.bandit.imed import DivergenceLearner, forget_tangent
from rlbench.bandit.jit import inlined
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.learner import Learner, wins_tie

_POWERS = 32  # terms of a series whose ratio is at most ½; what is left is far below the rounding of an index
_MANY_VALUES = 128  # from here on the series is quicker than a pass over an arm's rewards


class NonparametricLearner(Learner):
    """`bound` is the greatest possible reward: by default the environment's, or else 1."""

    STATE: ClassVar = {"used": int}
    ARM: ClassVar = {
        **dict.fromkeys(("root", "leaves", "left", "right", "following"), int),
        **dict.fromkeys(("count", "low", "high"), float),
    }
    ROWS_PER_VALUE: ClassVar[int] = 2

    bound: float | None = None

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        highest = known.bounds[1] if known.bounds else None
        bound = next(value for value in (self.bound, highest, 1.0) if value is not None)
        if bound == math.inf or (highest is not None and highest > bound):
            raise known.unsuitable(
                str(self.name), f"rewards of at most {bound:g}" if bound < math.inf else "a top reward"
            )
        state.high, state.used = bound, known.n_arms
        arms.root = arms.leaves = END


@inlined
def _keep(state: Record, rows: Any, arm: int, reward: float) -> None:
    """Add a reward to an arm's tree, and a new value to its list of leaves."""
    parent, node = END, rows[arm].root
    while node != END and rows[node].low < rows[node].high:
        inner = rows[node]
        inner.count, inner.low, inner.high = inner.count + 1, min(inner.low, reward), max(inner.high, reward)
        parent, node = node, inner.left if reward < rows[inner.right].low else inner.right
    if node != END and rows[node].low == reward:
        rows[node].count += 1
        return
    added, leaf = state.used, rows[state.used]
    leaf.count, leaf.low, leaf.high, leaf.following = 1, reward, reward, rows[arm].leaves
    rows[arm].leaves = added
    if node != END:
        fork = rows[added + 1]
        fork.left, fork.right = (added, node) if reward < rows[node].low else (node, added)
        fork.count, fork.low, fork.high = rows[node].count + 1, rows[fork.left].low, rows[fork.right].high
        added += 1
    state.used = added + 1
    if parent == END:
        rows[arm].root = added
    elif rows[parent].left == node:
        rows[parent].left = added
    else:
        rows[parent].right = added


@inlined
def _add_powers(rows: Any, arm: Record, value: float, count: float) -> None:
    z = (value - arm.centre) / arm.unit
    for row in range(arm.powers, arm.powers + _POWERS):
        count *= z
        rows[row].count += count


@inlined
def _begin_powers(state: Record, rows: Any, arm: Record) -> None:
    """From now on keep Sⱼ = Σ zʲ for j = 1, 2, ..., where z = (reward − centre) / unit, in spare rows."""
    arm.powers, arm.centre, arm.unit = state.used, arm.mean, rows[arm.root].high - rows[arm.root].low
    state.used += _POWERS
    for row in range(arm.powers, state.used):
        rows[row].count = 0.0
    leaf = arm.leaves
    while leaf != END:
        _add_powers(rows, arm, rows[leaf].low, rows[leaf].count)
        leaf = rows[leaf].following


@inlined
def _kinf_by_series(rows: Any, arm: Record, threshold: float, bound: float) -> tuple[float, float]:
    """What `kinf_of_rows` gives, in a time that does not grow with the pulls; NaN if the threshold is too far.

    With the threshold at z = d, the objective is −N ln(1 − kd) − Σ kʲ Sⱼ/j in k = λ/(1 + λd). An arm is pulled often
    only if it is near the best, and then k is small.
    """
    root, n, d = rows[arm.root], arm.pulls, (threshold - arm.centre) / arm.unit
    reach = max(root.high - arm.centre, arm.centre - root.low, threshold - arm.centre) / arm.unit
    k = (n * d - rows[arm.powers].count) / rows[arm.powers + 1].count
    for _ in range(8):
        if not 0 < k * reach < 0.5:
            break
        series, slope, bend = 0.0, 0.0, 0.0
        for j in range(_POWERS, 0, -1):
            total = rows[arm.powers + j - 1].count
            series, slope, bend = series * k + total / j, slope * k + total, bend * k + slope
        pull = d / (1 - k * d)
        step, rate = (n * pull - slope) / (bend - n * pull * pull), k / (1 - k * d) / arm.unit
        if abs(step) < 1e-8 * k and rate * (bound - threshold) < 1:
            return -n * math.log1p(-k * d) - k * series, n * rate
        k += step
    return math.nan, math.nan


class IMEDKinf(NonparametricLearner, DivergenceLearner):
    """IMED with Kinf, the least divergence from an arm's rewards to any law that has the best mean."""

    ARM: ClassVar = {"distinct": int, "powers": int, "centre": float, "unit": float}
    ROWS_PER_VALUE: ClassVar[int] = 3  # the third leaves room for the powers

    @staticmethod
    def cost(state: Record, arms: Any, arm: int, best_mean: float) -> tuple[float, float]:
        if arms[arm].powers:
            value, slope = _kinf_by_series(arms, arms[arm], best_mean, state.high)
            if not math.isnan(value):
                return value, slope
        return kinf_of_rows(arms, arms[arm].leaves, best_mean, state.high, arms[arm].slope / arms[arm].pulls)

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        pulled, used = arms[arm], state.used
        _keep(state, arms, arm, reward)
        pulled.mean = min(pulled.mean, arms[pulled.root].high)  # rounding must not lift it over the bound
        pulled.distinct += state.used > used
        if pulled.powers:
            _add_powers(arms, pulled, reward, 1.0)
        elif pulled.distinct == _MANY_VALUES:
            _begin_powers(state, arms, pulled)
        forget_tangent(state, arms, arm)


@inlined
def _refine(state: Record, rows: Any, arm: Record) -> None:
    """Narrow an arm's interval: each open node with more than its part of the slack shares its weight out."""
    index, large = arm.open, arm.slack / arm.n_open / 2
    arm.open, arm.n_open, arm.slack = END, 0, 0.0
    while index != END:
        node, following = rows[index], rows[index].next_open
        if node.share * (node.high - node.low) < large:
            _open(rows, arm, index)
        else:
            left, right = rows[node.left], rows[node.right]
            x, y = gamma(state, left.count), gamma(state, right.count)
            unit = node.share / (x + y)
            left.share, right.share = unit * x, unit * y
            arm.least += right.share * (right.low - node.low)
            _open(rows, arm, node.left)
            _open(rows, arm, node.right)
        index = following


@inlined
def _open(rows: Any, arm: Record, index: int) -> None:
    """Queue a node unless it is a leaf. Its slack is how much its rewards can add to the arm's least score."""
    node = rows[index]
    if node.low < node.high:
        node.next_open, arm.open = arm.open, index
        arm.n_open += 1
        arm.slack += node.share * (node.high - node.low)


class NPTS(NonparametricLearner):
    """Non-parametric Thompson sampling (Riou and Honda, 2020): the highest Dirichlet average of rewards and bound.

    The weight of a group of rewards is a gamma variable, and it splits by a beta variable. So the averages are drawn
    from the top of each tree down, and only as finely as it takes to tell the winner.
    """

    ARM: ClassVar = {
        **dict.fromkeys(("share", "least", "slack"), float),
        **dict.fromkeys(("open", "n_open", "next_open"), int),
    }

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        _keep(state, arms, arm, reward)

    @staticmethod
    def select(state: Record, arms: Any) -> int:
        chosen = 0
        for index in range(state.n_arms):
            arm = arms[index]
            arm.open, arm.n_open, arm.least, arm.slack = END, 0, state.high, 0.0
            if arm.pulls:
                root = arms[arm.root]
                weight = gamma(state, root.count)
                root.share = weight / (weight + gamma(state, 1.0))
                arm.least -= root.share * (state.high - root.low)
                _open(arms, arm, arm.root)
        while True:
            for index in range(state.n_arms):
                value, best = arms[index].least, arms[chosen].least
                if value > best or (value == best and wins_tie(state, index, chosen)):
                    chosen = index
            # Of the leader and a rival that it has not yet beaten, refine whichever is much less certain, or both.
            leader, narrowest = arms[chosen], math.inf
            for index in range(state.n_arms):
                arm = arms[index]
                if index != chosen and arm.least + arm.slack > leader.least:
                    narrowest = min(narrowest, arm.slack)
                    if 2 * arm.slack >= leader.slack:
                        _refine(state, arms, arm)
            if narrowest == math.inf:
                return chosen
            if 2 * leader.slack >= narrowest and leader.n_open:
                _refine(state, arms, leader)
