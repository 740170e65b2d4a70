import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from hypothesis import given
from hypothesis import strategies as st

from rlbench.evaluation.env_bounds import EnvBounds, env_bounds

ranges = st.tuples(st.integers(-5, 5), st.integers(0, 4)).map(lambda pair: (pair[0], sum(pair)))


@given(ranges, ranges, st.integers(1, 6), st.sampled_from([0, 0.5, 0.99, 1]))
def test_return_bounds_are_the_extremes_over_all_episodes(running, final, longest, gamma):
    bounds = EnvBounds(running, final, longest)
    returns = [
        sum(reward * gamma**t for t, reward in enumerate([*[step] * (length - 1), last]))
        for length, step, last in itertools.product(range(1, longest + 1), running, (*running, *final))
    ]
    slack = 0.5 * math.isclose(min(returns), max(returns))
    assert bounds.return_bounds(gamma) == pytest.approx((min(returns) - slack, max(returns) + slack))


@pytest.mark.parametrize(
    ("name", "settings", "total"),
    [
        ("FrozenLake-v1", {}, (0, 1)),
        ("FrozenLake-v1", {"reward_schedule": (5, -2, -1)}, (-101, 5)),
        ("CliffWalking-v1", {"max_episode_steps": 30}, (-3000, -1)),
        ("Taxi-v4", {}, (-2000, 20)),
        ("Blackjack-v1", {"natural": True, "sab": False}, (-1, 1.5)),
        ("CartPole-v1", {}, (1, 500)),
        ("CartPole-v1", {"sutton_barto_reward": True}, (-1, 0)),
        ("Acrobot-v1", {"max_episode_steps": 50}, (-50, 0)),
        ("MountainCar-v0", {}, (-200, -1)),
        ("Pendulum-v1", {}, (-3254.72088, 0)),
    ],
)
def test_known_environments_stay_within_their_bounds(name, settings, total):
    env = gym.make(name, **settings)
    bounds = env_bounds(env)
    assert bounds.return_bounds(1) == pytest.approx(total)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(1000):
        _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        low, high = bounds.final if terminated else bounds.running
        assert low <= reward <= high
        if terminated or truncated:
            env.reset()


def test_rewards_are_unbounded_once_anything_may_have_changed_them():
    class Generous(CartPoleEnv):
        pass

    def cart_pole():
        return gym.make("CartPole-v1")

    scaled = gym.wrappers.TransformReward(cart_pole(), lambda reward: 9 * reward)
    assert env_bounds(scaled) == EnvBounds(longest=500)
    assert env_bounds(Generous()) == EnvBounds()
    assert env_bounds(gym.wrappers.ClipReward(scaled, -2, 3)).reward_bounds == (-2, 3)
    assert env_bounds(gym.wrappers.TransformObservation(cart_pole(), np.abs, None)).reward_bounds == (1, 1)
    scaled.reward_range = (0, 9)
    assert env_bounds(gym.vector.SyncVectorEnv([lambda: scaled, cart_pole])).return_bounds(1) == (0, 4500)


def test_without_a_time_limit_only_discounting_bounds_the_return():
    bounds = env_bounds(gym.make("CliffWalking-v1"))
    assert bounds.return_bounds(1) == (-math.inf, -1)
    assert bounds.return_bounds(0.9) == pytest.approx((-1000, -1))
