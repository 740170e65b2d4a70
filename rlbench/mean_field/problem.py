"""Mean-field games and their solvers, as the tasks see them."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le

from rlbench.core.episodes import Detail, Episodes, Measure
from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.imports import UserObject
from rlbench.core.protocol import Problem, Solver, Uniform
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.saved import Saved
from rlbench.core.search import Search, Statistic
from rlbench.core.types import FloatArray, IntArray, NonNegativeFloat, NonNegativeInt
from rlbench.mean_field import agent
from rlbench.mean_field.arrays import position, real_array
from rlbench.mean_field.auto import AutoSolver
from rlbench.mean_field.definition import FlatReward
from rlbench.mean_field.environment import Environment
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.players import Players
from rlbench.mean_field.solving import Algorithm, Solution, Tolerance

if TYPE_CHECKING:
    import gymnasium
    from matplotlib.figure import Figure

PlayerCount = Annotated[int, Ge(1), Le(10**15)]  # counts are exact in float64 up to there

_METRICS = ("exploitability", "value", "iterations", "converged", "best_iteration", "last_exploitability")


def custom_game(target: str, kwargs: dict[str, Any] | None = None) -> Environment:
    """The `Environment` at an import path, or the one that a function or class there makes of `kwargs`."""
    source = UserObject(target, kwargs or {})
    env = source.build() if isinstance(source.resolve(), Environment) else source.call()
    if not isinstance(env, Environment):
        raise ConfigError(f"env.target={target} must give an rlbench.mean_field.Environment, got {env!r:.60}")
    return env


@dataclass
class Strategy:
    """The family's kind of policy: a table, scored against a crowd that follows it too."""

    own: Evaluation
    deviations: dict[int, FloatArray] = field(default_factory=dict)  # a lone player's best reply, by seed


