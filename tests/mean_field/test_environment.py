"""Games that users define."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlbench.core.errors import ConfigError
from rlbench.mean_field import AutoSolver, Environment, OnlineMirrorDescent, Successors, exploitability_score
from rlbench.mean_field.game import Game

STAY = np.repeat(np.eye(3)[:, :, None], 2, axis=2)


def small_game(**changes):
    parts = {"T": 2, "S": (3,), "A": (2,), "mu0": [0.5, 0.3, 0.2], "r_max": 1}
    rules = {"reward_fn": lambda env, t, L: np.array([0.0, 0.3]) - L, "transition_fn": lambda env, t, L: STAY}
    return Environment(**parts | rules | changes)


def affine_game(dim, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    r1, r2, p1, p2 = ((2 * torch.rand((5,) * axes, generator=generator) - 1).to(dtype) for axes in (2, 2, 3, 3))
    mu0 = torch.ones(5, dtype=dtype) / 5
    return Environment(
        4, (5,), (5,), mu0, 2, lambda env, t, L: r1 @ L + r2, lambda env, t, L: torch.softmax(p1 @ L + p2, dim)
    )


def test_float32_torch_functions_give_the_independent_value():
    assert exploitability_score(affine_game(dim=0), torch.ones(5, 5, 5) / 5) == pytest.approx(4.190958, abs=1e-5)


def test_a_softmax_over_actions_is_refused_by_its_axis():
    with pytest.raises(ConfigError, match=r"sum to 1 over axis 0 .* dim=0"):
        affine_game(dim=-1)


def test_gradients_pass_through_a_users_torch_functions():
    game = Game(affine_game(dim=0, dtype=torch.float64))

    def both(L):
        return game.reward(game.times, L.sum(-1), L), game.transition(game.times, L.sum(-1), L).probabilities

    assert game.differentiable
    assert not Game(small_game()).differentiable
    assert torch.autograd.gradcheck(both, torch.full(game.shape, 0.04).double().requires_grad_(), fast_mode=True)


@given(st.integers(0, 1000), st.integers(0, 3), st.sampled_from([(1,), (4,), (2, 3)]), st.sampled_from([(1,), (2, 2)]))
def test_exploitability_is_the_textbook_difference_of_values(seed, T, S, A):
    rng, n, m = np.random.default_rng(seed), np.prod(S), np.prod(A)
    pay, mu0, policy = rng.normal(size=(T + 1, n, m)), rng.dirichlet(np.ones(n)), rng.dirichlet(np.ones(m), (T + 1, n))
    # Ever fewer zeros, so that the lists of successors grow with time.
    support = (rng.random((T + 1, n, n, m)) < np.linspace(0, 1, T + 1)[:, None, None, None]) | np.eye(n, dtype=bool)[
        ..., None
    ]

    def kernel(t, L):
        weights = support[t] * (1 + L.sum(-1)[:, None, None])
        return weights / weights.sum(axis=0)

    flows, mu = [], mu0
    for t in range(T + 1):
        flows.append(mu[:, None] * policy[t])
        mu = np.einsum("xsa,sa->x", kernel(t, flows[t]), flows[t])
    own = best = np.zeros(n)
    for t, L in reversed(list(enumerate(flows))):
        own = (policy[t] * (pay[t] - L + np.einsum("xsa,x->sa", kernel(t, L), own))).sum(-1)
        best = (pay[t] - L + np.einsum("xsa,x->sa", kernel(t, L), best)).max(-1)
    env = Environment(
        T,
        S,
        A,
        mu0.reshape(S),
        1,
        lambda env, t, L: pay[t].reshape(S + A) - L,
        lambda env, t, L: kernel(t, L.reshape(n, m)).reshape(S + S + A),
    )

    assert exploitability_score(env, policy.reshape(T + 1, *S, *A)) == pytest.approx(mu0 @ (best - own), abs=1e-12)


def test_sparse_kernels_equal_their_dense_form():
    states = (np.arange(3)[:, None] + np.arange(2) * np.array([0, 1, 1])[:, None, None]) % 3
    lists = Successors(states, np.array([0.2, 0.3, 0.5])[:, None, None])
    dense = np.stack([np.eye(3), 0.2 * np.eye(3) + 0.8 * np.roll(np.eye(3), 1, axis=0)], axis=-1)
    forms = [lambda env, t, L: dense, lists, lambda env, t, L: lists]

    curves = [OnlineMirrorDescent().solve(small_game(transition_fn=form)).exploitabilities for form in forms]

    assert curves[1] == pytest.approx(curves[0])
    assert curves[2] == pytest.approx(curves[0])
    np.testing.assert_allclose(small_game(transition_fn=lists).prob(0, np.zeros((3, 2))), dense)


def test_functions_may_change_their_argument_and_reuse_their_result():
    buffer = np.empty((3, 2))

    def reward(env, t, L):
        buffer[:] = t * np.array([0.0, 0.3]) - L
        L[:] = np.nan
        return buffer

    plain = small_game(reward_fn=lambda env, t, L: t * np.array([0.0, 0.3]) - L)
    curves = [OnlineMirrorDescent().solve(env).exploitabilities for env in (plain, small_game(reward_fn=reward))]

    assert curves[0] == curves[1]


def test_a_function_may_read_what_is_attached_later():
    env = small_game(reward_fn=lambda env, t, L: -env.aversion * L)
    env.aversion = 2.0

    assert AutoSolver().solve(env).value == pytest.approx(-3 * (0.25 + 0.09 + 0.04))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward_fn": lambda env, t, L: np.zeros(3)}, r"shape S \+ A = \(3, 2\), got \(3,\) at t=0"),
        ({"reward_fn": lambda env, t, L: None}, "must be an array of real numbers, got None"),
        ({"reward_fn": lambda env, t, L: L + 1j}, "real numbers"),
        ({"reward_fn": lambda env, t, L: L + (np.nan if t == 2 else 0)}, "got nan for state 0 and action 0 at t=2"),
        ({"reward_fn": lambda env, t, L: np.where(L > 0, L, -np.inf), "mu0": [1, 0, 0]}, "got -inf for state 1"),
        ({"reward_fn": lambda env, t, L: L + 1e308}, "overflows"),
        ({"transition_fn": lambda env, t, L: STAY.T}, "with the next state first; got"),
        ({"transition_fn": lambda env, t, L: STAY * (1 - t / 1000)}, "sums to 0.999 for state 0 and action 0 at t=1"),
        ({"transition_fn": lambda env, t, L: 2 * STAY - 1 / 3}, "must give probabilities, got -0.33"),
        ({"transition_fn": lambda env, t, L: STAY * np.nan}, "must give probabilities, got nan"),
        ({"transition_fn": lambda env, t, L: 0 * STAY}, "sums to 0 for"),
        ({"transition_fn": STAY}, "must be a function or Successors"),
        ({"transition_fn": Successors(np.full((1, 3, 2), 3), 1.0)}, "integers from 0 to 2"),
        ({"transition_fn": Successors(np.full((1, 3, 2), -1), 1.0)}, "integers from 0 to 2"),
        ({"transition_fn": Successors(np.zeros((3, 2, 4), int), 0.25)}, "with the K successors first"),
        ({"transition_fn": Successors(np.zeros((2, 3, 2), int), 1.0)}, "sums to 2 for"),
        ({"transition_fn": Environment.beach_bar().transition_fn}, "needs that game's S and A"),
        ({"S": ()}, "at least 1 item"),
        ({"mu0": [[0.5], [0.5, 0]]}, "mu0 must be an array of real numbers"),
        ({"r_max": [1, 2]}, "r_max must be one number"),
        ({"reward_bounds": (1, 0)}, r"\(lowest, highest\)"),
    ],
)
def test_a_broken_definition_is_refused(changes, message):
    with pytest.raises(ConfigError, match=message):
        OnlineMirrorDescent().solve(small_game(**changes))


def test_a_kernel_that_breaks_only_under_a_later_policy_is_caught():
    env = small_game(transition_fn=lambda env, t, L: STAY * (1 if L[0, 1] < 0.35 else 1.1))
    assert exploitability_score(env, "uniform") > 0

    with pytest.raises(ConfigError, match=r"sums to 1\.1 "):
        OnlineMirrorDescent().solve(env)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (np.full((2, 3, 2), 0.5), r"shape \(3, 3, 2\), got \(2, 3, 2\)"),
        (np.full((3, 3, 2), np.nan), "must hold probabilities, got nan"),
        (np.full((3, 3, 2), 0.4), r"sum to 1 over the actions at \(t, state\) = \(0, 0\), got 0.8"),
        ("unifrom", "'uniform', an array or the folder of a run"),
    ],
)
def test_only_a_policy_is_scored(policy, message):
    with pytest.raises(ConfigError, match=message):
        exploitability_score(small_game(), policy)


def test_a_float32_policy_of_ten_actions_is_accepted():
    env = Environment.random_linear(n=10)

    assert exploitability_score(env, torch.ones(4, 10, 10) / 10) == pytest.approx(exploitability_score(env, "uniform"))


def test_a_dense_kernel_that_cannot_fit_is_refused():
    env = Environment.beach_bar(n=500_000, T=1)

    with pytest.raises(ConfigError, match="a dense kernel of 500,000 states"):
        env.prob(0, np.zeros(env.S + env.A))
