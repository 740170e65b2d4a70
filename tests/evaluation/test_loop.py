import itertools
import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import evaluation_study as study
from rlbench.core.episodes import Detail, Episodes
from rlbench.evaluation import (
    BadSample,
    Clearance,
    Evaluation,
    Quantile,
    Threshold,
    create_custom_property,
    create_predefined_property,
    scoring,
)

REWARDS = np.random.default_rng(0).random(3000)


def batches(rewards, sizes=(1000,), trajectories=False):
    """One-step episodes with these rewards, which terminate if the reward is below 0.3."""
    start, detail = 0, Detail(trajectories=trajectories)
    for size in itertools.cycle(sizes):
        if start >= len(rewards):
            return
        paid = rewards[start : start + size, None]
        ids = start + np.arange(len(paid))
        yield Episodes.from_arrays(ids, paid, paid, paid, detail, terminated=paid[:, 0] < 0.3)
        start += size


def reward(epsilon=0.03, **settings):
    return create_predefined_property("total_reward", epsilon=epsilon, **{"bounds": (0, 1), **settings})


def mixed_properties():
    return [
        reward(),
        create_predefined_property("termination", epsilon=0.05),
        reward(0.08, name="median", statistic=Quantile(0.5)),
        reward(name="test", statistic=Threshold(0.45)),
        create_custom_property("square", lambda _, steps: steps[0].reward ** 2, epsilon=None),
    ]


@pytest.mark.parametrize("case", study.LAWS, ids=study.describe)
def test_the_default_needs_the_reference_number_of_episodes_and_covers(case):
    runs = 20 if case["expected"] > 10_000 else 60

    count, coverage = study.study(case, runs)

    assert count <= min(1.15 * case["expected"], 1.05 * case["pydsmc_sound"])
    assert coverage >= study.coverage_floor(case["kappa"], runs)


@given(sizes=st.lists(st.integers(0, 900), min_size=1, max_size=4).filter(lambda sizes: sum(sizes) > 40))
def test_results_do_not_depend_on_batching(sizes):
    def outcome(sizes):
        evaluation, seen = Evaluation(mixed_properties(), episode_limit=3000), []

        def watch():
            seen.append(repr([row.get_reading() for row in evaluation.rows]))

        reason = evaluation.feed(batches(REWARDS, sizes, trajectories=True), watch=watch, watch_every=333)
        watch()
        return reason, seen

    assert outcome(sizes) == outcome([3000])


def test_a_run_stops_at_the_first_check_at_which_all_have_converged():
    expected = mixed_properties()[:2]
    for n in range(1, len(REWARDS)):
        expected[0].add_sample(REWARDS[n - 1])
        expected[1].add_sample(float(REWARDS[n - 1] < 0.3))
        if n >= 70 and (n - 70) % 33 == 0 and all(prop.converged() for prop in expected):
            break
    evaluation = Evaluation(mixed_properties()[:2], first_check=70, check_every=33)

    assert evaluation.feed(batches(REWARDS)) == "converged"

    assert evaluation.total_episodes == n
    assert [row.get_reading() for row in evaluation.rows] == [prop.get_reading() for prop in expected]


@pytest.mark.parametrize("limit", [1, 10, 120])
def test_a_limit_is_exact_and_leaves_a_real_interval_that_has_not_converged(limit):
    evaluation = Evaluation([prop := reward(0.001)], episode_limit=limit)

    assert evaluation.feed(batches(REWARDS)) == "episode_limit"

    converged, (low, high) = prop.get_interval()
    assert (prop.num_episodes, converged, prop.guarantee) == (limit, False, "anytime")
    assert low < 0.5 < high
    assert "before total_reward converged" in evaluation.notes()[0]


def test_a_time_limit_ends_an_episode_that_never_does():
    evaluation = Evaluation([reward()], time_limit=1e-9)

    assert evaluation.feed(batches(REWARDS, [0])) == "time_limit"

    assert not evaluation.converged
    assert "before its first episode" in evaluation.notes()[0]


def test_a_time_limit_holds_within_a_batch_of_slow_checks(monkeypatch):
    monkeypatch.setattr(scoring, "_CHECKING_SECONDS", -1)
    evaluation = Evaluation([create_custom_property("x", lambda _, steps: 1, epsilon=None)], time_limit=1e-9)

    evaluation.feed(batches(REWARDS, trajectories=True))

    assert evaluation.total_episodes == 1


