"""The compiled loop that plays replicates. It reaches learners by address, so it is compiled once for them all."""

from typing import Any

import numpy as np

from rlbench.bandit.draws import branch
from rlbench.bandit.jit import kernel
from rlbench.bandit.learner import FAILED
from rlbench.bandit.sampling import reward

FINISHED = 1  # otherwise `play` returns the learner's answer that was not an arm

# What `play` keeps for each arm: its reward stream, and how many of its rewards were paid and were seen.
# The `waiting` fields of the first rows list the arms that have unseen rewards.
ACCOUNT = np.dtype([("key", np.uint64), ("total", float), ("pulls", int), ("seen", int), ("waiting", int)])


@kernel
def play(
    select: Any,
    learn: Any,
    start: Any,
    memory: Any,
    state_bytes: int,
    accounts: Any,
    sizes: Any,
    later: int,
    logged_arms: Any,
    logged_rewards: Any,
    learner_keys: Any,
    reward_keys: Any,
    draw: Any,
    laws: Any,
    entries: Any,
    gaps: Any,
    times: Any,
    regret: Any,
    pulls: Any,
    paid: Any,
    stop: Any,
) -> int:
    """Play one replicate for each key, with any learner, and fill its row of `regret`, `pulls` and `paid`.

    `memory` holds the learner's state and then its arms, and begins each replicate as `start`. Rounds have `sizes`
    pulls, and then `later`. Rewards are counter-based, so a batch of any size is told to the learner without a list.
    """
    n_arms, horizon = len(gaps), times[-1]
    state, arms = memory.ctypes.data, memory.ctypes.data + np.uint64(state_bytes)
    first_law, table = laws.ctypes.data, entries.ctypes.data
    for replicate in range(len(reward_keys)):
        for word in range(len(start)):
            memory[word] = branch(learner_keys[replicate], word) if word < 2 else start[word]
        for arm in range(n_arms):
            account = accounts[arm]
            account.key, account.total, account.pulls, account.seen = branch(reward_keys[replicate], arm), 0.0, 0, 0
        total, value, checkpoint, rounds, round_end, waiting = 0.0, 0.0, 0, 0, 0, 0
        for t in range(horizon):
            if t == round_end:
                for place in range(waiting):
                    arm = accounts[place].waiting
                    account = accounts[arm]
                    while account.seen < account.pulls and not stop[0]:
                        bits = branch(account.key, account.seen)
                        value = reward(draw, laws[arm], first_law, arm, table, bits)
                        account.seen += 1
                        if learn(state, arms, arm, value) == FAILED:
                            return FAILED
                round_end += sizes[rounds] if rounds < len(sizes) else later
                rounds, waiting = rounds + 1, 0
            arm = select(state, arms) - 1
            if not 0 <= arm < n_arms or stop[0]:
                return arm + 1
            account = accounts[arm]
            bits = branch(account.key, account.pulls)
            value = reward(draw, laws[arm], first_law, arm, table, bits)
            account.total += value
            if t + 1 == round_end and not waiting:
                account.seen += 1
                if learn(state, arms, arm, value) == FAILED:
                    return FAILED
            elif account.seen == account.pulls:
                accounts[waiting].waiting = arm
                waiting += 1
            account.pulls += 1
            if t < logged_arms.shape[1]:
                logged_arms[replicate, t], logged_rewards[replicate, t] = arm, value
            if t + 1 == times[checkpoint]:
                lost = 0.0
                for arm in range(n_arms):
                    lost += gaps[arm] * accounts[arm].pulls
                regret[replicate, checkpoint] = lost
                checkpoint += 1
        for arm in range(n_arms):
            pulls[replicate, arm] = accounts[arm].pulls
            total += accounts[arm].total
        paid[replicate, 0], paid[replicate, 1] = total, value
    return FINISHED
