import math
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from rlbench import bandit
from rlbench.bandit import summary
from rlbench.bandit.simulation import affordable_replicates
from rlbench.core.errors import ConfigError
from tests.bandit.cases import LEARNERS

COINS = bandit.BernoulliBandit([0.3, 0.5, 0.5, 0.1])
NORMALS = bandit.GaussianBandit([0, 0.5], 1)


class Stepwise:
    """Hides a learner from the compiled loop."""

    def __init__(self, n_arms):
        self.totals, self.pulls = np.zeros(n_arms), np.zeros(n_arms)

    def select_arm(self):
        if not self.pulls.all():
            return self.pulls.argmin()
        return np.argmax(self.totals / self.pulls + np.sqrt(2 * math.log(self.pulls.sum()) / self.pulls))

    def update(self, arm, reward):
        self.totals[arm] += reward
        self.pulls[arm] += 1


class CompiledUCB(bandit.IndexLearner):
    c: float = 1.0

    @staticmethod
    def index(state, arm, t):
        return arm.mean + math.sqrt(state.c * math.log(t)) * (1 / math.sqrt(arm.pulls))


def assert_same_runs(runs, other):
    for name in ("regret", "pulls", "paid"):
        np.testing.assert_array_equal(getattr(runs, name), getattr(other, name))


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("batches", [1, "linear"])
def test_steps_from_python_and_the_compiled_loop_play_the_same_run(name, batches):
    env, learner, arms = bandit.BatchMAB(COINS, batches), LEARNERS[name](COINS), []
    size = env.reset(seed=5)["nextbatchsize"]
    learner.reset(300, seed=5)
    while len(arms) < 300:
        arms += learner.batchplay(size)
        rewards, info = env.step(arms[-size:])
        learner.batchupdate(arms[-size:], rewards)
        size = info["nextbatchsize"]

    assert bandit.simulate(env, LEARNERS[name](), 300, 1, seed=5, log=True).arms[0].tolist() == arms


@pytest.mark.parametrize("env", [COINS, NORMALS])
def test_ucb1_is_the_same_in_lanes_with_shortcuts_and_as_a_users_index(env):
    lanes = bandit.simulate(env, bandit.UCB1(), 2000, 70)

    assert_same_runs(lanes, bandit.simulate(env, bandit.UCB1(), 2000, 70, log=True))
    assert_same_runs(lanes, bandit.simulate(env, CompiledUCB(c=2), 2000, 70))


def test_a_plain_python_learner_meets_the_same_rewards():
    assert_same_runs(bandit.simulate(NORMALS, Stepwise, 300, 3), bandit.simulate(NORMALS, bandit.UCB1(), 300, 3))


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, random.Random])
def test_replicates_do_not_share_a_generator_that_is_copied_or_has_a_fixed_seed(generator):
    class Dice:
        def __init__(self):
            self.rng = generator(0)

        def select_arm(self):
            return int(4 * self.rng.random())

        def update(self, arm, reward):
            pass

    for learner in (Dice, Dice()):
        assert len(np.unique(bandit.simulate(COINS, learner, 30, 5, log=True).arms, axis=0)) == 5


class Wide:
    def __init__(self, mean, **declared):
        vars(self).update(declared, mean=mean)

    def sample(self, rng):
        return rng.normal(self.mean, 20)


@pytest.mark.parametrize("name", ["ucb1", "imed"])
def test_a_users_arms_may_declare_only_their_variance(name):
    env = bandit.StochasticBanditEnv([Wide(0, variance=400), Wide(20, variance=400)], "wide")
    assert (bandit.simulate(env, LEARNERS[name](), 200, 20).pulls[:, 1] > 100).all()


@pytest.mark.parametrize(
    ("env", "learner", "message"),
    [
        (bandit.StochasticBanditEnv([Wide(0), Wide(10)], ""), bandit.UCB1(), "assumes rewards of width 1"),
        (bandit.StochasticBanditEnv([Wide(0, family="gausian")], ""), bandit.IMED(), "did you mean gaussian"),
        (type("Own", (bandit.StochasticBanditEnv,), {"step": lambda *_: 0})([Wide(0)], ""), Stepwise, "overrides step"),
        (COINS, lambda size: Stepwise(size), "'size'.*call it n_arms"),
    ],
)
def test_what_would_be_played_wrongly_is_refused(env, learner, message):
    with pytest.raises(ConfigError, match=message):
        bandit.simulate(env, learner, 50, 1)


def test_slow_work_gets_fewer_replicates():
    many, smooth = bandit.RandomBernoulliBandit(0.1, 10_000), bandit.BetaBandit([1, 2], 2)
    quick = [(COINS, bandit.IMED()), (COINS, bandit.NPTS()), (smooth, bandit.IMED())]
    slow = [(many, bandit.IMED()), (smooth, bandit.NPTS()), (COINS, Stepwise(4))]

    assert min(affordable_replicates(learner, env, 10**5) for env, learner in quick) >= 500
    assert max(affordable_replicates(learner, env, 10**5) for env, learner in slow) <= 100


