"""Values that were computed independently of this package."""

import json
from pathlib import Path

import numpy as np
import pytest

from rlbench import counterfactual as cf

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
LEVELS = np.array([[0.0], [1.0]])


def cases(*kinds):
    found = [pytest.param(c["inputs"], c["expected"], id=c["id"]) for c in REFERENCE["cases"] if c["kind"] in kinds]
    assert found
    return pytest.mark.parametrize(("given", "expected"), found)


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def dataset(given):
    data = REFERENCE["datasets"][given["dataset"]]
    keys = ("z", "states", "actions", "rewards")
    return data, [data[key] for key in keys], [np.array(data["new"][key]) for key in keys]


class Policy:
    def __init__(self, type, c=None, p=None):
        self.type, self.c, self.p = type, c, p
        truth = cf.TrueDynamics(cf.SyntheticEnvironment(1), LEVELS)
        self.oracle = cf.SequentialPreprocessor.from_means(truth, 2, np.full(2, 0.5))

    def act(self, z, xt, xtm1=None, atm1=None, uat=None, is_return_probs=False):
        level = z[:, 0].astype(int)
        if self.type == "bernoulli":
            chance = np.array(self.p)[level]
            return np.column_stack([1 - chance, chance]) if is_return_probs else uat <= chance
        x = xt[:, 0] if self.type == "threshold" else self.oracle.preprocess_single_step(z, xt, xtm1, atm1).mean(axis=1)
        return (x > np.broadcast_to(self.c, 2)[level]).astype(float)


def linear_simulator(given):
    data, arrays, new = dataset(given)
    env = cf.SimulatedEnvironment(data["num_actions"], state_model_type="lm", reward_model_type="lm")
    env.fit(*arrays)
    return env, data, arrays, new


@cases("default_rules")
def test_default_rules(given, expected):
    z, x, a, delta = given["z"], given["x"], given["a"], given["z_coef"]
    noisy = cf.SyntheticEnvironment(1, delta, f_x0=lambda zs, ux0, z_coef: ux0, reward_noise=1)
    noisy.reset(z, x)

    close(cf.f_x0_default(z, given["ux0"], delta), expected["x0"], 1e-10)
    close(cf.f_xt_default(z, x, a, given["ux"], delta), expected["x_next"], 1e-10)
    close(cf.f_rt_default(z, x, a, given["ur"], delta), expected["reward"], 1e-10)
    close(noisy.step(a, given["ux"], given["ur"])[1], expected["reward_with_unit_noise"], 1e-10)


@cases("rollout_given_noise")
def test_rollouts_with_given_noise(given, expected):
    def noise():
        draws = {name: iter(given[name]) for name in ("ux", "ua", "ur")}
        return {f"f_{name}": lambda *sizes, rows=rows: next(rows) for name, rows in draws.items()}

    env, policy = cf.SyntheticEnvironment(1, given["z_coef"]), Policy(**given["policy"])
    _, *factual = cf.sample_trajectory(env, given["z"], 1, given["T"], policy, **noise())
    worlds = cf.sample_counterfactual_trajectories(env, given["z"], given["levels"], 1, given["T"], policy, **noise())

    for key, array in zip("XAR", factual, strict=True):
        close(array, expected[key], 1e-8)
        for world in expected["worlds"]:
            close(worlds[tuple(world["level"])][key], world[key], 1e-8)
    close(cf.unfairness(worlds), expected["unfairness"])


@cases("preprocess_lm")
def test_preprocessing_offline_and_online(given, expected):
    data, arrays, (z, x, a, r) = dataset(given)
    preprocessor = cf.SequentialPreprocessor(
        data["levels"], data["num_actions"], given["cross_folds"], given["mode"], "lm"
    )

    states, rewards = preprocessor.train_preprocessor(*arrays, folds=given["fold_of_individual"])
    new_states, new_rewards = preprocessor.preprocess_multiple_steps(z, x, a, r)

    close(preprocessor.level_probs, expected["level_probs"])
    close(states, expected["states_tilde"])
    close(rewards, expected["rewards_tilde"])
    close(new_states, expected["new_states_tilde"])
    close(new_rewards, expected["new_rewards_tilde"])
    close(preprocessor.preprocess_single_step(z, x[:, 0]), new_states[:, 0])
    for t in range(a.shape[1]):
        state, reward = preprocessor.preprocess_single_step(z, x[:, t + 1], x[:, t], a[:, t], r[:, t])
        close(state, new_states[:, t + 1])
        close(reward, new_rewards[:, t])


@cases("simulator_lm")
def test_the_simulators_means_and_residuals(given, expected):
    env, data, _, (z, x, a, _) = linear_simulator(given)
    zero = np.zeros_like(x[:, 0])

    close(env.reset(data["levels"], zero[: len(data["levels"])])[0], expected["initial_mean"])
    env.reset(z, x[:, 0] - env.reset(z, zero)[0])
    state, reward, *_ = env.step(a[:, 0], zero, zero[:, :1])

    close(state, expected["next_state_mean"])
    close(reward, expected["reward_mean"])
    close(np.cov(env.fitted.initial_residuals.T, ddof=0), np.squeeze(expected["initial_residual_cov"]))
    close(np.cov(env.fitted.residuals.T, ddof=0), expected["residual_cov"])


@cases("abduction_lm")
def test_abduction(given, expected):
    env, _, (z, x, a, r), _ = linear_simulator(given)

    worlds = cf.estimate_counterfactual_trajectories_from_data(env, z, x, a, Policy(**given["policy"]), rewards=r)

    close([world["X"][:5] for world in worlds.values()], expected["first5_states_by_level"])
    close([world["R"][:5] for world in worlds.values()], expected["first5_rewards_by_level"])
    close(cf.unfairness(worlds), expected["unfairness_T_decisions"])


@cases("fqi_lm")
def test_fqi(given, expected):
    data, arrays, _ = dataset(given)
    agent = cf.FQI(
        2, "lm", preprocessor=cf.AppendAttributes(data["levels"]), gamma=given["gamma"], is_q_monitored=False
    )
    first = np.array(data["states"])[:, 0]

    agent.train(*arrays, max_iter=given["iterations"])

    close(agent.q_values(np.hstack([first, data["z"]])), expected["q_at_initial_states"])
    assert agent.act(data["z"], first).tolist() == expected["greedy"]


@cases("fqe_lm")
def test_fqe_gives_the_value_at_the_first_state(given, expected):
    _, arrays, _ = dataset(given)
    evaluator = cf.FQE(2, Policy(**given["policy"]), "lm", gamma=given["gamma"], is_q_monitored=False)

    evaluator.fit(*arrays, max_iter=given["iterations"])

    close(evaluator.evaluate(*arrays[:3]).mean(), expected["value_initial"])
    close(evaluator.state_values(*arrays[:3]).mean(), expected["value_all_times"])


@cases("population_value", "population_monte_carlo")
def test_population_figures(given, expected):
    n, env = 40_000, cf.SyntheticEnvironment(1, given["z_coef"])
    arguments = env, LEVELS, 1, n, given["T"], Policy(**given["policy"])
    rewards = cf.sample_trajectory(env, np.tile(LEVELS, (500, 1)), 1, given["T"], arguments[-1])[3]
    spread = (rewards @ 0.9 ** np.arange(given["T"])).std()

    close(cf.evaluate_reward_through_simulation(*arguments), expected["value"], 4 * spread / n**0.5)
    close(
        cf.evaluate_fairness_through_simulation(*arguments),
        expected["unfairness"],
        0.005 * (expected["unfairness"] > 0),
    )
