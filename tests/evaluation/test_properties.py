import json
import math

import numpy as np
import pytest

from rlbench.core.files import to_json
from rlbench.evaluation import (
    BadSample,
    CVaR,
    Evaluation,
    Quantile,
    Threshold,
    create_custom_property,
    create_predefined_property,
    get_predefined_properties,
)
from rlbench.evaluation.target import Ranges

INF = math.inf


def steps(*rewards, terminated=True, truncated=False):
    last = len(rewards) - 1
    return [(0, 0, r, terminated and t == last, truncated and t == last, {}) for t, r in enumerate(rewards)]


def test_pydsmcs_ids_come_first_and_in_its_order():
    assert get_predefined_properties()[:5] == [
        "return",
        "episode_length",
        "goal_reaching_probability",
        "truncation",
        "unsuccesful_termination",
    ]


@pytest.mark.parametrize(
    ("key", "attributes", "trajectory", "expected"),
    [
        ("return", {}, steps(0, 0, 1), 0.99**2),
        ("return", {"gamma": 0.5}, steps(1, 2, 4), 3),
        ("return", {"gamma": 0}, steps(7, 2), 7),
        ("total_reward", {}, steps(1, 2, 4), 7),
        ("episode_length", {}, steps(1, 2, 4), 3),
        ("goal_reaching_probability", {}, steps(5, 0), 0),
        ("goal_reaching_probability", {"goal_reward": 20}, steps(-1, 20), 1),
        ("truncation", {}, steps(1, truncated=True), 1),
        ("termination", {}, steps(1, truncated=True), 1),
        ("termination", {}, steps(1, terminated=False, truncated=True), 0),
        ("unsuccesful_termination", {}, steps(1, -1), 1),
        ("unsuccessful_termination", {}, steps(0, terminated=False, truncated=True), 0),
        ("final_reward_below", {"threshold": -99}, steps(1, -100), 1),
        ("final_reward_below", {}, steps(-1, 0), 0),
    ],
)
def test_predefined_properties_score_a_trajectory(key, attributes, trajectory, expected):
    assert create_predefined_property(key, **attributes).check(trajectory) == pytest.approx(expected)


@pytest.mark.parametrize("key", ["goal_reaching_probability", "unsuccesful_termination", "final_reward_below"])
def test_a_nan_reward_does_not_pass_for_a_failure(key):
    assert math.isnan(create_predefined_property(key).check(steps(math.nan)))


@pytest.mark.parametrize(
    ("settings", "run", "method", "guarantee"),
    [
        ({"binomial": True}, {}, "binomial", "anytime"),
        ({"binomial": True, "sound": True}, {}, "binomial", "anytime"),
        ({"binomial": True, "epsilon": None}, {"episode_limit": 9}, "clopper_pearson", "fixed_n"),
        ({"binomial": True, "epsilon": None}, {"episode_limit": 9, "time_limit": 1}, "betting", "anytime"),
        ({"binomial": True, "sound": False}, {}, "adjusted_normal", "approximate"),
        ({"bounds": (-1, 5)}, {}, "betting", "anytime"),
        ({"bounds": (-1, 5), "sound": False}, {}, "adjusted_normal", "approximate"),
        ({"bounds": (0, None)}, {}, "asymptotic", "asymptotic"),
        ({"sound": False}, {}, "student_t", "approximate"),
        ({"statistic": Quantile(0.5)}, {}, "dkw_sequence", "anytime"),
        ({"statistic": Quantile(0.5), "epsilon": None}, {"episode_limit": 9}, "dkw", "fixed_n"),
    ],
)
def test_the_method_follows_from_what_is_known(settings, run, method, guarantee):
    prop = create_custom_property("x", len, **settings)

    evaluation = Evaluation([prop], **run)

    line = prop.get_log_line()
    assert (line["method"], line["guarantee"]) == (method, guarantee)
    assert bool(evaluation.warnings) == (guarantee == "asymptotic")


