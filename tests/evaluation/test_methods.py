import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from rlbench.evaluation import CVaR, Quantile, Threshold, create_custom_property
from rlbench.evaluation.betting import Betting, Binomial
from rlbench.evaluation.classical import ClopperPearson, Hoeffding
from rlbench.evaluation.selection import METHODS, Choice
from rlbench.evaluation.tails import MOST_CELLS, Histogram
from rlbench.evaluation.target import Target

REFERENCE = json.loads(Path(__file__).with_name("intervals.json").read_text())
UNIT = (0.0, 1.0)


def sample_of(case):
    if "successes" in case:
        return (np.arange(case["n"]) < case["successes"]).astype(float), UNIT, True
    sample = REFERENCE["samples"][case["sample"]]
    values = np.array(list(sample.get("values") or sample["bits"]), dtype=float)
    return values, case.get("bounds", sample["bounds"]) or (None, None), "bits" in sample


def fed(samples, *arguments, **settings):
    prop = create_custom_property("x", len, *arguments, **settings)
    prop.add_samples(samples)
    return prop


def cases(*methods):
    return [case for case in REFERENCE["intervals"] if case["method"] in methods]


def label(case):
    return f"{case['method']}-{case.get('sample', case.get('n'))}"


@pytest.mark.parametrize("case", cases(*METHODS), ids=label)
def test_each_method_gives_the_reference_interval(case):
    samples, bounds, binomial = sample_of(case)
    settings = {"bounds": bounds, "binomial": binomial, "relative_error": case.get("relative_error", False)}
    method = case["method"]
    if limit := case.get("episode_limit"):
        method = Betting(Target(case["epsilon"], case["kappa"], tuple(bounds), episode_limit=limit, fixed=True))

    prop = fed(samples, method, case.get("epsilon"), case["kappa"], **settings)

    assert prop.get_interval()[1] == pytest.approx(case["expected"], abs=case["tolerance"])
    assert (prop.mean, prop.variance) == pytest.approx((samples.mean(), samples.var()))
    if "zone" in case:
        assert prop.st_method.checkpoint == case["checkpoint"]
        assert prop.st_method.zone == pytest.approx(case["zone"])


@pytest.mark.parametrize("case", cases("quantile", "cvar"), ids=label)
def test_quantiles_and_cvar_give_the_reference_interval(case):
    samples, bounds, _ = sample_of(case)
    statistic = Quantile(case["q"]) if "q" in case else CVaR(case["alpha"], case["tail"])

    prop = fed(samples, "dkw", None, case["kappa"], bounds, statistic=statistic)

    assert prop.estimate == pytest.approx(case["estimate"], abs=case["tolerance"])
    assert prop.get_interval()[1] == pytest.approx(case["expected"], abs=case["tolerance"])


@pytest.mark.parametrize("case", cases("threshold"), ids=label)
def test_thresholds_are_decided_at_the_reference_episode(case):
    prop = fed(sample_of(case)[0], kappa=case["kappa"], binomial=True, statistic=Threshold(case["threshold"]))

    assert {"verdict": prop.verdict, "decided_at": prop.decided_at} == case["expected"]
    assert prop.converged()


@pytest.mark.parametrize("case", REFERENCE["sample_sizes"])
def test_planned_sample_sizes(case):
    absolute = Target(case["epsilon"], case["kappa"], UNIT, binomial=True)
    relative = Target(case["epsilon"], case["kappa"], UNIT, relative_error=True, binomial=True)

    assert ClopperPearson(absolute).planned == case["clopper_pearson"]
    assert Hoeffding(absolute).planned == case["hoeffding_unit_range"]
    assert Binomial(absolute).checkpoint == case["binomial_checkpoint_absolute"]
    assert Binomial(relative).checkpoint == case["binomial_checkpoint_relative"]


CHOICES = [
    *(Choice(method) for method in METHODS.values()),
    *(Choice(statistic=statistic) for statistic in (Quantile(0.3), CVaR(0.4, "upper"), Threshold(0.2))),
]


@pytest.mark.parametrize("choice", CHOICES, ids=lambda choice: str(choice.statistic or choice.named.name))
@given(cuts=st.sets(st.integers(1, 499), max_size=6), timed=st.booleans())
def test_readings_do_not_depend_on_batching(choice, cuts, timed):
    binomial = bool(choice.named and choice.named.needs_binomial)
    samples = np.random.default_rng(0).random(500)
    samples = (samples < 0.3).astype(float) if binomial else samples
    method = fresh = choice(Target(0.08, 0.05, UNIT, binomial=binomial, episode_limit=450, timed=timed))

    for part in np.split(samples, sorted(cuts)):
        method, _ = method.extended(part)

    assert method.reading() == fresh.extended(samples)[0].reading()
    assert fresh.n == 0


