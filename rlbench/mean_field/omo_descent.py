"""MF-OMO's objective and its descent. The constraints are applied through successor lists, never as a matrix."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlbench.core.compiled import compiled
from rlbench.core.errors import ConfigError, NotApplicable, RunError, suggest
from rlbench.core.types import FloatArray
from rlbench.mean_field import constraints, passes, policies
from rlbench.mean_field.game import Evaluation, Game

if TYPE_CHECKING:
    from rlbench.mean_field.omo import MFOMO, Loss

_LARGEST_WEIGHT = 1000.0
_FOR_ZERO = 1e-8  # stands in under a logarithm


def descend(settings: "MFOMO", game: Game, start: Evaluation) -> Iterator[Evaluation]:
    """Rebalance, take one optimizer step, and project. All unknowns lie in one tensor, which makes a step cheaper."""
    form = (Parameterized if settings.parameterize else Projected)(game)
    unknowns = form.start(start.policy / game.n, settings.start_values(game), settings.hat_init)
    tensor, optimizer = make_optimizer(settings.optimizer, unknowns)
    objective = Objective(game, settings.loss)
    weights = [settings.c1, settings.c2, settings.c3]
    rebalance = False

    def loss() -> Tensor:
        nonlocal weights, rebalance
        tensor.grad = None
        terms = objective.terms(*form.variables(tensor))
        if rebalance:  # only once in a step, as LBFGS calls this many times
            weights, rebalance = rebalanced(weights, terms.tolist(), settings.m1, settings.m2, settings.m3), False
        total = terms @ terms.new_tensor(weights)
        total.backward(inputs=[tensor])  # a network inside the user's game gathers no gradient
        return total.detach()

    for i in itertools.count(1):
        rebalance = settings.rb_freq is not None and (i + 1) % settings.rb_freq == 0
        optimizer.step(loss)
        if not np.isfinite(unknowns).all():
            raise RunError(f"mf_omo's variables are no longer finite in iteration {i}; lower optimizer.config.lr")
        yield game.evaluate(form.settle(unknowns))


def make_optimizer(choice: dict[str, Any], unknowns: FloatArray) -> tuple[Tensor, Any]:
    """A tensor that shares its memory with `unknowns`, and the optimizer that moves it."""
    kinds = {name: kind for name, kind in vars(torch.optim).items() if isinstance(kind, type) and name != "Optimizer"}
    name, tensor = str(choice["name"]), torch.from_numpy(unknowns).requires_grad_()
    if name not in kinds:
        raise ConfigError(f"optimizer.name: torch.optim has no {name!r}; {suggest(name, kinds)}")
    if name == "SparseAdam":
        raise ConfigError("optimizer.name: SparseAdam needs sparse gradients, and these are dense; use Adam")
    try:
        return tensor, kinds[name]([tensor], **choice["config"])
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(f"optimizer.config={choice['config']} does not suit {name}: {error}") from None


def require_gradients(game: Game) -> None:
    """Refuse a user's game that holds tensors but computes in NumPy."""
    L = torch.tensor(game.flow(game.policy("uniform"))[1], requires_grad=True)
    try:
        with torch.enable_grad():
            Objective(game, "l2").terms(L, torch.zeros_like(L), L.sum(-1)).sum().backward(inputs=[L])
    except RuntimeError as error:
        reason = str(error).partition(". ")[0]
        raise NotApplicable(
            f"mf_omo needs gradients of reward_fn and transition_fn, and torch says: {reason}; "
            "write them in torch alone, or use auto or mf_omi"
        ) from None


class Objective:
    """The three ways in which (L, z, y) can fall short of an equilibrium."""

    def __init__(self, game: Game, loss: "Loss") -> None:
        self.game, self.loss = game, loss
        self._inflow_at_start = torch.from_numpy(np.concatenate([game.mu0, np.zeros(game.T * game.n)]))
        self._states: Any = None
        self._targets = self._chances = torch.empty(0)
        # y_t prices the flow from t to t + 1 and y_T the first population, with the opposite sign.
        self._signs = torch.tensor([-1.0] + [1.0] * game.T, dtype=torch.float64)[:, None]

    def terms(self, L: Tensor, z: Tensor, y: Tensor) -> Tensor:
        game, mu = self.game, L.sum(-1)
        values = y.roll(1, 0) * self._signs
        bellman = game.reward(game.times, mu, L) + z - values.unsqueeze(-1)
        inflow = self._inflow_at_start
        if game.T:
            targets, chances = self._kernel(mu, L)
            inflow = inflow.index_add(0, targets, (L.unsqueeze(1) * chances).view(-1))
            bellman = bellman + (values.view(-1).index_select(0, targets).view(chances.shape) * chances).sum(1)
        flow, bellman, gap = inflow - mu.view(-1), bellman.reshape(-1), z.view(-1) @ L.view(-1)
        if self.loss == "l1":
            return torch.stack([flow.abs().sum(), bellman.abs().sum(), gap])
        return torch.stack([flow @ flow, bellman @ bellman, gap * gap if self.loss == "l2" else gap])

    def _kernel(self, mu: Tensor, L: Tensor) -> tuple[Tensor, Tensor]:
        """Each successor's flat (t + 1, s'), and its (T + 1, K, n, m) probability, which is 0 after time T."""
        game = self.game
        if game.fixed and self._states is not None:
            return self._targets, self._chances
        states, chances = game.fixed or game.transition(game.times[:-1], mu[:-1], L[:-1])
        shape = (game.T, *states.shape[-3:])
        if states is not self._states:
            targets = np.zeros((game.T + 1, *shape[1:]), np.int64)
            targets[:-1] = states + game.n * game.times[1:, None, None, None]
            self._states, self._targets = states, torch.from_numpy(targets.ravel())
        self._chances = torch.cat([torch.as_tensor(chances).expand(shape), L.new_zeros(1, *shape[1:])])
        return self._targets, self._chances


