"""What the learners that assume a family of laws have in common."""

import math
from typing import Any, ClassVar, Literal

from rlbench.bandit.divergences import BERNOULLI, FAMILIES, GAUSSIAN
from rlbench.bandit.draws import Record
from rlbench.bandit.jit import inlined
from rlbench.bandit.knowledge import Knowledge
from rlbench.bandit.learner import Learner
from rlbench.core.errors import ConfigError
from rlbench.core.types import PositiveFloat

Family = Literal["bernoulli", "binomial", "gaussian", "poisson", "exponential"]


class ParametricLearner(Learner):
    """Each setting defaults to the environment's.

    Args:
        family: `bernoulli` serves any bounded rewards, which are rescaled to [0, 1].
        variance: Of the Gaussian family. By default each arm's own, or width²/4 for bounded rewards.
        bounds: The range of the Bernoulli family, or (0, trials) for the binomial.
    """

    STATE: ClassVar = {"kind": int}
    ARM: ClassVar = {"weight": float}  # what one pull multiplies the divergence by: trials, or 1/variance

    family: Family | None = None
    variance: PositiveFloat | None = None
    bounds: tuple[float, float] | None = None

    def prepare(self, known: Knowledge, state: Record, arms: Any) -> None:
        family = self.family or ("gaussian" if self.variance or known.variances else known.family) or "bernoulli"
        label = f"{self.name} with the {family} family"
        state.kind, arms.weight = FAMILIES[family], 1.0
        if self.variance and state.kind != GAUSSIAN:
            raise ConfigError(f"{label} has no use for variance; leave it out or set family=gaussian")
        if self.bounds and state.kind != BERNOULLI:
            raise ConfigError(f"{label} has no use for bounds; leave them out or set family=bernoulli")
        if state.kind == BERNOULLI:
            state.low, state.high = known.range_for(label, self.bounds)
            if family == "binomial":
                if known.bounds and known.family not in ("bernoulli", "binomial"):
                    raise known.unsuitable(label, "counts of successes")
                arms.weight = state.high - state.low
        elif state.kind == GAUSSIAN:
            if not (self.variance or known.variances or known.bounded):
                raise ConfigError(f"{label} needs the variance of the rewards; set variance, as in variance=1")
            arms.weight /= self.variance or known.variances or known.width**2 / 4
        elif known.bounds and known.bounds[0] < 0:
            raise known.unsuitable(label, "rewards that are never negative")
        elif known.family and (family == "exponential") != (known.family == "exponential"):
            # An exponential mean of 0 is beyond doubt, and a Poisson law is too narrow for large exponential rewards.
            raise known.unsuitable(label, "rewards that are never 0" if family == "exponential" else "counts")
        else:
            state.low, state.high = 0.0, math.inf


@inlined
def rescale(state: Record, arm: Record) -> None:
    """Bring the mean of bounded rewards, which `learn` has just been given, to [0, 1]."""
    if state.kind == BERNOULLI and (state.low != 0 or state.high != 1):
        arm.mean = min(max((arm.mean - state.low) / (state.high - state.low), 0.0), 1.0)
