"""The settings of training, apart from the trainer so that checking them does not import torch."""

from dataclasses import dataclass, fields
from typing import Literal

from rlbench.core.errors import NotApplicable
from rlbench.core.types import NonNegativeInt, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import validate
from rlbench.dag.graph import Graph
from rlbench.dag.grid import Grid

FEWEST_STEPS, MOST_STEPS = 2000, 20_000


@dataclass(frozen=True)
class Training:
    """What `train` and `Trainer` take as keywords."""

    model: Literal["auto", "table", "mlp"] = "auto"  # auto: mlp on the hypergrid, whose states have features
    steps: PositiveInt | None = None  # None: by `schedule`
    batch_size: PositiveInt = 16  # fresh trajectories a step
    lr: PositiveFloat | None = None  # Adam's rate; None: by `schedule`
    log_z_lr: PositiveFloat = 0.1
    decay: Probability = 0.5  # the last share of the steps, over which the rates fall linearly to 0
    hidden: PositiveInt = 256  # the MLP's width
    layers: PositiveInt = 2  # the MLP's hidden layers
    backward: Literal["learned", "uniform", "max_entropy"] = "learned"
    epsilon: Probability = 0.05  # chance of a uniformly drawn action
    temperature: PositiveFloat = 1.0  # divides the logits when acting
    replay: NonNegativeInt = 0  # stored trajectories added to each batch
    replay_size: PositiveInt = 1000
    replay_keep: Literal["newest", "best"] = "newest"
    replay_draw: Literal["uniform", "reward"] = "uniform"
    tolerance: PositiveFloat | None = None  # stop once the exact L1 is below this
    eval_every: PositiveInt | None = None  # steps between exact evaluations; None: by the graph's size
    device: str = "cpu"

    def __post_init__(self) -> None:
        for name, value in validate(
            Training, {field.name: getattr(self, field.name) for field in fields(self)}
        ).items():
            object.__setattr__(self, name, value)
        if not self.replay:
            self.refuse_unused(["replay_size", "replay_keep", "replay_draw"], "replay above 0")

    def model_for(self, graph: Graph) -> str:
        model = self.model if self.model != "auto" else "mlp" if isinstance(graph, Grid) else "table"
        if model == "table":
            self.refuse_unused(["hidden", "layers"], "model=mlp")
        return model

    def schedule(self, graph: Graph) -> tuple[int, float]:
        """The steps and the rate. A larger table sees each entry less often, so it takes more and smaller steps."""
        if self.model_for(graph) == "mlp":
            return self.steps or FEWEST_STEPS, self.lr or 1e-3
        affordable = 10**9 // graph.n_edges  # each step updates the whole table
        steps = max(min(10 * graph.n_edges, MOST_STEPS, affordable), FEWEST_STEPS)
        return self.steps or steps, self.lr or min(max(14 / graph.n_edges, 0.02), 0.07)

    def refuse_unused(self, names: list[str], needed: str) -> None:
        """Refuse a setting that differs from its default although it would be ignored."""
        for name in names:
            if getattr(self, name) != getattr(Training, name):
                raise NotApplicable(f"{name}={getattr(self, name)} has no effect without {needed}")
