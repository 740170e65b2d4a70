"""One agent in the crowd, the game of N players, and the Gymnasium form, against exact values."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.stats import binom

from rlbench.core.episodes import Detail
from rlbench.core.protocol import Uniform
from rlbench.core.saved import Saved
from rlbench.mean_field import AutoSolver, Environment, OnlineMirrorDescent
from rlbench.mean_field.problem import MeanFieldProblem
from tests.mean_field.cases import as_users_game

LEFT_TWO_THIRDS = Saved({"policy": np.tile([2 / 3, 1 / 3], (2, 3, 1))})
WITH_GAIN = Detail(measures=frozenset({"deviation_gain"}))
PLAIN = Detail()


def play(env, source, count, detail=PLAIN, **settings):
    problem = MeanFieldProblem(env, **settings)
    return problem.rollout(problem.policy(source), np.arange(count), 0, detail)


def assert_mean(samples, expected):
    assert abs(np.mean(samples) - expected) <= 4 * np.std(samples) / np.sqrt(len(samples)) + 1e-12


@pytest.mark.parametrize("game", ["beach_bar", "equilibrium_price", "random_linear", "susceptible_infected"])
def test_returns_average_to_the_value(game):
    solution = OnlineMirrorDescent(0.3).solve(env := getattr(Environment, game)(), max_iter=3)
    source = Saved({"policy": solution.policy})

    assert_mean(play(env, source, 20_000).returns[1.0], solution.value)
    assert_mean(play(env, source, 300, n_players=10**12).returns[1.0], solution.value)


def test_an_episode_does_not_depend_on_its_batch():
    problem = MeanFieldProblem(Environment.random_linear())
    policy = problem.policy(Uniform())

    whole, part = (problem.rollout(policy, np.arange(start, 50), 7, PLAIN).returns[1.0] for start in (0, 20))

    assert whole[20:].tolist() == part.tolist()


def test_an_agent_can_face_another_crowd():
    go_left = Saved({"policy": np.tile([1.0, 0.0], (2, 3, 1))})

    paid = [play(Environment.left_right(), go_left, 5, population=crowd) for crowd in (None, "uniform", "equilibrium")]

    assert [episodes.returns[1.0].mean() for episodes in paid] == pytest.approx([-1, -1 / 2, -2 / 3], abs=1e-5)


def test_trajectories_and_tables_tell_the_same_story():
    env = Environment.building_evacuation(n_floor=2, floor_l=2, floor_w=3)
    episodes = play(env, Uniform(), 4, Detail(trajectories=True, tables=True))
    table, steps = episodes.tables["trajectories"], [step for steps in episodes.trajectories for step in steps]

    seen = np.column_stack([table[name] for name in ("t", "state_0", "state_1", "state_2")])
    assert [step.obs.tolist() for step in steps] == seen.tolist()
    assert [(step.action, step.reward) for step in steps] == list(zip(table["action"], table["reward"], strict=True))
    assert [step.terminated for step in steps] == (table["t"] == env.T).tolist()


@pytest.mark.parametrize("n_players", [1, 10, 100])
def test_left_and_right_has_its_closed_form_with_n_players(n_players):
    episodes = play(Environment.left_right(), LEFT_TWO_THIRDS, 40_000, WITH_GAIN, n_players=n_players)

    assert_mean(episodes.returns[1.0], -2 / 3 - 2 / (3 * n_players))
    assert_mean(episodes.values["deviation_gain"], 1 / (3 * n_players))


def test_a_users_functions_play_the_same_game_of_n_players():
    base = Environment.left_right()
    env = as_users_game(base)

    own, built_in = (play(game, LEFT_TWO_THIRDS, 200, WITH_GAIN, n_players=5) for game in (env, base))

    assert own.returns[1.0] == pytest.approx(built_in.returns[1.0])
    assert own.values["deviation_gain"] == pytest.approx(built_in.values["deviation_gain"])


def exact_value_and_gain(env, crowd, n_players, log_eps):
    """For a reward with −ln μ and a fixed kernel: the others move independently, so a state's count is binomial."""
    others = np.arange(n_players)[:, None, None]
    crowding = (binom.pmf(others, n_players - 1, crowd.mu) * np.log((others + 1) / n_players)).sum(axis=0)
    rewards = crowd.rewards + (np.log(crowd.mu + log_eps) - crowding)[..., None]
    kernel = env.prob(0, crowd.L[0]).reshape(env.n_states, env.n_states, -1)
    own = best = np.zeros(env.n_states)
    for t in reversed(range(env.T + 1)):
        own = (crowd.policy[t] * (rewards[t] + np.einsum("xsa,x->sa", kernel, own))).sum(-1)
        best = (rewards[t] + np.einsum("xsa,x->sa", kernel, best)).max(-1)
    return own.mean(), (best - own).mean()


