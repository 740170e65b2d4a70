import pandas as pd
import pytest

POLICIES = """
    import random

    def batch(observations):
        return observations[:, 2] > 0

    def single(observation):
        return int(observation[2] > 0)

    class Agent:
        def __init__(self, action_space, column=0):
            self.column = column

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return (observation[:, self.column] > 0).astype(int), state

    def recurrent(observations, hidden, starts):
        hidden = np.zeros(len(starts), int) if hidden is None else hidden
        return hidden % 2, hidden + 1

    class Remembers:
        def reset(self):
            self.t = -1

        def __call__(self, observation):
            self.t += 1
            return self.t % 2

    def given_rng(observation, rng):
        return rng.integers(2)

    def given_rng_batch(observations, rng):
        return rng.integers(2, size=observations[:, 0].shape)

    def numpy_global(observations):
        return np.random.randint(2, size=len(observations))

    def rarely_random(observation):
        return int(random.random() < 0.01 or observation[2] > 0)

    class OwnRng:
        rng = np.random.default_rng(0)

        def predict(self, observations):
            return self.rng.integers(2, size=len(observations))

    def masked(state, info):
        return info["action_mask"].argmax()

    def fragile(observations):
        if (observations[:, 0] < -0.26).any():
            raise ArithmeticError("too far left")
        return observations[:, 2] > 0

    def out_of_range(observations):
        return np.full(len(observations), 2)

    def heading(observation):
        return observation[..., :1] / np.linalg.norm(observation)

    def wordy(observations):
        return "left"
"""
SAMPLE = "env.id=CartPole-v1 task=sample task.episodes=12 policy=python policy.target=mine."


@pytest.fixture(autouse=True)
def policies(module):
    module(POLICIES)


@pytest.mark.parametrize("target", ["batch", "single", "Agent policy.kwargs.column=2"])
def test_a_policy_may_take_a_batch_or_one_observation(table, target):
    steps = table(f"{SAMPLE}{target} env.num_envs=4")  # as many copies as an observation has numbers
    assert list(steps.action) == list(steps.observation_2 > 0)


def test_a_function_of_one_observation_is_not_given_a_batch_that_it_happens_to_accept(table):
    steps = table(f"{SAMPLE.replace('CartPole', 'Pendulum')}heading env.max_episode_steps=3")
    norm = (steps.filter(regex="^observation") ** 2).sum(axis=1) ** 0.5
    assert list(steps.action_0) == pytest.approx(list(steps.observation_0 / norm), abs=1e-5)


@pytest.mark.parametrize("target", ["recurrent", "Remembers"])
def test_memory_belongs_to_one_episode(table, target):
    steps = table(f"{SAMPLE}{target} env.num_envs=5")
    assert list(steps.action) == list(steps.t % 2)


@pytest.mark.parametrize("target", ["given_rng", "given_rng_batch", "numpy_global", "rarely_random", "OwnRng"])
def test_random_policies_do_not_depend_on_the_number_of_copies(table, target):
    few, many = (table(f"{SAMPLE}{target} env.num_envs={n}") for n in (2, 9))
    pd.testing.assert_frame_equal(few, many, check_exact=True)
    assert few.groupby("episode").action.agg(tuple).nunique() > 8


def test_a_policy_can_read_the_info(table):
    assert set(table(f"{SAMPLE}masked env.id=Taxi-v4 env.max_episode_steps=9".partition(" ")[2]).reward) == {-1}


@pytest.mark.parametrize("target", ["batch", "given_rng", "numpy_global"])
def test_a_policy_paired_with_itself_differs_by_nothing(table, target):
    both = " ".join(f"{role}=python {role}.target=mine.{target}" for role in ("policy", "baseline"))
    rows = table(f"env.id=CartPole-v1 task=evaluate task.episode_limit=120 {both}")
    assert rows.value["total_reward/difference"] == 0 and rows.n["total_reward/difference"] == 120


def test_a_policy_that_raises_leaves_the_results_so_far(cli, workdir):
    outcome = cli("env=gym env.id=CartPole-v1 task=evaluate policy=python policy.target=mine.fragile out=run")
    assert outcome.code == 1 and "too far left" in outcome.err
    assert pd.read_csv(workdir / "run/results.csv", index_col="metric").n["total_reward"] > 0


@pytest.mark.parametrize(("target", "words"), [("out_of_range", "not in Discrete(2)"), ("wordy", "must return")])
def test_a_wrong_action_is_blamed_on_the_policy(cli, target, words):
    outcome = cli(f"env=gym {SAMPLE}{target}")
    assert outcome.code == 2 and words in " ".join(outcome.err.split())
