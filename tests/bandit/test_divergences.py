import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbench import bandit
from rlbench.bandit.divergences import FAMILIES, divergence, upper_bound
from rlbench.core.errors import ConfigError
from tests.bandit.cases import REFERENCE, environment


@pytest.mark.parametrize("case", REFERENCE["kl"])
def test_kl_matches_fifty_digit_arithmetic(case):
    arguments = {key: value for key, value in case.items() if key != "expected"}
    assert bandit.kl(**arguments) == pytest.approx(
        case["expected"], rel=1e-9 if case["expected"] > 1e-9 else 1e-4, abs=0
    )


@pytest.mark.parametrize("case", REFERENCE["klucb_index"])
def test_the_upper_bound_matches_the_reference(case):
    log_t = math.log(case["t"])
    level = (log_t + case["c"] * math.log(max(1, log_t))) / case["count"] * case.get("variance", 1)
    assert upper_bound(FAMILIES[case["family"]], case["mean"], level) == pytest.approx(case["expected"], rel=1e-9)


@given(st.sampled_from(["bernoulli", "poisson", "exponential"]), st.floats(1e-12, 1 - 1e-12), st.floats(-14, 2))
def test_the_upper_bound_is_where_the_divergence_crosses_the_level(family, mean, exponent):
    code, level = FAMILIES[family], 10**exponent
    bound = upper_bound(code, mean, level)
    assert (
        divergence(code, mean, max(mean, bound * (1 - 1e-12))) <= level <= divergence(code, mean, bound * (1 + 1e-12))
    )


@pytest.mark.parametrize("case", REFERENCE["kinf"])
def test_kinf_matches_the_reference(case):
    found = bandit.kinf(case["samples"], case["threshold"], case["bound"])
    assert found == pytest.approx(case["expected"], rel=1e-8, abs=1e-10)


@given(st.integers(0, 30), st.integers(1, 30), st.floats(0.01, 0.999))
def test_kinf_of_zeros_and_ones_is_the_bernoulli_divergence(ones, zeros, threshold):
    mean = ones / (ones + zeros)
    expected = bandit.kl(mean, threshold) if mean < threshold else 0
    assert bandit.kinf([1] * ones + [0] * zeros, threshold) == pytest.approx(expected, rel=1e-8, abs=1e-12)


def test_a_sample_above_the_bound_is_refused():
    with pytest.raises(ConfigError, match="none above the bound"):
        bandit.kinf([0.5, 1.5], 0.9)


@pytest.mark.parametrize("case", REFERENCE["lai_robbins"])
def test_the_lai_robbins_constant_matches_the_reference(case):
    assert bandit.lai_robbins(environment(case)) == pytest.approx(case["expected"], rel=1e-9)


@pytest.mark.parametrize(
    "env",
    [
        bandit.BetaBandit([2, 0.5], [3, 2]),
        bandit.TruncatedGaussianBandit([0.5, 0.1]),
        bandit.ExponentialBandit([5, 2], 10),
    ],
)
def test_the_constant_of_a_bounded_law_is_that_of_a_large_sample(env):
    rewards = env.sampler.rewards(1, 0, 0, 200_000)
    expected = env.gaps[1] / bandit.kinf(rewards, env.optimal_mean, env.knowledge.bounds[1])
    assert bandit.lai_robbins(env) == pytest.approx(expected, rel=0.03)
    assert np.dot(*env.rewarddistributions[1].atoms()) == pytest.approx(env.means[1], abs=1e-7)
