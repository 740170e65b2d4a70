"""The compiled loop that plays replicates. It reaches learners by address, so it is compiled once for them all."""

from typing import Any

import numpy as np

from rlbench.bandit.draws import branch
from rlbench.bandit.jit import kernel
from rlbench.bandit.learner import FAILED, NO_ARM
from rlbench.bandit.sampling import reward

FINISHED = 1  # otherwise `play` returns the learner's answer that was not an arm

# What `play` keeps for each arm: its reward stream, and how many of its rewards were paid and were seen.
# The `waiting` fields of the first rows list the arms that have unseen rewards.
ACCOUNT = np.dtype([("key", np.uint64), ("total", float), ("pulls", int), ("seen", int), ("waiting", int)])


@kernel
def play(
    act: Any,
    start: Any,
    memory: Any,
    state_bytes: int,
    accounts: Any,
    sizes: Any,
    later: int,
    log: Any,
    keys: Any,
    bandit: Any,
    out: Any,
    stop: Any,
) -> int:
    """Play one replicate for each key, with any learner, and fill its row of `regret`, `pulls` and `paid`.

    `memory` holds the learner's state and then its arms, and begins each replicate as `start`. Rounds have `sizes`
    pulls, and then `later`. Rewards are counter-based, so a batch of any size is told to the learner without a list.
    """
    (learner_keys, reward_keys), (draw, laws, entries, gaps), (times, regret, pulls, paid) = keys, bandit, out
    logged_arms, logged_rewards = log
    n_arms, batched = len(gaps), later > 1 or len(sizes) > 0
    state, arms = memory.ctypes.data, memory.ctypes.data + np.uint64(state_bytes)
    first_law, table = laws.ctypes.data, entries.ctypes.data
    for replicate in range(len(reward_keys)):
        for word in range(len(start)):
            memory[word] = branch(learner_keys[replicate], word) if word < 2 else start[word]
        for arm in range(n_arms):
            account = accounts[arm]
            account.key, account.total, account.pulls, account.seen = branch(reward_keys[replicate], arm), 0.0, 0, 0
        t, arm, value, rounds, round_end, waiting = 0, NO_ARM, 0.0, 0, 0, 0
        for checkpoint in range(len(times)):
            end = times[checkpoint]
            while t < end:
                if batched:
                    arm = NO_ARM
                    if t == round_end:
                        for place in range(waiting):
                            told = accounts[place].waiting
                            account = accounts[told]
                            while account.seen < account.pulls and not stop[0]:
                                bits = branch(account.key, account.seen)
                                value = reward(draw, laws[told], first_law, told, table, bits)
                                account.seen += 1
                                if act(state, arms, told, value, 0) == FAILED:
                                    return FAILED
                        round_end += sizes[rounds] if rounds < len(sizes) else later
                        rounds, waiting = rounds + 1, 0
                arm = act(state, arms, arm, value, 1) - 1
                if not 0 <= arm < n_arms or stop[0]:
                    return arm + 1
                account = accounts[arm]
                value = reward(draw, laws[arm], first_law, arm, table, branch(account.key, account.pulls))
                if batched and account.seen == account.pulls:
                    accounts[waiting].waiting = arm
                    waiting += 1
                account.pulls += 1
                account.total += value
                if t < logged_arms.shape[1]:
                    logged_arms[replicate, t], logged_rewards[replicate, t] = arm, value
                t += 1
            lost = 0.0
            for each in range(n_arms):
                lost += gaps[each] * accounts[each].pulls
            regret[replicate, checkpoint] = lost
        paid[replicate, 1] = value
        for each in range(n_arms):
            pulls[replicate, each] = accounts[each].pulls
            paid[replicate, 0] += accounts[each].total
    return FINISHED
