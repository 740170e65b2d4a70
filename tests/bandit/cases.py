"""Expected values, computed without rlbench: in high precision, by exact enumeration, or by plain simulations."""

import json
from pathlib import Path

from rlbench import bandit

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text().replace('"inf"', "Infinity"))

LEARNERS = {
    "ucb1": bandit.UCB1,
    "ucbv": bandit.UCBV,
    "moss": bandit.MOSS,
    "moss_anytime": bandit.MOSSAnytime,
    "klucb": bandit.KLUCB,
    "klucb_plus": bandit.KLUCBPlus,
    "imed": bandit.IMED,
    "imed_kinf": bandit.IMEDKinf,
    "thompson": bandit.Thompson,
    "npts": bandit.NPTS,
    "epsilon_greedy": bandit.EpsilonGreedy,
    "etc": bandit.ExploreThenCommit,
    "exp3": bandit.EXP3,
    "oracle": bandit.Oracle,
    "random": bandit.Random,
}


def environment(case):
    if case["family"] == "gaussian":
        return bandit.GaussianBandit(case["means"], case["variance"])
    return getattr(bandit, f"{case['family'].title()}Bandit")(case["means"])


def learner_of(case, name, n_arms):
    """A learner for single steps, with the case's family if it takes one."""
    kind = LEARNERS[name]
    takes_family = name.startswith("klucb") or name == "imed"
    learner = kind(n_arms, **({"family": case["family"], "variance": case.get("variance")} if takes_family else {}))
    learner.reset(case["horizon"], seed=0)
    return learner
