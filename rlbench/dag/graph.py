"""The validated, array-based graph that every environment, solver and sampler stands on."""

import copy
import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray, IntArray
from rlbench.dag import passes

STOP = -1  # among a state's children, makes it terminating
MOST_STATES_NAMED = 8
BYTES_PER_EDGE = 100  # the graph, an exact solution and their temporaries


def require_graph_memory(n_edges: float, what: str, remedy: str) -> None:
    require_memory(n_edges * BYTES_PER_EDGE, what, remedy)


def ranges(starts: IntArray, counts: IntArray) -> IntArray:
    """The ranges `start:start + count`, one after another."""
    ends = counts.cumsum()
    return (starts - ends + counts).repeat(counts) + np.arange(ends[-1] if len(ends) else 0)


def _is_well_formed(offsets: IntArray, targets: IntArray, source: int) -> bool:
    """Compiled loops do not check their indices, so this does."""
    n = len(offsets) - 1
    if not 0 <= source < n or offsets[0] != 0 or offsets[-1] != len(targets) or (offsets[1:] <= offsets[:-1]).any():
        return False
    rising = targets[1:] > targets[:-1]
    rising[offsets[1:-1] - 1] = True
    return bool(rising.all() and targets.min() >= 0 and targets.max() <= n)


class Graph:
    """A DAG with one source, in which every state lies on a path to a stop.

    States are numbered from 0. The edges of state s are `offsets[s]:offsets[s + 1]`, in ascending order of `targets`.
    A stop is an edge to `sink`, so it comes last. Policies are arrays with one entry per edge, and distributions
    over terminating states have one entry per member of `terminals`.
    """

    def __init__(self, offsets: IntArray, targets: IntArray, source: int = 0, labels: Sequence[Any] | None = None):
        self.offsets, self.targets, self.source = offsets, targets, source
        self.n_states = self.sink = len(offsets) - 1
        self.n_edges = len(targets)
        self.labels: Sequence[Any] = range(self.n_states) if labels is None else labels
        self.degrees = np.diff(offsets)
        self.refuse(self.degrees == 0, "dead end at {}: add a child, or a stop and a reward")
        if not _is_well_formed(offsets, targets, source):
            raise ConfigError("offsets and targets do not list each state's edges in order; use Graph.from_edges")
        self.n_parents = np.bincount(targets, minlength=self.n_states + 1)
        self.order = self._order()
        last_edges = offsets[1:] - 1
        self.terminals = np.flatnonzero(targets[last_edges] == self.sink)
        self.stop_edges = last_edges[self.terminals]
        self._rewards: tuple[FloatArray, FloatArray] | None = None

    @staticmethod
    def from_edges(
        origins: ArrayLike, targets: ArrayLike, labels: Sequence[Any] | None = None, source: int | None = None
    ) -> "Graph":
        """Build from edges between states 0..n-1, in any order; a target of -1 is a stop.

        `labels` are what users call the states. The source is by default the one state without parents.
        """
        origins, targets = np.asarray(origins), np.asarray(targets)
        integers = origins.dtype.kind in "iu" and targets.dtype.kind in "iu"
        if not integers or origins.ndim != 1 or origins.shape != targets.shape or not len(origins):
            raise ConfigError("origins and targets must be equally long, non-empty lists of integers")
        highest = int(max(origins.max(), targets.max(), source or 0))
        n = highest + 1 if labels is None else len(labels := list(labels))
        if labels is not None and len(set(map(str, labels))) < n:
            raise ConfigError(f"two states are labelled {Counter(map(str, labels)).most_common(1)[0][0]}; rename one")
        if origins.min() < 0 or targets.min() < STOP or highest >= n or (source or 0) < 0:
            raise ConfigError(f"states must be numbered from 0 to {n - 1}, with {STOP} as the target of a stop")
        require_graph_memory(n + len(origins), f"a graph of {n:,} states", "number the states without gaps")
        keys = np.sort(origins.astype(np.int64) * (n + 1) + np.where(targets == STOP, n, targets.astype(np.int64)))
        origins, targets = np.divmod(keys, n + 1)
        if len(twice := np.flatnonzero(keys[1:] == keys[:-1])):
            names = [*(range(n) if labels is None else labels), "stop"]
            raise ConfigError(
                f"duplicate edge {names[origins[twice[0]]]} → {names[targets[twice[0]]]}: list each edge once"
            )
        offsets = np.concatenate([[0], np.bincount(origins, minlength=n).cumsum()])
        if source is None:
            # Among several candidates, the one with children shows the others to be the strays.
            rootless = np.bincount(targets, minlength=n + 1)[:n] == 0
            source = int(np.argmax(rootless * (1 + np.bincount(origins[targets < n], minlength=n))))
        return Graph(offsets, targets, source, labels)

    def _order(self) -> IntArray:
        strays = self.n_parents[:-1] == 0
        strays[self.source] = False
        if not self.n_parents[self.source]:
            self.refuse(
                strays, "unreachable {} from the source {}: add an edge there, or remove it", self.labels[self.source]
            )
            # Numbering that is already topological also keeps the passes' memory accesses close together.
            if (self.targets[self.offsets[:-1]] > np.arange(self.n_states)).all():
                return np.arange(self.n_states)
            order = passes.topological_order(self.offsets, self.targets, self.n_parents, self.source)
            if len(order) == self.n_states:
                return order
        else:
            order = np.empty(0, np.int64)
        return self._refuse_cycle(order)

    def _refuse_cycle(self, ordered: IntArray) -> IntArray:
        """Climb from a state that could not be ordered until a state repeats, or has no parent."""
        stuck = np.ones(self.n_states + 1, bool)
        stuck[ordered] = False
        parent = np.full(self.n_states + 1, -1)
        parent[self.targets[stuck[self.origins]]] = self.origins[stuck[self.origins]]
        state, climbed = self.source if stuck[self.source] else int(stuck.argmax()), dict[int, int]()
        while state not in climbed and state >= 0:
            climbed[state], state = len(climbed), int(parent[state])
        if state < 0:
            above = self.name_states([list(climbed)[-1]])
            raise ConfigError(f"unreachable {above} leads into the source {self.labels[self.source]}; remove it")
        cycle = [str(self.labels[member]) for member in [state, *reversed(list(climbed)[climbed[state] :])]]
        shown = cycle if len(cycle) <= 2 * MOST_STATES_NAMED else [*cycle[:MOST_STATES_NAMED], "...", *cycle[-2:]]
        raise ConfigError(f"cycle {' → '.join(shown)}: remove one of these edges")

    def name_states(self, states: Any) -> str:
        names = ", ".join(str(self.labels[state]) for state in states[:MOST_STATES_NAMED])
        more = f" and {len(states) - MOST_STATES_NAMED:,} more" if len(states) > MOST_STATES_NAMED else ""
        return f"state{'s' * (len(states) > 1)} {names}{more}"

    def refuse(self, faulty: np.ndarray, message: str, *details: object) -> None:
        """Raise `message` with the names of the states that a mask selects, if there are any."""
        if faulty.any():
            raise ConfigError(message.format(self.name_states(np.flatnonzero(faulty)), *details))

    def with_rewards(self, values: ArrayLike, log: bool = False, floor: float | None = None) -> Self:
        """The same graph with a reward, or its logarithm, for each state; NaN where a state does not terminate.

        Rewards below `floor`, and missing ones, are raised to it.
        """
        given = np.asarray(values, float)
        if given.shape != (self.n_states,):
            raise ConfigError(f"rewards must have one entry for each of the {self.n_states} states, got {given.shape}")
        terminating = np.zeros(self.n_states, bool)
        terminating[self.terminals] = True
        self.refuse(
            ~np.isnan(given) & ~terminating, "reward without a stop at {}: add -1 as a child, or drop the reward"
        )
        if floor is not None:
            if not 0 < floor < np.inf:
                raise ConfigError(f"reward_floor must be a positive number, got {floor}")
            given = np.fmax(given, np.log(floor) if log else floor)
        self.refuse(np.isnan(given) & terminating, "missing reward for terminating {}: give one, or set reward_floor")
        if not log:
            self.refuse(terminating & (given <= 0), "the reward of {} must be positive; raise it, or set reward_floor")
        self.refuse(terminating & np.isinf(given), "the reward of {} must be finite, and so must its logarithm")
        given = given[self.terminals]
        rewarded = copy.copy(self)
        with np.errstate(over="ignore"):
            rewarded._rewards = (np.exp(given), given) if log else (given, np.log(given))
        return rewarded

    @property
    def rewards(self) -> FloatArray:
        """For each of `terminals`; infinite where only the logarithm fits a float."""
        return self._require_rewards()[0]

    @property
    def log_rewards(self) -> FloatArray:
        return self._require_rewards()[1]

    def _require_rewards(self) -> tuple[FloatArray, FloatArray]:
        if self._rewards is None:
            raise ConfigError(f"missing reward for terminating {self.name_states(self.terminals)}: give rewards")
        return self._rewards

    def modes(self) -> IntArray:
        """For each of `terminals`, the number of its mode, or -1. A mode has at least half the largest reward."""
        is_mode = self.log_rewards >= self.log_rewards.max() - np.log(2) - 1e-12
        return np.where(is_mode, is_mode.cumsum() - 1, -1)

    def index(self, name: object) -> int | None:
        """The state whose label reads as `name`."""
        return self._by_name.get(str(name))

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {str(label): state for state, label in enumerate(self.labels)}

    def names(self, states: IntArray) -> np.ndarray:
        """The labels of many states, as a column of a table."""
        return states if self.labels == range(self.n_states) else self._label_array[states]

    @cached_property
    def _label_array(self) -> np.ndarray:
        return np.fromiter(self.labels, dtype=object)

    @cached_property
    def origins(self) -> IntArray:
        return np.arange(self.n_states).repeat(self.degrees)

    @cached_property
    def terminal_ranks(self) -> IntArray:
        """For each state, its position in `terminals`, or -1."""
        ranks = np.full(self.n_states, -1)
        ranks[self.terminals] = np.arange(len(self.terminals))
        return ranks

    @cached_property
    def in_offsets(self) -> IntArray:
        return np.concatenate([[0], self.n_parents.cumsum()])

    @cached_property
    def in_edges(self) -> IntArray:
        """The edges into state s are `in_edges[in_offsets[s]:in_offsets[s + 1]]`."""
        return np.argsort(self.targets, kind="stable")

    @cached_property
    def in_ranks(self) -> IntArray:
        """For each edge, its position among those into its target."""
        ranks = np.empty(self.n_edges, np.int64)
        ranks[self.in_edges] = ranges(np.zeros_like(self.n_parents), self.n_parents)
        return ranks

    @cached_property
    def depths(self) -> IntArray:
        return passes.depths(self.offsets, self.targets, self.order)

    @property
    def longest(self) -> int:
        """The number of actions in the longest trajectory, stop included."""
        return int(self.depths[self.sink])

    @cached_property
    def slots(self) -> IntArray:
        """For each edge, its action: the position among the state's children, and the last action for a stop."""
        slots = ranges(np.zeros_like(self.degrees), self.degrees)
        slots[self.stop_edges] = -1
        slots[self.stop_edges] = slots.max() + 1
        return slots

    @cached_property
    def n_slots(self) -> int:
        return int(self.slots[self.stop_edges[0]]) + 1

    @cached_property
    def backward_slots(self) -> IntArray:
        """For each edge, the action that undoes it; 0 for a stop, where there is no choice."""
        return np.where(self.targets == self.sink, 0, self.in_ranks)

    @cached_property
    def features(self) -> IntArray:
        """(n_states, k): the positions of the ones in each state's network input."""
        return np.arange(self.n_states)[:, None]

    @property
    def n_features(self) -> int:
        return self.n_states

    def edges_along(self, path: Sequence[Any]) -> IntArray:
        """The edges of the trajectory through the states with these labels, and of its stop."""
        edges, state = [], self.source
        if not len(path) or self.index(path[0]) != state:
            raise ConfigError(f"a trajectory must start at the source {self.labels[state]}, got {path!s:.80}")
        for label, child in [*((label, self.index(label)) for label in path[1:]), ("stop", self.sink)]:
            found = np.flatnonzero(self.targets[self.offsets[state] : self.offsets[state + 1]] == child)
            if child is None or not len(found):
                raise ConfigError(f"there is no edge {self.labels[state]} → {label}")
            edges.append(self.offsets[state] + found[0])
            state = child
        return np.array(edges)

    @cached_property
    def structure(self) -> dict[str, Any]:
        """What two graphs share if and only if a policy of one is a policy of the other."""
        digest = hashlib.sha256(self.offsets.tobytes())
        digest.update(self.targets.tobytes())
        digest.update("\0".join(map(str, self.labels)).encode())
        return {"states": self.n_states, "edges": self.n_edges, "graph": digest.hexdigest()[:16]}


def graph_of(environment: Any) -> Graph:
    """Take a `Graph`, or the graph of a `Toy` or a `Hypergrid`."""
    graph = getattr(environment, "graph", environment)
    if not isinstance(graph, Graph):
        raise ConfigError(f"expected a Graph, a Toy or a Hypergrid, got a {type(environment).__name__}")
    return graph
