"""MF-OMI-FBS, and the exact projection that it needs."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.errors import RunError
from rlbench.core.search import Range, Space
from rlbench.core.types import FloatArray, NonNegativeFloat, PositiveFloat
from rlbench.core.validation import checked
from rlbench.mean_field import constraints, policies
from rlbench.mean_field.definition import Successors
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.solving import Algorithm

_NOBODY = 1e-9  # a share below this is the projection's rounding
_TOLERANCE = 1e-13  # of a constraint, relative to the largest multiplier if that exceeds 1
_MOST_STEPS = 2000
_WIDEST_BAND = 200  # beyond it, conjugate gradients are quicker than a Cholesky factor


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


class Projection:
    """The nearest point to v with x ≥ 0 and B x = b.

    It is x(λ) = max(v + Bᵀλ, 0) for the λ that minimises ‖x(λ)‖²/2 − bᵀλ. That function is piecewise quadratic, so
    Newton's method ends once it has the right support; starting from the last call's λ, it takes a few steps.
    """

    def __init__(self, game: Game, kernel: Successors) -> None:
        self.game, self.kernel = game, kernel
        self.multipliers = np.zeros(game.shape[:2])
        self.order = constraints.narrow_order(kernel, game.shape)
        self.width = constraints.bandwidth(kernel.states, self.order)

    def __call__(self, v: FloatArray, kernel: Successors) -> FloatArray:
        if not self.game.fixed:
            self.kernel, self.width = kernel, constraints.bandwidth(kernel.states, self.order)
        scale = max(1.0, float(abs(v).max()))
        point = v + self._transposed(self.multipliers)
        x, residual, error = self._clipped(point)
        for _ in range(_MOST_STEPS):
            if error <= _TOLERANCE * scale:
                return x
            direction = self._newton(x, residual, error, damping=max(0.01 * error / scale, 1e-12))
            change = self._transposed(direction)
            length = step_length(point.ravel(), change.ravel(), float(np.vdot(residual, direction)))
            self.multipliers += length * direction
            point += length * change
            x, residual, error = self._clipped(point)
        raise RunError(f"mf_omi's projection is still off by {error:.2g} after {_MOST_STEPS} steps; lower alpha")

    def _clipped(self, point: FloatArray) -> tuple[FloatArray, FloatArray, float]:
        """x, and b − B x with its norm."""
        x = np.maximum(point, 0)
        residual = -self._times(x)
        residual[0] += self.game.mu0
        return x, residual, math.sqrt(np.vdot(residual, residual))

    def _times(self, x: FloatArray) -> FloatArray:
        result = np.empty(self.game.shape[:2])
        constraints.net_outflow(*self.kernel, x, result)
        return result

    def _transposed(self, multipliers: FloatArray) -> FloatArray:
        result = np.empty(self.game.shape)
        constraints.value_drop(*self.kernel, multipliers, result)
        return result

    def _newton(self, x: FloatArray, residual: FloatArray, error: float, damping: float) -> FloatArray:
        """Solve (B_J B_Jᵀ + damping) δ = residual, for the support J of x."""
        if self.width > _WIDEST_BAND:
            return self._iterative_newton(x, residual, error, damping)
        from scipy.linalg.lapack import dpbsv

        band, ordered = np.zeros((residual.size, self.width + 1)), np.empty(residual.size)
        band[:, 0], ordered[self.order] = damping, residual
        constraints.add_gram(*self.kernel, x, self.order, band)
        return dpbsv(band.T, ordered, lower=True, overwrite_ab=True)[1][self.order]

    def _iterative_newton(self, x: FloatArray, residual: FloatArray, error: float, damping: float) -> FloatArray:
        from scipy.sparse.linalg import LinearOperator, cg

        support, shape = (x > 0).astype(np.float64), (residual.size, residual.size)

        def gram(flat: FloatArray) -> FloatArray:
            return self._times(support * self._transposed(flat.reshape(residual.shape))).ravel() + damping * flat

        diagonal = np.zeros(residual.shape)
        constraints.net_outflow(self.kernel.states, -(self.kernel.probabilities**2), support, diagonal)
        inverse = 1 / (diagonal.ravel() + damping)
        jacobi = LinearOperator(shape, lambda flat: inverse * flat, dtype=np.float64)
        operator = LinearOperator(shape, gram, dtype=np.float64)
        found, _ = cg(operator, residual.ravel(), rtol=1e-3, maxiter=500, M=jacobi)
        return found.reshape(residual.shape)


@compiled
def step_length(point: FloatArray, change: FloatArray, descent: float) -> float:
    """Halve a Newton step until the objective falls by a share of `descent`, its slope (Armijo's rule).

    What lies above the tangent is summed directly, since the difference of two objectives is lost to rounding.
    """
    length = 1.0
    for _ in range(60):
        excess = 0.0
        for i in range(len(point)):
            before, after = max(point[i], 0.0), point[i] + length * change[i]
            excess += (max(after, 0.0) - before) ** 2 / 2 - before * min(after, 0.0)
        if excess <= 0.9 * length * descent:
            break
        length /= 2
    return length
