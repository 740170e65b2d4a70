"""UCB1 on many replicates side by side.

UCB1 changes arm at most steps of a short run, so no shortcut can skip its scan; across replicates the scan vectorises.
The result is that of `engine.play`, pull for pull.
"""

import math
from typing import Any

import numpy as np

from rlbench.bandit.draws import branch, tie_rank
from rlbench.bandit.jit import kernel
from rlbench.bandit.optimism import ucb_index, ucb_radius, ucb_spread
from rlbench.bandit.sampling import coin, reward

LANES = 64


def lanes_pay_off(n_arms: int, horizon: int, replicates: int) -> bool:
    """Past these sizes the lanes leave the cache, stand mostly empty, or lose to a learner that has settled."""
    return n_arms <= 2000 and replicates >= LANES // 2 and horizon <= 10**6


def workspace(n_arms: int) -> tuple[np.ndarray, ...]:
    """Numbers for each (arm, lane) and for each lane, flat so that loops over lanes vectorise."""
    layout = [(n_arms, "f8")] * 4 + [(1, "f8")] * 5 + [(1, "i8"), (n_arms, "u8"), (1, "u8")]
    return tuple(_aligned_zeros(rows * LANES).view(kind) for rows, kind in layout)


def _aligned_zeros(size: int) -> np.ndarray:
    """Start on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 8)
    return spare[-spare.ctypes.data % 64 // 8 :][:size]


@kernel
def play_ucb1(
    c: float, width: float, only_coins: bool, space: Any, keys: Any, bandit: Any, out: Any, stop: Any
) -> None:
    """Play up to `LANES` replicates in a fresh `workspace`; the other arguments are those of `engine.play`."""
    counts, totals, means, spreads, best, second, count, total, value, picks, arm_keys, bits = space
    (learner_keys, reward_keys), (draw, laws, entries, gaps), (times, regret, pulls, paid) = keys, bandit, out
    n_arms, lanes, checkpoint = len(gaps), len(reward_keys), 0
    first_law, table = laws.ctypes.data, entries.ctypes.data
    for arm in range(n_arms):
        for lane in range(lanes):
            arm_keys[arm * LANES + lane] = branch(reward_keys[lane], arm)
    for t in range(times[-1]):
        if stop[0]:
            return
        for lane in range(LANES):
            best[lane], second[lane], picks[lane] = -math.inf, -math.inf, t
        if t >= n_arms:
            radius = ucb_radius(c, width, t)
            for arm in range(n_arms):
                for lane in range(LANES):
                    cell = np.uint64(arm * LANES + lane)
                    index, highest = ucb_index(means[cell], radius, spreads[cell]), best[lane]
                    second[lane] = max(second[lane], min(index, highest))
                    picks[lane] = arm if index > highest else picks[lane]
                    best[lane] = max(index, highest)
            for lane in range(lanes):
                if second[lane] == best[lane]:
                    key = branch(learner_keys[lane], 1)
                    for arm in range(picks[lane] + 1, n_arms):
                        cell = np.uint64(arm * LANES + lane)
                        tied = ucb_index(means[cell], radius, spreads[cell]) == best[lane]
                        if tied and tie_rank(key, t, arm) > tie_rank(key, t, picks[lane]):
                            picks[lane] = arm
        # Gather, compute and scatter in separate loops, so that the draws, divisions and roots vectorise.
        for lane in range(LANES):
            arm, cell = picks[lane], np.uint64(picks[lane] * LANES + lane)
            count[lane], total[lane] = counts[cell], totals[cell]
            bits[lane], value[lane] = arm_keys[cell], laws[np.uint64(arm)].a  # a coin's chance
        if only_coins:
            for lane in range(LANES):
                value[lane] = coin(value[lane], branch(bits[lane], np.int64(count[lane])))
        else:
            for lane in range(lanes):
                arm = picks[lane]
                value[lane] = reward(draw, laws[arm], first_law, arm, table, branch(bits[lane], np.int64(count[lane])))
        for lane in range(LANES):
            best[lane], second[lane] = (total[lane] + value[lane]) / (count[lane] + 1), ucb_spread(count[lane] + 1)
        for lane in range(LANES):
            cell = np.uint64(picks[lane] * LANES + lane)
            counts[cell], totals[cell] = count[lane] + 1, total[lane] + value[lane]
            means[cell], spreads[cell] = best[lane], second[lane]
        if t + 1 == times[checkpoint]:
            for lane in range(lanes):
                lost, earned = 0.0, 0.0
                for arm in range(n_arms):
                    pulls[lane, arm] = counts[arm * LANES + lane]
                    lost += gaps[arm] * counts[arm * LANES + lane]
                    earned += totals[arm * LANES + lane]
                regret[lane, checkpoint], paid[lane, 0], paid[lane, 1] = lost, earned, value[lane]
            checkpoint += 1
