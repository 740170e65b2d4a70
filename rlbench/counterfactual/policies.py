"""The fair policy and its baselines as recipes, and as the saved result of following one."""

import inspect
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.imports import UserObject
from rlbench.core.protocol import Uniform
from rlbench.core.results import SILENT, Progress
from rlbench.core.saved import Saved, read_saved
from rlbench.core.streams import GOLDEN
from rlbench.core.types import BoolArray, FloatArray
from rlbench.counterfactual.agents import RandomAgent, require_policy
from rlbench.counterfactual.batch import Batch, level_indices
from rlbench.counterfactual.bellman import settled
from rlbench.counterfactual.coding import Coding
from rlbench.counterfactual.dynamics import Dynamics, Means, Mode
from rlbench.counterfactual.fqi import FQI
from rlbench.counterfactual.noise import accepts
from rlbench.counterfactual.preprocessing import AppendAttributes, SequentialPreprocessor
from rlbench.counterfactual.regression import Kind, Model, Rule
from rlbench.counterfactual.storage import unpack

Name = Literal["fair", "unaware", "full", "oracle"]
Baseline = Literal["fair", "unaware", "full", "oracle", "random"]
Q_PATIENCE = 3
# Each network's own noise moves Q by a few percent for ever, so networks stop once the discount leaves this share of
# the value to come, and have converged if Q then moves by no more than such noise.
NETWORK_TAIL, NETWORK_NOISE = 0.01, 0.1


@dataclass(frozen=True)
class Recipe:
    """How a policy is learned."""

    name: Name = "fair"
    model: Kind = "auto"
    mode: Mode = "single"
    folds: int = 5
    q_model: Kind = "auto"
    max_iter: int = 1000
    tolerance: float = 1e-4
    hidden: Sequence[int] = (32, 32)
    epochs: int = 100
    learning_rate: float = 0.01
    device: str = "cpu"


@dataclass(frozen=True)
class PolicyRecord:
    """All that policy.npz holds."""

    recipe: Recipe
    coding: Coding
    q: Model
    logged: BoolArray  # (K,): the actions that it may take
    dynamics: Dynamics | None
    level_probs: FloatArray
    seen: np.ndarray  # fingerprints of the individuals that it was trained on


class LearnedPolicy(FQI):
    """A policy that `task=solve` learned. `coding.actions[k]` is the label of its action k."""

    def __init__(self, record: PolicyRecord, truth: Means | None = None) -> None:
        preprocessor = _preprocessor(record.recipe, record.coding, record.dynamics or truth, record.level_probs)
        super().__init__(len(record.coding.actions), preprocessor=preprocessor)
        self.record, self.coding, self.q, self.logged = record, record.coding, record.q, record.logged


def _preprocessor(recipe: Recipe, coding: Coding, means: Means | None, level_probs: FloatArray) -> Any:
    if recipe.name in ("unaware", "full"):
        return AppendAttributes(coding.levels) if recipe.name == "full" else None
    if means is None:
        raise NotApplicable("the oracle needs the true rules, which only env=counterfactual has; use solver=fair")
    return SequentialPreprocessor.from_means(means, len(coding.actions), level_probs)


def learn(
    recipe: Recipe,
    batch: Batch,
    coding: Coding,
    gamma: float,
    seed: int,
    truth: Means | None = None,
    report: Progress = SILENT,
) -> tuple[PolicyRecord, list[float]]:
    """Follow a recipe. Also returns the relative change in Q at each iteration."""
    coding.require_individuals(batch, 1 + (recipe.name == "fair" and recipe.folds > 1), f"solver={recipe.name}")
    count, shares = len(coding.actions), np.bincount(level_indices(coding.levels, batch.zs)) / len(batch)
    network: dict[str, Any] = {"hidden_dims": list(recipe.hidden), "epochs": recipe.epochs, "seed": seed}
    network |= {"learning_rate": recipe.learning_rate, "device": recipe.device, "is_loss_monitored": False}
    if recipe.name == "fair":
        folds = min(recipe.folds, len(batch))
        # A stopping rule that never fires: networks validate and keep their best epoch, without warnings.
        preprocessor = SequentialPreprocessor(
            coding.levels,
            count,
            folds,
            recipe.mode,
            recipe.model,
            is_early_stopping=True,
            early_stopping_patience=recipe.epochs,
            **network,
        )
    else:
        preprocessor = _preprocessor(recipe, coding, truth, shares)
    stopping: dict[str, Any] = {"early_stopping_patience_q": Q_PATIENCE, "early_stopping_min_delta_q": recipe.tolerance}
    stopping |= {"is_early_stopping_q": True, "is_q_monitored": False}
    agent = FQI(count, recipe.q_model, preprocessor=preprocessor, gamma=gamma, **network, **stopping)
    agent.train_batch(agent.preprocessed(batch), iteration_limit(recipe, gamma, batch.horizon), report)
    assert agent.q is not None
    dynamics = preprocessor.means if recipe.name == "fair" else None
    assert dynamics is None or isinstance(dynamics, Dynamics)
    return PolicyRecord(recipe, coding, agent.q, agent.logged, dynamics, shares, np.empty(0, np.uint64)), agent.changes


