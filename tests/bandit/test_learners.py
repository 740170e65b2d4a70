import copy
import math
import pickle

import numpy as np
import pytest
from scipy import stats

from rlbench import bandit
from rlbench.core.errors import ConfigError, NotApplicable
from tests.bandit.cases import LEARNERS, REFERENCE, environment, learner_of

ENVS = {
    "bernoulli": bandit.BernoulliBandit([0.1, 0.05, 0.05, 0.02, 0.0]),
    "sure": bandit.BernoulliBandit([0.9, 1.0, 0.5, 1.0]),
    "binomial": bandit.BinomialBandit([0.5, 0.55, 0.3], 5),
    "gaussian": bandit.GaussianBandit([-1, -0.5, -0.7, -3], [1, 0.5, 2, 1]),
    "poisson": bandit.PoissonBandit([0.2, 1, 0.8]),
    "exponential": bandit.ExponentialBandit([1, 0.7, 0.3]),
    "truncated": bandit.TruncatedGaussianBandit([0.2, 0.8, 0.7]),
}


def frequencies(learner, n=20_000):
    return np.bincount(learner.batchplay(n), minlength=learner.records[0].n_arms)


def assert_same_law(counts, other):
    table = np.array([counts, other])
    assert stats.chi2_contingency(table[:, table.sum(axis=0) > 0]).pvalue > 1e-3


@pytest.mark.parametrize("case", REFERENCE["trace"], ids=lambda case: case["policy"])
def test_a_table_of_rewards_gives_the_reference_sequence_of_arms(case):
    learner, table, arms = learner_of(case, case["policy"], 3), list(map(iter, REFERENCE["reward_table"])), []
    for _ in range(case["horizon"]):
        arms.append(learner.select_arm())
        learner.update(arms[-1], next(table[arms[-1]]))
    assert "".join(map(str, arms)) == case["expected"]


@pytest.mark.parametrize("case", REFERENCE["indices"])
def test_indices_match_the_reference(case):
    for name, expected in case["expected"].items():
        learner = learner_of(case, name, len(expected))
        for arm, (count, total) in enumerate(zip(case["counts"], case["sums"], strict=True)):
            rewards = np.arange(count) < total if case["family"] == "bernoulli" else np.full(count, total / count)
            learner.batchupdate([arm] * count, rewards.astype(float))
        np.testing.assert_allclose(learner.indices(), expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("case", REFERENCE["regret"], ids=lambda case: f"{case['policy']}-{case['family']}")
def test_regret_matches_the_reference(case):
    # The long horizon is kept for the published ten-arm scenario.
    expected = {int(t): row for t, row in case["expected"].items() if int(t) <= 1000 or len(case["means"]) == 10}
    learner = LEARNERS[case["policy"]](**{key: case[key] for key in case.keys() & {"pulls_per_arm"}})
    runs = bandit.simulate(environment(case), learner, max(expected), 1000, times=list(expected))

    for regret, row in zip(runs.regret.T, expected.values(), strict=True):
        error = np.minimum(regret, row.get("cap", math.inf)).mean() - row["mean"]
        assert abs(error) <= 4.5 * math.sqrt(row["se"] ** 2 + row["sd"] ** 2 / 1000)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        *((name, family) for name in ("klucb", "imed") for family in ("binomial", "exponential")),
        *((name, "bernoulli") for name in ("ucb1", "ucbv", "moss", "moss_anytime", "klucb_plus")),
        *((name, "gaussian") for name in ("ucb1", "ucbv", "klucb_plus")),
        *(("imed_kinf", family) for family in ("sure", "binomial", "truncated")),
    ],
)
def test_shortcuts_pull_an_arm_whose_plain_index_is_best(name, family):
    env, sign = ENVS[family], -1 if name.startswith("imed") else 1
    learner = LEARNERS[name](env)
    learner.reset(600, seed=1)
    env.reset(seed=1)
    for _ in range(150 if name == "imed_kinf" else 400):
        arm, indices = learner.select_arm(), sign * learner.indices()
        assert indices[arm] >= indices.max() - 1e-9
        learner.update(arm, env.step(arm))


@pytest.mark.parametrize("gap", [1e-6, 0.003, 0.02, 0.3])
def test_the_series_for_kinf_agrees_with_a_pass_over_the_rewards(gap):
    rewards = np.random.default_rng(0).beta(2, 5, 1000).round(3)
    learner, best = bandit.IMEDKinf(2), rewards.mean() + gap
    learner.batchupdate([0] * 1000 + [1], [*rewards, best])
    rows = learner.records[1]

    assert learner.indices()[0] == pytest.approx(1000 * bandit.kinf(rewards, best) + math.log(1000), abs=1e-9)
    if gap < 0.01:
        assert bandit.nonparametric._kinf_by_series(rows, rows[0], best, 1.0)[0] > 0


