"""Laws of the environments, the regressions and the policies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbench import counterfactual as cf
from rlbench.core.errors import ConfigError, RunError
from rlbench.counterfactual.batch import deal

ENV, LEVELS = cf.SyntheticEnvironment(1), np.array([[0.0], [1.0]])
QUIET = {"is_q_monitored": False}


def attributes(n):
    return LEVELS.repeat(n // 2, axis=0)  # sorted by level, which unshuffled folds cannot take


def sample(n=400, seed=0, env=ENV, T=10):
    return cf.sample_trajectory(env, attributes(n), 1, T, cf.RandomAgent(), seed=seed)


def simulator(data, kind="auto", **settings):
    env = cf.SimulatedEnvironment(2, state_model_type=kind, reward_model_type=kind, **settings)
    env.fit(*data)
    return env


def mean_error(env, rule=cf.f_xt_default):
    """Squared error of the next state's mean against the truth, on new individuals."""
    z, x, a, _ = sample(1000, seed=9, env=cf.SyntheticEnvironment(1, f_xt=rule))
    predicted = env.fitted.dynamics.next_state(z[:, 0].astype(int), x[:, 3], a[:, 3])
    return np.mean((predicted - rule(z, x[:, 3], a[:, 3], np.zeros((1000, 1)), 1)) ** 2)


def sinusoid(zs, xtm1, atm1, uxt, z_coef):
    return 2 * np.sin(2 * xtm1) + zs + atm1[:, None] - 1 + uxt


@given(seed=st.integers(0, 99), delta=st.floats(0, 2), threshold=st.floats(-1, 1))
def test_an_individuals_own_world_is_their_plain_trajectory(seed, delta, threshold):
    env, zs, policy = cf.SyntheticEnvironment(1, delta, reward_noise=1), attributes(6), cf.ThresholdAgent(threshold)

    _, *plain = cf.sample_trajectory(env, zs, 1, 4, policy, seed=seed)
    worlds = cf.sample_counterfactual_trajectories(env, zs, LEVELS, 1, 4, policy, seed=seed)

    for key, array in zip("XAR", plain, strict=True):
        np.testing.assert_array_equal(np.concatenate([worlds[0,][key][:3], worlds[1,][key][3:]]), array)


@given(strata=st.lists(st.integers(0, 3), min_size=1, max_size=60), groups=st.integers(1, 6))
def test_folds_share_out_every_level(strata, groups):
    strata = np.array(strata)

    folds = deal(strata, groups, np.random.default_rng(0))

    assert all(np.ptp(np.bincount(folds[strata == level], minlength=groups)) <= 1 for level in set(strata))


def test_a_policy_is_called_once_a_step_with_the_applied_action_and_cannot_spoil_the_record():
    class Vandal:
        def __init__(self):
            self.seen = []

        def act(self, z, xt, xtm1=None, atm1=None, uat=None):
            self.seen.append(None if atm1 is None else atm1.tolist())
            chosen, xt[:] = z[:, 0].copy(), np.nan
            return chosen

    worlds = cf.sample_counterfactual_trajectories(ENV, LEVELS, LEVELS, 1, 3, Vandal())

    assert worlds[0,]["policy_z"].seen == worlds[1,]["policy_z"].seen == [None, [0, 1], [0, 1]]
    assert np.isfinite(worlds[0,]["X"]).all()
    assert cf.unfairness(worlds) == 1


def test_the_random_policy_takes_every_action_equally_and_is_fair():
    env = cf.SyntheticEnvironment(1, f_xt=sinusoid)

    worlds = cf.sample_counterfactual_trajectories(env, attributes(2000), LEVELS, 1, 5, cf.RandomAgent(4))

    np.testing.assert_allclose(np.bincount(worlds[0,]["A"].ravel()) / 10_000, 0.25, atol=0.02)
    assert cf.unfairness(worlds) == 0


