import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rlbench.core.errors import ConfigError
from rlbench.evaluation import across_seeds

# Ten runs on five tasks, with values computed by SciPy and independently.
CASE = json.loads(Path(__file__).with_name("across_seeds.json").read_text())
SCORES = st.lists(st.integers(-5, 5), min_size=1, max_size=12)


@pytest.mark.parametrize("name", ["iqm", "mean", "median", "optimality_gap"])
def test_aggregates_match_independent_values(name):
    assert getattr(across_seeds, name)(CASE["scores"]) == pytest.approx(CASE["expected"][name], abs=1e-9)


def test_probability_of_improvement_matches_an_independent_value():
    found = across_seeds.probability_of_improvement(CASE["scores"], CASE["other"])
    assert found == pytest.approx(CASE["expected"]["probability_of_improvement"], abs=1e-9)


def test_the_stratified_bootstrap_matches_an_independent_interval():
    found = across_seeds.stratified_bootstrap(CASE["scores"])
    assert [found.low, found.high] == pytest.approx(CASE["iqm_interval"], abs=0.01)
    assert (found.n, found.guarantee) == (10, "approximate")


def test_tasks_are_resampled_separately():
    found = across_seeds.stratified_bootstrap([[0, 10]] * 4, across_seeds.mean, resamples=200)
    assert (found.low, found.high) == (5, 5)


@given(SCORES, SCORES)
def test_improvement_counts_pairs_with_ties_as_halves(x, y):
    pairs = np.mean([(a > b) + (a == b) / 2 for a in x for b in y])
    assert across_seeds.probability_of_improvement(x, y) == pytest.approx(pairs)


def test_nan_is_not_trimmed_away():
    assert np.isnan(across_seeds.iqm([1, 2, 3, np.nan]))


@pytest.mark.parametrize("runs", [7, 40])
def test_intervals_by_weights_agree_with_resampling(runs):
    samples = np.random.default_rng(0).normal(size=(3, runs))

    for sample, ends in zip(samples, across_seeds.iqm_intervals(samples, 0.1), strict=True):
        plain = across_seeds.stratified_bootstrap(sample, kappa=0.1)
        assert ends == pytest.approx([plain.low, plain.high], abs=0.06 * (plain.high - plain.low))


@pytest.mark.parametrize("freedom", [1, 2, 3, 9, 60, 9999])
@pytest.mark.parametrize("kappa", [0.5, 0.05, 1e-4])
def test_student_quantile_matches_scipy(freedom, kappa):
    assert across_seeds.student_quantile(freedom, kappa) == pytest.approx(stats.t.isf(kappa / 2, freedom), rel=1e-5)


def test_the_means_interval_holds_its_level_with_three_seeds():
    low, high = across_seeds.mean_intervals(np.random.default_rng(0).normal(size=(20_000, 3)), 0.05).T
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("scores", [[], 3.0, [[1, 2], [3]], [[1, 2]]])
def test_scores_that_give_no_interval_are_refused(scores):
    with pytest.raises(ConfigError, match="runs"):
        across_seeds.stratified_bootstrap(scores)
