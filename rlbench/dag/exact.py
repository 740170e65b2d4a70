"""Exact flows, terminating distributions and errors, each in one pass over the edges and in log space."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from rlbench.core.errors import ConfigError
from rlbench.core.types import FloatArray
from rlbench.core.validation import checked
from rlbench.dag import passes
from rlbench.dag.graph import Graph, graph_of

Backward = Literal["uniform", "max_entropy"]
NOT_A_POLICY = "a policy holds log-probabilities that sum to 1 at each state; make one with log_softmax"


@dataclass(frozen=True)
class Solution:
    """The flows that match the rewards under one backward policy."""

    graph: Graph
    log_flows: FloatArray  # by state
    log_policy: FloatArray  # by edge

    @property
    def log_z(self) -> float:
        return float(self.log_flows[self.graph.source])

    @property
    def log_edge_flows(self) -> FloatArray:
        return self.log_flows[self.graph.origins] + self.log_policy


def log_sum_exp(values: FloatArray) -> float:
    peak = values.max()
    return float(peak + np.log(np.exp(values - peak).sum()))


def log_partition(environment: Any) -> float:
    """log Z, where Z is the sum of the rewards."""
    return log_sum_exp(graph_of(environment).log_rewards)


def log_target(environment: Any) -> FloatArray:
    """log R(x) / Z for each terminating state."""
    return graph_of(environment).log_rewards - log_partition(environment)


def log_path_counts(environment: Any) -> FloatArray:
    """The log number of paths from the source to each state; the last entry counts complete trajectories."""
    graph = graph_of(environment)
    return passes.log_sums_from_source(graph.offsets, graph.targets, graph.order, np.zeros(graph.n_edges))


@checked
def log_backward_policy(environment: Any, backward: Backward = "uniform") -> FloatArray:
    """log P_B(parent | child) by edge, 0 for stops. Under `max_entropy` all paths to a state are equally likely."""
    graph = graph_of(environment)
    if backward == "uniform":
        log_backward = (-np.log(np.maximum(graph.n_parents, 1)))[graph.targets]
    else:
        log_paths = log_path_counts(graph)
        log_backward = log_paths[:-1].repeat(graph.degrees) - log_paths[graph.targets]
    log_backward[graph.stop_edges] = 0.0
    return log_backward


def solve_exact(environment: Any, backward: Backward = "uniform") -> Solution:
    """Solve F(s) = R(s) + Σ F(child) P_B(s | child), whose policy ends in each state in proportion to its reward."""
    graph = graph_of(environment)
    log_weights = log_backward_policy(graph, backward)
    log_weights[graph.stop_edges] = graph.log_rewards
    log_flows = passes.normalise_towards_sink(graph.offsets, graph.targets, graph.order, log_weights)
    return Solution(graph, log_flows, log_weights)


def uniform_policy(environment: Any) -> FloatArray:
    """Log-probabilities by edge that make each state's actions equally likely."""
    degrees = graph_of(environment).degrees
    return (-np.log(degrees)).repeat(degrees)


def log_softmax(environment: Any, logits: ArrayLike) -> FloatArray:
    """Turn one logit per edge into a policy; -inf forbids an edge."""
    graph = graph_of(environment)
    logits = _by_edge(graph, logits)
    peaks = np.maximum.reduceat(logits, graph.offsets[:-1])
    graph.refuse(~np.isfinite(peaks), "the policy has a NaN, an infinite weight or no possible action at {}")
    shifted = logits - peaks.repeat(graph.degrees)
    return shifted - np.log(np.add.reduceat(np.exp(shifted), graph.offsets[:-1])).repeat(graph.degrees)


def as_policy(graph: Graph, log_policy: ArrayLike) -> FloatArray:
    """Remove a policy's rounding errors, but refuse probabilities or logits, which would act as another policy."""
    normalised = log_softmax(graph, log_policy)
    if not np.allclose(normalised, log_policy, atol=1e-3):
        raise ConfigError(NOT_A_POLICY)
    return normalised


def _by_edge(graph: Graph, values: ArrayLike) -> FloatArray:
    array = np.asarray(values, float)
    if array.shape != (graph.n_edges,):
        raise ConfigError(f"a policy has one entry for each of the {graph.n_edges} edges, got shape {array.shape}")
    return array


def log_visits(environment: Any, log_policy: ArrayLike) -> FloatArray:
    """The log-probability that a trajectory passes through each state."""
    graph = graph_of(environment)
    log_policy = _by_edge(graph, log_policy)
    visits = passes.log_sums_from_source(graph.offsets, graph.targets, graph.order, log_policy)
    if not abs(visits[graph.sink]) < 1e-3 or np.isnan(log_policy.max()):
        raise ConfigError(NOT_A_POLICY)
    return visits[:-1]


def log_terminating(environment: Any, log_policy: ArrayLike) -> FloatArray:
    """The log-probability that a policy ends in each terminating state."""
    graph = graph_of(environment)
    return log_visits(graph, log_policy)[graph.terminals] + np.asarray(log_policy)[graph.stop_edges]


def trajectory_entropy(environment: Any, log_policy: FloatArray) -> float:
    """The entropy of a policy's distribution over whole trajectories."""
    graph = graph_of(environment)
    return 0.0 - _expectation(log_visits(graph, log_policy).repeat(graph.degrees) + log_policy, log_policy)


def _expectation(log_p: FloatArray, values: FloatArray) -> float:
    """Σ p · values, in which what cannot happen counts for nothing."""
    return float(np.exp(log_p) @ np.where(log_p > -np.inf, values, 0.0))


def _divergence(log_p: FloatArray, log_q: FloatArray) -> float:
    if (np.isneginf(log_q) & (log_p > -np.inf)).any():
        return np.inf
    with np.errstate(invalid="ignore"):
        return max(_expectation(log_p, log_p - log_q), 0.0)


def quality(environment: Any, log_policy: ArrayLike) -> dict[str, float]:
    """Compare a policy's terminating distribution q with the target π. `l1` is a sum, and `kl` is KL(π‖q)."""
    graph = graph_of(environment)
    log_pi, log_q = log_target(graph), log_terminating(graph, log_policy)
    l1 = float(np.abs(np.exp(log_q) - np.exp(log_pi)).sum())
    log_middle = np.logaddexp(log_pi, log_q) - np.log(2)
    with np.errstate(over="ignore"):
        mean_reward = float(np.exp(log_q + graph.log_rewards).sum())
    return {
        "l1": l1,
        "tv": l1 / 2,
        "kl": _divergence(log_pi, log_q),
        "reverse_kl": _divergence(log_q, log_pi),
        "js": (_divergence(log_pi, log_middle) + _divergence(log_q, log_middle)) / 2,
        "mean_reward": mean_reward,
    }