@pytest.mark.parametrize(
    "f_ux",
    [
        cf.f_ux_default,
        lambda N, state_dim: 2 * cf.f_ux_default(N, state_dim),
        lambda N, state_dim, rng: rng.random((N, state_dim)),
        lambda N, state_dim: np.random.rand(N, state_dim),  # noqa: NPY002
    ],
)
def test_any_noise_function_follows_the_seed_and_leaves_the_global_generator_alone(f_ux):
    def states(seed):
        return cf.sample_trajectory(ENV, LEVELS, 1, 3, cf.RandomAgent(), f_ux=f_ux, seed=seed)[1].tolist()

    before = repr(np.random.get_state())  # noqa: NPY002

    assert states(5) == states(5) != states(6)
    assert repr(np.random.get_state()) == before  # noqa: NPY002


def test_the_attribute_is_independent_of_a_users_noise():
    seen = []

    def first(zs, ux0, z_coef):
        seen.append(np.corrcoef(zs[:, 0], ux0[:, 0])[0, 1])
        return ux0

    def uniform(N, state_dim):
        return np.random.rand(N, state_dim)  # noqa: NPY002

    env = cf.SyntheticEnvironment(1, f_x0=first)
    cf.evaluate_reward_through_simulation(env, LEVELS, 1, 5000, 1, cf.RandomAgent(), z_probs=[0.3, 0.7], f_ux=uniform)

    assert abs(seen[0]) < 0.06


@pytest.mark.parametrize("noise", ["residuals", "gaussian"])
@pytest.mark.parametrize("unit", [0.01, 1000])
def test_a_simulator_reproduces_mean_and_spread_in_any_unit(unit, noise):
    z, x, a, r = sample(3000)
    env = simulator((z, unit * x, a, unit * r), noise=noise)

    _, states, _, rewards = cf.sample_simulated_env_trajectory(env, z, 1, 10, cf.RandomAgent())

    for simulated, real in ((states / unit, x), (rewards / unit, r)):
        np.testing.assert_allclose(simulated.mean(axis=0), real.mean(axis=0), atol=0.15)
        np.testing.assert_allclose(simulated.std(axis=0), real.std(axis=0), rtol=0.1)


@pytest.mark.parametrize("kind", ["lm", "ridge", "auto", "nn"])
def test_fits_do_not_depend_on_units(kind):
    z, x, a, r = sample(60)

    def transformed(shift, unit):
        preprocessor = cf.SequentialPreprocessor(LEVELS, 2, 2, reg_model=kind, epochs=5, is_loss_monitored=False)
        states, rewards = preprocessor.train_preprocessor(z, shift + unit * x, a, unit * r)
        return np.append((states - shift) / unit, rewards / unit)

    np.testing.assert_allclose(transformed(120, 15), transformed(0, 1), atol=1e-4)
    np.testing.assert_allclose(transformed(0, 1e-6), transformed(0, 1), atol=1e-4)


def test_steps_draw_fresh_noise_even_with_a_repeated_seed():
    env, zs = simulator(sample(100)), attributes(500)

    def shocks(seed):
        env.reset(zs, seed=seed)
        for _ in range(2):
            before = env.xt
            yield env.step(np.zeros(500), seed=seed)[0] - env.fitted.dynamics.next_state(
                zs[:, 0].astype(int), before, np.zeros(500, int)
            )

    first, second = shocks(5)

    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.15
    assert np.array_equal(first, next(shocks(5)))
    assert not np.array_equal(first, next(shocks(6)))
    assert not np.array_equal(env.reset(zs)[0], env.reset(zs)[0])


def test_noise_that_is_passed_is_added_unscaled_and_then_clipped_on_request():
    z, x, a, r = data = sample(100)
    free, clipped = simulator(data), simulator(data, enforce_min_max=True)

    def stepped(env, size):
        env.reset(z, np.zeros((100, 1)))
        return env.step(a[:, 0], np.full((100, 1), size), np.full((100, 1), size))[:2]

    np.testing.assert_allclose(np.column_stack(stepped(free, 50)) - np.column_stack(stepped(free, 0)), 50)
    np.testing.assert_array_equal(np.column_stack(stepped(clipped, 50)), [[x.max(), r.max()]] * 100)


