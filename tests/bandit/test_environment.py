import copy
import math
import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

from rlbench import bandit
from rlbench.core.errors import ConfigError
from tests.bandit.cases import REFERENCE


def truncated(loc, sigma, low, high):
    law = stats.truncnorm((low - loc) / sigma, (high - loc) / sigma, loc, sigma)
    return bandit.TruncatedGaussian(loc, sigma, low, high), law


def draws(arm, n):
    return bandit.StochasticBanditEnv([arm], "one").sampler.rewards(0, 7, 0, n)


def pulls(env, seed, arms):
    env.reset(seed=seed)
    return [env.step(arm) for arm in arms]


class GlobalArm:
    mean = 0.25

    def sample(self):
        return 0.25


class SeededArm:
    mean = 0.5

    def sample(self, rng):
        return rng.random()


def test_an_environment_has_statrls_members():
    env = bandit.BernoulliBandit([0.2, 0.9, 0.5, 0.9])

    assert (env.number_arms, env.optimal_arm, env.optimal_mean, env.expected_reward(2)) == (4, 1, 0.9, 0.5)
    assert (env.means, env.renderers, env.last) == ([0.2, 0.9, 0.5, 0.9], [], (None, 0.0))
    assert env.reset(seed=3) == 0
    assert (env.np_random_seed, env.unwrapped) == (3, env)
    reward = env.step(np.int64(1))
    assert type(reward) is float
    assert env.last == (1, reward)


@pytest.mark.parametrize(
    "arms", [[bandit.Gaussian(0), bandit.Beta(1, 2)], [bandit.Arm(stats.norm()), SeededArm()], [bandit.Gaussian(0)] * 2]
)
def test_a_seed_fixes_each_arms_rewards_whatever_else_is_pulled(arms):
    env = bandit.StochasticBanditEnv(arms, "two")
    alone, mixed = pulls(env, 0, [1] * 150), pulls(env, 0, [0, 1] * 150)

    assert alone == mixed[1::2]
    assert len({*mixed, *pulls(env, 1, [1] * 150)}) == 450


def test_copies_that_are_reset_without_a_seed_pay_differently():
    env = bandit.GaussianBandit([0], [1])
    pulls(env, 0, [0])
    clone = pickle.loads(pickle.dumps(env))

    assert clone.step(0) == env.step(0)
    assert pulls(copy.deepcopy(env), None, [0]) != pulls(copy.deepcopy(env), None, [0])


@pytest.mark.parametrize(
    ("arm", "law"),
    [
        (bandit.Gaussian(-1, 4), stats.norm(-1, 2)),
        (bandit.Exponential(3), stats.expon(scale=3)),
        (bandit.Beta(2, 5), stats.beta(2, 5)),
        (bandit.Beta(0.3, 1.5), stats.beta(0.3, 1.5)),
        (bandit.Beta(0.6, 0.5), stats.beta(0.6, 0.5)),
        *(truncated(*each) for each in [(0.2, 0.5, -1, 1), (0.9, 0.3, -1, 1), (-4, 0.1, 0, 1), (9, 2, 0, 1)]),
        truncated(0.3, 1, 0, 0.7),
    ],
)
def test_continuous_rewards_follow_their_law(arm, law):
    assert arm.mean == pytest.approx(law.mean())
    assert stats.kstest(draws(arm, 100_000), law.cdf).pvalue > 1e-3


def test_normal_rewards_have_the_right_tails():
    counts = np.histogram(draws(bandit.Gaussian(0), 2_000_000), edges := [-np.inf, -4, -3.6, -3, 0, 3, 3.6, 4, np.inf])[
        0
    ]
    assert stats.chisquare(counts, np.diff(stats.norm.cdf(edges)) * 2e6).pvalue > 1e-3


@pytest.mark.parametrize(
    ("arm", "law"),
    [
        (bandit.Bernoulli(0.3), stats.bernoulli(0.3)),
        (bandit.Binomial(200, 0.7), stats.binom(200, 0.7)),
        (bandit.Binomial(3, 1.0), stats.binom(3, 1.0)),
        (bandit.Poisson(0.5), stats.poisson(0.5)),
        (bandit.Poisson(0), stats.poisson(0)),
        (bandit.Poisson(1e6), stats.poisson(1e6)),
        (bandit.Empirical([5, -2, 5, 5]), stats.rv_discrete(values=([-2, 5], [0.25, 0.75]))),
    ],
)
def test_discrete_rewards_follow_their_law(arm, law):
    values, counts = np.unique(draws(arm, 100_000), return_counts=True)

    assert arm.mean == pytest.approx(law.mean())
    assert np.abs(np.cumsum(counts) / 1e5 - law.cdf(values)).max() < 0.006


@pytest.mark.parametrize("case", REFERENCE["truncated_gaussian"])
def test_a_truncated_gaussian_has_the_moments_of_the_conditioned_law(case):
    arm = bandit.TruncatedGaussian(case["loc"], case["sigma"], case["low"], case["high"])
    values, shares = arm.atoms()

    assert arm.mean == pytest.approx(case["expected"]["mean"], abs=1e-9)
    assert shares @ (values - arm.mean) ** 2 == pytest.approx(case["expected"]["variance"], rel=1e-4)
    assert draws(arm, 100_000).var() == pytest.approx(case["expected"]["variance"], rel=0.04)


