"""How rewards and transitions answer to a change in the crowd, by central differences.

Differences serve NumPy games as well as torch ones. They are taken in ln L, which suits a crowd's tiny shares, and at
all times at once, since r_t and P_t depend on L_t alone.
"""

from typing import NamedTuple

import numpy as np

from rlbench.core.types import FloatArray
from rlbench.mean_field import constraints
from rlbench.mean_field.game import Evaluation, Game

# A wide step keeps rounding noise, which has no structure, below the smallest regrets that Newton's method resolves.
_STEP = 1e-3


class Coupling(NamedTuple):
    """How the crowd acts on a player."""

    moves_kernel: bool
    block: int  # entries of L that act on each other: a state's m, or all n · m of one time


def find_coupling(game: Game, sample: Evaluation) -> Coupling:
    """Probe the game. Where only those who share a state affect each other, m differences stand for n · m."""
    rng, values = np.random.default_rng(0), np.zeros(game.shape[:2])
    if not game.fixed:
        other = sample.L * rng.exponential(size=game.shape)
        kernels = (constraints.kernel_at(game, L) for L in (sample.L, other / other.sum((1, 2), keepdims=True)))
        if not all(map(np.array_equal, *kernels)):
            return Coupling(True, game.n * game.m)
    for _ in range(16):  # move about half of the states, and see whether the others notice
        moved = rng.random(game.shape[:2]) < 0.5
        if _response(game, sample.L, values, moved[..., None] * rng.random(game.shape), False)[0][~moved].any():
            return Coupling(False, game.n * game.m)
    return Coupling(False, game.m)


def jacobians(game: Game, L: FloatArray, values: FloatArray, coupling: Coupling) -> tuple[FloatArray, FloatArray]:
    """The derivatives in ln L of r + P · values, as (blocks, size, size), and of the mass that P brings to a state.

    The second is (T + 1, n, size), in the entries of the time before, and is 0 unless the crowd moves the kernel.
    """
    size = coupling.block
    gains, arrivals = np.empty((L.size // size, size, size)), np.empty((*game.shape[:2], size))
    for j in range(size):
        direction = np.zeros((L.size // size, size))
        direction[:, j] = 1
        gain, arrivals[..., j] = _response(game, L, values, direction.reshape(game.shape), coupling.moves_kernel)
        gains[..., j] = gain.reshape(-1, size)
    return gains, arrivals


def _response(
    game: Game, L: FloatArray, values: FloatArray, direction: FloatArray, moves_kernel: bool
) -> tuple[FloatArray, FloatArray]:
    gains, outflows = np.zeros((2, *game.shape)), np.zeros((2, *game.shape[:2]))
    for side, sign in enumerate((1, -1)):
        moved = L * (1 + sign * _STEP * direction)
        if moves_kernel:
            moved /= moved.sum((1, 2), keepdims=True)  # a kernel need only sum to 1 for a crowd that does
            kernel = constraints.kernel_at(game, moved)
            constraints.value_drop(*kernel, -values, gains[side])
            constraints.net_outflow(*kernel, L, outflows[side])
        gains[side] += game.reward(game.times, moved.sum(-1), moved)
    return (gains[0] - gains[1]) / (2 * _STEP), (outflows[1] - outflows[0]) / (2 * _STEP)
