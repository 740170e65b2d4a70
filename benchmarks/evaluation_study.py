"""Episodes to convergence and coverage of the default intervals: `python -m benchmarks.evaluation_study [runs]`.

Each row of evaluation_laws.json is a law with a known mean. Independent draws from it pass as episodes through the
loop that `task=evaluate` and `Evaluator.eval` use, with its checks after 100, 150, ... episodes and no limit. Coverage
is the share of runs whose final interval holds the mean; its floor is 1 - kappa less three standard errors. PyDSMC's
figures are those stored in that file. A second table does the same for gates and threshold tests on a crash rate.
"""

import itertools
import json
import logging
import math
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from rlbench.core.episodes import Episodes
from rlbench.core.streams import generator
from rlbench.evaluation import Clearance, Evaluation, Threshold, create_predefined_property

LAWS = json.loads(Path(__file__).with_name("evaluation_laws.json").read_text())["cases"]
GATE, GATE_LIMIT = 0.01, 100_000


def draw(law, rng, size):
    if law["kind"] == "bernoulli":
        return (rng.random(size) < law["p"]).astype(float)
    if law["kind"] == "discrete":
        return rng.choice(np.array(law["values"], dtype=float), size, p=law["probs"])
    least, most = law["support"]
    return least + (most - least) * rng.beta(law["alpha"], law["beta"], size)


def episodes(law, rng, size):
    """Endless one-step episodes whose reward follows the law."""
    ended = np.ones(size, dtype=bool)
    for start in itertools.count(0, size):
        rewards = draw(law, rng, size)
        yield Episodes(np.arange(start, start + size), ended.astype(int), {1.0: rewards}, rewards, ended, ~ended)


def study(case, runs):
    """The mean number of episodes, and the coverage."""
    settings = {key: case[key] for key in ("epsilon", "kappa", "bounds", "binomial", "relative_error")}
    prop, rng = create_predefined_property("total_reward", **settings), generator(0, json.dumps(case))
    counts, covered = [], []
    for _ in range(runs):
        Evaluation([prop]).feed(episodes(case["distribution"], rng, min(case["expected"], 8192)))
        low, high = prop.get_interval()[1]
        counts.append(prop.num_episodes)
        covered.append(low <= case["true_mean"] <= high)
    return float(np.mean(counts)), float(np.mean(covered))


def coverage_floor(kappa, runs):
    return 1 - kappa - 3 * math.sqrt(kappa * (1 - kappa) / runs)


def describe(case):
    law = case["distribution"]
    if law["kind"] == "bernoulli":
        return f"p = {law['p']}"
    if law["kind"] == "beta":
        return f"Beta({law['alpha']}, {law['beta']}) on {case['bounds']}"
    return f"{law['values']} at {law['probs']}"


def gate_row(p, runs):
    """Mean episodes and the share of runs that say `below`, for a gate and for a threshold test."""
    rng, row = generator(0, "gate", str(p)), [str(p)]
    for clear, statistic in ((Clearance("crash", below=GATE), None), (None, Threshold(GATE))):
        prop = create_predefined_property("total_reward", name="crash", binomial=True, statistic=statistic)
        counts, below = [], []
        for _ in range(runs):
            evaluation = Evaluation([prop], episode_limit=GATE_LIMIT, clear=clear)
            evaluation.feed(episodes({"kind": "bernoulli", "p": p}, rng, 2048))
            counts.append(prop.num_episodes)
            below.append(prop.verdict == "below" if statistic else prop.get_interval()[1][1] < GATE)
        row += [float(np.mean(counts)), float(np.mean(below))]
    return row


def main(runs=1000):
    logging.disable(logging.WARNING)  # some runs on the rarest event doubt that its rate is above 0
    gains, short = [], []

    def row(case):
        count, coverage = study(case, runs)
        gains.append(case["pydsmc_sound"] / count)
        short.append(coverage < coverage_floor(case["kappa"], runs))
        epsilon = f"{case['epsilon']:.1%}" if case["relative_error"] else str(case["epsilon"])
        peer = [f"{case['pydsmc_sound']:,}", gains[-1], case["pydsmc_default_coverage"]]
        return [describe(case), epsilon, 1 - case["kappa"], f"{count:,.0f}", coverage, *peer]

    header = ["law", "epsilon", "nominal", "episodes", "coverage", "PyDSMC sound", "gain", "PyDSMC default covers"]
    print_table(f"Episodes to convergence, {runs:,} runs a row", header, map(row, LAWS))
    print(f"\nGeometric mean gain: {math.exp(np.log(gains).mean()):.1f}. Least gain: {min(gains):.3f}.", end=" ")
    print(f"Rows below the coverage floor: {sum(short)} of {len(short)}.")

    header = ["crash rate", "gate: episodes", "gate: passed", "test: episodes", "test: below"]
    rows = (gate_row(p, runs // 4) for p in (0, 0.001, 0.005, 0.01, 0.02, 0.05))
    print_table(f"Is the crash rate below {GATE}? {runs // 4:,} runs a row, limit {GATE_LIMIT:,}", header, rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
