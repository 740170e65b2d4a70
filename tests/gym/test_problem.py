import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from rlbench.core.episodes import Detail
from rlbench.core.protocol import Uniform
from rlbench.evaluation import Evaluator, create_eval_envs, create_predefined_property
from rlbench.gym.problem import GymProblem

# By dynamic programming over each environment's transition table. `policy` holds a digit, the action, for each state.
EXACT = json.loads(Path(__file__).with_name("exact_values.json").read_text())
SAMPLE = "task=sample task.episodes=20"


@pytest.fixture(autouse=True)
def registry():
    before = set(gym.registry)
    yield
    for name in set(gym.registry) - before:
        if name.startswith("Mine"):
            del gym.registry[name]


@pytest.mark.parametrize("case", EXACT, ids=lambda case: f"{case['env']}-{case['explore']}")
def test_intervals_hold_the_exact_values(case):
    limit = case["max_episode_steps"]
    envs = create_eval_envs(1, 16, 0, case["env"], vecenv_cls=gym.vector.SyncVectorEnv, max_episode_steps=limit)
    actions, rng = np.array(list(case["policy"]), int), np.random.default_rng(0)

    def policy(states):
        random = rng.integers(envs[0].single_action_space.n, size=len(states))
        return np.where(rng.random(len(states)) < case["explore"], random, actions[states])

    extra = {"return": {"gamma": case["gamma"]}, "goal_reaching_probability": {"goal_reward": case["goal_reward"]}}
    evaluator = Evaluator(envs, None)
    for name in case["expected"]:
        evaluator.register_property(create_predefined_property(name, epsilon=None, kappa=0.002, **extra.get(name, {})))
    for found in evaluator.eval(predict_fn=policy, episode_limit=600):
        exact, (low, high) = case["expected"][found.name], found.get_interval()[1]
        assert low - 1e-8 <= exact <= high + 1e-8 and found.guarantee in ("anytime", "fixed_n")
        assert found.mean == pytest.approx(exact, abs=4 * found.std / 600**0.5 + 0.005)


def test_frozen_lake_gets_the_strong_guarantee_without_asking(table):
    row = table("env.id=FrozenLake-v1 task=evaluate task.epsilon=0.01").loc["total_reward"]
    assert row.guarantee == "anytime" and row.n < 3000
    assert row.low <= EXACT[1]["expected"]["goal_reaching_probability"] <= row.high <= row.low + 0.02


@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4", "Pendulum-v1", "Blackjack-v1"])
def test_uniform_episodes_depend_on_the_seed_and_not_on_the_number_of_copies(table, name):
    few, many, other = (
        table(f"env.id={name} env.max_episode_steps=15 {SAMPLE} {settings}")
        for settings in ("env.num_envs=3", "env.num_envs=64", "seed=1")
    )
    pd.testing.assert_frame_equal(few, many, check_exact=True)
    assert not few.equals(other) and list(few.episode.unique()) == list(range(20))
    assert list(few.t) == list(few.groupby("episode").cumcount())
    assert list(few.terminated | few.truncated) == list(few.episode != few.episode.shift(-1))


def test_a_rollout_is_a_stretch_of_the_stream():
    problem, detail = GymProblem("CartPole-v1"), Detail(gammas=(0.9,))
    whole, part = (problem.rollout(problem.policy(Uniform()), np.arange(first, 90), 5, detail) for first in (0, 60))
    np.testing.assert_array_equal(whole.returns[0.9][60:], part.returns[0.9])
    np.testing.assert_allclose(part.returns[0.9], (1 - 0.9**part.lengths) / 0.1)


def test_native_copies_agree_with_separate_ones(table):
    settings = "env.id=CartPole-v1 task=evaluate task.epsilon=null task.episode_limit=3000"
    native, separate = (table(f"{settings} env.native={flag}").loc["total_reward"] for flag in ("true", "false"))
    assert native.n == 3000 and native.value == pytest.approx(separate.value, abs=1.2)  # 4 standard errors


def test_uniform_takes_each_valid_action_equally_often(table):
    steps, taxi = table("env.id=Taxi-v4 task=sample task.episodes=30"), gym.make("Taxi-v4").unwrapped
    masks = np.array([taxi.action_mask(state) for state in steps.observation])
    assert masks[np.arange(len(steps)), steps.action].all()
    expected = (masks / masks.sum(axis=1, keepdims=True)).sum(axis=0)
    assert np.all(np.abs(np.bincount(steps.action) - expected) < 4 * np.sqrt(expected))


def test_nested_spaces_get_a_column_for_each_number(module, table):
    module("""
        from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple

        class Nested(gym.Env):
            observation_space = Dict(grid=Box(0, 9, (2, 2), int), pair=Tuple([Discrete(9), Text(5, charset="=1")]))
            action_space = Dict(move=MultiDiscrete([2, 3], start=[5, 0]), push=Box(-1, 1, (1,)))
            reward_range = (5, 6)

            def reset(self, seed=None, options=None):
                super().reset(seed=seed)
                return {"grid": np.array([[1, 2], [3, 4]]), "pair": (7, "=1")}, {}

            def step(self, action):
                assert action in self.action_space
                return {"grid": np.zeros((2, 2), int), "pair": (8, "1")}, action["move"][0], True, False, {}

        gym.register("Mine-v0", Nested, max_episode_steps=1)

        def one(observation):
            return {"move": [5, observation["grid"][0, 1].item()], "push": [0.5]}
    """)
    steps = table(f"env.id=mine:Mine-v0 {SAMPLE}")
    first = steps.iloc[0]
    assert (first.observation_grid_1_0, first.observation_pair_0, first.observation_pair_1) == (3, 7, "'=1")
    assert first.next_observation_pair_0 == 8 and set(steps.action_move_0) == {5, 6}
    assert list(steps.reward) == list(steps.action_move_0) and steps.action_push_0.nunique() == 20
    assert set(table(f"env.id=mine:Mine-v0 {SAMPLE} policy=python policy.target=mine.one").action_move_1) == {2}
    assert table("env.id=mine:Mine-v0 task=evaluate task.epsilon=0.1").loc["total_reward"].guarantee == "anytime"