def test_the_automatic_model_is_close_to_the_truth_whether_or_not_that_is_quadratic():
    wavy = sample(500, env=cf.SyntheticEnvironment(1, f_xt=sinusoid))

    assert mean_error(simulator(sample(500))) < 0.005
    assert mean_error(simulator(wavy), sinusoid) < 0.03
    assert mean_error(simulator(wavy, "lm"), sinusoid) > 0.5


def test_networks_learn_follow_their_seed_and_honour_their_settings():
    data, settings = sample(300), {"epochs": 15, "learning_rate": 0.01, "is_loss_monitored": False}
    settings |= {"state_model_hidden_dims": [16, 8], "reward_model_hidden_dims": [4]}

    env, again, other = (simulator(data, "nn", seed=seed, **settings) for seed in (0, 0, 1))

    assert mean_error(env) == mean_error(again) != mean_error(other)
    assert mean_error(env) < 0.05
    assert [len(bias) for _, bias in env.fitted.dynamics.states[0][0].basis.layers] == [16, 8]
    assert [len(bias) for _, bias in env.fitted.dynamics.rewards[0][0].basis.layers] == [4]


def test_an_unsettled_loss_warns_and_early_stopping_cuts_training_short():
    data = sample(40)
    hasty = {"is_early_stopping": True, "early_stopping_patience": 1, "early_stopping_min_delta": 1}

    with pytest.warns(UserWarning, match="had not settled"):
        short = simulator(data, "nn", epochs=2)

    assert mean_error(simulator(data, "nn", epochs=500, is_loss_monitored=False, **hasty)) == mean_error(short)


def test_the_fair_policy_is_nearly_fair_and_the_unaware_one_is_not():
    data, arguments = sample(1000), (ENV, LEVELS, 1, 4000, 10)
    fair = cf.FQI(2, preprocessor=cf.SequentialPreprocessor(LEVELS, 2, 5, reg_model="auto"))
    unaware = cf.FQI(2, "nn", epochs=30, is_loss_monitored=False, **QUIET)

    fair.train(*data, max_iter=100)
    unaware.train(*data, max_iter=3)

    assert cf.evaluate_fairness_through_simulation(*arguments, fair) < 0.04
    assert cf.evaluate_reward_through_simulation(*arguments, fair) > 2.8
    assert cf.evaluate_fairness_through_simulation(*arguments, unaware) > 0.3
    assert cf.evaluate_reward_through_simulation(*arguments, unaware) > 3.5


def test_fqe_includes_a_policys_memory():
    class Oracle:
        preprocessor = cf.SequentialPreprocessor.from_means(cf.TrueDynamics(ENV, LEVELS), 2, np.full(2, 0.5))

        def act(self, z, xt, xtm1=None, atm1=None, uat=None):
            return self.preprocessor.preprocess_single_step(z, xt, xtm1, atm1).mean(axis=1) > 0

    # The true value is 4.66; FQE on [x, z] alone tends to 5.04.
    assert cf.evaluate_reward_through_fqe(*sample(12_000), Oracle(), max_iter=70) == pytest.approx(4.66, abs=0.25)


def test_a_truncation_bootstraps_and_a_true_end_does_not():
    z, x, a, _ = sample(20, T=1)
    values = []
    for terminated in (None, np.ones(20)):
        evaluator = cf.FQE(2, cf.RandomAgent(), gamma=0.5)
        evaluator.fit(z, x, a, np.ones((20, 1)), max_iter=50, terminated=terminated)
        values.append(evaluator.evaluate(z, x, a).mean())

    assert values == pytest.approx([2, 1])


def test_the_evaluations_take_true_ends_that_have_no_last_state():
    z, x, a, _ = data = sample(20, T=2)
    judge, ends = simulator(data), {"terminated": np.ones(20)}
    x[:, 2] = np.nan

    assert cf.evaluate_fairness_through_model(judge, z, x, a, cf.RandomAgent(), **ends) == 0
    assert cf.evaluate_reward_through_fqe(z, x[:, :2], a[:, :1], np.ones((20, 1)), cf.RandomAgent(), **ends) == (
        pytest.approx(1)
    )