def rebalanced(weights: Sequence[float], terms: Sequence[float], m1: float, m2: float, m3: float) -> list[float]:
    """Weigh a residual more if it dwarfs the other two terms, and less if they dwarf it."""
    result = list(weights)
    for j in (0, 1):
        smaller, larger = sorted((terms[1 - j], terms[2]))
        if larger and terms[j] / larger > m1:
            result[j] *= m2
        if smaller and terms[j] / smaller < m3:
            result[j] /= m2
        result[j] = min(result[j], _LARGEST_WEIGHT)
    return result


class Projected:
    """The unknowns are L, z and y themselves, brought back within their bounds after each step."""

    def __init__(self, game: Game) -> None:
        T, n, m, r_max = game.T, game.n, game.m, game.env.r_max
        self.game, self.size = game, math.prod(game.shape)
        self.z_bound = n * m * (T * T + T + 2) * r_max
        self.y_bound = n * (T + 1) * (T + 2) * r_max / 2

    def start(self, L: FloatArray, given: dict[str, FloatArray], hat: bool) -> FloatArray:
        L = given.get("L", L).reshape(self.game.shape)
        z, y = best_duals(self.game, L) if hat else (np.zeros(self.size), np.zeros(self.size // self.game.m))
        return np.concatenate([L, given.get("z", z), given.get("y", y)], axis=None)

    def variables(self, unknowns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        L, z, y = unknowns.split_with_sizes([self.size, self.size, self.size // self.game.m])
        return L.view(self.game.shape), z.view(self.game.shape), y.view(self.game.shape[:2])

    def settle(self, unknowns: FloatArray) -> FloatArray:
        """Project in place, and return the policy."""
        L, z, y = unknowns[: self.size], unknowns[self.size : 2 * self.size], unknowns[2 * self.size :]
        onto_simplices(L.reshape(self.game.T + 1, -1), 1.0)
        if np.maximum(z, 0, out=z).sum() > self.z_bound:
            onto_simplices(z[None], self.z_bound)
        if (length := math.sqrt(y @ y)) > self.y_bound:
            y *= self.y_bound / length
        return policies.from_mean_field(L.reshape(self.game.shape))


class Parameterized(Projected):
    """L = softmax(u), z = z_bound · softmax(v) less its last entry, and y = amplitude · sin(w)."""

    @property
    def amplitude(self) -> float:
        return self.y_bound / math.sqrt(self.size // self.game.m)

    def start(self, L: FloatArray, given: dict[str, FloatArray], hat: bool) -> FloatArray:
        u = given.get("u", policies.log(L)).reshape(self.game.T + 1, 1, -1)
        v, w = np.zeros(self.size + 1), np.zeros(self.size // self.game.m)
        if hat:
            z, y = best_duals(self.game, policies.softmax(u).reshape(self.game.shape))
            shares = np.append(z, self.z_bound - z.sum()) / self.z_bound
            # r_max may understate the rewards, and then z or y starts on its bound.
            v, w = np.log(np.where(shares > 0, shares, _FOR_ZERO)), np.arcsin((y / self.amplitude).clip(-1, 1))
        return np.concatenate([u, given.get("v", v), given.get("w", w)], axis=None)

    def variables(self, unknowns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        u, v, w = unknowns.split_with_sizes([self.size, self.size + 1, self.size // self.game.m])
        L, z = u.view(self.game.T + 1, -1).softmax(1), self.z_bound * v.softmax(0)[:-1]
        return L.view(self.game.shape), z.view(self.game.shape), self.amplitude * w.sin().view(self.game.shape[:2])

    def settle(self, unknowns: FloatArray) -> FloatArray:
        return policies.softmax(unknowns[: self.size].reshape(self.game.shape))


def best_duals(game: Game, L: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The z and y that leave no Bellman residual at L: each action's regret, and the best response's values."""
    rewards = game.reward(game.times, L.sum(-1), L)
    unused, q_star = np.empty((2, *game.shape))
    passes.backward(*constraints.kernel_at(game, L), rewards, L, L, unused, q_star)
    values = q_star.max(-1)
    return values[..., None] - q_star, np.concatenate([values[1:], -values[:1]])


@compiled
def onto_simplices(rows: FloatArray, mass: float) -> None:
    """Move each row to the nearest non-negative one that sums to `mass` (Michelot 1986)."""
    for row in rows:
        top = -math.inf
        for value in row:
            top = max(top, value)
        # Measured from the largest entry, so that a step of 1e20 cannot round the mass away.
        level, kept = -mass, len(row) + 1
        while True:
            total, count = 0.0, 0
            for value in row:
                if value - top > level:
                    total, count = total + (value - top), count + 1
            if count >= kept:
                break
            level, kept = (total - mass) / count, count
        for i in range(len(row)):
            row[i] = max(row[i] - top - level, 0.0)
