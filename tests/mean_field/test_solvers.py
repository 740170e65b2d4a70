"""The solve loop, and methods that must reduce to one another."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

from rlbench.core.errors import ConfigError, RunError
from rlbench.mean_field import (
    AutoSolver,
    BoltzmannPolicyIteration,
    CustomUpdate,
    Environment,
    FictitiousPlay,
    FixedPoint,
    MunchausenMirrorDescent,
    OnlineMirrorDescent,
    PriorDescent,
    exploitability_score,
)
from tests.mean_field.cases import curve

BEACH = Environment.beach_bar()


class MirrorDescent:
    def __init__(self, alpha):
        self.alpha, self.total = alpha, 0

    def __call__(self, iterate):
        self.total += iterate.q
        return softmax(self.alpha * self.total, axis=-1)


@pytest.mark.parametrize(
    ("solver", "same"),
    [
        (MunchausenMirrorDescent(tau=4, a=1), OnlineMirrorDescent(alpha=0.25)),
        (FixedPoint(temperature=3), PriorDescent(eta=3)),
        (BoltzmannPolicyIteration(lr=0.5), CustomUpdate(lambda iterate: softmax(0.5 * iterate.q, axis=-1))),
        (CustomUpdate(MirrorDescent, {"alpha": 0.3}), OnlineMirrorDescent(alpha=0.3)),
    ],
)
def test_one_method_reduces_to_another(solver, same):
    assert curve(solver, BEACH) == pytest.approx(curve(same, BEACH))
    assert curve(solver, BEACH) == pytest.approx(curve(same, BEACH)), "a second solve starts afresh"


def test_fixed_point_iteration_flips_the_whole_crowd():
    # All go left, and would gain 1 on the right; then all go right, and would gain 2.
    assert curve(FixedPoint(), Environment.left_right(), max_iter=4) == [0.25, 1, 2, 1, 2]


def test_munchausen_with_entropy_ends_at_the_logit_equilibrium():
    left = MunchausenMirrorDescent(tau=2, a=0.5).solve(Environment.left_right(), atol=0, rtol=0).last_policy[0, 0, 0]

    assert np.log(left / (1 - left)) == pytest.approx(-left + 2 * (1 - left))


def test_the_loop_stops_at_the_first_iterate_within_tolerance():
    solution = OnlineMirrorDescent().solve(BEACH, atol=0.01, rtol=0.02)
    *earlier, last = solution.exploitabilities

    assert last <= 0.01 + 0.02 * earlier[0] < min(earlier)
    assert solution.converged
    assert solution.iterations == len(earlier)


def test_the_best_iterate_is_returned_beside_the_last():
    solution = OnlineMirrorDescent().solve(env := Environment.rock_paper_scissors())

    assert not solution.converged
    assert exploitability_score(env, solution.policy) == pytest.approx(min(solution.exploitabilities))
    assert exploitability_score(env, solution.last_policy) == pytest.approx(solution.exploitabilities[100])
    assert solution.exploitability < solution.last_exploitability


def test_a_solution_unpacks_into_every_policy():
    policies, exploitabilities, runtimes = FictitiousPlay().solve(BEACH, max_iter=6)

    assert [exploitability_score(BEACH, policy) for policy in policies] == pytest.approx(exploitabilities)
    for index in (0, 3, -1):
        assert exploitability_score(BEACH, policies[index]) == pytest.approx(exploitabilities[index])
    assert len(policies[2:]) == 5
    assert len(runtimes) == 7


def test_games_and_solutions_can_be_sent_to_another_process():
    solution = FictitiousPlay().solve(env := Environment.random_linear(), max_iter=3)

    env, solution = pickle.loads(pickle.dumps((env, solution)))

    assert exploitability_score(env, solution.policy) == pytest.approx(solution.exploitability)


def test_a_warm_start_goes_on_where_mirror_descent_stopped():
    first = OnlineMirrorDescent().solve(BEACH, max_iter=5)

    assert curve(OnlineMirrorDescent(), BEACH, max_iter=5, pi_0=first.policy) == pytest.approx(
        curve(OnlineMirrorDescent(), BEACH)[5:]
    )


@pytest.mark.parametrize("solver", [AutoSolver(), FictitiousPlay(), OnlineMirrorDescent(), PriorDescent()])
def test_an_exact_equilibrium_needs_no_iteration(solver, capsys):
    env = Environment.beach_bar(T=0)
    stay = np.tile([0.0, 1.0, 0.0], (1, 4, 1))

    solution = solver.solve(env, stay, verbose=True)

    assert (solution.exploitabilities, solution.converged) == ([0], True)
    assert "iteration 0: exploitability 0," in capsys.readouterr().out


@pytest.mark.parametrize("scale", [1e-4, 1e-9])
def test_small_rewards_are_solved_as_exactly_as_large_ones(scale):
    base = Environment.left_right()
    env = Environment(1, (3,), (2,), base.mu0, 2, lambda _, t, L: scale * base.reward(t, L), base.transition_fn)

    solution = AutoSolver().solve(env)

    assert solution.converged
    assert solution.policy[0, 0] == pytest.approx([2 / 3, 1 / 3], abs=1e-5)


def test_auto_is_not_held_back_by_a_huge_penalty_on_forbidden_actions():
    base, penalty = Environment.beach_bar(n=8, T=5), np.zeros((8, 3))
    penalty[0, 0] = penalty[-1, -1] = 1e9
    env = Environment(5, (8,), (3,), base.mu0, 1e9, lambda _, t, L: base.reward(t, L) - penalty, base.transition_fn)

    assert AutoSolver().solve(env, max_iter=1000).converged


def test_auto_solves_a_long_epidemic():
    assert AutoSolver().solve(Environment.susceptible_infected(T=160, mu0=(0.9, 0.1)), max_iter=8000).converged


def test_a_dense_game_takes_no_more_memory_than_was_checked_for(monkeypatch):
    checked_for = []
    monkeypatch.setattr("rlbench.mean_field.definition.require_memory", lambda size, *_: checked_for.append(size))
    AutoSolver().solve(env := Environment.random_linear(n=20), max_iter=210, atol=0)  # compiles

    tracemalloc.start()
    AutoSolver().solve(env, max_iter=500, atol=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < max(checked_for)


def test_a_tiny_temperature_does_not_overflow():
    assert np.isfinite(curve(PriorDescent(eta=1e-5), Environment.building_evacuation(), max_iter=2)).all()


@pytest.mark.parametrize("game", ["beach_bar", "linear_quadratic"])
def test_a_policy_that_is_not_finite_is_never_scored(game):
    with pytest.raises(RunError, match="no longer finite"):
        curve(PriorDescent(eta=1e-320), getattr(Environment, game)())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: FictitiousPlay(alpha=2), "alpha should be less than or equal to 1"),
        (lambda: PriorDescent(eta=0), "eta should be greater than 0"),
        (lambda: AutoSolver().solve(BEACH, max_iter=-1), "max_iter should be"),
        (lambda: AutoSolver().solve(BEACH, atol=-1), "atol should be"),
        (lambda: AutoSolver().solve("beach_bar"), "env must be an Environment"),
        (lambda: curve(CustomUpdate(lambda iterate: iterate.q), BEACH), "policy in iteration 1 must"),
        (lambda: curve(CustomUpdate(lambda policy, q: policy), BEACH), r"callable as update\(iterate\)"),
    ],
)
def test_bad_settings_are_refused(attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt()


def test_memory_does_not_grow_with_iterations():
    env, peaks = Environment.crowd_motion(), []
    for iterations in (1, 20, 200):
        tracemalloc.start()
        curve(OnlineMirrorDescent(), env, iterations)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert peaks[2] < 1.3 * peaks[1]
