"""A graph as a Gymnasium environment with action masks."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlbench.core.errors import ConfigError
from rlbench.core.types import BoolArray
from rlbench.dag.graph import graph_of
from rlbench.dag.grid import Grid

STEPS_ALLOWED_AN_ACTION = 10


class DagEnv(gymnasium.Env[Any, Any]):
    """Walk from the source and stop, which earns the state's reward.

    Observation: the state's index or, on the hypergrid, its coordinates.
    Action: k moves to the state's k-th child or along the k-th axis, and the last action stops.
    Masks: `action_masks()` and `info["action_mask"]` are true for VALID actions, as is usual in Gymnasium.
    An invalid action changes nothing and sets `info["valid"]` to False.
    Episode end: terminated by a stop; truncated after ten times the steps that valid actions could need.
    """

    def __init__(self, environment: Any):
        self.graph = graph = graph_of(environment)
        if not np.isfinite(graph.rewards).all():
            raise ConfigError("the rewards overflow a float; subtract a constant from log_rewards")
        self.observation_space = (
            spaces.MultiDiscrete(list(graph.shape)) if isinstance(graph, Grid) else spaces.Discrete(graph.n_states)
        )
        self.action_space = spaces.Discrete(graph.n_slots)
        self._state, self._steps, self._over = graph.source, 0, True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, self._steps, self._over = self.graph.source, 0, False
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        graph = self.graph
        if self._over:
            raise gymnasium.error.ResetNeeded("call reset() before step(), and again when an episode ends")
        if not 0 <= action < graph.n_slots or action != int(action):
            raise ConfigError(f"an action is an integer from 0 to {graph.n_slots - 1}, got {action!r}")
        children = graph.targets[self._edges()][graph.slots[self._edges()] == action].tolist()
        terminated = children == [graph.sink]
        if children and not terminated:
            self._state = children[0]
        self._steps += 1
        truncated = not terminated and self._steps >= STEPS_ALLOWED_AN_ACTION * graph.longest
        self._over = terminated or truncated
        reward = float(graph.rewards[graph.terminal_ranks[self._state]]) if terminated else 0.0
        return self._observation(), reward, terminated, truncated, self._info() | {"valid": bool(children)}

    def action_masks(self) -> BoolArray:
        mask = np.zeros(self.graph.n_slots, bool)
        mask[self.graph.slots[self._edges()]] = True
        return mask

    def _edges(self) -> slice:
        return slice(self.graph.offsets[self._state], self.graph.offsets[self._state + 1])

    def _observation(self) -> Any:
        return self.graph.coordinates(self._state) if isinstance(self.graph, Grid) else self._state

    def _info(self) -> dict[str, Any]:
        return {"action_mask": self.action_masks().astype(np.int8)}  # the type that `Discrete.sample` takes
