"""The two environments that can be stepped: `Toy`, on any graph of integer ids, and `Hypergrid`."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.dag.builders import DEFAULT_CONNECTIONS, DEFAULT_REWARDS, connect, read_connections, reward
from rlbench.dag.environment import Action, Environment, State
from rlbench.dag.graph import STOP
from rlbench.dag.grid import Grid, hypergrid

if TYPE_CHECKING:
    from torch import Tensor

BYTES_PER_ACTION = 200


class Toy(Environment):
    """A state is `[id]`, an action is `(from, to)`, and `eos` is `(-1, -1)`.

    Args:
        connections: The children of each state, with -1 among them if it terminates. The source is 0.
        action_space_only_valid: If False, the action space has every pair of states, and the others are masked.
        rewards: By state. Only the default graph has default rewards; stepping needs none.
        log_rewards: In place of `rewards`.
        reward_floor: Raises smaller and missing rewards to this.
        kwargs: `device`, `float_precision`, `skip_mask_check`, `env_id` and `seed`.
    """

    def __init__(
        self,
        connections: Mapping[Any, Iterable[Any]] = DEFAULT_CONNECTIONS,
        action_space_only_valid: bool = True,
        *,
        rewards: Mapping[Any, float] | None = None,
        log_rewards: Mapping[Any, float] | None = None,
        reward_floor: float | None = None,
        **kwargs: Any,
    ):
        self.connections: dict[Any, tuple[Any, ...]] = read_connections(connections)
        self.action_space_only_valid = action_space_only_valid
        for name in (state for state in self.connections if isinstance(state, str)):
            raise ConfigError(f"the states of a Toy are integers, got {name!r}; toy_dag() builds a graph with names")
        graph = connect(self.connections)
        self._ranks = {label: index for index, label in enumerate(graph.labels)}
        if connections is DEFAULT_CONNECTIONS and rewards is None and log_rewards is None:
            rewards = DEFAULT_REWARDS
        if (rewards, log_rewards, reward_floor) != (None, None, None):
            graph = reward(graph, rewards, log_rewards, reward_floor)
        self.max_traj_length = graph.n_states + 1
        super().__init__(graph, **kwargs)

    def get_action_space(self) -> list[Action]:
        """Edges in the order in which `connections` lists them, then `eos`."""
        states = self.connections
        if self.action_space_only_valid:
            return [*((u, v) for u in states for v in states[u] if v != STOP), (STOP, STOP)]
        require_memory(
            BYTES_PER_ACTION * len(states) ** 2, f"all pairs of {len(states):,} states", "keep action_space_only_valid"
        )
        return [*((u, v) for u in states for v in states if u != v), (STOP, STOP)]

    def _state(self, index: int) -> State:
        return [self.graph.labels[index]]

    def _find(self, state: State) -> int | None:
        return self._ranks.get(state[0]) if len(state) == 1 else None

    def _action(self, edge: int) -> Action:
        return self.graph.labels[self.graph.origins[edge]], self.graph.labels[self.graph.targets[edge]]

    def _terminals(self) -> list[int]:
        return [self._ranks[state] for state, children in self.connections.items() if STOP in children]

    def state2readable(self, state: State | None = None) -> str:
        return f"s{self.graph.labels[self._index(self._own(state))]}"

    def readable2state(self, readable: str) -> State:
        if not (match := re.fullmatch(r"\s*s(\d+)\s*", readable)):
            raise ConfigError(f"a state reads as s and its id, such as s0; got {readable!r}")
        return self._state(self._index([int(match[1])]))


class ToyScorer:
    """Maps a (B, 1) tensor of ids to their (B,) rewards; an id that is not listed scores 0."""

    def __init__(self, values: Mapping[int, float] = DEFAULT_REWARDS, device: str = "cpu", float_precision: int = 32):
        self.values = {int(state): float(value) for state, value in values.items()}
        self.device, self.float_precision = device, float_precision

    def __call__(self, states: "Tensor") -> "Tensor":
        import torch

        scores = [self.values.get(state, 0.0) for (state,) in torch.as_tensor(states).tolist()]
        return torch.tensor(scores, dtype=getattr(torch, f"float{self.float_precision}"), device=self.device)


class Hypergrid(Environment):
    """A state is D coordinates below H. Action `(d,)` adds 1 to coordinate d, and `eos` is `(D,)`."""

    graph: Grid

    def __init__(self, D: int = 2, H: int = 8, R0: float = 0.1, R1: float = 0.5, R2: float = 2.0, **kwargs: Any):
        grid = hypergrid(D, H, R0, R1, R2)
        self.D, self.H, self.max_traj_length = grid.D, grid.H, grid.D * (grid.H - 1) + 1
        super().__init__(grid, **kwargs)

    def get_action_space(self) -> list[Action]:
        return [(axis,) for axis in range(self.D + 1)]

    def _state(self, index: int) -> State:
        return [index // self.H**power % self.H for power in reversed(range(self.D))]

    def _find(self, state: State) -> int | None:
        return self.graph.index(state)

    def _action(self, edge: int) -> Action:
        return (int(self.graph.slots[edge]),)

    def state2readable(self, state: State | None = None) -> str:
        return self.graph.labels[self._index(self._own(state))]

    def readable2state(self, readable: str) -> State:
        return self._state(self._index(readable.split("_")))