@pytest.mark.parametrize(
    ("p", "settings"),
    [
        (0.02, {"epsilon": 0.01}),
        (0.3, {"epsilon": 0.05}),
        (0.17, {"epsilon": 0.04}),  # at the edge of the exact test's zone
        (0.1, {"epsilon": 0.3, "relative_error": True}),
        (0.05, {"epsilon": 0.2, "relative_error": True, "episode_limit": 1000}),
        (0.3, {"epsilon": 0.001, "timed": True}),
        (0.01, {"epsilon": "auto"}),
        (0.05, {"epsilon": None, "below": 0.05}),
    ],
)
def test_an_anytime_interval_rarely_misses_at_any_count(p, settings):
    kappa, runs, rng = 0.2, 300, np.random.default_rng(1)
    method = Choice()(Target(kappa=kappa, bounds=UNIT, binomial=True, **settings))

    readings = [method.extended((rng.random(1000) < p).astype(float), np.arange(1000))[1] for _ in range(runs)]

    missed = np.mean([np.any((reading.low > p) | (reading.high < p)) for reading in readings])
    assert method.guarantee == "anytime"
    assert missed <= kappa + 2 * math.sqrt(kappa * (1 - kappa) / runs)
    assert max(reading.high[-1] - reading.low[-1] for reading in readings) < 0.25


def test_a_threshold_test_rarely_errs_when_the_mean_is_at_the_threshold():
    rng = np.random.default_rng(2)
    method = Choice(statistic=Threshold(0.1))(Target(None, 0.1, UNIT))

    verdicts = [method.extended((rng.random(1000) < 0.1).astype(float))[0].verdict for _ in range(200)]

    assert verdicts.count("above") <= 20
    assert verdicts.count("below") <= 20


@pytest.mark.parametrize("settings", [{"binomial": True}, {"bounds": UNIT}, {"bounds": UNIT, "sound": False}, {}])
def test_samples_that_are_all_zero_never_give_an_interval_of_no_width(settings):
    converged, (low, high) = fed(np.zeros(2000), epsilon=1e-4, **settings).get_interval()

    assert not converged
    assert low <= 0 < 1e-3 < high


@pytest.mark.parametrize("method", ["normal", "student_t", "asymptotic"])
def test_zero_variance_is_believed_only_after_ten_thousand_samples(method):
    prop = fed(np.full(9999, 0.1), method)
    assert not prop.converged()

    prop.add_sample(0.1)

    assert prop.get_interval() == (True, (0.1, 0.1))


def test_variance_keeps_its_digits_beside_a_large_mean():
    noise = np.random.default_rng(3).normal(size=1000)

    assert fed(1e9 + noise).variance == pytest.approx(noise.var(), rel=1e-5)


def test_the_upper_tail_mirrors_the_lower():
    samples = np.random.default_rng(4).beta(2, 5, 700)

    upper = fed(samples, bounds=(0, 1), statistic=CVaR(0.2, "upper"))
    lower = fed(-samples, bounds=(-1, 0), statistic=CVaR(0.2))

    assert upper.estimate == pytest.approx(np.sort(samples)[-140:].mean())
    assert upper.get_interval()[1] == pytest.approx([-end for end in reversed(lower.get_interval()[1])])


@pytest.mark.parametrize("q", [0.07, 0.29, 0.5, 0.999])
def test_a_quantile_is_the_sample_of_rank_ceil_nq(q):
    assert fed(np.arange(100.0, 0, -1), statistic=Quantile(q)).estimate == math.ceil(round(100 * q, 9))


def test_tail_intervals_hold_the_true_value_and_lose_little_to_the_histogram():
    samples = np.random.default_rng(5).normal(size=409_600)
    radius = math.sqrt(math.log(2 / 0.05) / (2 * len(samples)))
    exact = np.quantile(samples, [0.05 - radius, 0.05 + radius], method="inverted_cdf")

    low, high = fed(samples, "dkw", None, statistic=Quantile(0.05)).get_interval()[1]
    cvar = fed(samples, bounds=(-8, 8), statistic=CVaR(0.1))

    assert exact[0] - 1e-3 < low <= exact[0] < scipy.stats.norm.ppf(0.05) < exact[1] <= high < exact[1] + 1e-3
    assert cvar.estimate == pytest.approx(np.sort(samples)[:40_960].mean(), abs=1e-4)
    assert (
        cvar.get_interval()[1][0] < -scipy.stats.norm.pdf(scipy.stats.norm.ppf(0.1)) / 0.1 < cvar.get_interval()[1][1]
    )


def test_the_histogram_is_bounded_and_the_same_in_any_order():
    samples = np.random.default_rng(6).standard_cauchy(200_000)

    whole = Histogram().merged(samples)
    halves = Histogram().merged(samples[150_000:]).merged(samples[:150_000])

    assert len(whole.counts) <= MOST_CELLS
    assert whole.counts.sum() == len(samples)
    for own, other in zip(whole, halves, strict=True):
        np.testing.assert_array_equal(own, other)


def test_the_largest_of_many_equal_means_is_not_overstated():
    rng = np.random.default_rng(7)
    method = Choice(columns=20)(Target(0.05, 0.2, UNIT))

    readings = [method.extended(rng.random((300, 20)))[0].reading() for _ in range(40)]

    assert np.mean([reading.value for reading in readings]) > 0.52  # the largest sample mean is biased upwards
    assert sum(not reading.low <= 0.5 <= reading.high for reading in readings) <= 8
