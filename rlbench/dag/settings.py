"""The settings of training, apart from the trainer so that checking them does not import torch."""

from dataclasses import dataclass, fields
from typing import Literal

from rlbench.core.errors import NotApplicable
from rlbench.core.types import NonNegativeInt, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import validate
from rlbench.dag.graph import Graph
from rlbench.dag.grid import Grid

LEARNING_RATES = {"table": 0.07, "mlp": 1e-3}


@dataclass(frozen=True)
class Training:
    """What `train` and `Trainer` take as keywords."""

    model: Literal["auto", "table", "mlp"] = "auto"  # auto: mlp on the hypergrid, whose states have features
    steps: PositiveInt = 2000
    batch_size: PositiveInt = 16  # fresh trajectories a step
    lr: PositiveFloat | None = None  # Adam's rate; None: by model, from LEARNING_RATES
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

    def refuse_unused(self, names: list[str], needed: str) -> None:
        """Refuse a setting that differs from its default although it would be ignored."""
        for name in names:
            if getattr(self, name) != getattr(Training, name):
                raise NotApplicable(f"{name}={getattr(self, name)} has no effect without {needed}")
