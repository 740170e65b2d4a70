import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from rlbench.gym.normalisation import saw_raw_observations

sb3 = pytest.importorskip("stable_baselines3")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

ON_POLICY, OFF_POLICY = {"n_steps": 32, "batch_size": 32, "n_epochs": 2}, {"learning_starts": 10**6, "buffer_size": 500}


def train(algorithm, name, normalised, steps=64, **settings):
    env = vec_env.DummyVecEnv([lambda: gym.make(name)])
    env = vec_env.VecNormalize(env) if normalised else env
    model = algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [16]}, **settings).learn(steps)
    model.save("model.zip")
    if normalised:
        env.save("statistics.pkl")
    return model, env.normalize_obs if normalised else lambda observations: observations


def observations(steps):
    return steps.filter(regex="^observation").to_numpy(np.float32)


@pytest.mark.parametrize("normalised", [False, True])
def test_a_trained_agent_acts_from_the_command_line_as_it_does_in_python(table, cli, normalised):
    model, normalise = train(sb3.PPO, "CartPole-v1", normalised, **ON_POLICY)
    agent = "env.id=CartPole-v1 env.max_episode_steps=40 policy=sb3 policy.path=model.zip"
    if normalised:
        outcome = cli(f"env=gym {agent} task=evaluate")
        assert outcome.code == 2 and "policy.vecnormalize" in outcome.err
        agent += " policy.algo=PPO policy.vecnormalize=statistics.pkl"
    steps = table(f"{agent} task=sample task.episodes=50")
    assert list(steps.action) == list(model.predict(normalise(observations(steps)), deterministic=True)[0])
    row = table(f"{agent} task=evaluate task.episode_limit=50").loc["total_reward"]
    assert row.value == pytest.approx(len(steps) / 50) and row.guarantee == "anytime"


@pytest.mark.parametrize(
    ("algorithm", "name", "settings"),
    [
        ("A2C", "CartPole-v1", {}),
        ("DQN", "CartPole-v1", OFF_POLICY | {"exploration_final_eps": 0.4}),
        ("PPO", "Pendulum-v1", ON_POLICY),
        ("SAC", "Pendulum-v1", OFF_POLICY),
        ("TD3", "Pendulum-v1", OFF_POLICY),
    ],
)
def test_sampled_actions_follow_the_model_whatever_the_number_of_copies(table, algorithm, name, settings):
    model, _ = train(getattr(sb3, algorithm), name, False, **settings)
    agent = f"env.id={name} env.max_episode_steps=8 policy=sb3 policy.path=model.zip policy.deterministic=false"
    few, many = (table(f"{agent} task=sample task.episodes=90 env.num_envs={n}") for n in (7, 64))
    pd.testing.assert_frame_equal(few, many, check_exact=True)

    seen = observations(few)
    best = model.predict(seen, deterministic=True)[0].ravel()
    ours = np.abs(few.filter(regex="^action").to_numpy().ravel() - best)
    theirs = np.abs([model.predict(observation)[0].item() for observation in seen] - best)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=4 * theirs.std() * (2 / len(seen)) ** 0.5 + 1e-6)


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize(("name", "steps"), [("CartPole-v1", 100), ("Pendulum-v1", 150), ("Pendulum-v1", 200)])
def test_off_policy_models_are_told_apart_though_all_keep_an_original_observation(workdir, name, steps, normalised):
    model, _ = train(sb3.DQN if name == "CartPole-v1" else sb3.TD3, name, normalised, steps, **OFF_POLICY)
    assert model._last_original_obs is not None
    assert saw_raw_observations(model, gym.make(name)) != normalised


def test_files_that_do_not_fit_get_one_line(cli, workdir):
    train(sb3.PPO, "CartPole-v1", False, **ON_POLICY)
    (workdir / "notes.txt").write_text("not a model")
    for settings, words in [
        ("env.id=Acrobot-v1 policy.path=model.zip", "does not fit"),
        ("env.id=CartPole-v1 policy.path=notes.txt", "not a file that"),
        ("env.id=CartPole-v1 policy.path=model.zip policy.algo=dqn", "saved by ppo"),
        ("env.id=CartPole-v1 policy.path=model.zip policy.algo=pop", "did you mean ppo?"),
        ("env.id=CartPole-v1 policy.path=model.zip policy.vecnormalize=notes.txt", "VecNormalize.save"),
    ]:
        outcome = cli(f"env=gym task=evaluate policy=sb3 {settings}")
        assert outcome.code == 2 and words in " ".join(outcome.err.split())