class PlainKLUCB(bandit.KLUCB):
    @staticmethod
    def index(state, arm, t):
        return bandit.divergences.upper_bound(state.kind, arm.mean, math.log(t) / (arm.pulls * arm.weight))


class PlainIMED(bandit.IMED):
    @staticmethod
    def select(state, arms):
        if state.unpulled:
            return bandit.learner.next_in_turn(state, arms, 1)
        best_mean, chosen, least = -math.inf, 0, math.inf
        for arm in arms:
            best_mean = max(best_mean, arm.mean)
        for a in range(state.n_arms):
            distance = bandit.divergences.divergence(state.kind, arms[a].mean, best_mean)
            index = arms[a].pulls * arms[a].weight * distance + math.log(arms[a].pulls)
            if index < least or (index == least and bandit.learner.wins_tie(state, a, chosen)):
                chosen, least = a, index
        return chosen


@pytest.mark.parametrize("family", ENVS)
@pytest.mark.parametrize(("quick", "plain"), [(bandit.KLUCB, PlainKLUCB), (bandit.IMED, PlainIMED)])
@pytest.mark.parametrize("batches", [1, 7])
def test_shortcuts_match_the_plain_scan_pull_for_pull(quick, plain, family, batches):
    first, second = (
        bandit.simulate(ENVS[family], kind(), 4000, 10, log=True, batches=batches) for kind in (quick, plain)
    )
    np.testing.assert_array_equal(first.arms, second.arms)


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "gaussian", "poisson", "exponential"])
def test_thompson_picks_arms_as_often_as_plain_posterior_draws_do(family):
    rng, counts = np.random.default_rng(0), np.array([2000, 300, 40, 12, 5] + [25] * 20)
    means = np.array([0.6, 0.55, 0.45, 0.3, 0.2] + [0.36] * 20)
    totals = np.round(counts * means)
    extra = {"gaussian": {"variance": 0.25}, "binomial": {"bounds": (0, 2)}}.get(family, {})
    learner = bandit.Thompson(len(counts), family, **extra, seed=0)
    for arm, (count, total) in enumerate(zip(counts, totals, strict=True)):
        learner.batchupdate([arm] * count, np.arange(count) < total)
    size = (60_000, len(counts))
    plain = {
        "bernoulli": lambda: rng.beta(1 + totals, 1 + counts - totals, size),
        "binomial": lambda: rng.beta(1 + totals, 1 + 2 * counts - totals, size),
        "gaussian": lambda: rng.normal(totals / counts, np.sqrt(0.25 / counts), size),
        "poisson": lambda: rng.gamma(1 + totals, 1 / counts, size),
        "exponential": lambda: 1 / rng.gamma(counts, 1 / totals, size),
    }[family]()

    assert_same_law(frequencies(learner, 60_000), np.bincount(plain.argmax(axis=1), minlength=len(counts)))
    assert sum(arm.asleep for arm in learner.records[1]) >= 15


def test_npts_picks_arms_as_often_as_plain_dirichlet_averages_do():
    rng = np.random.default_rng(0)
    histories = [
        rng.beta(5, 3, 150) * 2,
        rng.beta(4, 3, 30) * 2,
        rng.integers(0, 5, 20) / 2,
        np.array([-1.0, 0.3, 0.3]),
    ]
    learner = bandit.NPTS(4, bound=2, seed=0)
    for arm, history in enumerate(histories):
        learner.batchupdate([arm] * len(history), history)
    plain = [rng.dirichlet(np.ones(len(history) + 1), 30_000) @ [*history, 2] for history in histories]

    assert_same_law(frequencies(learner, 30_000), np.bincount(np.argmax(plain, axis=0)))


@pytest.mark.parametrize("name", [name for name in LEARNERS if name not in ("etc", "oracle")])
def test_ties_are_broken_uniformly_and_afresh(name):
    learner = LEARNERS[name](5)
    learner.reset(100, seed=0)
    learner.batchupdate([0, 1, 2, 3, 4] * 2, [1] * 5 + [0] * 5)
    assert stats.chisquare(frequencies(learner, 3000)).pvalue > 1e-3


@pytest.mark.parametrize("name", ["ucb1", "ucbv", "moss", "klucb", "imed", "thompson", "epsilon_greedy", "etc"])
@pytest.mark.parametrize("batches", [1, 6])
def test_every_arm_is_tried_first_even_if_rewards_are_negative(name, batches):
    runs = bandit.simulate(ENVS["gaussian"], LEARNERS[name](), 4, 20, log=True, batches=batches)
    assert (runs.arms == [0, 1, 2, 3]).all()


