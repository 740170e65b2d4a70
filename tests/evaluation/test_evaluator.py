import json
import math
import tracemalloc

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rlbench.core.errors import RunError
from rlbench.evaluation import (
    Evaluator,
    create_custom_property,
    create_eval_envs,
    create_predefined_property,
    jsons_to_df,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*no finite bounds", "ignore:.*fork")


class Countdown(gym.Env):
    """Observes (t, length) in one reused array, and pays t + 1 at step t. An episode of length 4 is truncated."""

    observation_space = gym.spaces.Box(0, 99, (2,), np.int64)
    action_space = gym.spaces.Discrete(100)

    def __init__(self, lengths=(1, 2, 3, 4)):
        self.lengths, self.seen, self.info, self.resets = lengths, np.zeros(2, np.int64), {"deep": {}}, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.seen[:] = 0, self.np_random.choice(self.lengths)
        return self.seen, {"opening": True}

    def step(self, action):
        self.seen[0] += 1
        t, length = map(int, self.seen)
        self.info["deep"]["t"] = t
        info = self.info | ({"odd": t} if t % 2 else {})
        return self.seen, float(t), t == length != 4, t == length == 4, info


def vector(kind, n=3):
    makers = [Countdown] * n
    if kind == "single":
        env = Countdown()
    elif kind == "threads":
        return [vector("sync", 2), vector("wrapped NextStep", 3), vector("single")]
    elif kind == "sync":
        env = SyncVectorEnv(makers, copy=False)
    elif kind.startswith("wrapped"):  # stepped as a vector environment, not copy by copy
        makers = [lambda: gym.wrappers.TransformObservation(Countdown(), np.copy, None)] * n
        env = gym.vector.VectorWrapper(SyncVectorEnv(makers, copy=False, autoreset_mode=AutoresetMode(kind.split()[1])))
    elif kind == "async":
        env = AsyncVectorEnv(makers, shared_memory=False)
    else:
        vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
        makers = [lambda: gym.wrappers.TransformObservation(Countdown(), np.copy, None)] * n
        env = vec_env.DummyVecEnv(makers)
        env.seed(0)
        return vec_env.VecCheckNan(env) if kind == "sb3 wrapped" else env
    env.reset(seed=0)
    return env


KINDS = ["single", "sync", "async", "threads", "sb3", "sb3 wrapped"] + [f"wrapped {m.value}" for m in AutoresetMode]


def evaluate(env, properties, policy, log_dir=None, options=None, **settings):
    evaluator = Evaluator(env, log_dir, **options or {})
    evaluator.register_properties(properties)
    evaluator.eval(predict_fn=policy, **settings)
    return evaluator


def recorder(into):
    return create_custom_property("seen", lambda _, steps: into.append(steps) or 0.0, epsilon=None, bounds=(0, 1))


def fixed(key, **settings):
    return create_predefined_property(key, epsilon=None, **settings)


def zeros(observations):
    return np.zeros(len(observations), int)


def lean(observations):
    return observations[:, 2] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_environment_gives_true_trajectories_and_fresh_recurrent_state(kind):
    def counter(observations, hidden, starts):
        hidden = np.zeros((1, len(starts), 2), int) if hidden is None else hidden[0]
        return hidden[0, :, 0] + 50 * starts, (hidden + 1,)

    env = vector(kind)
    for _ in range(3):  # an evaluation must not inherit anything from the one before
        episodes, total = [], fixed("return", gamma=0.5)
        evaluate(env, [recorder(episodes), total], counter, episode_limit=37)

        assert len(episodes) == total.num_episodes == 37
        for steps in episodes:
            length = steps[0].obs[1]
            assert [tuple(step.state) for step in steps] == [(t, length) for t in range(length)]
            assert [tuple(step.next_observation) for step in steps] == [(t + 1, length) for t in range(length)]
            assert [step.action for step in steps] == [50, *range(1, length)]
            assert [step[2] for step in steps] == list(range(1, length + 1))
            assert [step[3:5] for step in steps] == [(False, False)] * (length - 1) + [(length != 4, length == 4)]
            assert [step.info["deep"] for step in steps] == [{"t": t + 1} for t in range(length)]
            assert ["odd" in step.info for step in steps] == [t % 2 == 0 for t in range(length)]
            assert not any("opening" in step.info for step in steps)
        assert total.mean == pytest.approx(np.mean([total.check(steps) for steps in episodes]))


def test_a_trajectory_reads_like_a_list():
    episodes = []
    evaluate(Countdown([3]), [recorder(episodes)], zeros, episode_limit=1)
    (steps,) = episodes
    assert [step.reward for step in (steps[-1], steps[0], *steps[:-1], *reversed(steps))] == [3, 1, 1, 2, 3, 2, 1]
    with pytest.raises(IndexError):
        steps[3]


@pytest.mark.parametrize("wrap", [lambda env: env, gym.vector.VectorWrapper])
def test_long_episodes_are_not_crowded_out_by_short_ones(wrap):
    env, means = SyncVectorEnv([lambda: Countdown([1, 50])] * 64), []
    env.reset(seed=0)
    for _ in range(6):
        evaluate(wrap(env), [length := fixed("episode_length")], zeros, episode_limit=100)
        means.append((length.mean - 1) / 49)
    assert np.mean(means) == pytest.approx(0.5, abs=0.07)  # the first 100 to finish would give 0.33


def test_each_copy_is_cut_off_at_its_own_time_limit():
    limits, episodes = [7, 5, 9, 50], []
    env = SyncVectorEnv([lambda h=h: gym.wrappers.TimeLimit(Countdown([3, 5, 6, 20]), h) for h in limits])
    env.reset(seed=0)
    evaluate(env, [recorder(episodes)], lambda observations: np.array(limits), episode_limit=200)
    for steps in episodes:
        length, limit = steps[0].obs[1], steps[0].action
        assert len(steps) == min(length, limit) and steps[-1][3:5] == (length <= limit, length >= limit)


@pytest.mark.parametrize("limit", [1, 10, 120])
def test_no_episode_starts_beyond_the_limit(limit):
    env = SyncVectorEnv([Countdown] * 16)
    assert evaluate(env, [fixed("truncation")], zeros, episode_limit=limit).total_episodes == limit
    assert sum(copy.resets for copy in env.envs) == limit


def first_observations(threads, copies, seed, vecenv_cls=SyncVectorEnv):
    envs, episodes = create_eval_envs(threads, copies, seed, "CartPole-v1", vecenv_cls=vecenv_cls), []
    evaluate(envs, [recorder(episodes)], zeros, episode_limit=40)
    for env in envs:
        env.close()
    return [(*steps[0].obs, len(steps)) for steps in episodes]


def test_built_environments_give_the_same_episodes_however_they_are_arranged():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    expected = first_observations(1, 8, 0)
    assert len(set(expected)) == 40
    assert first_observations(1, 64, 0) == first_observations(3, 2, 0) == expected
    assert first_observations(1, 2, 0, AsyncVectorEnv) == first_observations(1, 3, 0, vec_env.DummyVecEnv) == expected
    assert first_observations(1, 2, 0, lambda makers: vec_env.SubprocVecEnv(makers, "fork")) == expected
    assert not set(first_observations(1, 8, 1)) & set(expected)


def test_each_eval_plays_new_episodes_from_fresh_statistics():
    envs = create_eval_envs(1, 4, 0, "CartPole-v1", vecenv_cls=SyncVectorEnv)
    evaluator = evaluate(envs, [length := fixed("episode_length")], lean, episode_limit=50)
    first = length.mean
    evaluator.eval(predict_fn=lean, episode_limit=50)
    assert length.num_episodes == 50 and length.mean != first


def test_policies_may_take_and_return_less():
    class Agent:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return np.full(len(observation), int(deterministic) + 0 * episode_start), state

    cases = [
        ({"agent": Agent(), "deterministic": True}, 1),
        ({"predict_fn": lambda obs, deterministic=False: [7 + deterministic] * len(obs)}, 7),
        ({"predict_fn": lambda obs, scale: (np.full((len(obs), 1), 2.0 * scale), None), "scale": 2}, 4),
        ({"predict_fn": lambda *arguments, **_: (np.full(2, len(arguments)), None)}, 3),
        ({"predict_fn": lambda obs, h, starts: (h, h), "reset_hidden_states": np.full(2, 9)}, 9),
    ]
    for settings, action in cases:
        evaluator, episodes = Evaluator(vector("sync", 2), None), []
        evaluator.register_property(recorder(episodes))
        evaluator.eval(episode_limit=6, **settings)
        assert {step.action for steps in episodes for step in steps} == {action}


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"predict_fn": zeros}, ValueError, "nothing would end"),
        ({"episode_limit": 5}, TypeError, "predict"),
        ({"predict_fn": zeros, "time_limit": 0}, ValueError, "time_limit"),
        ({"predict_fn": zeros, "episode_limit": 5, "num_threads": 2}, ValueError, "num_threads"),
        ({"predict_fn": zeros, "episode_limit": 5, "num_episodes_per_policy_run": 0}, ValueError, "per_policy_run"),
        ({"predict_fn": zeros, "episode_limit": 5, "episode_limt": 9}, ValueError, "episode_limt"),
        ({"predict_fn": lambda obs: 0, "episode_limit": 5}, ValueError, r"shape \(3,\)"),
        ({"predict_fn": lambda obs: [0.5] * 3, "episode_limit": 5}, ValueError, "whole numbers"),
    ],
)
def test_bad_settings_are_named(settings, error, words):
    evaluator = Evaluator(vector("sync"), None)
    evaluator.register_property(fixed("truncation"))
    with pytest.raises(error, match=words):
        evaluator.eval(**settings)


