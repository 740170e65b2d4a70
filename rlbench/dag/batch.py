"""A batch of trajectories as a loss sees it."""

from functools import cached_property

import numpy as np
from torch import Tensor

from rlbench.core.types import FloatArray, IntArray
from rlbench.dag.graph import ranges
from rlbench.dag.models import Model
from rlbench.dag.sampler import distinct, index_choices


def _shifted_and_log_sums(values: Tensor, groups: Tensor, n_groups: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's largest value, the values less that, and log Σ exp of those in each group."""
    zeros = values.new_zeros(n_groups)
    peaks = zeros.scatter_reduce(0, groups, values.detach(), "amax", include_self=False)
    shifted = values - peaks.index_select(0, groups)
    return peaks, shifted, zeros.index_add(0, groups, shifted.exp()).log()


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

    @property
    def log_pf(self) -> Tensor:
        """(T,) log P_F of each transition, without exploration."""
        return self._log_policies[0]

    @cached_property
    def log_pb(self) -> Tensor:
        """(T,) log P_B of undoing each transition; 0 for a stop."""
        if self._log_backward is not None:
            return self.model.tensor(self._log_backward[self.edges])
        return self._log_policies[1]

    @cached_property
    def log_flow(self) -> Tensor:
        """(T,) the learned log F of the state that each transition leaves."""
        return self._take(self._outputs, self.model.stride * self._visited[1] + self.model.flow_columns[self.states])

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
        return distinct(self.states, self.model.scratch)

    @cached_property
    def _outputs(self) -> Tensor:
        return self.model(self._visited[0])

    @cached_property
    def _log_policies(self) -> tuple[Tensor, ...]:
        """Both directions in one log-softmax, since a small step's cost lies in the number of operations."""
        graph, model, (states, rows) = self.graph, self.model, self._visited
        positions, groups, members, chosen_groups = index_choices(
            (graph.offsets, graph.in_offsets, graph.in_edges, graph.in_ranks),
            (model.stride, model.forward_columns, model.backward_columns, model.width),
            *(states, rows, self.edges),
        )
        logits = self._take(self._outputs, positions)
        if model.width:
            table = logits.masked_fill_(model.tensor(groups < 0), -np.inf).view(-1, model.width)
            return self._take(table.log_softmax(1).view(-1), members).chunk(2)
        _, shifted, log_sums = _shifted_and_log_sums(logits, model.tensor(groups), 2 * len(states))
        return (self._take(shifted, members) - self._take(log_sums, chosen_groups)).chunk(2)

    @cached_property
    def _edge_flows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Read the forward logits as log edge flows. Parents that no trajectory visited count too."""
        graph, model = self.graph, self.model
        entered, visits = distinct(self.states[self.states != graph.source], model.scratch)
        n_in, n_out, n = graph.n_parents[entered], graph.degrees[entered], len(entered)
        in_edges = graph.in_edges[ranges(graph.in_offsets[entered], n_in)]
        edges = np.concatenate([in_edges, ranges(graph.offsets[entered], n_out), self.edges[self._stops]])
        states, rows = distinct(graph.origins[edges], model.scratch)
        flows = self._take(model(states), model.stride * rows + model.forward_columns[edges])
        groups = np.arange(2 * n + len(self)).repeat(np.concatenate([n_in, n_out, np.ones_like(self._stops)]))
        peaks, _, log_sums = _shifted_and_log_sums(flows, model.tensor(groups), 2 * n + len(self))
        sums = peaks + log_sums
        return self._take(sums, visits), self._take(sums, n + visits), sums[2 * n :]

    def _log_rewards(self, states: IntArray) -> FloatArray:
        return self.graph.log_rewards[self.graph.terminal_ranks[states]] - self._log_scale

    def _take(self, values: Tensor, positions: IntArray) -> Tensor:
        return values.index_select(0, self.model.tensor(positions))