def test_under_a_time_limit_a_tiny_epsilon_still_gives_a_useful_early_interval():
    Evaluation([prop := reward(1e-5)], time_limit=60).feed(batches(REWARDS))

    low, high = prop.get_interval()[1]
    assert 0.44 < low < 0.5 < high < 0.56


def test_a_users_function_sees_exactly_the_episodes_that_count():
    seen = []
    prop = create_custom_property("x", lambda _, t: seen.append(t[0].reward) or t[0].reward, epsilon=0.03)

    Evaluation([prop]).feed(batches(REWARDS, [3000], trajectories=True))

    assert prop.converged()
    assert seen == REWARDS[: prop.num_episodes].tolist()


@pytest.mark.parametrize("sizes", [[7], [3000]])
def test_a_bad_sample_ends_the_run_only_if_the_run_reaches_it(sizes):
    rewards = REWARDS.copy()
    rewards[2500] = math.nan
    assert Evaluation([reward()]).feed(batches(rewards, sizes)) == "converged"

    evaluation = Evaluation([create_predefined_property("termination"), reward(0.001)])
    with pytest.raises(BadSample, match=r"total_reward: episode 2500 \(seed 5000\) gave nan"):
        evaluation.feed(batches(rewards, sizes), seed_of=lambda episode: 2 * episode)

    assert [(row.num_episodes, row.stop_reason) for row in evaluation.rows] == [(2500, "failed")] * 2


def test_an_error_in_a_users_function_names_the_episode_and_keeps_those_before():
    prop = create_custom_property("x", lambda _, t: 1 / (t[0].reward != float(REWARDS[42])))

    with pytest.raises(ZeroDivisionError, match="property x on episode 42"):
        Evaluation([prop]).feed(batches(REWARDS, trajectories=True))

    assert prop.num_episodes == 42


def test_an_interval_for_a_fixed_count_promises_less_if_the_samples_chose_the_count():
    alone, waiting = (reward(0.1, st_method="hoeffding") for _ in range(2))

    Evaluation([alone]).feed(batches(REWARDS))
    Evaluation([waiting, reward(0.02)]).feed(batches(REWARDS))

    assert (alone.num_episodes, alone.guarantee) == (200, "fixed_n")
    assert waiting.guarantee == "approximate"


def test_each_evaluation_starts_afresh():
    prop = reward(None)
    for limit in (500, 200):
        Evaluation([prop], episode_limit=limit).feed(batches(REWARDS))

    assert prop.mean == pytest.approx(REWARDS[:200].mean())


def test_pairing_resolves_a_difference_that_the_two_intervals_cannot():
    evaluation = Evaluation([reward(None)], episode_limit=1000, paired=True)

    evaluation.feed(batches(0.99 * REWARDS + 0.01, [64]), batches(0.99 * REWARDS, [0, 700]))

    own, baseline, difference = (row.get_metric() for row in evaluation.rows)
    assert [row.name for row in evaluation.rows] == ["total_reward", "total_reward/baseline", "total_reward/difference"]
    assert own.low < baseline.high
    assert 0 < difference.low < 0.01 < difference.high
    assert difference.value == pytest.approx(0.01)


def test_a_difference_of_quantiles_is_not_the_quantile_of_differences():
    evaluation = Evaluation([reward(None, statistic=Quantile(0.9))], episode_limit=3000, paired=True)

    evaluation.feed(batches(REWARDS), batches((1 - REWARDS) / 2))

    difference = evaluation.rows[2].get_metric()
    assert 0.38 < difference.low < 0.45 < difference.high < 0.52


def test_joint_kappa_is_shared_among_all_claims():
    evaluation = Evaluation(mixed_properties(), episode_limit=9, joint_kappa=0.06)

    assert [row.kappa for row in evaluation.rows] == pytest.approx([0.01] * 5)


