"""Stochastic multi-armed bandits: environments, learners, and replicates at compiled speed."""

from rlbench.bandit.arms import (
    Arm,
    Bernoulli,
    Beta,
    Binomial,
    Empirical,
    Exponential,
    Gaussian,
    Poisson,
    TruncatedGaussian,
)
from rlbench.bandit.batches import BatchMAB
from rlbench.bandit.divergences import kinf, kl
from rlbench.bandit.environment import GymBandit, StochasticBanditEnv, Textrenderer
from rlbench.bandit.factories import (
    BatchBernoulliBandit,
    BatchGaussianBandit,
    BatchTruncatedGaussianBandit,
    BernoulliBandit,
    BetaBandit,
    BinomialBandit,
    EmpiricalBandit,
    ExponentialBandit,
    GaussianBandit,
    PoissonBandit,
    RandomBernoulliBandit,
    TruncatedGaussianBandit,
)
from rlbench.bandit.imed import IMED
from rlbench.bandit.learner import Learner
from rlbench.bandit.nonparametric import NPTS, IMEDKinf
from rlbench.bandit.optimism import KLUCB, MOSS, UCB1, UCBV, IndexLearner, KLUCBPlus, MOSSAnytime
from rlbench.bandit.players import render_run
from rlbench.bandit.runs import Runs
from rlbench.bandit.simple import EXP3, DecayingEpsilonGreedy, EpsilonGreedy, ExploreThenCommit, Oracle, Random
from rlbench.bandit.simulation import simulate
from rlbench.bandit.summary import lai_robbins
from rlbench.bandit.thompson import Thompson

__all__ = [
    "EXP3",
    "IMED",
    "KLUCB",
    "MOSS",
    "NPTS",
    "UCB1",
    "UCBV",
    "Arm",
    "BatchBernoulliBandit",
    "BatchGaussianBandit",
    "BatchMAB",
    "BatchTruncatedGaussianBandit",
    "Bernoulli",
    "BernoulliBandit",
    "Beta",
    "BetaBandit",
    "Binomial",
    "BinomialBandit",
    "DecayingEpsilonGreedy",
    "Empirical",
    "EmpiricalBandit",
    "EpsilonGreedy",
    "ExploreThenCommit",
    "Exponential",
    "ExponentialBandit",
    "Gaussian",
    "GaussianBandit",
    "GymBandit",
    "IMEDKinf",
    "IndexLearner",
    "KLUCBPlus",
    "Learner",
    "MOSSAnytime",
    "Oracle",
    "Poisson",
    "PoissonBandit",
    "Random",
    "RandomBernoulliBandit",
    "Runs",
    "StochasticBanditEnv",
    "Textrenderer",
    "Thompson",
    "TruncatedGaussian",
    "TruncatedGaussianBandit",
    "kinf",
    "kl",
    "lai_robbins",
    "render_run",
    "simulate",
]
