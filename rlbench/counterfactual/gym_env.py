"""The Gymnasium form of a counterfactual environment."""

import copy
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from rlbench.counterfactual.noise import seeded_for
from rlbench.counterfactual.simulator import SimulatedEnvironment

if TYPE_CHECKING:
    from rlbench.counterfactual.simulation import Simulation

_FAR = 1e30  # states are unbounded, but Gymnasium wants finite bounds


class IndividualEnv(gymnasium.Env[np.ndarray, Any]):
    """One individual an episode.

    Observation: the state, then the sensitive attributes. Action: 0 to K - 1. The episode is truncated after T steps,
    and terminates only in a simulator of data that had true ends.
    """

    def __init__(self, problem: "Simulation") -> None:
        self._problem, self._env = problem, copy.copy(problem.env)
        width = problem.env.state_dim + problem.coding.levels.shape[1]
        self.observation_space = gymnasium.spaces.Box(-_FAR, _FAR, (width,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(len(problem.coding.actions))
        self._level, self._t = np.zeros(1, dtype=np.int64), 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        problem = self._problem
        self._level, self._t = self.np_random.choice(len(problem.shares), 1, p=problem.shares), 0
        self._noise = problem.sources.environment_noise(self._env, 1, int(self.np_random.integers(2**63)))
        self._state, _ = self._env.reset(problem.coding.levels[self._level], self._draw(True)[0])
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        before, actions = self._state, np.reshape(action, 1)
        self._state, reward, *_ = self._env.step(actions, *self._draw(False))
        self._t += 1
        ended = False
        if isinstance(self._env, SimulatedEnvironment):
            chance = self._env.fitted.dynamics.end_probability(self._level, before, actions.astype(np.int64))
            ended = bool(self.np_random.random() < chance[0])
        return self._observation(), float(reward[0]), ended, not ended and self._t >= self._problem.T, {}

    def _draw(self, initial: bool) -> tuple[Any, Any]:
        with seeded_for(int(self.np_random.integers(2**63)), *vars(self._problem.sources).values()):
            return self._noise(initial)

    def _observation(self) -> np.ndarray:
        return np.append(self._state[0].clip(-_FAR, _FAR), self._problem.coding.levels[self._level]).astype(np.float32)
