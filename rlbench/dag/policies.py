"""Policies as one log-probability per edge: a user's function tabulated, and trajectories drawn from any of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray, NonNegativeInt
from rlbench.core.validation import checked
from rlbench.dag import passes
from rlbench.dag.exact import as_policy, log_softmax
from rlbench.dag.graph import STOP, Graph, graph_of
from rlbench.dag.grid import Grid


def plain_states(graph: Graph) -> Sequence[Any]:
    """Every state as a user's function receives it: an id, a name, or a tuple of coordinates."""
    return list(np.ndindex(graph.shape)) if isinstance(graph, Grid) else graph.labels


def tabulate(environment: Any, function: Callable[[Any, list[Any]], Any]) -> FloatArray:
    """Make a policy from `function(state, children)`, where -1 among the children is the stop.

    It returns a weight for each child, as a list or as a mapping in which a missing child weighs 0.
    """
    graph = graph_of(environment)
    states, offsets, targets = [*plain_states(graph), STOP], graph.offsets.tolist(), graph.targets.tolist()
    weights = np.ones(graph.n_edges)
    for index in np.flatnonzero(graph.degrees > 1).tolist():
        edges = slice(offsets[index], offsets[index + 1])
        children = [states[target] for target in targets[edges]]
        weights[edges] = _weights(function(states[index], children.copy()), states[index], children)
    with np.errstate(divide="ignore"):
        return log_softmax(graph, np.log(weights))


def _weights(returned: Any, state: Any, children: list[Any]) -> list[float]:
    try:
        listed = returned
        if isinstance(returned, Mapping):
            listed = [returned.get(child, 0) for child in children] if returned.keys() <= set(children) else []
        weights = [] if isinstance(returned, str) else [float(weight) for weight in listed]
    except (TypeError, ValueError):
        weights = []
    if len(weights) != len(children) or min(weights) < 0 or not 0 < sum(weights) < np.inf:
        raise ConfigError(
            f"the policy gave {returned!r:.80} at state {state}; it must give a weight for each of the children "
            f"{children!s:.80}, none negative and not all 0"
        )
    return weights


@dataclass(frozen=True)
class Trajectories:
    """Complete trajectories, one after another."""

    graph: Graph
    edges: IntArray

    @cached_property
    def ends(self) -> IntArray:
        """Where each trajectory's stop lies in `edges`."""
        return np.flatnonzero(self.graph.targets[self.edges] == self.graph.sink)

    @cached_property
    def lengths(self) -> IntArray:
        """Actions in each trajectory, stop included."""
        return np.diff(self.ends, prepend=-1)

    @cached_property
    def terminal_ranks(self) -> IntArray:
        """Where each trajectory's last state lies in `graph.terminals`."""
        return np.searchsorted(self.graph.stop_edges, self.edges[self.ends])

    @property
    def final_states(self) -> IntArray:
        return self.graph.terminals[self.terminal_ranks]

    @cached_property
    def states(self) -> IntArray:
        """The state that each edge leaves."""
        states = np.roll(self.graph.targets[self.edges], 1)
        return np.where(states == self.graph.sink, self.graph.source, states)


class Sampler:
    """A policy, ready to draw from."""

    def __init__(self, environment: Any, log_policy: ArrayLike):
        self.graph = graph_of(environment)
        self.log_policy = as_policy(self.graph, log_policy)
        self._cumulative = passes.cumulative_shares(self.graph.offsets, np.exp(self.log_policy))

    def draw(self, n: int, rng: np.random.Generator) -> Trajectories:
        graph = self.graph
        require_memory(8 * n * graph.longest, f"{n:,} trajectories", "draw fewer at a time")
        edges = np.empty(n * graph.longest, np.int64)
        used = passes.walk(graph.offsets, graph.targets, self._cumulative, graph.source, n, rng, edges)
        return Trajectories(graph, edges[:used])


@checked
def sample(environment: Any, log_policy: Any, n: NonNegativeInt, seed: NonNegativeInt = 0) -> Trajectories:
    """Draw `n` trajectories from a policy."""
    return Sampler(environment, log_policy).draw(n, generator(seed, "trajectories"))