@pytest.mark.parametrize("case", REFERENCE["capped_exponential_mean"])
def test_a_capped_exponential_pays_its_declared_mean(case):
    arm = bandit.Exponential(1 / case["rate"], case["cap"])

    assert arm.mean == pytest.approx(case["expected"], rel=1e-9)
    assert draws(arm, 100_000).mean() == pytest.approx(arm.mean, rel=0.015)


def test_a_random_bandit_has_the_gap_that_was_asked_for():
    envs = [bandit.RandomBernoulliBandit(0.2, 100, seed=seed) for seed in (0, 0, 1)]

    assert envs[0].means == envs[1].means != envs[2].means
    assert np.sort(envs[0].gaps)[1] == pytest.approx(0.2)
    assert len(envs[0].name) < 50


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bandit.BernoulliBandit([0.5, 1.5]), r"means\[1\] should be less than or equal to 1"),
        (lambda: bandit.BernoulliBandit([math.nan]), r"means\[0\]"),
        (lambda: bandit.BernoulliBandit([]), "at least one arm"),
        (lambda: bandit.BernoulliBandit("easy"), "preset"),
        (lambda: bandit.GaussianBandit([0, 1, 2], [1, 1]), "vars has 2 entries and means has 3"),
        (lambda: bandit.GaussianBandit([0, 1], [1, -1]), r"vars\[1\]"),
        (lambda: bandit.TruncatedGaussianBandit([0], low=1, high=0), "low must be below high"),
        (lambda: bandit.PoissonBandit([1e30]), "GB of memory"),
        (lambda: bandit.EmpiricalBandit([[1], []]), "one or more finite rewards"),
        (lambda: bandit.StochasticBanditEnv([stats.norm()], "raw"), r"Arm\(...\)"),
        *((lambda arm=arm: bandit.BernoulliBandit([0, 1]).step(arm), "from 0 to 1") for arm in (-1, 2, 0.5, None)),
        (lambda: bandit.BernoulliBandit([0, 1]).expected_reward(-1), "from 0 to 1"),
        *((lambda b=b: bandit.BatchBernoulliBandit([0], b), "whole number") for b in (0, [2, -1], [1.5], lambda k: 0)),
        (lambda: bandit.BatchBernoulliBandit([0], "linaer"), "did you mean linear"),
        (lambda: bandit.BatchBernoulliBandit([0], "baba,x"), "needs its horizon"),
        (lambda: bandit.BatchBernoulliBandit([0], "doubleexp").batchsize(10), "too large"),
        (lambda: bandit.Random(2).batchplay(int(math.exp(32))), "GB of memory"),
        (lambda: bandit.BatchBernoulliBandit([0]).step([0]), "exactly 10 arms, got 1"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_the_renderer_prints_a_header_each_pull_and_a_rule(capsys):
    env = bandit.StochasticBanditEnv([bandit.Bernoulli(0)] * 27 + [GlobalArm()], "many")
    bandit.render_run(env, bandit.Oracle(env), 2)
    lines = capsys.readouterr().out.splitlines()

    assert lines[0] == "Environment: many"
    assert lines[1].startswith("Actions: ")
    assert lines[2:] == ["-" * 30, "(B')\tr=0.25", "(B')\tr=0.25", "-" * 30]


def test_the_gymnasium_form_passes_its_checker_and_truncates():
    env = bandit.GymBandit(bandit.GaussianBandit([0, 1], 1), horizon=3)
    check_env(env, skip_render_check=True)
    env.reset(seed=0)

    assert [env.step(1)[2:4] for _ in range(3)] == [(False, False), (False, False), (False, True)]


@pytest.mark.parametrize(("name", "sizes"), REFERENCE["batch_schedules"][0]["expected"].items())
def test_named_schedules_have_the_reference_sizes(name, sizes):
    env = bandit.BatchBernoulliBandit("simple4", name)
    assert [env.batchsize(k) for k in range(len(sizes))] == sizes


@pytest.mark.parametrize("case", REFERENCE["baba_grid"])
def test_the_baba_grid_matches_the_reference(case):
    env = bandit.BatchBernoulliBandit([0.5] * case["arms"], f"baba,{case['horizon']}")
    assert list(env.batchsize.sizes) == case["expected"]["batch_sizes"]


def test_a_batch_pays_its_arms_and_announces_the_next_size():
    env = bandit.BatchMAB(bandit.BernoulliBandit([0, 1]), [3, 2])

    assert env.reset(seed=0) == {"nextbatchsize": 3, "mean": 0}
    assert env.step([1, 0, 1]) == ([1.0, 0.0, 1.0], {"nextbatchsize": 2, "mean": 2.0})
    assert env.step(np.array([0, 0]))[1] == {"nextbatchsize": 1, "mean": 0.0}
    assert [env.batchsize.rounds(pulls) for pulls in (1, 3, 4, 5, 6, 9)] == [1, 1, 2, 2, 3, 6]
