import functools
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlbench.core.errors import ConfigError
from rlbench.evaluation import Evaluator, create_custom_property, create_eval_envs

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
EPISODES = 60
KINDS = [np.random.default_rng, np.random.RandomState, random.Random]


class Lottery(gym.Env):
    """Pays one uniform draw, so that no two independent episodes are alike."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, luck, make_rng=np.random.default_rng):
        self.luck, self.make_rng, self.rng, self.layout = luck, make_rng, make_rng(7), None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.luck == "reseeded" and seed is not None:
            self.rng = self.make_rng(seed)
        if self.layout is None:
            self.layout = self.rng.random()
        return 0, {}

    def step(self, action):
        source = {"global": np.random, "np_random": self.np_random}.get(self.luck, self.rng)
        return 0, source.random(), True, False, {}


LOTTERY = gym.envs.registration.EnvSpec("Lottery-v0", Lottery)


def prizes(env, **settings):
    seen = []
    evaluator = Evaluator(env, None, **settings)
    evaluator.register_property(
        create_custom_property("prize", lambda _, steps: seen.append(steps[0][2]) or 0, bounds=(0, 1), epsilon=None)
    )
    evaluator.eval(predict_fn=lambda observations: np.zeros(len(observations), int), episode_limit=EPISODES)
    return seen


def forked_by_baselines(makers):
    return pytest.importorskip("stable_baselines3.common.vec_env").SubprocVecEnv(makers, "fork")


@pytest.mark.parametrize("vector", [AsyncVectorEnv, forked_by_baselines])
@pytest.mark.parametrize("seed", [None, 0])
def test_forked_copies_do_not_share_the_global_generator(vector, seed):
    envs = [vector([functools.partial(Lottery, "global")] * 2) for _ in range(2)]

    seen = prizes(envs, seed=seed) + prizes(envs, seed=None if seed is None else seed + 1)

    for env in envs:
        env.close()
    assert len(set(seen)) == 2 * EPISODES


@pytest.mark.parametrize("make_rng", KINDS)
def test_copies_that_seed_a_generator_alike_are_refused_every_time(make_rng):
    env = SyncVectorEnv([functools.partial(Lottery, "own", make_rng)] * 2)

    for _ in range(2):
        with pytest.raises(ConfigError, match=r"Lottery\.rng starts alike"):
            prizes(env, seed=0)
    with pytest.raises(ConfigError, match=r"Lottery\.rng starts alike"):
        create_eval_envs(1, 2, 0, LOTTERY, luck="own", make_rng=make_rng)


@pytest.mark.parametrize("make_rng", KINDS)
@pytest.mark.parametrize("luck", ["np_random", "reseeded"])
def test_a_generator_that_only_draws_a_layout_or_that_reset_seeds_is_no_fault(luck, make_rng):
    (env,) = create_eval_envs(1, 3, 0, LOTTERY, vecenv_cls=SyncVectorEnv, luck=luck, make_rng=make_rng)

    assert len(set(prizes(env))) == EPISODES


def test_a_single_copy_and_copies_that_share_one_generator_are_independent():
    shared = np.random.default_rng(0)
    sharing = SyncVectorEnv([functools.partial(Lottery, "own", lambda _: shared)] * 3)

    assert len(set(prizes(Lottery("own")))) == len(set(prizes(sharing))) == EPISODES


def test_copies_that_were_reset_with_one_seed_play_different_episodes():
    env = SyncVectorEnv([functools.partial(Lottery, "np_random")] * 2)
    env.reset(seed=[0, 0])

    assert len(set(prizes(env))) == EPISODES


def test_the_search_for_twins_leaves_trained_statistics_alone():
    env = SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Lottery("np_random"))] * 2)
    for copy in env.envs:
        copy.return_rms.count = 1000

    prizes(env, seed=0)

    assert [copy.return_rms.count for copy in env.envs] == [1000, 1000]
