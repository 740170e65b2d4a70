"""The classical iterations, their presets, and a user's own update."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.imports import UserObject
from rlbench.core.search import Range, Space
from rlbench.core.types import FloatArray, NonNegativeFloat, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.mean_field import policies
from rlbench.mean_field.arrays import distributions
from rlbench.mean_field.definition import Definition
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.solving import Algorithm


class FictitiousPlay(Algorithm):
    """Mix the best response's flow into the crowd's, with weight `alpha`, or 1/(i + 1) if that is 0 or None.

    Perrin et al. (2020), "Fictitious Play for Mean Field Games".
    """

    space: ClassVar[Space] = {"alpha": Range(0, 1)}

    @checked
    def __init__(self, alpha: Probability | None = 0.0) -> None:
        self.alpha = alpha

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        current = start
        for i in itertools.count(1):
            weight = self.alpha or 1 / (i + 1)
            _, response, _ = game.flow(policies.greedy(current.q_star))
            current = game.evaluate(policies.from_mean_field((1 - weight) * current.L + weight * response))
            yield current


class OnlineMirrorDescent(Algorithm):
    """Play the softmax of ln π_0 plus `alpha` times the sum of all Q^π so far.

    Pérolat et al. (2022), "Scaling Mean Field Games by Online Mirror Descent".
    """

    space: ClassVar[Space] = {"alpha": Range(1e-5, 1e5, log=True)}

    @checked
    def __init__(self, alpha: PositiveFloat = 1.0) -> None:
        self.alpha = alpha

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        current, logits = start, policies.log(start.policy)
        while True:
            logits, policy = policies.mirror_step(logits, current.q, self.alpha)
            current = game.evaluate(policy)
            yield current


class PriorDescent(Algorithm):
    """Play prior · exp(Q*/eta), and make that the prior every `n_inner` iterations; never, if it is None (GMF-V).

    Cui and Koeppl (2021), "Approximately Solving Mean Field Games via Entropy-Regularized Deep RL".
    """

    space: ClassVar[Space] = {"eta": Range(1e-5, 1e5, log=True), "n_inner": Range(1, 101, step=5, nullable=True)}

    @checked
    def __init__(self, eta: PositiveFloat = 1.0, n_inner: PositiveInt | None = None) -> None:
        self.eta, self.n_inner = eta, n_inner

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        current, log_prior = start, policies.log(start.policy)
        for i in itertools.count(1):
            logits, policy = policies.mirror_step(log_prior, current.q_star, 1 / self.eta)
            if self.n_inner and (i + 1) % self.n_inner == 0:
                log_prior = logits
            current = game.evaluate(policy)
            yield current


class _Memoryless(Algorithm):
    """A method whose next policy depends on the current one alone."""

    update: Callable[[Evaluation], FloatArray]

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        current = start
        while True:
            current = game.evaluate(self.update(current))
            yield current


class FixedPoint(_Memoryless):
    """Play the best response, or at a `temperature` above 0 the softmax of Q*/temperature."""

    space: ClassVar[Space] = {"temperature": Range(1e-5, 1e5, log=True)}

    @checked
    def __init__(self, temperature: NonNegativeFloat = 0.0) -> None:
        self.temperature = temperature

    def update(self, current: Evaluation) -> FloatArray:
        if self.temperature == 0:
            return policies.greedy(current.q_star)
        return policies.softmax(current.q_star / self.temperature)


class BoltzmannPolicyIteration(_Memoryless):
    """Play the softmax of lr · Q^π. It ends at a smoothed equilibrium, not at Nash."""

    space: ClassVar[Space] = {"lr": Range(1e-5, 1e5, log=True)}

    @checked
    def __init__(self, lr: PositiveFloat = 1.0) -> None:
        self.lr = lr

    def update(self, current: Evaluation) -> FloatArray:
        return policies.softmax(self.lr * current.q)


class MunchausenMirrorDescent(Algorithm):
    """Mirror descent with step 1/tau on rewards with an entropy bonus of (1 − a) · tau; a = 1 is plain OMD.

    Laurière et al. (2022), "Scalable Deep Reinforcement Learning Algorithms for Mean Field Games". Their q is
    tau · ln π plus the Q^π of these rewards.
    """

    space: ClassVar[Space] = {"tau": Range(1e-5, 1e5, log=True), "a": Range(0, 1)}

    @checked
    def __init__(self, tau: PositiveFloat = 1.0, a: Probability = 1.0) -> None:
        self.tau, self.a = tau, a

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        current, log_policy = start, policies.log(start.policy)
        while True:
            q, _ = game.action_values(current, current.rewards - (1 - self.a) * self.tau * log_policy)
            logits, policy = policies.mirror_step(log_policy, q, 1 / self.tau)
            log_policy = logits + np.log(policy.max(axis=-1, keepdims=True))
            current = game.evaluate(policy)
            yield current


@dataclass(frozen=True)
class Iterate:
    """What a user's update is given. The arrays are NumPy copies of shape (T + 1,) + S + A."""

    env: Definition
    iteration: int  # 1 when the first new policy is asked for
    exploitability: float
    policy: FloatArray
    mean_field: FloatArray
    rewards: FloatArray
    q: FloatArray  # the policy's own action values against `mean_field`
    q_star: FloatArray  # those of the best response


class CustomUpdate(Algorithm):
    """Iterate a user's function from an `Iterate` to the next policy.

    `target` is the function, a class whose instances are such functions, or the import path of either. A class is
    instantiated afresh for each solve. `kwargs` go to the class or the function.
    """

    @checked
    def __init__(self, target: str | Callable[..., Any], kwargs: dict[str, Any] | None = None) -> None:
        self.target, self.kwargs = target, kwargs or {}

    def check(self, game: Game) -> None:
        update = self._build()
        try:
            inspect.signature(update).bind(None)
        except TypeError as error:
            raise ConfigError(f"{self.target} must be callable as update(iterate): {error}") from None

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        current, update, outer = start, self._build(), (game.T + 1, *game.env.S)
        for i in itertools.count(1):
            arrays = (current.policy, current.L, current.rewards, current.q, current.q_star)
            answer = update(Iterate(game.env, i, current.exploitability, *(game.unflatten(x.copy()) for x in arrays)))
            policy = distributions(answer, outer, game.env.A, f"the update's policy in iteration {i}")
            current = game.evaluate(policy.reshape(game.shape))
            yield current

    def _build(self) -> Any:
        if isinstance(self.target, str):
            return UserObject(self.target, self.kwargs).build()
        bound = functools.partial(self.target, **self.kwargs)
        return bound() if inspect.isclass(self.target) else bound
