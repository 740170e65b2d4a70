"""The other simulators that the data allow, in which a fair policy's unfairness is measured.

A preprocessor that was learned from a simulator, or from its data, shares its errors and looks fair in it. A bootstrap
refit differs from the fit about as much as the truth does, so in the refits those errors show.
"""

from dataclasses import dataclass

import numpy as np

from rlbench.core.types import FloatArray, IntArray
from rlbench.counterfactual.batch import Batch, deal
from rlbench.counterfactual.dynamics import fit_dynamics
from rlbench.counterfactual.regression import Basis, Method
from rlbench.counterfactual.simulator import SimulatedEnvironment

REFITS = MOST_BLOCKS = 32


@dataclass(frozen=True)
class Refits:
    """B models of the states."""

    initial: FloatArray  # (B, L, d)
    basis: Basis
    heads: FloatArray  # (B, p, d)

    @classmethod
    def of(cls, batch: Batch, levels: FloatArray, num_actions: int, rng: np.random.Generator) -> "Refits":
        blocks = min(MOST_BLOCKS, len(batch))
        block, weightings = deal(np.zeros_like(batch.lengths), blocks, rng), rng.exponential(size=(REFITS, blocks))
        fits = fit_dynamics(batch, levels, num_actions, {"states": Method("ridge")}, block, weightings, rng)
        models = [fit.states[0][0] for fit in fits]
        return cls(np.array([fit.initial for fit in fits]), models[0].basis, np.array([m.weights for m in models]))


class RefittedEnvironment(SimulatedEnvironment):
    """A simulator whose individuals, numbered from `first`, each move by the next of the refits."""

    def __init__(self, env: SimulatedEnvironment, refits: Refits, first: int) -> None:
        vars(self).update(vars(env))
        self.basis = refits.basis
        self.initial, self.heads = (np.roll(array, -first, axis=0) for array in (refits.initial, refits.heads))

    def _first_means(self, level: IntArray) -> FloatArray:
        return self.initial[np.arange(len(level)) % len(self.initial), level]

    def _next_means(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        features, means = self.basis(self.fitted.dynamics.inputs(level, x, a)).T, np.empty(x.shape)
        for index, head in enumerate(self.heads):
            own = slice(index, None, len(self.heads))
            means[own] = features[own] @ head
        return means
