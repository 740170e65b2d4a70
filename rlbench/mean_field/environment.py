"""The public form of a game."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec

import numpy as np
from annotated_types import MinLen

from rlbench.core.errors import ConfigError
from rlbench.core.types import NonNegativeInt, PositiveInt
from rlbench.core.validation import checked
from rlbench.mean_field import games
from rlbench.mean_field.arrays import Array, is_tensor, namespace, real_array
from rlbench.mean_field.callables import UserFunctions
from rlbench.mean_field.definition import Definition, Successors, dense
from rlbench.mean_field.game import Game

P = ParamSpec("P")
Shape = Annotated[tuple[PositiveInt, ...], MinLen(1)]


def _built_in(define: Callable[P, Definition]) -> "staticmethod[P, Environment]":
    @functools.wraps(define)
    def make(*args: P.args, **kwargs: P.kwargs) -> "Environment":
        return Environment(**vars(define(*args, **kwargs)))

    return staticmethod(make)


class Environment(Definition):
    """A finite-horizon mean-field game with one population, over the times 0 to T.

    Args:
        T: The last time. A reward is paid then too.
        S: The shape of the state space.
        A: The shape of the action space.
        mu0: The first state distribution, of shape S. The functions below are given arrays of its kind and dtype.
        r_max: About the largest absolute reward. Only MF-OMO reads it.
        reward_fn: `(env, t, L_t)` -> an array of shape S + A, where L_t is the crowd's share by state and action.
        transition_fn: `(env, t, L_t)` -> an array of shape S + S + A with the next state first, or `Successors`.
            A kernel that never changes can be given as `Successors` directly, which is fastest.
        reward_bounds: The true range of one reward, if known. It gives evaluation its strongest guarantee.
    """

    @checked
    def __init__(
        self,
        T: NonNegativeInt,
        S: Shape,
        A: Shape,
        mu0: Any,
        r_max: Any,
        reward_fn: Callable[..., Any],
        transition_fn: Any,
        reward_bounds: tuple[float, float] | None = None,
    ) -> None:
        if not callable(transition_fn) and not isinstance(transition_fn, Successors):
            raise ConfigError(f"transition_fn must be a function or Successors, got {type(transition_fn).__name__}")
        if reward_bounds and reward_bounds[0] > reward_bounds[1]:
            raise ConfigError(f"reward_bounds must be (lowest, highest), got {reward_bounds}")
        if (size := real_array(r_max, "r_max")).size != 1 or np.isnan(size).any():
            raise ConfigError(f"r_max must be one number, got {r_max!r:.60}")
        super().__init__(T, S, A, _floating(mu0), float(size.item()), reward_fn, transition_fn, reward_bounds)
        game = Game(self)
        # Show a mistake where the game is defined. A function may also read what is attached to `env` only later.
        with contextlib.suppress(AttributeError):
            game.try_first_step()

    @property
    def n_states(self) -> int:
        return math.prod(self.S)

    @property
    def n_actions(self) -> int:
        return math.prod(self.A)

    def reward(self, t: int, L_t: Array) -> Array:
        """The rewards at time t, of shape S + A."""
        return self.reward_fn(self, t, L_t)

    def prob(self, t: int, L_t: Array) -> Array:
        """The dense kernel at time t, of shape S + S + A, with the next state first."""
        kernel = self.transition_fn(self, t, L_t) if callable(self.transition_fn) else self.transition_fn
        return dense(UserFunctions(self).sparse(kernel), self, L_t) if isinstance(kernel, Successors) else kernel

    def __repr__(self) -> str:
        return f"Environment(T={self.T}, S={self.S}, A={self.A})"

    beach_bar = _built_in(games.beach_bar)
    building_evacuation = _built_in(games.building_evacuation)
    conservative_treasure_hunting = _built_in(games.conservative_treasure_hunting)
    crowd_motion = _built_in(games.crowd_motion)
    equilibrium_price = _built_in(games.equilibrium_price)
    left_right = _built_in(games.left_right)
    linear_quadratic = _built_in(games.linear_quadratic)
    random_linear = _built_in(games.random_linear)
    rock_paper_scissors = _built_in(games.rock_paper_scissors)
    susceptible_infected = _built_in(games.susceptible_infected)


def exploitability_score(env: Environment, policy: Any) -> float:
    """What one player can gain by best responding while the crowd follows `policy`; 0 at a Nash equilibrium."""
    game = Game(env)
    return game.evaluate(game.policy(policy)).exploitability


def _floating(mu0: Any) -> Array:
    if is_tensor(mu0):
        return mu0 if mu0.is_floating_point() else mu0.to(namespace(mu0).get_default_dtype())
    array = real_array(mu0, "mu0")
    return array if array.dtype.kind == "f" else array.astype(np.float64)