def test_a_users_arms_run_under_any_learner():
    class Even:
        bounds = (0, 4)

        def __init__(self, mean):
            self.mean = mean

        def sample(self, rng):
            return rng.uniform(self.mean - 1, self.mean + 1)

    env = bandit.StochasticBanditEnv([Even(1), Even(3)], "even")
    runs = bandit.simulate(env, bandit.Thompson(), 200, 4)

    assert_same_runs(runs, bandit.simulate(env, bandit.Thompson(), 200, 4))
    assert (runs.pulls[:, 1] > 150).all()


@pytest.mark.parametrize("name", ["ucb1", "thompson"])
def test_replicates_differ_from_each_other_and_not_with_the_threads(name):
    one, three = (bandit.simulate(NORMALS, LEARNERS[name](), 300, 200, threads=threads) for threads in (1, 3))

    assert_same_runs(one, three)
    assert len(np.unique(one.total_reward)) == 200
    assert_same_runs(one[:5], bandit.simulate(NORMALS, LEARNERS[name](), 300, 5))


def test_regret_counts_the_gaps_of_the_arms_pulled():
    runs = bandit.simulate(COINS, bandit.IMED(), 777, 5, log=True, batches="exp")

    assert runs.times[-1] == 777
    np.testing.assert_allclose(runs.regret, np.cumsum(COINS.gaps[runs.arms], axis=1)[:, runs.times - 1])
    np.testing.assert_array_equal(runs.total_reward, runs.rewards.sum(axis=1))


@pytest.mark.parametrize("batches", [1, 10, "doubleexp"])
def test_memory_does_not_grow_with_the_horizon_and_counts_stay_exact(batches):
    horizon = 2**24 + 3
    bandit.simulate(COINS, bandit.Oracle(), 10, 1)
    tracemalloc.start()
    runs = bandit.simulate(COINS, bandit.Oracle(), horizon, 1, batches=batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert runs.pulls[0, 1] == horizon
    assert peak < 200_000


def test_ctrl_c_stops_a_run_that_would_take_days():
    bandit.simulate(COINS, bandit.Oracle(), 10, 1)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        bandit.simulate(COINS, bandit.Oracle(), 10**14, 4)


def test_a_users_compiled_learner_that_calls_numpy_for_random_numbers_is_seeded():
    class Dice(bandit.Learner):
        @staticmethod
        def select(state, arms):
            return int(4 * np.random.random())  # noqa: NPY002

    one, two = (bandit.simulate(COINS, Dice(), 30, 6, threads=threads, log=True).arms for threads in (1, 2))

    np.testing.assert_array_equal(one, two)
    assert len(np.unique(one, axis=0)) == 6


def test_faults_in_a_users_compiled_learner_are_named():
    class Outside(bandit.Learner):
        @staticmethod
        def select(state, arms):
            return state.t

    class Misspelt(bandit.Learner):
        @staticmethod
        def select(state, arms):
            return arms[0].puls

    class Unknown(bandit.Learner):
        @staticmethod
        def select(state, arms):
            return Path()

    with pytest.raises(ConfigError, match="Outside selected arm 4"):
        bandit.simulate(COINS, Outside(), 10, 1)
    with pytest.raises(ConfigError, match=r"Misspelt uses a field 'puls'.*did you mean pulls"):
        bandit.simulate(COINS, Misspelt(), 10, 1)
    with pytest.raises(ConfigError, match=r"cannot compile Unknown.*'Path'.*test_simulation"):
        bandit.simulate(COINS, Unknown(), 10, 1)


def test_editing_a_helper_in_another_file_is_never_hidden_by_the_cache(tmp_path):
    package = Path(bandit.__file__).parent
    (tmp_path / "copied").mkdir()
    shutil.copy(package / "jit.py", tmp_path / "copied")
    (tmp_path / "copied" / "loop.py").write_text(
        "from copied.jit import kernel\nfrom copied.rule import rule\n@kernel\ndef loop():\n    return rule()\n"
    )
    printed = []
    for value in (1, 22):
        rule = f"from copied.jit import formula\n@formula\ndef rule():\n    return {value}\n"
        (tmp_path / "copied" / "rule.py").write_text(rule)
        command = [sys.executable, "-c", "from copied.loop import loop; print(loop())"]
        printed.append(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout)

    assert printed == ["1\n", "22\n"]


def test_the_interval_of_a_mean_allows_for_a_failure_too_rare_to_be_seen():
    # Explore-then-commit: a fixed regret, but for one run in a thousand that commits to the wrong arm.
    samples = 15 + 270 * (np.random.default_rng(0).random((1000, 400)) < 0.001)
    means = summary.mean_metrics(samples, 0, 300)

    assert np.mean([metric.low <= 15.27 <= metric.high for metric in means]) > 0.95
    assert (means[0].guarantee, summary.mean_metric(samples[:20, 0]).guarantee) == ("asymptotic", "approximate")


def test_intervals_of_means_and_quantiles_cover():
    samples = np.random.default_rng(0).exponential(size=(300, 400))
    means = summary.mean_metrics(samples)
    tops = [summary.quantile_metric(column, 0.9, 0, math.inf) for column in samples.T]

    assert 0.92 < np.mean([metric.low <= 1 <= metric.high for metric in means]) < 0.98
    assert 0.93 < np.mean([metric.low <= math.log(10) <= metric.high for metric in tops]) < 0.99