@pytest.mark.parametrize("kind", ["sync", "threads"])
def test_a_policy_that_raises_leaves_the_results_so_far(kind, tmp_path):
    calls = iter(range(200))

    def tiring(observations):
        return zeros(observations) + 0 * (1 // (199 - next(calls, 199)))

    with pytest.raises(ZeroDivisionError):
        evaluate(vector(kind), [length := fixed("episode_length")], tiring, tmp_path, episode_limit=10_000)
    (row,) = jsons_to_df(tmp_path).to_dict("records")
    assert row["total_episodes"] == length.num_episodes > 50 and row["stop_reason"] == "failed"


def test_an_episode_that_never_ends_is_stopped_by_the_step_limit_or_by_the_clock():
    env, length = gym.make("CliffWalking-v1"), fixed("truncation")
    with pytest.raises(RunError, match="episode 0 has not ended after 500 steps"):
        evaluate(env, [length], zeros, options={"step_limit": 500}, episode_limit=10)
    evaluate(env, [length], zeros, options={"step_limit": 10**12}, time_limit=1e-4)
    assert length.stop_reason == "time_limit" and length.num_episodes == 0
    assert evaluate(Countdown([50]), [length], zeros, options={"step_limit": 50}, episode_limit=3).total_episodes == 3


def test_a_bad_sample_names_the_seed_that_replays_it():
    envs = create_eval_envs(1, 4, 0, "CartPole-v1", vecenv_cls=SyncVectorEnv)
    far_left = create_custom_property("odd", lambda _, t: math.nan if t[0].obs[0] < -0.049 else 0, bounds=(0, 1))
    with pytest.raises(ValueError, match=r"odd: episode \d+ \(seed \d+\)") as raised:
        evaluate(envs, [far_left], zeros, episode_limit=2000, stop_on_convergence=False)
    seed = int(str(raised.value).split("seed ")[1].split(")")[0])
    assert gym.make("CartPole-v1").reset(seed=seed)[0][0] < -0.049


@pytest.mark.parametrize("native", [False, True])
def test_a_baseline_meets_the_same_luck_where_episodes_can_be_seeded(native):
    env = gym.make_vec("CartPole-v1", 4, "vector_entry_point" if native else "sync")
    evaluator = Evaluator(env, None, seed=0)
    evaluator.register_property(fixed("episode_length"))
    own, baseline, difference = evaluator.eval(predict_fn=lean, baseline=lean, episode_limit=230)
    assert difference.name == "episode_length/difference" and difference.num_episodes == 230
    assert difference.mean == pytest.approx(own.mean - baseline.mean) and own.variance > 10
    assert (difference.variance == 0) != native


def test_logs_are_strict_json_and_join_into_a_table(tmp_path):
    def run():
        properties = [create_predefined_property("truncation", epsilon=0.06), fixed("return", name="=a/b")]
        saving = {"save_every_n_episodes": 100, "save_full_results": True, "save_full_trajectory": True}
        return evaluate(vector("sync"), properties, zeros, tmp_path, extra_log_info={"lr": np.float32(1)}, **saving)

    run()
    evaluator = run()
    n, folder = evaluator.total_episodes, evaluator.log_dir
    assert folder == tmp_path / "eval_1"

    def read(path):
        return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]

    trajectories = read(folder / "trajectories.jsonl")
    samples = read(next(folder.glob("truncation_*")) / "full_results.jsonl")
    assert [float(steps[-1][4]) for steps in trajectories] == samples and len(samples) == n
    assert read(folder / "resources.jsonl")[-1]["total_episodes"] == n

    table = jsons_to_df(tmp_path)
    assert list(table["name"]) == ["truncation", "=a/b"] and set(table["run"]) == {"eval_1"}
    assert table.loc[0, ["mean", "converged@", "epsilon"]].tolist() == [pytest.approx(np.mean(samples)), n, 0.06]
    assert table.loc[1, "bounds"] == [None, None] and table.loc[1, "gamma"] == 0.99
    assert len(read(tmp_path / "results.jsonl")) == 2
    assert len(jsons_to_df(tmp_path, only_latest=False, save=False)) == 4
    series = jsons_to_df(folder, tmp_path / "all.csv", include_timeseries=True)
    assert list(series["total_episodes"][:2]) == [100, 200]
    assert pd.read_csv(tmp_path / "all.csv")["name"].iloc[-1] == "'=a/b"
    with pytest.raises(ValueError, match="holds no evaluation logs"):
        jsons_to_df(tmp_path / "elsewhere")


