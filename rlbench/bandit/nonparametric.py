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


class IMEDKinf(NonparametricLearner, DivergenceLearner):
    """IMED with Kinf, the least divergence from an arm's rewards to any law that has the best mean."""

    @staticmethod
    def cost(state: Record, arms: Any, arm: int, best_mean: float) -> tuple[float, float]:
        return kinf_of_rows(arms, arms[arm].leaves, best_mean, state.high, arms[arm].slope / arms[arm].pulls)

    @staticmethod
    def learn(state: Record, arms: Any, arm: int, reward: float) -> None:
        _keep(state, arms, arm, reward)
        arms[arm].mean = min(arms[arm].mean, arms[arms[arm].root].high)  # rounding must not lift it over the bound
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