@pytest.mark.parametrize(
    ("env", "n_players", "games"),
    [
        (Environment.beach_bar(n=7, T=4), 3, 20_000),
        (Environment.beach_bar(n=7, T=4), 20, 20_000),
        (Environment.crowd_motion(log_eps=1e-20), 20, 1500),
    ],
    ids=repr,
)
def test_the_deviation_gains_what_an_exact_best_response_gains(env, n_players, games):
    solution = AutoSolver().solve(env, atol=1e-3)
    value, gain = exact_value_and_gain(env, solution.best, n_players, 1e-20)

    episodes = play(env, Saved({"policy": solution.policy}), games, WITH_GAIN, n_players=n_players)

    assert_mean(episodes.returns[1.0], value)
    assert_mean(episodes.values["deviation_gain"], gain)


def test_a_healthy_deviator_infers_that_a_small_crowds_epidemic_may_be_over():
    go_out = np.array([0, 0, 1, 0, 1, 1] + [0, 1, 0, 1, 1] * 8 + [0, 1, 1, 1, 1])  # the default game's equilibrium
    policy = np.tile([1.0, 0.0], (51, 2, 1))
    policy[:, 0] = np.column_stack([go_out, 1 - go_out])

    episodes = play(Environment.susceptible_infected(), Saved({"policy": policy}), 3000, WITH_GAIN, n_players=20)

    # On the exact chain of the number infected, a local search over the deviator's policies finds a gain of 1.81.
    assert episodes.values["deviation_gain"].mean() > 1.3


@pytest.mark.parametrize("n_players", [None, 4])
def test_false_reward_bounds_are_refused_though_every_total_is_within_them(n_players):
    kernel = Environment.left_right().transition_fn
    env = Environment(1, (3,), (2,), [1, 0, 0], 2, lambda _, t, L: np.full((3, 2), 2.0 * t), kernel, (0, 1.5))

    with pytest.raises(ValueError, match=r"reward_bounds is \(0, 1.5\), but reward_fn gave 2;"):
        play(env, Uniform(), 1, n_players=n_players)


def test_in_a_huge_crowd_a_deviator_gains_the_exploitability():
    env = Environment.susceptible_infected(T=5)
    never_careful = np.tile([1.0, 0.0], (6, 2, 1))
    exploitability = AutoSolver().solve(env, never_careful, max_iter=0).exploitability

    episodes = play(env, Saved({"policy": never_careful}), 20_000, WITH_GAIN, n_players=10**9)

    assert exploitability > 0.1
    assert_mean(episodes.values["deviation_gain"], exploitability)


def test_independent_players_have_a_multinomial_error():
    episodes = play(Environment.beach_bar(), Uniform(), 10_000, n_players=100)

    assert_mean(episodes.values["final_squared_distance"], 0.007472873263889)  # (1 − ‖μ_T‖²) / N


@pytest.mark.parametrize(
    "env", [Environment.beach_bar(), Environment.susceptible_infected(T=12), Environment.random_linear()], ids=repr
)
def test_the_crowd_nears_its_mean_field_as_one_over_root_n(env):
    sizes = [10**2, 10**3, 10**4, 10**5]
    distances = [play(env, Uniform(), 400, n_players=size).values["distance"].mean() for size in sizes]

    assert np.polyfit(np.log(sizes), np.log(distances), 1)[0] == pytest.approx(-0.5, abs=0.05)


def test_every_player_is_in_the_table_at_every_time():
    episodes = play(Environment.equilibrium_price(), Uniform(), 3, Detail(tables=True), n_players=17)
    table = episodes.tables["trajectories"]

    assert np.bincount(5 * table["episode"] + table["t"], table["players"]).tolist() == [17] * 15
    assert np.bincount(table["episode"], table["players"] * table["reward"]) / 17 == pytest.approx(
        episodes.returns[1.0]
    )


@pytest.mark.parametrize("game", ["beach_bar", "building_evacuation", "equilibrium_price", "random_linear"])
def test_the_gymnasium_form_keeps_the_contract_and_the_value(game):
    env = gymnasium.make(f"rlbench/{game}-v0").unwrapped
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    env.action_space.seed(1)
    returns = np.zeros(1000)
    for episode in range(len(returns)):
        env.reset()
        terminated = False
        while not terminated:
            observation, reward, terminated, _, _ = env.step(env.action_space.sample())
            returns[episode] += reward

    assert observation in env.observation_space
    assert_mean(returns, OnlineMirrorDescent().solve(getattr(Environment, game)(), max_iter=0).value)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    with pytest.raises(ValueError, match="the action must be an integer from 0"):
        env.step(-1)