def test_wrappers_apply_in_order_and_declared_bounds_are_enforced(module, table, cli):
    module("def triple(env):\n    return gym.wrappers.TransformReward(env, lambda reward: 3 * reward)")
    clip = "{target:ClipReward,kwargs:{max_reward:2}}"
    assert set(table(f"env.id=CartPole-v1 {SAMPLE} env.wrappers=[mine.triple,{clip}]").reward) == {2}
    assert set(table(f"env.id=CartPole-v1 {SAMPLE} env.wrappers=[{clip},mine.triple]").reward) == {3}
    settings = "env.id=CartPole-v1 env.wrappers=[mine.triple] task=evaluate task.episode_limit=200"
    assert table(settings).loc["total_reward"].guarantee == "asymptotic"
    assert table(f"{settings} env.reward_bounds=[0,3]").loc["total_reward"].guarantee == "anytime"
    outcome = cli(f"env=gym plot=false {settings} env.reward_bounds=[0,0.01]")
    assert outcome.code == 1 and "outside the bounds" in outcome.err


def test_a_normalising_wrapper_does_not_learn(table):
    settings = f"env.id=CartPole-v1 {SAMPLE} env.wrappers=[NormalizeObservation]"
    pd.testing.assert_frame_equal(table(f"{settings} env.num_envs=1"), table(settings), check_exact=True)


def test_an_episode_that_never_ends_keeps_those_before_it(module, cli, workdir):
    module("""
        class Trap(gym.Wrapper):
            def step(self, action):
                hand, reward, terminated, *rest = self.env.step(0)
                return hand, reward, hand[0] != 21, *rest
    """)
    outcome = cli("env=gym env.id=Blackjack-v1 env.wrappers=[mine.Trap] env.step_limit=300 task=sample out=run")
    assert outcome.code == 1 and "has not ended after 300 steps" in outcome.err and "Traceback" not in outcome.err
    endless = int(outcome.err.split("episode ")[1].split()[0])
    assert pd.read_csv(workdir / "run/trajectories.csv").episode.nunique() == endless > 0


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("", "needs env.id"),
        ("env.id=Cartpole-v1", "did you mean CartPole-v1?"),
        ("env.id=Taxi-v3", "Taxi-v4"),
        ("env.id=absent:Thing-v0", "no module 'absent'"),
        ("env.id=CartPole-v1 env.kwargs.gravty=3", "gravty"),
        ("env.id=CartPole-v1 env.wrappers=[ClipRewad]", "did you mean ClipReward?"),
        ("env.id=CartPole-v1 env.wrappers=[TimeLimit]", "max_episode_steps"),
        ("env.id=CartPole-v1 env.wrappers=[ClipAction]", "cannot wrap"),
        ("env.id=CartPole-v1 env.reward_bounds=[1,0]", "env.reward_bounds"),
        ("env.id=CartPole-v1 env.num_envs=1e12", "memory"),
        ("env.id=Taxi-v4 env.native=true", "vector_entry_point"),
    ],
)
def test_bad_settings_get_one_line(cli, settings, words):
    outcome = cli(f"env=gym task=evaluate {settings}")
    assert outcome.code == 2 and words in " ".join(outcome.err.split()) and "Traceback" not in outcome.err


def test_an_environment_that_draws_from_the_global_generator_is_still_reproducible(module, table):
    module("def noisy(env):\n    return gym.wrappers.TransformReward(env, lambda reward: np.random.rand())")
    few, many = (table(f"env.id=CartPole-v1 env.wrappers=[mine.noisy] {SAMPLE} env.num_envs={n}") for n in (2, 9))
    pd.testing.assert_frame_equal(few, many, check_exact=True)
    assert few.reward.is_unique


def test_short_episodes_earn_a_higher_default_limit():
    short, long = (GymProblem(name, max_episode_steps=10**6) for name in ("FrozenLake-v1", "CliffWalking-v1"))
    assert (short.episode_limit, long.episode_limit) == (100_000, 1000)


@pytest.mark.filterwarnings("error:.*Overriding environment")
def test_a_module_that_registers_an_environment_can_serve_one_run_after_another(module, table):
    module("gym.register('Again-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\ndef left(observation): return 0")
    settings = f"env.id=mine:Again-v0 {SAMPLE} policy=python policy.target=mine.left"
    assert table(settings).equals(table(settings))


OWN_GENERATOR = """
    class Draw(gym.Env):
        observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

        def __init__(self, seed):
            self.rng = np.random.default_rng(seed)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, self.rng.random(), True, False, {}

    gym.register("Draw-v0", Draw)
"""


@pytest.mark.parametrize("seed", ["0", "null"])
def test_an_environment_with_a_generator_of_its_own_never_repeats_an_episode(module, cli, workdir, seed):
    module(OWN_GENERATOR)
    outcome = cli(f"env=gym env.id=mine:Draw-v0 env.kwargs.seed={seed} task=sample task.episodes=64 plot=false out=run")
    assert pd.read_csv(workdir / "run/trajectories.csv").reward.nunique() == 64
    assert "does not replay an episode" in " ".join((outcome.out + outcome.err).split())