class MeanFieldProblem(Problem):
    """An episode is one agent's life in an infinite crowd or, with `n_players`, a whole game of a finite one."""

    def __init__(
        self,
        env: Environment,
        n_players: PlayerCount | None = None,
        population: Literal["uniform", "equilibrium"] | Path | None = None,
    ) -> None:
        if n_players and population:
            raise ConfigError("env.n_players makes every player follow the policy, so it takes no env.population")
        self.env, self.game, self.population = env, Game(env), population
        self.players = Players(self.game, n_players) if n_players else None
        steps = env.T + 1
        self.length_bounds = (steps, steps)
        self.reward_bounds = _reward_bounds(env, least_share=1 / n_players if n_players else 0.0)
        if self.players:
            self.batch_size = min(4096, self.players.games_within(2**19, 2000))
            self.episode_limit = max(200, min(2_000_000, self.players.games_within(2.5e8, 5e4)))
            self.sample_size = min(self.sample_size, self.batch_size)
        else:
            self.batch_size = max(1, min(2**14, 2**18 // steps))
            self.episode_limit = max(200, min(10_000_000, 200_000_000 // steps))

    @property
    def signature(self) -> dict[str, Any]:
        return self.game.signature

    @property
    def properties(self) -> Mapping[str, Measure]:
        low, high = ((self.env.T + 1) * bound for bound in self.reward_bounds)
        measures = {"value": Measure(lambda episodes: episodes.returns[1.0], (low, high))}
        if not self.players:
            return measures | {"exploitability": _recorded("exploitability", (0, high - low), default=False)}
        # Near an equilibrium the gain is tiny beside a player's luck, so it is measured as finely as the limit allows.
        fineness = float(np.clip(np.sqrt(self.episode_limit / 20_000), 1, 5))
        return measures | {
            "deviation_gain": _recorded("deviation_gain", (low - high, high - low), fineness=fineness),
            "distance": _recorded("distance", (0, 2), default=False),
            "final_squared_distance": _recorded("final_squared_distance", (0, 2), default=False),
        }

    def policy(self, source: Any) -> Strategy:
        if isinstance(source, Uniform):
            table = self.game.policy("uniform")
        elif isinstance(source, Saved):
            table = self.game.policy(source, "the saved policy")
        elif isinstance(source, UserObject):
            table = self.game.policy(_tabulate(source, self.game), f"the policy of {source.target}")
        else:
            raise NotApplicable(
                "a mean-field game takes policy=uniform, solved, saved or python; "
                "for an agent trained on its Gymnasium form, write env=gym env.id=rlbench/NAME-v0"
            )
        return Strategy(self.game.evaluate(table))

    def rollout(self, policy: Strategy, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        if self.players:
            if "deviation_gain" in detail.measures and seed not in policy.deviations:
                policy.deviations[seed] = self.players.best_deviation(policy.own, seed)
            deviation = policy.deviations[seed] if "deviation_gain" in detail.measures else None
            return self.players.rollout(policy.own, deviation, ids, seed, detail)
        crowd = self.crowd if self.population else policy.own
        self.game.require_declared_bounds(crowd.rewards)
        values = {"exploitability": np.full(len(ids), policy.own.exploitability)}
        return agent.rollout(self.game, policy.own.policy, crowd, ids, seed, detail, values)

    @functools.cached_property
    def crowd(self) -> Evaluation:
        """The crowd that `population` names."""
        if self.population == "equilibrium":
            return self._equilibrium.best
        return self.game.evaluate(self.game.policy(self.population or "uniform", "env.population"))

    @functools.cached_property
    def _equilibrium(self) -> Solution:
        return AutoSolver().solve(self.env)

    @functools.cached_property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        shortfalls = _result(self._equilibrium).notes if self.population == "equilibrium" else ()
        return [f"env.population=equilibrium: {note}" for note in shortfalls]

    def plot(self, result: Result, figure: "Figure") -> None:
        from rlbench.mean_field.plot import plot_solution

        plot_solution(result.details, figure)

    def gym_env(self) -> "gymnasium.Env[Any, Any]":
        from rlbench.mean_field.gym_env import MeanFieldEnv

        if self.players:
            raise NotApplicable("the Gymnasium form is one agent in an infinite crowd, so it takes no n_players")
        return MeanFieldEnv(self.game, self.crowd)


@dataclass(frozen=True)
class MeanFieldSolver(Solver):
    """A method with the arguments of its `solve`."""

    algorithm: Algorithm
    max_iter: NonNegativeInt = 100
    atol: Tolerance = 1e-3
    rtol: NonNegativeFloat | None = 1e-3
    pi_0: Literal["uniform"] | Path = "uniform"

    def metrics(self, problem: MeanFieldProblem) -> Sequence[str]:
        self.algorithm.check(problem.game)
        problem.game.policy(self.pi_0, "solver.pi_0")
        return _METRICS

    def search(self) -> Search:
        statistics = {
            "expl": Statistic("exploitability", None if self.atol == "auto" else self.atol or None),
            "iter": Statistic("iterations", self.max_iter),
        }
        return Search(self.algorithm.space, statistics, start="pi_0")

    def solve(self, problem: MeanFieldProblem, seed: int, report: Progress) -> Result:
        report.start("solving", self.max_iter)
        solution = Solution(self.algorithm, problem.env, self.pi_0, self.atol, self.rtol)
        report.keep(lambda: _result(solution))
        return _result(solution.improve(self.max_iter, report))


def _result(solution: Solution) -> Result:
    metrics = {name: getattr(solution, name) for name in _METRICS} | {"converged": int(solution.converged)}
    notes = []
    if not solution.converged and solution.tolerance > 0:
        notes.append(
            f"Not converged: after {solution.iterations:,} iterations the best exploitability is "
            f"{solution.exploitability:.3g} and the tolerance {solution.tolerance:.3g}. The best policy is kept."
        )
    saved = Saved({"policy": solution.policy, "mean_field": solution.mean_field})
    return Result({name: Metric(value) for name, value in metrics.items()}, saved, notes=notes, details=solution)


def _recorded(name: str, bounds: tuple[float, float], **options: Any) -> Measure:
    return Measure(lambda episodes: episodes.values[name], bounds, **options)


def _reward_bounds(env: Environment, least_share: float) -> tuple[float, float]:
    """The true range of a reward. `r_max` is no bound: several games exceed theirs."""
    low, high = -np.inf, np.inf
    if env.reward_bounds:
        low, high = env.reward_bounds
    elif isinstance(env.reward_fn, FlatReward):
        low, high = map(float, env.reward_fn.bounds(least_share))
    return (low, high) if low < high else (low, low + 1e-6 * max(1.0, abs(low)))  # an interval needs some width


def _tabulate(source: UserObject, game: Game) -> Any:
    """Read a user's policy: an array, a function of `env` that gives one, or a function of `t` and `state`."""
    found, env = source.build(env=game.env), game.env
    if not callable(found):
        return found
    needs = [p for p in inspect.signature(found).parameters.values() if p.default is p.empty]
    if len(needs) < 2:
        return found(*[env][: len(needs)])
    if len(needs) > 2:
        raise ConfigError(f"{source.target} must take (env), or (t, state); it needs {len(needs)} arguments")
    table = np.zeros(game.shape)
    for t, s in np.ndindex(game.shape[:2]):
        answer = real_array(found(t, position(s, env.S)), f"the result of {source.target}")
        if answer.shape == env.A:
            table[t, s] = answer.ravel()
        elif answer.shape == () and answer.dtype.kind != "f" and 0 <= answer < game.m:
            table[t, s, int(answer)] = 1.0
        else:
            raise ConfigError(
                f"{source.target} must return an action from 0 to {game.m - 1} or probabilities of shape {env.A}, "
                f"got {answer.tolist()!r:.60} at t={t} in state {position(s, env.S)}"
            )
    return game.unflatten(table)
