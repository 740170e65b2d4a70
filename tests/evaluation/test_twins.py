import functools
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlbench.evaluation import Evaluator, create_custom_property, create_eval_envs

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
EPISODES = 60
KINDS = [np.random.default_rng, np.random.RandomState, random.Random, lambda seed: torch.Generator().manual_seed(seed)]
MODULES_OWN = np.random.default_rng(0)


def draw(rng):
    return float(
        torch.rand((), generator=rng, dtype=torch.float64) if isinstance(rng, torch.Generator) else rng.random()
    )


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
            self.layout = draw(self.rng)
        return 0, {}

    def step(self, action):
        source = {"global": np.random, "module": MODULES_OWN, "np_random": self.np_random}.get(self.luck, self.rng)
        return 0, draw(source), True, False, {}


LOTTERY = gym.envs.registration.EnvSpec("Lottery-v0", Lottery)


def prizes(env, read=lambda step: step.reward, **settings):
    seen = []
    evaluator = Evaluator(env, None, **settings)
    evaluator.register_property(
        create_custom_property("prize", lambda _, steps: seen.append(read(steps[0])) or 0, bounds=(0, 1), epsilon=None)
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
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_copies_that_seed_a_generator_alike_play_different_episodes(vector, make_rng):
    envs = create_eval_envs(2, 2, 0, LOTTERY, vecenv_cls=vector, luck="own", make_rng=make_rng)

    assert len(set(prizes(envs))) == EPISODES


def test_forked_copies_do_not_share_a_generator_of_their_module():
    assert len(set(prizes(create_eval_envs(1, 3, 0, LOTTERY, luck="module")))) == EPISODES


@pytest.mark.parametrize("luck", ["np_random", "reseeded"])
def test_an_environment_that_follows_the_seed_of_reset_is_unaffected(luck):
    env = Lottery(luck)
    env.reset()  # which draws its layout
    alone = prizes(env, seed=0)

    for vector in (SyncVectorEnv, AsyncVectorEnv):
        assert prizes(create_eval_envs(1, 3, 0, LOTTERY, vecenv_cls=vector, luck=luck)) == alone


def test_a_layout_stays_the_same_in_every_copy_and_wrappers_see_no_other_episodes():
    env = SyncVectorEnv([lambda: gym.wrappers.RecordEpisodeStatistics(Lottery("own"))] * 3)

    assert len(set(prizes(env))) == EPISODES
    assert {copy.unwrapped.layout for copy in env.envs} == {np.random.default_rng(7).random()}
    assert sum(copy.episode_count for copy in env.envs) == EPISODES


def test_a_generator_that_all_copies_share_is_left_alone():
    shared = np.random.default_rng(0)

    seen = prizes(SyncVectorEnv([functools.partial(Lottery, "own", lambda _: shared)] * 3))

    assert seen == np.random.default_rng(0).random(3 + EPISODES)[3:].tolist()  # after three layouts


def test_threads_that_were_reset_with_one_seed_play_different_episodes():
    lanes = [gym.make_vec("CartPole-v1", 2, vectorization_mode=mode) for mode in ("sync", "vector_entry_point") * 2]
    for lane in lanes:
        lane.reset(seed=0)

    for pair in (lanes[::2], lanes[1::2]):
        assert len(set(prizes(pair, read=lambda step: step.obs[0]))) == EPISODES