def iteration_limit(recipe: Recipe, gamma: float, horizon: int) -> int:
    """Without a discount Q never settles, so it looks as far ahead as the trajectories are long."""
    if gamma == 1:
        return min(recipe.max_iter, horizon)
    if recipe.q_model == "nn":
        return min(recipe.max_iter, 1 + int(np.log(NETWORK_TAIL) / np.log(gamma)) if gamma else 1)
    return recipe.max_iter


def has_converged(recipe: Recipe, gamma: float, horizon: int, changes: list[float]) -> bool:
    if gamma == 0 or (gamma == 1 and len(changes) == horizon):
        return True
    finished = recipe.q_model == "nn" and gamma ** len(changes) <= NETWORK_TAIL
    return settled(changes, Rule(Q_PATIENCE, max(recipe.tolerance, NETWORK_NOISE * finished)))


def fingerprints(batch: Batch, names: Sequence[str]) -> np.ndarray:
    """Two hashes (2, N) that know an individual again: by id and first state, and by their whole trajectory."""

    def digest(values: FloatArray) -> np.ndarray:
        words = (values.reshape(len(batch), -1) + 0.0).astype(np.float32).view(np.uint32).astype(np.uint64)
        return words @ np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64)

    ids = np.array([zlib.crc32(name.encode()) for name in names], dtype=np.uint64)
    steps = np.dstack([batch.states[:, :-1], batch.rewards]) * batch.valid[..., None]
    whole = digest(np.hstack([batch.states[:, 0], steps.reshape(len(batch), -1)]))
    named = digest(batch.states[:, 0]) + ids * GOLDEN
    # Short trajectories of a few discrete values recur by chance, and so identify nobody.
    return np.stack([named, whole if len(np.unique(whole)) > 0.9 * len(whole) else named])


def load_policy(run: str | Path) -> LearnedPolicy:
    """The policy that a run's folder holds."""
    return LearnedPolicy(unpack(read_saved(run, "policy"), PolicyRecord, Recipe))


class _FunctionPolicy:
    """A user's function of `xt` and of any other arguments of `act` that it names."""

    __module__ = "user"  # it runs a user's code, and so is treated as theirs

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.names = function, set(inspect.signature(function).parameters)

    def act(self, **arguments: Any) -> Any:
        return self.function(**{name: value for name, value in arguments.items() if name in self.names})


def make_policy(source: Any, num_actions: int, truth: Means | None = None) -> Any:
    """A policy from what the command line names."""
    if isinstance(source, Uniform):
        return RandomAgent(max(num_actions, 1))
    if isinstance(source, Saved):
        return LearnedPolicy(unpack(source, PolicyRecord, Recipe), truth)
    if not isinstance(source, UserObject):
        raise NotApplicable(
            "that policy does not apply to a counterfactual environment; use uniform, solved, saved or python"
        )
    built = source.build(num_actions=num_actions)
    if hasattr(built, "act") or not callable(built):
        return require_policy(built)
    if accepts(built, "xt"):
        return _FunctionPolicy(built)
    try:
        inspect.signature(built).bind()
    except TypeError:
        raise ConfigError(f"{source.target} must take the states as xt, as in policy(z, xt), or have act()") from None
    return require_policy(built())
