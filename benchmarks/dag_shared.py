"""What the three sides of benchmarks.dag share. It needs only NumPy."""

import itertools

import numpy as np

BATCH = 16
REWARDS = (0.1, 0.5, 2.0)
CHUNK = 20  # steps between measurements of L1
GOALS = (0.05, 0.02)
MOST_STEPS = 2000


def grid_l1(logits, dim, side):
    """The exact L1 error of forward logits, given as (cells in row-major order, dim + 1), with the stop last."""
    cells = np.array(list(itertools.product(range(side), repeat=dim)))
    weights = np.exp(logits.astype(float) - logits.max(axis=1, keepdims=True))
    weights[:, :dim] *= cells < side - 1
    policy = weights / weights.sum(axis=1, keepdims=True)
    visits = np.eye(1, len(cells))[0]
    for cell, axis in zip(*np.nonzero(cells < side - 1), strict=True):
        visits[cell + side ** (dim - 1 - axis)] += visits[cell] * policy[cell, axis]
    away = np.abs(cells / (side - 1) - 0.5)
    reward = REWARDS[0] + REWARDS[1] * (away > 0.25).all(1) + REWARDS[2] * ((away > 0.3) & (away < 0.4)).all(1)
    return float(np.abs(visits * policy[:, dim] - reward / reward.sum()).sum())


def steps_to_l1(advance, l1):
    """The steps after which L1 is first below each goal, or MOST_STEPS; `advance` takes CHUNK steps."""
    reached = {}
    for steps in range(CHUNK, MOST_STEPS + 1, CHUNK):
        advance()
        error = l1()
        reached = {goal: steps for goal in GOALS if error < goal} | reached
        if len(reached) == len(GOALS):
            break
    return [reached.get(goal, MOST_STEPS) for goal in GOALS]
