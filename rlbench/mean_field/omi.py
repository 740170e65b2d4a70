"""MF-OMI-FBS: forward-backward splitting on the mean field."""

from collections.abc import Iterator
from typing import ClassVar

from rlbench.core.search import Range, Space
from rlbench.core.types import NonNegativeFloat, PositiveFloat
from rlbench.core.validation import checked
from rlbench.mean_field import constraints, policies
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.projection import Projection
from rlbench.mean_field.solving import Algorithm

_NOBODY = 1e-9  # a share below this is the projection's rounding


class OccupationMeasureInclusion(Algorithm):
    """Step along the rewards in the space of mean fields, then project back onto those that the kernel allows.

    Hu and Zhang (2024), "MF-OML: Online Mean-Field Reinforcement Learning with Occupation Measures for Large
    Population Games". `alpha` is the step size, and the added cost `eta` · L makes a monotone game strictly so.
    """

    space: ClassVar[Space] = {"alpha": Range(1e-10, 1e3, log=True)}

    @checked
    def __init__(self, alpha: PositiveFloat = 1e-3, eta: NonNegativeFloat = 0.0) -> None:
        self.alpha, self.eta = alpha, eta

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        d, project = start.L, Projection(game, constraints.kernel_at(game, start.L))
        while True:
            rewards = game.reward(game.times, d.sum(-1), d)
            game.require_finite_rewards(game.times, rewards)
            d = project(d + self.alpha * (rewards - self.eta * d), constraints.kernel_at(game, d))
            yield game.evaluate(policies.from_mean_field(d * (d >= _NOBODY)))