@given(delta=st.floats(0, 2), noise=st.floats(0, 1), d=st.integers(1, 3), n=st.integers(1, 4))
def test_the_default_rules_step_alike_when_a_user_wraps_them(delta, noise, d, n):
    zs, wrapped = np.linspace(-1, 2, n)[:, None], {"f_xt": lambda **given: cf.f_xt_default(**given)}
    envs = [cf.SyntheticEnvironment(d, delta, reward_noise=noise, **rules) for rules in ({}, wrapped)]

    fast, plain = (cf.sample_trajectory(env, zs, d, 3, cf.RandomAgent()) for env in envs)

    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_the_networks_gradients_are_those_of_autograd():
    import torch

    from rlbench.counterfactual.networks import _backward, _forward

    rng, shapes = np.random.default_rng(0), [(2, 3, 5), (2, 1, 5), (2, 5, 4), (2, 1, 4), (2, 4, 2), (2, 1, 2)]
    parameters = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    *layers, outputs = _forward(parameters, torch.tensor(rng.normal(size=(2, 7, 3))))
    gradients = [torch.empty_like(parameter) for parameter in parameters]

    with torch.no_grad():
        _backward(parameters, layers, outputs, gradients)

    torch.testing.assert_close(gradients, list(torch.autograd.grad(outputs.square().sum() / 2, parameters)))


def test_short_trajectories_add_no_zero_rewards():
    z, x, a, r = sample(200)
    lengths = np.arange(200) % 10 + 1
    ragged = [
        [row[: n + extra].tolist() for row, n in zip(array, lengths, strict=True)]
        for array, extra in ((x, 1), (a, 0), (r * 0 + 3, 0))
    ]

    assert cf.evaluate_reward_through_fqe(z, *ragged, cf.ThresholdAgent(), max_iter=200) == pytest.approx(30, abs=1e-3)


@pytest.mark.parametrize("times", [0, 3])
def test_fqi_never_takes_an_action_that_was_hardly_logged(times):
    z, x, a, r = sample(100)
    a[:times, 0], r[:times, 0] = 2, 10
    agent = cf.FQI(3, **QUIET)

    agent.train(z, x, a, r - 100, max_iter=5)

    assert set(agent.act(z, x[:, 0])) == {0, 1}


def test_a_diverging_polynomial_is_reported():
    x = np.linspace(1, 2, 20)[:, None, None] * [[1], [3]]

    with pytest.raises(RunError, match="diverges"):
        cf.FQI(1, "lm").train(np.zeros((20, 1)), x, np.zeros((20, 1)), x[:, 0] ** 2)


def with_nan():
    z, x, a, r = sample(20)
    x[3, 10, 0] = np.nan
    return z, x, a, r


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulator(with_nan()), r"states\[3, 10, 0\] is nan"),
        (lambda: simulator(sample(20)).reset([[2]]), r"z\[0\] is \[2.0\], an unseen level"),
        (lambda: cf.SimulatedEnvironment(2).reset([[0]]), r"call fit\(\) first"),
        (lambda: cf.SimulatedEnvironment(1).fit(*sample(20)), "actions are whole numbers from 0 to 0"),
        (lambda: cf.SimulatedEnvironment(2, "forest"), "state_model_type should be"),
        (lambda: cf.SimulatedEnvironment(2, test_size=1), "leaves no individual to train"),
        (lambda: cf.SyntheticEnvironment(1).step([0], [[0]], [0]), r"call reset\(\)"),
        (lambda: cf.sample_trajectory(ENV, [0, 1], 1, 2, cf.RandomAgent()), r"zs must have shape \(N, zdim\)"),
        (lambda: cf.sample_trajectory(ENV, LEVELS, 1, 10**12, cf.RandomAgent()), "GB of memory"),
        (lambda: cf.sample_trajectory(ENV, attributes(50), 1, 2, cf.RandomAgent(3)), "the policy's actions"),
        (lambda: cf.evaluate_fairness_through_simulation(ENV, [[0]], 1, 5, 2, cf.RandomAgent()), "two or more levels"),
        (lambda: cf.FQI(2, is_q_monitord=False), "did you mean is_q_monitored"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ConfigError, match=message):
        call()