@pytest.mark.parametrize("name", ["ucb1", "ucbv", "moss", "klucb", "imed", "imed_kinf", "thompson", "npts", "exp3"])
def test_a_learner_is_indifferent_to_the_unit_of_bounded_rewards(name):
    samples = np.random.default_rng(0).beta([[2], [3], [4]], 3, (3, 50))
    samples[0, :2] = 0, 1
    unit, scaled = (
        bandit.simulate(bandit.EmpiricalBandit(data), LEARNERS[name](), 300, 5).pulls
        for data in (samples, 64 * samples - 40)
    )
    np.testing.assert_array_equal(unit, scaled)


@pytest.mark.parametrize("name", ["ucb1", "ucbv", "moss"])
@pytest.mark.parametrize(
    "env", [bandit.GaussianBandit([0, 10], 400), bandit.PoissonBandit([400, 410]), bandit.ExponentialBandit([50, 100])]
)
def test_wide_unbounded_rewards_do_not_end_exploration(name, env):
    # With a width of 1, about one run in five never returns to the best arm.
    assert np.mean(bandit.simulate(env, LEARNERS[name](), 2000, 200).pulls[:, 1] < 1000) < 0.04


def test_a_log_of_tiny_rewards_is_learned():
    env = bandit.EmpiricalBandit([[0, 0], [1e-4, 2e-4], [6e-4, 4e-4]])
    assert (bandit.simulate(env, bandit.IMED(), 1000, 5).pulls[:, 2] > 900).all()


def test_the_baselines_have_their_known_regret():
    env = ENVS["poisson"]
    assert not bandit.simulate(env, bandit.Oracle(), 100, 10).regret.any()
    assert bandit.simulate(env, bandit.Random(), 1000).final_regret.mean() == pytest.approx(1000 / 3, rel=0.005)


def test_decaying_epsilon_explores_at_its_stated_rate():
    runs = bandit.simulate(bandit.BernoulliBandit([1, 0]), bandit.DecayingEpsilonGreedy(c=0.1, d=0.1), 1000)
    expected = 1 + np.minimum(1, 20 / np.arange(3, 1001)).sum() / 2
    assert runs.final_regret.mean() == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    "make",
    [
        bandit.EXP3,
        bandit.NPTS,
        bandit.IMEDKinf,
        lambda env: bandit.Thompson(env, "bernoulli"),
        lambda env: bandit.KLUCB(env, "poisson"),
        lambda env: bandit.IMED(env, "bernoulli", bounds=(0, 1)),
    ],
)
def test_a_learner_that_does_not_suit_the_rewards_is_refused(make):
    with pytest.raises(NotApplicable, match="these arms pay gaussian rewards"):
        make(ENVS["gaussian"])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: bandit.Thompson(2).update(0, 1.5), r"rewards in \[0, 1\], got 1.5"),
        (lambda: bandit.NPTS(2).update(0, 1.5), "got 1.5"),
        (lambda: bandit.UCB1(2).update(0, math.nan), "finite"),
        (lambda: bandit.UCB1(2).update(-1, 0.0), "from 0 to 1"),
        (lambda: bandit.UCB1(2, c=-1), "c should be"),
        (lambda: bandit.UCB1().select_arm(), "number of arms"),
        (lambda: bandit.KLUCB(ENVS["bernoulli"], "exponential"), "never 0"),
        (lambda: bandit.Thompson(ENVS["exponential"], "poisson"), "needs counts"),
        (lambda: bandit.kl(0.2, 0.5, "gaussian", 0), "variance should be"),
        (lambda: bandit.MOSS(2).reset(), "needs the number of pulls"),
        (lambda: bandit.IMED(2, "gaussian").reset(), "needs the variance"),
    ],
)
def test_misuse_is_named(act, message):
    with pytest.raises(ConfigError, match=message):
        act()


@pytest.mark.parametrize("kind", [kind for kind in [*LEARNERS.values(), bandit.DecayingEpsilonGreedy] if kind.SPACE])
def test_a_learner_accepts_both_ends_of_its_search_space(kind):
    for name, span in kind.SPACE.items():
        assert [kind(**{name: end}).settings[name] for end in (span.low, span.high)] == [span.low, span.high]


def test_a_copy_goes_on_alone_from_where_the_learner_stood():
    learner = bandit.NPTS(3, seed=0)
    learner.batchupdate([0, 1, 2] * 9, np.linspace(0, 1, 27))
    clones = [copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))]
    choices = learner.batchplay(50)

    assert [clone.batchplay(50) for clone in clones] == [choices] * 2


def test_each_reset_starts_another_replicate_of_the_seed():
    learner, choices = bandit.Random(10, seed=0), []
    for seed in (None, None, 0):
        learner.reset(seed=seed)
        choices.append(learner.batchplay(20))
    assert choices[0] == choices[2] != choices[1]
