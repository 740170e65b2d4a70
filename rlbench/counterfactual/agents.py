"""The policy protocol, the simple baselines, and how to ask any policy for its actions."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray, IntArray, PositiveInt
from rlbench.core.validation import checked
from rlbench.counterfactual.batch import Batch, as_actions, as_floats
from rlbench.counterfactual.noise import NoiseFunction, accepts, ambient_generator, is_ours

PROBABILITY_DRAWS = 16


class Agent(ABC):
    """A policy. Any object with such an `act` will do; it need not inherit from this class."""

    @abstractmethod
    def act(
        self, z: Any, xt: Any, xtm1: Any = None, atm1: Any = None, uat: Any = None, is_return_probs: bool = False
    ) -> np.ndarray:
        """Return actions (N,), or probabilities (N, K). Called once for each t = 0, 1, ..., in order.

        Args:
            z: (N, zdim) sensitive attributes.
            xt: (N, d) states.
            xtm1: The previous states; None at t = 0, which resets any memory.
            atm1: The previous actions that were really applied, which need not be this policy's.
            uat: (N,) uniform noise: the only randomness to use, since every world shares it.
        """


class MemorylessAgent(Agent):
    """A policy that is given by its action probabilities."""

    @abstractmethod
    def probabilities(self, z: FloatArray, x: FloatArray) -> FloatArray:
        """(N, K)."""

    def act(
        self, z: Any, xt: Any, xtm1: Any = None, atm1: Any = None, uat: Any = None, is_return_probs: bool = False
    ) -> np.ndarray:
        probabilities = self.probabilities(np.asarray(z), np.asarray(xt))
        if is_return_probs:
            return probabilities
        u = ambient_generator().random(len(probabilities)) if uat is None else np.ravel(uat)
        # Low noise means a high action, so that with two actions a = 1[u <= p].
        actions, mass = np.zeros(len(u), dtype=np.int64), 0.0
        for column in probabilities.T[:0:-1]:
            mass = mass + column
            actions += (u <= mass) & (mass > 0)
        return actions


class RandomAgent(MemorylessAgent):
    """Takes each action equally often, and so is exactly fair."""

    @checked
    def __init__(self, num_actions: PositiveInt = 2) -> None:
        self.num_actions = num_actions

    def probabilities(self, z: FloatArray, x: FloatArray) -> FloatArray:
        return np.full((len(x), self.num_actions), 1 / self.num_actions)


class BehaviourAgent(MemorylessAgent):
    """The logging policy of Wang et al. (2025): P(a = 1) = expit(-1.39 + 2.77 z), about 0.2 and 0.8."""

    def probabilities(self, z: FloatArray, x: FloatArray) -> FloatArray:
        treated = 1 / (1 + np.exp(1.39 - 2.77 * z[:, 0]))
        return np.column_stack([1 - treated, treated])


class ThresholdAgent(Agent):
    """a = 1[x > threshold], on the first component of the state."""

    @checked
    def __init__(self, threshold: float = 0.0, num_actions: PositiveInt = 2) -> None:
        self.threshold, self.num_actions = threshold, num_actions

    def act(
        self, z: Any, xt: Any, xtm1: Any = None, atm1: Any = None, uat: Any = None, is_return_probs: bool = False
    ) -> np.ndarray:
        actions = (np.asarray(xt)[:, 0] > self.threshold).astype(np.int64)
        return np.eye(self.num_actions)[actions] if is_return_probs else actions


def require_policy(policy: Any) -> Any:
    if isinstance(policy, type) or not callable(getattr(policy, "act", None)):
        raise ConfigError(f"a policy is an object with act(z, xt, xtm1, atm1, uat), got {policy!r:.60}")
    return policy


def ask(policy: Any, z: FloatArray, xt: FloatArray, xtm1: Any, atm1: Any, uat: FloatArray, **options: bool) -> Any:
    """Call `act` by keyword. A user's policy gets copies, so that it cannot change the record."""
    if not is_ours(policy):
        z, xt, uat = z.copy(), xt.copy(), uat.copy()
        xtm1, atm1 = (None, None) if xtm1 is None else (xtm1.copy(), atm1.copy())
    return policy.act(z=z, xt=xt, xtm1=xtm1, atm1=atm1, uat=uat, **options)


def _history(states: FloatArray, actions: IntArray, t: int) -> tuple[Any, Any, Any]:
    return (states[:, t], states[:, t - 1], actions[:, t - 1]) if t else (states[:, 0], None, None)


def draw_action_noise(f_ua: NoiseFunction, n: int, steps: int) -> FloatArray:
    return np.array([as_floats(f_ua(n), "the result of f_ua", (n,)) for _ in range(steps)]).reshape(steps, n)


def replay(
    policy: Any, zs: FloatArray, states: FloatArray, actions: IntArray, noise: FloatArray, num_actions: int | None
) -> IntArray:
    """What `policy` chooses along given histories, for as many steps as `noise` (steps, N) has: (N, steps)."""
    chosen = np.empty(noise.shape, dtype=np.int64)
    for t, u in enumerate(noise):
        answer = ask(policy, zs, *_history(states, actions, t), u)
        chosen[t] = as_actions(answer, "the policy's actions", (len(zs),), num_actions)
    return chosen.T


def replay_probabilities(policy: Any, batch: Batch, num_actions: int, f_ua: NoiseFunction) -> FloatArray:
    """The policy's action probabilities along logged histories: (N, T + 1, K).

    A policy that cannot state them is played several times instead.
    """
    policy, (n, steps, _) = copy.deepcopy(policy), batch.states.shape
    noise = draw_action_noise(f_ua, n, steps)
    if accepts(policy.act, "is_return_probs"):
        stated = [
            np.array(ask(policy, batch.zs, *_history(batch.states, batch.actions, t), u, is_return_probs=True))
            for t, u in enumerate(noise)
        ]
        if stated[0].shape not in ((n,), (n, 1)):
            table = np.stack([as_floats(p, "the policy's probabilities", (n, num_actions)) for p in stated], axis=1)
            if table.min() < 0 or not np.allclose(table.sum(axis=2), 1, atol=1e-4):
                raise ConfigError("the policy's probabilities must be non-negative and sum to 1 over the actions")
            return table
    plays = [replay(policy, batch.zs, batch.states, batch.actions, noise, num_actions)]
    while len(plays) < PROBABILITY_DRAWS and (len(plays) < 3 or np.ptp(plays, axis=0).any()):
        plays.append(
            replay(policy, batch.zs, batch.states, batch.actions, draw_action_noise(f_ua, n, steps), num_actions)
        )
    return (np.array(plays)[..., None] == np.arange(num_actions)).mean(axis=0)
