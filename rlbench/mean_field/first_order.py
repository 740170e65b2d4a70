"""Three methods that need only action values, each good at other games.

Each keeps log-policies, takes its first step size from the game's own stakes, and yields after every evaluation.
"""

import math
from collections.abc import Generator, Iterator

import numpy as np

from rlbench.core.types import FloatArray
from rlbench.mean_field import passes, policies
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.solving import action_spread


def log_floor(start: Evaluation) -> float:
    """The least logit. An action this unlikely can come back soon, yet costs nothing, even at a penalty of 1e9."""
    return -30.0 - math.log(max(1.0, action_spread(start) / 1e3))


def sign_adaptive(game: Game, start: Evaluation, stakes: float) -> Iterator[Evaluation]:
    """Mirror descent with a step size for each entry, which grows until that entry's advantage changes sign."""
    current, logits, floor = start, policies.log(start.policy), log_floor(start)
    steps, previous = np.ones(game.shape), np.zeros(game.shape)
    while True:
        advantage = policies.centred(current.q, current.policy) / stakes
        steps = (steps * np.where(advantage * previous < 0, 0.5, 1.1)).clip(1e-3, 1e6)
        logits, policy = policies.mirror_step(np.maximum(logits, floor), (steps * advantage).clip(-1, 1), 1.0)
        current, previous = game.evaluate(policy), advantage
        yield current


def momentum(game: Game, start: Evaluation, stakes: float) -> Iterator[Evaluation]:
    """Mirror descent with Nesterov's momentum, restarted whenever it points downhill."""
    current, logits, floor = start, policies.log(start.policy), log_floor(start)
    step, velocity, age = 1 / stakes, np.zeros(game.shape), 0
    while True:
        advantage = policies.centred(current.q, current.policy)
        age += 1
        if age > 1 and np.vdot(current.L * advantage, velocity) < 0:
            step, age = step / 2 if age <= 3 else step, 1
        velocity = velocity * ((age - 1) / (age + 2)) + step * advantage
        logits, policy = policies.mirror_step(np.maximum(logits, floor), velocity, 1.0)
        velocity = policies.centred(velocity, policy)
        current = game.evaluate(policy)
        yield current


def proximal(game: Game, start: Evaluation, stakes: float) -> Iterator[Evaluation]:
    """Solve a series of games that charge for leaving the last solution, at a price that adapts to their difficulty."""
    prior, temperature, floor = start, stakes, log_floor(start)
    while True:
        solved, steps = yield from _regularised_equilibrium(game, prior, temperature, floor)
        if solved is None:
            temperature = min(3 * temperature, 1e6 * stakes)
        else:
            prior, temperature = solved, max(temperature / 2, 1e-9 * stakes) if steps <= 20 else temperature


def _regularised_equilibrium(
    game: Game, prior: Evaluation, temperature: float, floor: float
) -> Generator[Evaluation, None, tuple[Evaluation | None, int]]:
    """Seek y = G(y), the soft best response, by Anderson mixing. Succeed if the residual falls tenfold in 40 steps."""
    log_prior = np.maximum(policies.log(prior.policy), floor)
    current, y = prior, log_prior
    points: list[FloatArray] = []
    residuals: list[FloatArray] = []
    for step in range(41):
        response = np.empty(game.shape)
        passes.soft_backward(*current.kernel, current.rewards, log_prior, temperature, response)
        weights = np.sqrt(current.mu[..., None] * np.maximum(current.policy, np.exp(response))).ravel()
        points, residuals = [*points[-20:], y.ravel()], [*residuals[-20:], (response - y).ravel()]
        size = np.linalg.norm(weights * residuals[-1])
        if step == 0:
            target = size / 10
        elif size <= target:
            return current, step
        y = _anderson_step(np.array(points), np.array(residuals), weights).reshape(game.shape)
        current = game.evaluate(policies.softmax(y))
        yield current
    return None, step


def _anderson_step(points: FloatArray, residuals: FloatArray, weights: FloatArray) -> FloatArray:
    """Take half a fixed-point step from the mixture of past points whose weighted residual is least."""
    changes = np.diff(residuals, axis=0)
    weighted = changes * weights
    mix = np.linalg.lstsq(weighted @ weighted.T, weighted @ (weights * residuals[-1]), rcond=1e-14)[0]
    return points[-1] + residuals[-1] / 2 - mix @ (np.diff(points, axis=0) + changes / 2)