def test_trained_normalisation_is_frozen_for_the_run():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    env = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: gym.make("CartPole-v1")]), norm_reward=False)
    env.obs_rms.count = 5000
    evaluate(env, [total := fixed("total_reward")], zeros, episode_limit=5)
    assert env.obs_rms.count == 5000 and env.training and total.bounds == (1, 500)


def test_the_half_cheetah_example_runs_given_true_bounds(workdir):
    pytest.importorskip("mujoco")
    monitor = pytest.importorskip("stable_baselines3.common.monitor")
    wrappers = [gym.wrappers.NormalizeObservation, monitor.Monitor]
    envs = create_eval_envs(1, 2, 42, "HalfCheetah-v5", wrappers, AsyncVectorEnv, max_episode_steps=20)
    settings = {"epsilon": 0.025, "relative_error": True, "bounds": (-864, 864), "sound": True, "gamma": 0.97}
    total = create_predefined_property("return", name="returnGamma0.97", **settings)
    crash = create_custom_property("crash", lambda _, t: float(t[-1].reward == -100), binomial=True, sound=False)

    def still(observations, hidden, starts, deterministic):
        return np.zeros((len(observations), 6)), hidden

    with pytest.warns(UserWarning, match="keeps learning") as caught:
        evaluate(envs, [total, crash], still, workdir, episode_limit=20, time_limit=60, deterministic=True)
    envs[0].close()
    assert __file__ in [warning.filename for warning in caught]
    assert set(jsons_to_df(workdir).guarantee) == {"approximate"}  # its episodes are not independent
    assert total.num_episodes == 20 and abs(total.mean) < 5 and crash.mean == 0


