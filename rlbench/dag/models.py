"""Models that give each edge a forward and a backward logit, and each state a log flow.

A model maps distinct states to one flat tensor. Its `*_at` methods say where a number lies in that tensor,
given the row that its state has among them; so nothing is padded to the largest degree.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch.nn import functional

from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray, IntArray
from rlbench.dag.graph import Graph
from rlbench.dag.sampler import Singles, Weights

BYTES_PER_PARAMETER = 24  # itself, its gradient with temporaries, and Adam's two moments
ROWS_A_BLOCK = 32
CHUNK_ENTRIES = 2**19  # of activations at a time, when evaluating every state


def _host(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


class Model(torch.nn.Module, ABC):
    def __init__(self, graph: Graph):
        super().__init__()
        self.graph = graph
        self.log_z = torch.nn.Parameter(torch.zeros(()))

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        """An array on the model's device and, if it holds floats, in the model's precision."""
        return torch.as_tensor(
            array, dtype=self.log_z.dtype if array.dtype == float else None, device=self.log_z.device
        )

    @abstractmethod
    def forward(self, states: IntArray) -> torch.Tensor: ...

    @abstractmethod
    def forward_at(self, rows: IntArray, edges: IntArray) -> IntArray: ...

    @abstractmethod
    def backward_at(self, rows: IntArray, edges: IntArray) -> IntArray:
        """Here the rows are those of the edges' targets."""

    @abstractmethod
    def flow_at(self, rows: IntArray, states: IntArray) -> IntArray: ...

    @abstractmethod
    def all_logits(self) -> FloatArray:
        """The forward logit of every edge."""

    @abstractmethod
    def for_sampler(self) -> tuple[Singles, tuple[IntArray, IntArray, Weights] | None]:
        """The `logits` and `network` of `draw_trajectories`. On the CPU they share the parameters' memory."""


class Table(Model):
    """One parameter for each number: the forward logits, then the backward logits, then the log flows."""

    def __init__(self, graph: Graph):
        super().__init__(graph)
        size = 2 * graph.n_edges + graph.n_states
        require_memory(size * BYTES_PER_PARAMETER, f"a table of {size:,} numbers", "use model=mlp")
        self.values = torch.nn.Parameter(torch.zeros(size))

    def forward(self, states: IntArray) -> torch.Tensor:
        return self.values

    def forward_at(self, rows: IntArray, edges: IntArray) -> IntArray:
        return edges

    def backward_at(self, rows: IntArray, edges: IntArray) -> IntArray:
        return self.graph.n_edges + edges

    def flow_at(self, rows: IntArray, states: IntArray) -> IntArray:
        return 2 * self.graph.n_edges + states

    def all_logits(self) -> FloatArray:
        return self.for_sampler()[0].astype(float)

    def for_sampler(self) -> tuple[Singles, None]:
        return _host(self.values)[: self.graph.n_edges], None


class MLP(Model):
    """A ReLU network on one-hot features, with one trunk for all three outputs. It starts as the uniform policy."""

    def __init__(self, graph: Graph, hidden: int, layers: int, rng: np.random.Generator):
        super().__init__(graph)
        self.n_outputs = graph.n_slots + int(graph.backward_slots.max()) + 2
        size = hidden * (graph.n_features + (layers - 1) * hidden + self.n_outputs)
        require_memory(size * BYTES_PER_PARAMETER, f"an MLP of {size:,} weights", "lower hidden or layers")

        def uniform(fan_in: float, *shape: int) -> torch.nn.Parameter:
            return torch.nn.Parameter(torch.from_numpy((2 * rng.random(shape, np.float32) - 1) * fan_in**-0.5))

        # The first layer sums as many rows as a state has ones, however long its input is.
        self.inputs = uniform(graph.features.shape[1], graph.n_features, hidden)
        self.layers = uniform(hidden, layers - 1, hidden, hidden)  # (layer, from, to)
        self.biases = torch.nn.Parameter(torch.zeros(layers, hidden))
        self.head = torch.nn.Parameter(torch.zeros(self.n_outputs, hidden))
        self.head_bias = torch.nn.Parameter(torch.zeros(self.n_outputs))
        self._logits = np.zeros(graph.n_edges, np.float32)

    def forward(self, states: IntArray) -> torch.Tensor:
        # oneDNN multiplies up to twice as fast as the default BLAS, but compiles anew for each shape.
        blocked = len(states) > 2 * ROWS_A_BLOCK and self.head.is_cpu and torch.backends.mkldnn.is_available()
        blocked = blocked and self.head.dtype == torch.float32
        if blocked:
            states = np.concatenate([states, states[: -len(states) % ROWS_A_BLOCK]])
        first_bias, *biases = self.biases.unbind()
        units = functional.embedding_bag(self.tensor(self.graph.features[states]), self.inputs, mode="sum")
        units = units.add_(first_bias).relu_()
        for weight, bias in zip(self.layers.unbind(), biases, strict=True):
            if blocked:
                units = functional.linear(units.to_mkldnn(), weight.T, bias).to_dense().relu_()
            else:
                units = torch.addmm(bias, units, weight).relu_()
        return functional.linear(units, self.head, self.head_bias).view(-1)

    def forward_at(self, rows: IntArray, edges: IntArray) -> IntArray:
        return rows * self.n_outputs + self.graph.slots[edges]

    def backward_at(self, rows: IntArray, edges: IntArray) -> IntArray:
        return rows * self.n_outputs + self.graph.n_slots + self.graph.backward_slots[edges]

    def flow_at(self, rows: IntArray, states: IntArray) -> IntArray:
        return (rows + 1) * self.n_outputs - 1

    @torch.no_grad()
    def all_logits(self) -> FloatArray:
        graph, logits = self.graph, np.empty(self.graph.n_edges)
        chunk = max(CHUNK_ENTRIES // max(self.head.shape), 1)
        for start in range(0, graph.n_states, chunk):
            stop = min(start + chunk, graph.n_states)
            edges = np.arange(graph.offsets[start], graph.offsets[stop])
            logits[edges] = _host(self(np.arange(start, stop)))[self.forward_at(graph.origins[edges] - start, edges)]
        return logits

    def for_sampler(self) -> tuple[Singles, tuple[IntArray, IntArray, Weights]]:
        weights = _host(self.inputs), _host(self.layers), _host(self.biases), _host(self.head), _host(self.head_bias)
        return self._logits, (self.graph.features, self.graph.slots, weights)