@pytest.mark.parametrize(("rate", "most"), [(0, 700), (0.05, 400)])
def test_a_gate_ignores_epsilon_and_stops_once_the_interval_clears(rate, most):
    crashes = (rate > REWARDS).astype(float)
    prop = reward(0.5, binomial=True)
    evaluation = Evaluation([prop], episode_limit=10**6, clear=Clearance(prop.name, 0.01))

    assert evaluation.feed(batches(crashes)) == "converged"

    low, high = prop.get_interval()[1]
    assert high < 0.01 if rate == 0 else low >= 0.01
    assert (299 if rate == 0 else 0) <= prop.num_episodes <= most


def test_a_gate_never_stops_early_on_an_interval_that_peeking_would_void():
    evaluation = Evaluation([reward(sound=False)], episode_limit=2000, clear=Clearance("total_reward", above=0.1))

    assert evaluation.feed(batches(REWARDS)) == "episode_limit"
    assert evaluation.converged


def unbounded_gate(rewards, above, **limits):
    prop = reward(bounds=None)
    evaluation = Evaluation([prop], clear=Clearance(prop.name, above=above), **limits)
    evaluation.feed(batches(rewards))
    return prop.get_interval()[1][0] > above, evaluation


def test_a_gate_without_bounds_waits_long_enough_to_meet_a_rare_loss():
    rng = np.random.default_rng(0)
    streams = rng.normal(size=(60, 4000)) - 100 * (rng.random((60, 4000)) < 0.01)  # the mean is -1

    assert sum(unbounded_gate(rewards, -0.9, episode_limit=4000)[0] for rewards in streams) <= 3


@pytest.mark.parametrize(("limit", "passes"), [(99, False), (100, True)])
def test_a_gate_without_bounds_never_passes_on_a_handful_and_owns_up_to_its_risk(limit, passes):
    passed, evaluation = unbounded_gate(REWARDS, -5, episode_limit=limit)

    assert passed == evaluation.converged == passes
    assert any("no guaranteed error rate" in note for note in evaluation.notes())


def test_auto_epsilon_asks_the_same_at_any_scale():
    def run(scale):
        Evaluation([prop := reward("auto", bounds=(0, scale))]).feed(batches(np.tile(REWARDS, 3) * scale))
        low, high = prop.get_interval()[1]
        return prop.num_episodes, (high - low) / 2 / prop.std

    assert run(1e-6) == pytest.approx(run(1e6))
    assert 0.04 < run(1)[1] <= 0.05


@pytest.mark.parametrize("rate", [0, 0.002, 0.998])
def test_auto_epsilon_resolves_a_rare_event(rate):
    events = (np.random.default_rng(1).random(60_000) < rate).astype(float)
    prop = reward("auto", binomial=True)

    assert Evaluation([prop]).feed(batches(events)) == "converged"

    low, high = prop.get_interval()[1]
    assert low <= rate <= high
    assert high - low <= max(0.001, min(prop.mean, 1 - prop.mean))


def test_a_relative_error_on_a_mean_of_zero_is_explained(caplog):
    limited = Evaluation([reward(relative_error=True)], episode_limit=500)
    limited.feed(batches(np.zeros(500)))
    Evaluation([reward(relative_error=True)]).feed(batches(np.zeros(11_000)))

    assert "may be 0" in limited.notes()[1]
    assert "may be 0" in caplog.text


@pytest.mark.parametrize(
    ("properties", "settings", "message"),
    [
        ([], {}, "no property"),
        ([reward(None)], {}, "nothing would end"),
        ([reward()], {"stop_on_convergence": False}, "nothing would end"),
        ([reward()], {"time_limit": 0}, "time_limit should be greater than 0"),
        ([reward(statistic=Threshold(0.5))], {}, "never decided"),
    ],
)
def test_a_run_that_could_not_end_is_refused(properties, settings, message):
    with pytest.raises(ValueError, match=message):
        Evaluation(properties, **settings)


def test_memory_does_not_grow_with_the_episodes():
    def peak(limit):
        endless = study.episodes({"kind": "beta", "alpha": 2, "beta": 2, "support": [0, 1]}, rng, 4096)
        evaluation = Evaluation([reward(1e-6), reward(1e-6, statistic=Quantile(0.1))], episode_limit=limit)
        tracemalloc.start()
        evaluation.feed(endless)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    rng = np.random.default_rng(0)

    assert peak(1_500_000) < 1.5 * peak(150_000)