@pytest.mark.parametrize("action", [-1, 100])
def test_an_action_outside_the_space_is_refused_where_the_environment_would_take_it(action):
    with pytest.raises(ValueError, match=rf"action {action}, which is not in Discrete\(100\)"):
        evaluate(vector("sync"), [fixed("total_reward")], lambda _: [0, action, 99], episode_limit=5)


def test_one_environment_in_every_slot_is_refused():
    env = Countdown()
    with pytest.raises(ValueError, match="one and the same"):
        Evaluator(SyncVectorEnv([lambda: env] * 2), None)


def test_a_seed_given_to_a_dummy_vec_env_fixes_the_episodes():
    def lengths():
        evaluate(vector("sb3"), [recorder(seen := [])], zeros, episode_limit=30)
        return list(map(len, seen))

    assert lengths() == lengths()


class Coins(gym.vector.VectorEnv):
    """One-step episodes by the thousand."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    num_envs, single_observation_space, single_action_space = 2000, gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=0)
        self.done = np.zeros(self.num_envs, bool)
        return np.zeros(self.num_envs, int), {}

    def step(self, actions):
        self.done = ~self.done
        return actions, self.np_random.random(self.num_envs), self.done, self.done & False, {}


def test_memory_is_flat_from_a_hundred_thousand_episodes_to_a_million():
    def peak(episodes):
        tracemalloc.start()
        evaluate(Coins(), [total := fixed("total_reward", bounds=(0, 1))], zeros, episode_limit=episodes)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert total.mean == pytest.approx(0.5, abs=0.005)
        return most

    assert peak(10**6) < peak(10**5) + 2**21  # a float for each further episode would be 7 MB


def test_cleared_properties_are_not_evaluated():
    evaluator = Evaluator(Countdown(), None)
    evaluator.register_property(fixed("return"))
    evaluator.clear_properties()
    evaluator.register_property(length := fixed("episode_length"))

    assert evaluator.eval(predict_fn=zeros, episode_limit=10) == [length]
