"""Graphs from a mapping of states to children, and from a seed."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.streams import generator
from rlbench.core.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.dag.graph import STOP, Graph, require_graph_memory

Label = int | str

# Figure 2 of Bengio et al. (2023), "GFlowNet Foundations".
DEFAULT_CONNECTIONS: Mapping[int, tuple[int, ...]] = {
    0: (1, 2),
    1: (3,),
    2: (3, 4),
    3: (5, STOP),
    4: (6, STOP),
    5: (7, 8),
    6: (8, 10, STOP),
    7: (9,),
    8: (9, STOP),
    9: (STOP,),
    10: (STOP,),
}
DEFAULT_REWARDS: Mapping[int, float] = {3: 30, 4: 14, 6: 23, 8: 10, 9: 30, 10: 5}


def label_of(given: Any, where: str) -> Label:
    """A state's id or name. YAML and JSON deliver the id 7 as "7", but "007" is a name."""
    if isinstance(given, str) and given:
        return int(given) if re.fullmatch(r"0|-?[1-9][0-9]*", given) else given
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        return int(given)
    raise ConfigError(f"{where}: a state is an integer or a name, got {given!r:.80}; put quotes around such a name")


def label_order(label: Label) -> tuple[bool, Label]:
    return isinstance(label, str), label


def _by_label(mapping: Any, where: str) -> dict[Label, Any]:
    if not isinstance(mapping, Mapping):
        raise ConfigError(f"{where} must be a mapping with states as keys, got {mapping!r:.80}")
    result: dict[Label, Any] = {}
    for key, value in mapping.items():
        if (label := label_of(key, where)) in result:
            raise ConfigError(f"{where} lists state {label} twice; keep one entry")
        result[label] = value
    return result


def read_connections(connections: Any) -> dict[Label, tuple[Label, ...]]:
    """Check a mapping of states to children and give it plain keys, keeping its order."""
    result = {}
    for state, children in _by_label(connections, "connections").items():
        if isinstance(state, int) and state < 0:
            raise ConfigError(f"connections: state ids start at 0, got {state}; -1 is only a child, the stop")
        if children is not None and (isinstance(children, str | Mapping) or not isinstance(children, Iterable)):
            raise ConfigError(f"connections: the children of state {state} must be a list, got {children!r:.80}")
        result[state] = tuple(label_of(child, "connections") for child in (() if children is None else children))
    if not result:
        raise ConfigError("connections is empty; the smallest graph is {0: [-1]}")
    return result


def connect(connections: Mapping[Label, tuple[Label, ...]]) -> Graph:
    """The graph of checked connections. Its source is 0 or, where states have names, the one without parents."""
    labels = sorted(connections, key=label_order)
    if isinstance(labels[-1], int) and labels[0] != 0:
        raise ConfigError("connections has no state 0, which is the source; add it, or give the states names")
    index = {label: state for state, label in enumerate(labels)} | {STOP: STOP}
    for state, children in connections.items():
        for child in children:
            if child not in index:
                raise ConfigError(
                    f"connections: state {state} leads to {child}, which has no entry; "
                    f"add {child}: [-1] if it terminates, or write -1 for a stop"
                )
    origins = np.array([index[state] for state, children in connections.items() for _ in children], np.int64)
    targets = np.array([index[child] for children in connections.values() for child in children], np.int64)
    if not len(origins):
        raise ConfigError(f"dead end at state {labels[0]}: add a child, or a stop and a reward")
    return Graph.from_edges(origins, targets, labels, source=0 if isinstance(labels[-1], int) else None)


def reward(graph: Graph, rewards: Any, log_rewards: Any, floor: float | None) -> Graph:
    """Give a graph the rewards in one of two mappings, by state."""
    if rewards is not None and log_rewards is not None:
        raise ConfigError("rewards and log_rewards are both set; give one of them")
    where, given = ("rewards", rewards) if log_rewards is None else ("log_rewards", log_rewards)
    values = np.full(graph.n_states, np.nan)
    for label, value in _by_label({} if given is None else given, where).items():
        if (state := graph.index(label)) is None:
            known = suggest(label, graph.names(graph.terminals[:1000]))
            raise ConfigError(f"{where} names state {label}, which is not in the graph; {known}")
        values[state] = _number(value, f"{where}: state {label}")
    return graph.with_rewards(values, log=log_rewards is not None, floor=floor)


def _number(value: Any, where: str) -> float:
    """A number, which may be in quotes; NaN for none."""
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return np.nan if value is None else float(value)
    raise ConfigError(f"{where} needs a number, got {value!r:.80}")


@checked
def toy_dag(
    connections: Any = None, rewards: Any = None, log_rewards: Any = None, reward_floor: PositiveFloat | None = None
) -> Graph:
    """The graph of `connections` with its own rewards or, without them, the default graph."""
    if connections is None and rewards is None and log_rewards is None:
        rewards = DEFAULT_REWARDS
    graph = connect(read_connections(DEFAULT_CONNECTIONS if connections is None else connections))
    return reward(graph, rewards, log_rewards, reward_floor)


@checked
def random_dag(
    n_states: PositiveInt = 30,
    n_parents: PositiveInt = 2,
    window: PositiveInt = 10,
    terminating: Probability = 0.4,
    spread: NonNegativeFloat = 1.0,
    seed: NonNegativeInt = 0,
) -> Graph:
    """Each state draws `n_parents` times from the `window` states before it; log rewards are N(0, spread²).

    Leaves terminate, and any other state does with probability `terminating`.
    """
    require_graph_memory(n_states * (n_parents + 1), f"a random graph of {n_states:,} states", "lower n_states")
    rng = generator(seed, "graph")
    children = np.arange(1, n_states).repeat(n_parents)
    parents = rng.integers(np.maximum(children - min(window, n_states), 0), children)
    parents = np.sort(parents.reshape(-1, n_parents)).ravel()
    fresh = (np.diff(parents, prepend=-1) != 0) | (np.diff(children, prepend=0) != 0)
    stops = (np.bincount(parents, minlength=n_states) == 0) | (rng.random(n_states) < terminating)
    origins = np.concatenate([parents[fresh], np.flatnonzero(stops)])
    targets = np.concatenate([children[fresh], np.full(stops.sum(), STOP)])
    log_rewards = np.where(stops, rng.normal(0, spread, n_states), np.nan)
    return Graph.from_edges(origins, targets, source=0).with_rewards(log_rewards, log=True)
