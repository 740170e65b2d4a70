"""Train a GFlowNet, and measure its exact error as it goes."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rlbench.core.devices import torch_device
from rlbench.core.errors import ConfigError, RunError, suggest
from rlbench.core.memory import require_memory
from rlbench.core.results import SILENT, Progress
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray
from rlbench.dag import exact
from rlbench.dag.batch import Batch
from rlbench.dag.graph import Graph, graph_of
from rlbench.dag.losses import LOSSES, Loss, log_z_estimates
from rlbench.dag.models import MLP, Model, Table
from rlbench.dag.policies import plain_states
from rlbench.dag.replay import Replay
from rlbench.dag.sampler import draw_trajectories
from rlbench.dag.settings import Training

STATES_EVALUATED_A_STEP = 200  # spacing evaluations by this keeps their cost well below that of training


@dataclass(frozen=True)
class Trained:
    """A learned policy by edge, its metrics, and the same metrics at earlier steps."""

    log_policy: FloatArray
    metrics: dict[str, float]
    history: list[dict[str, float]]


class Adam:
    """Torch's fused Adam, called directly: even the functional form in `torch.optim` adds a tenth to a small step."""

    def __init__(self, parameters: list[torch.Tensor], lr: float):
        self.parameters, self.lr = [parameter.detach() for parameter in parameters], lr
        self.moments = [[torch.zeros_like(parameter) for parameter in self.parameters] for _ in range(2)]
        self.count = self.parameters[0].new_zeros(())

    def step(self, gradients: Sequence[torch.Tensor | None], scale: float = 1.0) -> None:
        """Move by `scale` times the rate. A loss that ignores all these parameters leaves them alone."""
        if all(gradient is None for gradient in gradients):
            return
        dense = [
            torch.zeros_like(parameter) if gradient is None else gradient.contiguous()
            for parameter, gradient in zip(self.parameters, gradients, strict=True)
        ]
        first, second = self.moments
        # The moments of an idle weight decay into denormal numbers, on which processors are slow.
        was_flushing = sys.float_info.min / 2 == 0
        torch.set_flush_denormal(True)
        try:
            torch._fused_adam_(
                *(self.parameters, dense, first, second, [], [self.count.add_(1)] * len(dense)),
                lr=self.lr * scale,
                beta1=0.9,
                beta2=0.999,
                weight_decay=0.0,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        finally:
            torch.set_flush_denormal(was_flushing)


class Trainer:
    """Minimise a loss, given by name or as a function of a `Batch`. The other keywords are those of `Training`.

    The parameters of a loss that is a `torch.nn.Module` are trained too, at the rate of log Z.
    `potential` is φ for `fl_db`: an array by state, or a function of a state.
    """

    def __init__(
        self, environment: Any, loss: str | Loss = "tb", seed: int = 0, potential: Any = None, **settings: Any
    ):
        self.graph = graph = graph_of(environment)
        self.settings = config = Training(**settings)
        if not callable(loss) and loss not in LOSSES:
            raise ConfigError(f"there is no loss {loss!r}; {suggest(loss, LOSSES)}")
        self.loss = loss if callable(loss) else LOSSES[loss]
        self._rng = generator(seed, "trajectories")
        kind = config.model_for(graph)
        self.total_steps, lr = config.schedule(graph)
        n_transitions = (config.batch_size + config.replay) * graph.longest
        activations = min(n_transitions, graph.n_states) * config.hidden * config.layers * (kind == "mlp")
        remedy = "lower batch_size" + ", hidden or layers" * (kind == "mlp")
        require_memory(100 * n_transitions + 16 * activations, "a batch of the longest trajectories", remedy)
        device = torch_device(config.device)
        self.model: Model = (
            Table(graph, device)
            if kind == "table"
            else MLP(graph, config.hidden, config.layers, generator(seed, "weights"), device)
        )
        self._adam = Adam(self.model.weights, lr)
        own = loss.to(device).parameters() if isinstance(loss, torch.nn.Module) else ()
        self._fast_weights = [self.model.log_z, *(parameter for parameter in own if parameter.requires_grad)]
        self._fast_adam = Adam(self._fast_weights, config.log_z_lr)
        self._log_backward = None if config.backward == "learned" else exact.log_backward_policy(graph, config.backward)
        self._potentials = None if potential is None else _potentials(graph, potential)
        self._replay = (
            Replay(graph, config.replay_size, config.replay_keep, config.replay_draw) if config.replay else None
        )
        self._modes, self._found = graph.modes(), np.zeros(graph.n_states, bool)
        self.steps = 0
        self.history: list[dict[str, float]] = []

        # Rewards are divided by a first estimate of Z, so training is the same whatever their scale.
        self.log_scale = 0.0
        with torch.no_grad():
            first = self._batch(self.sample())
            log_ratios = first.total(first.log_pb - first.log_pf).numpy(force=True)
            log_rewards = graph.log_rewards[graph.terminal_ranks[first.final_states]]
            self.log_scale = exact.log_sum_exp(log_rewards + log_ratios) - math.log(len(first))
        self._last = self._batch(first.edges)
        self._last_loss = self._evaluate_loss(self._last).item()
        if not self._last.was_read("log_z") and len(self._fast_weights) == 1:
            config.refuse_unused(["log_z_lr"], "a loss that learns log Z, such as tb")
        if not self._last.was_read("log_pb"):
            config.refuse_unused(["backward"], "a loss that has a backward policy, such as tb")
        if potential is not None and not self._last.was_read("potential"):
            raise ConfigError("potential has no effect on this loss; use fl_db, or a loss that reads batch.potential")

    def sample(self, n: int | None = None) -> IntArray:
        """The edges of a batch, or of `n` trajectories, drawn from the behaviour policy."""
        graph, config = self.graph, self.settings
        draws = self._rng.random((n or config.batch_size, graph.longest))
        logits, network = self.model.for_sampler()
        return draw_trajectories(
            graph.offsets, graph.targets, graph.source, logits, network, config.epsilon, config.temperature, draws
        )

    def step(self) -> float:
        """Draw a batch, take one step of Adam and return the loss."""
        config, edges = self.settings, self.sample()
        if self._replay:
            self._replay.add(edges)
            edges = np.concatenate([edges, self._replay.draw(config.replay, self._rng)])
        batch = self._batch(edges)
        loss = self._evaluate_loss(batch)
        if not math.isfinite(value := loss.item()):
            raise RunError(f"the loss is {value} at step {self.steps + 1}; lower lr, or check the loss")
        gradients = torch.autograd.grad(loss, [*self.model.weights, *self._fast_weights], allow_unused=True)
        scale = min(max(self.total_steps - self.steps, 1) / max(config.decay * self.total_steps, 1), 1.0)
        self._adam.step(gradients[: len(self.model.weights)], scale)
        self._fast_adam.step(gradients[len(self.model.weights) :], scale)
        self._found[batch.final_states] = True
        self._last, self._last_loss = batch, value
        self.steps += 1
        return value

    def run(self, report: Progress = SILENT) -> Trained:
        """Train until `steps` are taken or `tolerance` is met."""
        config, total = self.settings, self.total_steps
        spacing = min(max(total // 50, self.graph.n_states // STATES_EVALUATED_A_STEP), total // 4)
        every = config.eval_every or max(spacing, 1)
        report.start("training", total)
        while True:
            trained = self.evaluate()
            self.history = trained.history
            report.log(self.steps, {name: value for name, value in trained.metrics.items() if name != "steps"})
            if self.steps >= total or trained.metrics["l1"] < (config.tolerance or 0):
                return trained
            for _ in range(min(every, total - self.steps)):
                self.step()
                report.advance(self.steps)

    def evaluate(self) -> Trained:
        """The current policy, with its exact errors."""
        graph, logits = self.graph, self.model.all_logits()
        if not np.isfinite(logits).all():
            raise RunError(f"the policy is no longer finite at step {self.steps}; lower lr, or check the loss")
        log_policy = exact.log_softmax(graph, logits)
        log_z = self._scaled_log_z(logits) + self.log_scale
        found = self._modes[self._found[graph.terminals] & (self._modes >= 0)]
        metrics = {
            "log_z": log_z,
            "log_z_error": abs(log_z - exact.log_partition(graph)),
            **exact.quality(graph, log_policy),
            "modes_found": len(np.unique(found)),
            "mode_states_found": len(found),
            "loss": self._last_loss,
            "trajectories": self.steps * self.settings.batch_size,
            "steps": self.steps,
        }
        earlier = [point for point in self.history if point["steps"] < self.steps]
        return Trained(log_policy, metrics, [*earlier, metrics])

    @torch.no_grad()
    def _scaled_log_z(self, logits: FloatArray) -> float:
        """The model's log Z is whichever estimate of it the loss trains, so a user's loss need not declare one."""
        graph, trained, now = self.graph, self._last.was_read, self._batch(self._last.edges)
        if trained("log_z"):
            return float(now.log_z)
        if trained("log_flow"):
            return float(now.log_flow[0] + (now.potential[0] if trained("potential") else 0))
        if trained("_edge_flows"):
            return exact.log_sum_exp(logits[graph.offsets[graph.source] : graph.offsets[graph.source + 1]])
        return float(log_z_estimates(now).mean())

    def _batch(self, edges: IntArray) -> Batch:
        return Batch(self.model, edges, self._log_backward, self._potentials, self.log_scale)

    def _evaluate_loss(self, batch: Batch) -> torch.Tensor:
        loss = self.loss(batch)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            given = f"shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else f"a {type(loss).__name__}"
            raise ConfigError(f"a loss must return a tensor of one number, such as residuals.mean(); got {given}")
        if not loss.requires_grad:
            raise ConfigError("the loss has no gradient; compute it with torch from tensors such as batch.log_pf")
        return loss


def _potentials(graph: Graph, potential: Callable[[Any], float] | FloatArray) -> FloatArray:
    given = [potential(state) for state in plain_states(graph)] if callable(potential) else potential
    try:
        values = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"potential must give a number for each state: {error}") from None
    if values.shape != (graph.n_states,):
        raise ConfigError(f"potential must give one number for each of {graph.n_states} states, got {values.shape}")
    graph.refuse(~np.isfinite(values), "the potential of {} is not a finite number")
    return values


def train(environment: Any, loss: str | Loss = "tb", seed: int = 0, **settings: Any) -> Trained:
    """Make a `Trainer` and run it."""
    return Trainer(environment, loss, seed, **settings).run()
