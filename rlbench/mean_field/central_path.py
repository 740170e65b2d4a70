"""An interior-point homotopy from a prior policy to an equilibrium, followed by Newton's method.

An equilibrium has values V and regrets z = V − r − P V ≥ 0 with π z = 0. The path relaxes that to π z = c · prior, for
a bonus c that shrinks with τ. At a large τ the prior solves this; on the path the exploitability is at most
Σ μ c, which vanishes with τ. Steps are measured along the path and not in τ, so it is followed around its folds.

Changes are relative: ξ = δL / L, ζ = δz / z and δτ / τ. All of them below 1 keeps a point interior.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rlbench.core.types import FloatArray
from rlbench.mean_field import constraints, policies, sensitivity
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.sensitivity import Coupling

_ON_PATH = 0.25  # the largest Newton correction of a point that counts as on the path
_LOST = 0.9  # and of one that can be brought back to it
_LONGEST, _SHORTEST = 0.85, 1e-4  # strides along the path
_MOST_CORRECTIONS = 5
_MILD_POWER = 0.1  # any dependence of the bonus on μ makes Newton's blocks regular
_STRAIGHT = 0.5  # the least cosine between successive tangents; a sharper turn may be a leap to another branch


class Point(NamedTuple):
    evaluation: Evaluation
    regrets: FloatArray
    values: FloatArray
    tau: float


class Direction(NamedTuple):
    relative: FloatArray  # ξ, ζ and δτ / τ, end to end
    values: FloatArray

    def plus(self, weight: float, other: "Direction") -> "Direction":
        return Direction(self.relative + weight * other.relative, self.values + weight * other.values)

    def times(self, weight: float) -> "Direction":
        return Direction(weight * self.relative, weight * self.values)

    def dot(self, other: "Direction") -> float:
        return float(self.relative @ other.relative)

    def cosine(self, other: "Direction") -> float:
        return self.dot(other) / np.sqrt(self.dot(self) * other.dot(other))

    @property
    def size(self) -> float:
        return float(abs(self.relative).max())


class Anchor(NamedTuple):
    """The last point on the path, its remaining correction, and the onward tangent, of size 1."""

    point: Point
    correction: Direction
    tangent: Direction


def step_cost(game: Game, sample: Evaluation, coupling: Coupling) -> float:
    """The rough cost of a Newton step, in multiplications, of which 1e10 take about a second."""
    steps, n, m = game.shape
    successors = sample.kernel.states.shape[1] if coupling.moves_kernel else 1
    difference = steps * (1000.0 * n * m * successors + 2e6 * game.calls_user)
    local = coupling.block == m
    width = (
        constraints.bandwidth(sample.kernel.states, constraints.narrow_order(sample.kernel, game.shape)) if local else n
    )
    return coupling.block * difference + steps * n * (width**2 + m * coupling.block**2)


def follow(game: Game, prior: Evaluation, tau: float, coupling: Coupling) -> Iterator[Evaluation]:
    """Predict along the tangent and correct across it, until rounding or a jump in the game breaks the path.

    `prior` must give every action some probability. `tau` is a first guess, which is raised until Newton converges.
    """
    point, anchor = _start(game, prior, tau), None
    stride, corrections = 0.5, 0
    while stride > _SHORTEST and 1e-16 * min(tau, 100) < point.tau < 1e9 * tau:
        with np.errstate(all="ignore"):  # a direction that is not finite fails every test below
            correction, tangent = _newton(game, prior, point, coupling, cap=tau / 4)
            correction = correction.plus(-correction.dot(tangent) / tangent.dot(tangent), tangent)
            turn = tangent.cosine(anchor.tangent) if anchor else -1.0  # at first τ must fall
        on_path = correction.size <= min(_ON_PATH, stride / 2)
        if on_path and abs(turn) >= _STRAIGHT:
            anchor = Anchor(point, correction, tangent.times(math.copysign(1 / tangent.size, turn)))
            stride, corrections = min(stride * (1.0 if corrections > 1 else 1.5), _LONGEST), 0
        elif not on_path and correction.size <= _LOST and corrections < _MOST_CORRECTIONS:
            point, corrections = _moved(game, point, correction), corrections + 1
            yield point.evaluation
            continue
        elif anchor is None:
            point, corrections = _start(game, prior, 10 * point.tau), 0
            continue
        else:
            stride, corrections = stride / 2, 0
        point = _predicted(game, *anchor, stride)
        yield point.evaluation


def _start(game: Game, prior: Evaluation, tau: float) -> Point:
    """The prior, with regrets of τ and values that include a bonus of τ a step."""
    values = (prior.policy * prior.q).sum(-1) + tau * (game.T + 1 - game.times)[:, None]
    return Point(prior, np.full(game.shape, tau), values, tau)


def _predicted(game: Game, point: Point, correction: Direction, tangent: Direction, stride: float) -> Point:
    # The stride applies to the corrected point, so that the two together cannot leave the interior.
    stride_from_corrected = Direction(tangent.relative * (1 + correction.relative), tangent.values)
    return _moved(game, point, correction.plus(stride, stride_from_corrected))


def _moved(game: Game, point: Point, direction: Direction) -> Point:
    shares, regrets = 1 + direction.relative[:-1].reshape(2, *game.shape)
    evaluation = game.evaluate(policies.from_mean_field(point.evaluation.policy * shares))
    tau = point.tau * (1 + direction.relative[-1])
    return Point(evaluation, point.regrets * regrets, point.values + direction.values, tau)


def _bonus(
    prior: Evaluation, point: Point, coupling: Coupling, cap: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """c in each state, −∂ ln c / ∂ ln μ and ∂ ln c / ∂ ln τ.

    With a fixed kernel it grows like τ / μ where a state empties, up to `cap`. That is the usual barrier on L, and it
    keeps regrets large beside the curvature of a reward such as −ln μ. Otherwise it hardly depends on μ, which leaves
    the prior the only solution at first.
    """
    mu, tau = point.evaluation.mu, point.tau
    ratio = np.divide(prior.mu, mu, out=np.ones_like(mu), where=(mu > 1e-100) & (prior.mu > 1e-100))
    mild = tau * ratio**_MILD_POWER
    crowded = mu * mu.shape[1]
    barrier = 0.0 if coupling.moves_kernel else tau / (crowded + tau / cap)
    uncapped = barrier * crowded / (crowded + tau / cap)
    bonus = mild + barrier
    return bonus, (_MILD_POWER * mild + uncapped) / bonus, (mild + uncapped) / bonus


def _newton(game: Game, prior: Evaluation, point: Point, coupling: Coupling, cap: float) -> tuple[Direction, Direction]:
    """The Newton step that holds τ still, and the tangent along which δτ / τ = 1. They are NaN if there is none.

    With the constraints B of constraints.py, the linearised conditions are D ξ + Bᵀ δV = right and A ξ = 0. D is
    block diagonal, so ξ is eliminated and one sparse system in δV remains.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    current, z = point.evaluation, point.regrets
    bonus, elasticity, growth = _bonus(prior, point, coupling, cap)
    target = bonus[..., None] * prior.policy / current.policy
    drift = growth[..., None] * target
    B = constraints.matrix(current.kernel, game.shape)
    regrets = B.T @ point.values.ravel() - current.rewards.ravel()
    right = np.stack([target.ravel() - regrets, drift.ravel()], axis=1)

    gains, arrivals = sensitivity.jacobians(game, current.L, point.values, coupling)
    share = (1 - elasticity)[..., None, None] * current.policy[..., None, :]
    blocks = _with_diagonal_blocks(-gains, z[..., None] * (np.eye(game.m) - share))
    A = _flow_rows(game, current, B, arrivals)
    try:
        inverse = sparse.bsr_array((np.linalg.inv(blocks), np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()
        reduced = A @ inverse
        system = (reduced @ B.T).tocsr()
        scale = sparse.diags_array(1 / abs(system).max(axis=1).toarray().ravel())
        factor = splu((scale @ system).tocsc(), "MMD_AT_PLUS_A", 1e-3, options={"SymmetricMode": True})
        values = factor.solve(scale @ (reduced @ right))
        xi = inverse @ (right - B.T @ values)
    except (np.linalg.LinAlgError, RuntimeError):  # singular
        xi, values = np.full(right.shape, np.nan), np.zeros((point.values.size, 2))

    def direction(column: int, wanted: FloatArray) -> Direction:
        change = xi[:, column].reshape(game.shape)
        zeta = wanted - change + ((1 - elasticity) * (current.policy * change).sum(-1))[..., None]
        return Direction(np.concatenate([change, zeta, column], axis=None), values[:, column].reshape(game.shape[:2]))

    return direction(0, target / z - 1), direction(1, drift / z)


def _with_diagonal_blocks(blocks: FloatArray, by_state: FloatArray) -> FloatArray:
    """Add each state's (m, m) matrix, in place, on the diagonal of the block that holds it."""
    m = by_state.shape[-1]
    count = blocks.shape[-1] // m
    states = np.arange(count)
    blocks.reshape(-1, count, m, count, m)[:, states, :, states] += by_state.reshape(-1, count, m, m).swapaxes(0, 1)
    return blocks


def _flow_rows(game: Game, current: Evaluation, B: Any, arrivals: FloatArray) -> Any:
    """A: each state's relative change in mass, less that in what flows to it."""
    from scipy import sparse

    steps, n, m = game.shape
    mu = current.mu.ravel()
    entries = B.tocoo()
    rows, columns, inflow = entries.row, entries.col, entries.data * current.L.ravel()[entries.col]
    own = rows == columns // m
    if arrivals.shape[-1] == n * m:
        t, s, j = np.indices((steps - 1, n, n * m)).reshape(3, -1)
        rows, columns = np.append(rows, (t + 1) * n + s), np.append(columns, t * n * m + j)
        inflow = np.append(inflow, -arrivals[1:])
    data = np.divide(inflow, mu[rows], out=np.zeros_like(inflow), where=mu[rows] > 1e-200)
    data[np.flatnonzero(own)] = current.policy.ravel()[entries.col[own]]
    return sparse.csr_array((data, (rows, columns)), shape=B.shape)
