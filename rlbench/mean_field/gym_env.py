"""One agent among a fixed crowd, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from rlbench.core.types import IntArray
from rlbench.mean_field.agent import observations, pick
from rlbench.mean_field.game import Evaluation, Game


class MeanFieldEnv(gymnasium.Env[IntArray, Any]):
    """The agent observes (t, *state) and takes a flat action. An episode terminates after the action at time T."""

    def __init__(self, game: Game, crowd: Evaluation) -> None:
        self.game, self.crowd = game, crowd
        self.observation_space = gymnasium.spaces.MultiDiscrete([game.T + 2, *game.env.S])
        self.action_space = gymnasium.spaces.Discrete(game.m)
        self._at_time_zero = observations(game, np.zeros(1, np.int64), np.arange(game.n))
        self._t, self._state = game.T + 1, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[IntArray, dict[str, Any]]:
        super().reset(seed=seed)
        self._t, self._state = 0, pick(self.game.mu0, self.np_random.random())
        return self._observation(), {}

    def step(self, action: Any) -> tuple[IntArray, float, bool, bool, dict[str, Any]]:
        t, s, a = self._t, self._state, int(action)
        if t > self.game.T:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        if a != action or not 0 <= a < self.game.m:
            raise ValueError(f"the action must be an integer from 0 to {self.game.m - 1}, got {action!r}")
        if t < self.game.T:
            states, chances = self.crowd.kernel
            when = min(t, len(states) - 1)
            self._state = states[when, pick(chances[when, :, s, a], self.np_random.random()), s, a]
        self._t += 1
        return self._observation(), self.crowd.rewards.item(t, s, a), t == self.game.T, False, {}

    def _observation(self) -> IntArray:
        observation = self._at_time_zero[self._state].copy()
        observation[0] = self._t
        return observation
