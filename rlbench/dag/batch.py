"""A batch of trajectories as a loss sees it."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlbench.core.types import FloatArray, IntArray
from rlbench.dag.graph import ranges
from rlbench.dag.models import Model


def _log_sum_exp(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """log Σ exp over each group, none of which is empty."""
    peaks = values.new_full((n_groups,), -torch.inf).scatter_reduce_(0, groups, values.detach(), "amax")
    return torch.zeros_like(peaks).index_add(0, groups, (values - peaks.index_select(0, groups)).exp()).log() + peaks


class Batch:
    """B trajectories with T transitions in all, stops included, one trajectory after another.

    Each tensor is computed when first read, with one evaluation of the model for each distinct state.

    Args:
        edges: (T,) the trajectories' edges, as from `Graph.edges_along`.
        log_backward: A fixed backward policy by edge, in place of the model's.
        potentials: φ by state; by default the log reward where there is one, and 0 elsewhere.
        log_scale: Subtracted from every log reward.
    """

    def __init__(
        self,
        model: Model,
        edges: IntArray,
        log_backward: FloatArray | None = None,
        potentials: FloatArray | None = None,
        log_scale: float = 0.0,
    ):
        self.model, self.graph, self.edges = model, model.graph, edges
        self._log_backward, self._potentials, self._log_scale = log_backward, potentials, log_scale
        self.states = self.graph.origins[edges]  # (T,) the state that each transition leaves
        self._stops = np.flatnonzero(self.graph.targets[edges] == self.graph.sink)
        self._lengths = self._stops + 1
        self._lengths[1:] -= self._stops[:-1] + 1
        self.final_states = self.states[self._stops]  # (B,)

    def __len__(self) -> int:
        return len(self._stops)

    def was_read(self, name: str) -> bool:
        return name in vars(self)

    @cached_property
    def lengths(self) -> Tensor:
        """(B,) transitions in each trajectory."""
        return self.model.tensor(self._lengths)

    @cached_property
    def trajectory(self) -> Tensor:
        """(T,) the trajectory that each transition belongs to."""
        return self.model.tensor(np.arange(len(self)).repeat(self._lengths))

    @cached_property
    def log_z(self) -> Tensor:
        """() the learned log Z, which has a rate of its own."""
        return self.model.log_z

    @cached_property
    def log_reward(self) -> Tensor:
        """(B,)"""
        return self.model.tensor(self._log_rewards(self.final_states))

    @cached_property
    def log_pf(self) -> Tensor:
        """(T,) log P_F of each transition, without exploration."""
        graph, (states, rows) = self.graph, self._visited
        counts = graph.degrees[states]
        groups = np.arange(len(states)).repeat(counts)
        logits = self._take(self._outputs, self.model.forward_at(groups, ranges(graph.offsets[states], counts)))
        return self._log_softmax(logits, groups, counts, rows, self.edges - graph.offsets[self.states])

    @cached_property
    def log_pb(self) -> Tensor:
        """(T,) log P_B of undoing each transition; 0 for a stop."""
        if self._log_backward is not None:
            return self.model.tensor(self._log_backward[self.edges])
        graph, (states, rows) = self.graph, self._visited
        # After a stop comes the source. Given one placeholder for a parent, it undoes the stop with probability 1.
        counts = np.maximum(graph.n_parents[states], 1)
        groups = np.arange(len(states)).repeat(counts)
        in_edges = graph.in_edges[ranges(graph.in_offsets[states], counts)]
        logits = self._take(self._outputs, self.model.backward_at(groups, in_edges))
        ranks = graph.in_ranks[self.edges]
        ranks[self._stops] = 0
        return self._log_softmax(logits, groups, counts, np.concatenate([rows[1:], rows[:1]]), ranks)

    @cached_property
    def log_flow(self) -> Tensor:
        """(T,) the learned log F of the state that each transition leaves."""
        return self._take(self._outputs, self.model.flow_at(self._visited[1], self.states))

    @cached_property
    def potential(self) -> Tensor:
        """(T,) φ of the state that each transition leaves."""
        if self._potentials is not None:
            return self.model.tensor(self._potentials[self.states] - self._log_scale)
        terminating = self.graph.terminal_ranks[self.states] >= 0
        return self.model.tensor(np.where(terminating, self._log_rewards(self.states), 0.0))

    @property
    def log_inflow(self) -> Tensor:
        """(T - B,) for each visit to a state other than the source, the log flow from all its parents."""
        return self._edge_flows[0]

    @property
    def log_outflow(self) -> Tensor:
        """(T - B,) for the same visits, the log flow along all its edges, stop included."""
        return self._edge_flows[1]

    @property
    def log_stop_flow(self) -> Tensor:
        """(B,) the log flow along each trajectory's stop."""
        return self._edge_flows[2]

    def total(self, values: Tensor) -> Tensor:
        """Sum (T,) values within each trajectory, giving (B,)."""
        return values.new_zeros(len(self)).index_add(0, self.trajectory, values)

    def following(self, values: Tensor, last: Tensor) -> Tensor:
        """Give each transition the (T,) value of the next one, and each stop its trajectory's (B,) `last`."""
        return values.roll(-1).index_copy(0, self.model.tensor(self._stops), last)

    def padded(self, values: Tensor) -> Tensor:
        """Lay (T,) values out as (B, longest), with zeros after each trajectory's end."""
        longest = int(self._lengths.max())
        positions = self.model.tensor(ranges(np.arange(len(self)) * longest, self._lengths))
        return values.new_zeros(len(self) * longest).index_copy(0, positions, values).view(len(self), longest)

    @cached_property
    def _visited(self) -> tuple[IntArray, IntArray]:
        return np.unique(self.states, return_inverse=True)

    @cached_property
    def _outputs(self) -> Tensor:
        return self.model(self._visited[0])

    @cached_property
    def _edge_flows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Read the forward logits as log edge flows. Parents that no trajectory visited count too."""
        graph, model = self.graph, self.model
        entered, visits = np.unique(self.states[self.states != graph.source], return_inverse=True)
        n_in, n_out, n = graph.n_parents[entered], graph.degrees[entered], len(entered)
        in_edges = graph.in_edges[ranges(graph.in_offsets[entered], n_in)]
        edges = np.concatenate([in_edges, ranges(graph.offsets[entered], n_out), self.edges[self._stops]])
        states, rows = np.unique(graph.origins[edges], return_inverse=True)
        flows = self._take(model(states), model.forward_at(rows, edges))
        groups = np.arange(2 * n + len(self)).repeat(np.concatenate([n_in, n_out, np.ones_like(self._stops)]))
        sums = _log_sum_exp(flows, model.tensor(groups), 2 * n + len(self))
        return self._take(sums, visits), self._take(sums, n + visits), sums[2 * n :]

    def _log_rewards(self, states: IntArray) -> FloatArray:
        return self.graph.log_rewards[self.graph.terminal_ranks[states]] - self._log_scale

    def _take(self, values: Tensor, positions: IntArray) -> Tensor:
        return values.index_select(0, self.model.tensor(positions))

    def _log_softmax(
        self, logits: Tensor, groups: IntArray, counts: IntArray, rows: IntArray, ranks: IntArray
    ) -> Tensor:
        """The log-probability of member `ranks` of group `rows`, where groups of `counts` logits follow each other."""
        totals = _log_sum_exp(logits, self.model.tensor(groups), len(counts))
        return self._take(logits, (counts.cumsum() - counts)[rows] + ranks) - self._take(totals, rows)
