"""The exact Euclidean projection onto the mean fields that a kernel allows."""

import math

import numpy as np

from rlbench.core.compiled import compiled
from rlbench.core.errors import RunError
from rlbench.core.types import FloatArray, IntArray
from rlbench.mean_field import constraints
from rlbench.mean_field.definition import Successors
from rlbench.mean_field.game import Game

_TOLERANCE = 1e-14  # of a constraint, relative to the largest multiplier if that exceeds 1
_ROUNDING = 1e-11  # likewise; where many shares flow to one state, an error this small may refuse to fall
_LARGEST_MULTIPLIER = 1e10  # beside a larger one, rounding leaves little of a share
_FULL_STEPS = 30  # full Newton steps are quickest but might cycle, so later ones must lower the objective
_MOST_STEPS = 2000
_WIDEST_BAND = 200  # beyond it, conjugate gradients are quicker than a Cholesky factor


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
        point, support = np.empty((2, *v.shape))
        error = math.inf
        for step in range(_MOST_STEPS):
            largest = lift(*self.kernel, v, self.multipliers, point, support)
            x = np.maximum(point, 0)
            residual = -self._times(x)
            residual[0] += self.game.mu0
            before, error = error, abs(residual).max() / max(1.0, largest)
            if largest > _LARGEST_MULTIPLIER or not math.isfinite(error):
                break
            if error <= _TOLERANCE or before / 2 < error <= _ROUNDING:
                return x
            direction = (self._iterate if self.width > _WIDEST_BAND else self._factorise)(support, residual)
            if step >= _FULL_STEPS:
                slope = float(np.vdot(residual, direction))
                direction *= step_length(point.ravel(), self._transposed(direction).ravel(), slope)
            self.multipliers += direction
        raise RunError("mf_omi's step is too large to project back accurately; lower alpha")

    def _times(self, x: FloatArray) -> FloatArray:
        result = np.empty(self.game.shape[:2])
        constraints.net_outflow(*self.kernel, x, result)
        return result

    def _transposed(self, multipliers: FloatArray) -> FloatArray:
        result = np.empty(self.game.shape)
        constraints.value_drop(*self.kernel, multipliers, result)
        return result

    def _factorise(self, support: FloatArray, residual: FloatArray) -> FloatArray:
        """Solve B diag(support) Bᵀ δ = residual as a banded system."""
        from scipy.linalg.lapack import dpbsv

        band, ordered = np.zeros((residual.size, self.width + 1)), np.empty(residual.size)
        ordered[self.order] = residual
        constraints.add_gram(*self.kernel, support, self.order, band)
        return dpbsv(band.T, ordered, lower=True, overwrite_ab=True)[1][self.order]

    def _iterate(self, support: FloatArray, residual: FloatArray) -> FloatArray:
        """Solve the same system by conjugate gradients, with no matrix."""
        from scipy.sparse.linalg import LinearOperator, cg

        def gram(flat: FloatArray) -> FloatArray:
            return self._times(support * self._transposed(flat.reshape(residual.shape))).ravel()

        def approximate_inverse(flat: FloatArray) -> FloatArray:
            result = flat.reshape(residual.shape).copy()
            solve_with_mean_actions(*self.kernel, support, result)
            return result.ravel()

        A, M = (LinearOperator((residual.size,) * 2, f, dtype=np.float64) for f in (gram, approximate_inverse))
        return cg(A, residual.ravel(), rtol=1e-4, maxiter=1000, M=M)[0].reshape(residual.shape)


@compiled
def lift(
    states: IntArray,
    probabilities: FloatArray,
    v: FloatArray,
    multipliers: FloatArray,
    point: FloatArray,
    support: FloatArray,
) -> float:
    """Fill in point = v + Bᵀλ and its support, and return the largest |λ|.

    The multiplier of an empty state is first raised until its best action is about to be taken. That never raises the
    objective, and it leaves every state an action in the support, so that Newton's matrix is never singular.
    """
    steps, n, m = v.shape
    largest = 0.0
    for t in range(steps - 1, -1, -1):
        when = min(t, len(states) - 1)
        for s in range(n):
            top = -math.inf
            for a in range(m):
                worth = v[t, s, a]
                for k in range(states.shape[1] if t < steps - 1 else 0):
                    worth -= probabilities[when, k, s, a] * multipliers[t + 1, np.uint64(states[when, k, s, a])]
                point[t, s, a], top = worth, max(top, worth)
            multipliers[t, s] = max(multipliers[t, s], -top)
            largest = max(largest, abs(multipliers[t, s]))
            for a in range(m):
                point[t, s, a] += multipliers[t, s]
                support[t, s, a] = point[t, s, a] >= 0
    return largest


@compiled
def solve_with_mean_actions(states: IntArray, probabilities: FloatArray, support: FloatArray, x: FloatArray) -> None:
    """Solve Newton's system in place, as if each state's supported actions all had their mean kernel.

    That matrix is a product of two triangular ones, so it takes one sweep forward in time and one back.
    """
    steps, n, m = support.shape
    counts = np.zeros((steps, n))
    for t in range(steps):
        when = min(t, len(states) - 1)
        for s in range(n):
            for a in range(m):
                counts[t, s] += support[t, s, a]
            x[t, s] /= counts[t, s]
            for a in range(m):
                for k in range(states.shape[1] if t < steps - 1 and support[t, s, a] else 0):
                    x[t + 1, np.uint64(states[when, k, s, a])] += x[t, s] * probabilities[when, k, s, a]
    for t in range(steps - 2, -1, -1):
        when = min(t, len(states) - 1)
        for s in range(n):
            later = 0.0
            for a in range(m):
                for k in range(states.shape[1] if support[t, s, a] else 0):
                    later += probabilities[when, k, s, a] * x[t + 1, np.uint64(states[when, k, s, a])]
            x[t, s] += later / counts[t, s]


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
