"""Models that give each edge a forward and a backward logit, and each state a log flow.

A model maps distinct states to one flat tensor, in which the numbers of the state in a given row lie at
`stride * row` plus a column. So a table is never padded to the largest degree.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray, IntArray
from rlbench.dag.graph import Graph
from rlbench.dag.sampler import Network, Singles

BYTES_PER_PARAMETER = 24  # itself, its gradient with temporaries, and Adam's two moments
ROWS_A_BLOCK = 32
MOST_DENSE_INPUTS = 32  # up to here, multiplying by one-hots is quicker than summing rows
MOST_PADDED = 8  # choices at a state; up to here, a padded softmax is quicker than a ragged one
CHUNK_ENTRIES = 2**19  # of activations at a time, when evaluating every state
CPU = torch.device("cpu")


class Model(ABC):
    weights: list[Tensor]  # every parameter but log Z
    stride: int
    forward_columns: IntArray  # by edge, in the row of its origin
    backward_columns: IntArray  # by edge, in the row of its target
    flow_columns: IntArray  # by state

    def __init__(self, graph: Graph, device: torch.device, dtype: torch.dtype):
        self.graph, self.device, self.dtype = graph, device, dtype
        self.log_z = self._parameter(np.zeros(()))
        self.scratch = np.zeros(graph.n_states, np.int64)
        widest = int(max(graph.degrees.max(), graph.n_parents[:-1].max()))
        self.width = widest if widest <= MOST_PADDED else 0

    def tensor(self, array: np.ndarray) -> Tensor:
        """An array on the model's device and, if it holds floats, in the model's precision."""
        tensor = torch.from_numpy(array)
        if array.dtype.kind == "f":
            tensor = tensor.to(self.dtype)
        return tensor if self.device == CPU else tensor.to(self.device)

    def _parameter(self, initial: np.ndarray) -> Tensor:
        return self.tensor(initial).clone().requires_grad_()

    @abstractmethod
    def __call__(self, states: IntArray) -> Tensor: ...

    @abstractmethod
    def all_logits(self) -> FloatArray:
        """The forward logit of every edge."""

    @abstractmethod
    def for_sampler(self) -> tuple[Singles, Network | None]:
        """The `logits` and `network` of `draw_trajectories`. On the CPU they share the parameters' memory."""


class Table(Model):
    """One parameter for each number: the forward logits, then the backward logits, then the log flows."""

    def __init__(self, graph: Graph, device: torch.device = CPU, dtype: torch.dtype = torch.float32):
        super().__init__(graph, device, dtype)
        size = 2 * graph.n_edges + graph.n_states
        require_memory(size * BYTES_PER_PARAMETER, f"a table of {size:,} numbers", "use model=mlp")
        self.values = self._parameter(np.zeros(size, np.float32))
        self.weights, self.stride = [self.values], 0
        columns = np.split(np.arange(size), [graph.n_edges, 2 * graph.n_edges])
        self.forward_columns, self.backward_columns, self.flow_columns = columns

    def __call__(self, states: IntArray) -> Tensor:
        return self.values

    def all_logits(self) -> FloatArray:
        return self.for_sampler()[0].astype(float)

    def for_sampler(self) -> tuple[Singles, None]:
        return self.values.numpy(force=True)[: self.graph.n_edges], None


class MLP(Model):
    """A ReLU network on one-hot features, with one trunk for all three outputs. It starts as the uniform policy."""

    def __init__(self, graph: Graph, hidden: int, layers: int, rng: np.random.Generator, device: torch.device = CPU):
        super().__init__(graph, device, torch.float32)
        self.forward_columns, self.backward_columns = graph.slots, graph.n_slots + graph.backward_slots
        self.stride = int(self.backward_columns.max()) + 2
        self.flow_columns = np.full(graph.n_states, self.stride - 1)
        size = hidden * (graph.n_features + (layers - 1) * hidden + self.stride)
        require_memory(size * BYTES_PER_PARAMETER, f"an MLP of {size:,} weights", "lower hidden or layers")

        def uniform(fan_in: float, *shape: int) -> Tensor:
            return self._parameter((2 * rng.random(shape, np.float32) - 1) * fan_in**-0.5)

        # The first layer sums as many rows as a state has ones, however long its input is.
        self.inputs = uniform(graph.features.shape[1], graph.n_features, hidden)
        # The sampler reads each of these as one array; Adam updates their rows, which are leaves of their own.
        self._layers = uniform(hidden, layers - 1, hidden, hidden).detach()  # (layer, from, to)
        self._biases = self.tensor(np.zeros((layers, hidden)))
        self.layers = [layer.detach().requires_grad_() for layer in self._layers]
        self.biases = [bias.detach().requires_grad_() for bias in self._biases]
        self.head = self._parameter(np.zeros((self.stride, hidden)))
        self.head_bias = self._parameter(np.zeros(self.stride))
        self.weights = [self.inputs, *self.layers, *self.biases, self.head, self.head_bias]
        self._logits = np.zeros(graph.n_edges, np.float32)
        self.has_onednn = device == CPU and torch.backends.mkldnn.is_available()
        self._network: Network | None = None
        self._one_hots = None
        if graph.n_features <= MOST_DENSE_INPUTS:
            self._one_hots = np.zeros((graph.n_states, graph.n_features), np.float32)
            np.put_along_axis(self._one_hots, graph.features, 1, axis=1)

    def __call__(self, states: IntArray) -> Tensor:
        # oneDNN multiplies up to twice as fast as the default BLAS, but compiles anew for each shape.
        blocked = self.has_onednn and len(states) > 4 * ROWS_A_BLOCK
        if blocked:
            states = np.concatenate([states, states[: -len(states) % ROWS_A_BLOCK]])
        units = self._first_layer(states).relu_()
        for weight, bias in zip(self.layers, self.biases[1:], strict=True):
            if blocked:
                units = functional.linear(units.to_mkldnn(), weight.T, bias).to_dense().relu_()
            else:
                units = torch.addmm(bias, units, weight).relu_()
        return functional.linear(units, self.head, self.head_bias).view(-1)

    def _first_layer(self, states: IntArray) -> Tensor:
        if self._one_hots is not None:
            return torch.addmm(self.biases[0], self.tensor(self._one_hots[states]), self.inputs)
        rows = functional.embedding_bag(self.tensor(self.graph.features[states]), self.inputs, mode="sum")
        return rows.add_(self.biases[0])

    @torch.no_grad()
    def all_logits(self) -> FloatArray:
        graph, logits = self.graph, np.empty(self.graph.n_edges)
        chunk = max(CHUNK_ENTRIES // max(self.head.shape), 1)
        for start in range(0, graph.n_states, chunk):
            stop = min(start + chunk, graph.n_states)
            edges = slice(graph.offsets[start], graph.offsets[stop])
            outputs = self(np.arange(start, stop)).numpy(force=True)
            logits[edges] = outputs[self.stride * (graph.origins[edges] - start) + self.forward_columns[edges]]
        return logits

    def for_sampler(self) -> tuple[Singles, Network]:
        if self._network is None or self.device != CPU:
            stacked = self.inputs, self._layers, self._biases, self.head, self.head_bias
            inputs, layers, biases, head, head_bias = (weight.numpy(force=True) for weight in stacked)
            self._network = self.graph.features, self.graph.slots, inputs, layers, biases, head, head_bias
        return self._logits, self._network