@pytest.mark.parametrize(
    ("key", "settings", "declared", "bounds"),
    [
        ("episode_length", {}, {"length": (1, 500)}, (1, 500)),
        ("total_reward", {}, {"reward": (-1, 2), "length": (1, 10)}, (-10, 20)),
        ("total_reward", {}, {"reward": (1, 1), "length": (8, 500)}, (8, 500)),
        ("total_reward", {}, {"reward": (-1, 0)}, (-INF, 0)),
        ("return", {"gamma": 0.5}, {"reward": (-3, -1)}, (-6, -1)),
        ("return", {}, {"reward": (0, 1), "returns": lambda gamma: (0, gamma)}, (0, 0.99)),
        ("episode_length", {"bounds": (None, 20)}, {"length": (1, 500)}, (1, 20)),
    ],
)
def test_open_bounds_are_derived_anew_for_each_environment(key, settings, declared, bounds):
    prop = create_predefined_property(key, **settings)
    Evaluation([prop], ranges=Ranges(reward=(0, 1), length=(2, 3)))

    Evaluation([prop], ranges=Ranges(**declared))

    assert prop.bounds == pytest.approx(bounds)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kappa": 2}, "kappa should be less than 1"),
        ({"epsilon": -1}, "epsilon should be greater than 0"),
        ({"epsilon": math.nan}, "epsilon"),
        ({"gama": 0.9}, "did you mean gamma"),
        ({"gamma": 1.5}, "gamma should be"),
        ({"bounds": (1, 1)}, "least < greatest"),
        ({"bounds": (0, math.nan)}, "least < greatest"),
        ({"relative_error": True, "epsilon": None}, "needs a number as epsilon"),
        ({"sound": True}, "without finite bounds"),
        ({"st_method": "hoefding"}, "did you mean hoeffding"),
        ({"st_method": "betting"}, "needs finite bounds"),
        ({"st_method": "wilson", "bounds": (0, 5)}, "0 or 1"),
        ({"st_method": "normal", "sound": True}, "not sound"),
        ({"st_method": "hoeffding", "bounds": (0, 1), "relative_error": True}, "absolute epsilon"),
        ({"statistic": CVaR(0.1), "bounds": (None, 1)}, "finite lower bound"),
        ({"statistic": Threshold(1), "bounds": (0, 1)}, "strictly within"),
        ({"statistic": 0.5}, "must be a Quantile"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        create_predefined_property("return", **settings)


def test_keywords_become_attributes_unless_they_would_hide_a_member():
    prop = create_custom_property("long", lambda self, t: len(t) > self.threshold, threshold=2, target=None)

    assert prop.check(steps(0, 0, 0))
    assert prop.get_settings()["threshold"] == 2
    with pytest.raises(ValueError, match="mean is a member"):
        create_custom_property("x", len, mean=3)


@pytest.mark.parametrize("one_by_one", [True, False])
@pytest.mark.parametrize(
    ("bad", "settings"),
    [
        (math.nan, {}),
        (INF, {}),
        (1.001, {"bounds": (0, 1)}),
        (0.5, {"binomial": True}),
        (None, {}),
        ("1", {}),
        ([1], {}),
    ],
)
def test_a_bad_sample_is_named_and_those_before_it_are_kept(bad, settings, one_by_one):
    prop, samples = create_custom_property("crash", len, **settings), [0, 1, 1, bad, 0]

    with pytest.raises(BadSample, match="crash: episode 3 gave"):
        list(map(prop.add_sample, samples)) if one_by_one else prop.add_samples(samples)

    assert (prop.num_episodes, prop.mean) == (3, 2 / 3)


def test_rounding_excess_is_clipped_and_numpy_scalars_are_numbers():
    prop = create_custom_property("x", len, bounds=(0, 1))

    prop.add_samples([1 + 1e-12, -1e-12, np.True_, np.float32(0.5), np.array([0.5]), False])

    assert prop.mean == 0.5


def test_samples_count_the_same_one_by_one_and_together():
    samples = np.random.default_rng(0).random(5000)
    single, together = (create_custom_property("x", len, epsilon=0.02, bounds=(0, 1)) for _ in range(2))

    for sample in samples:
        single.add_sample(sample)
    together.add_samples(iter(samples))

    assert single.get_reading() == together.get_reading()
    assert single.converged()


def test_no_convergence_before_min_samples():
    prop = create_custom_property("x", len, epsilon=0.4, binomial=True, min_samples=500)
    prop.add_samples(np.zeros(499))
    assert not prop.converged()

    prop.add_sample(0)

    assert prop.converged()


def test_a_log_line_is_strict_json_from_the_start_and_states_what_may_be_unseen():
    prop = create_predefined_property("return")
    assert prop.get_interval() == (False, None)
    assert json.loads(to_json(prop.get_log_line()))["bounds"] == [None, None]

    prop.add_samples(range(299))

    assert (1 - prop.get_log_line()["unseen_probability"]) ** 299 == pytest.approx(0.05)
