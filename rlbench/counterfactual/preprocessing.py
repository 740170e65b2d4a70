"""Sequential preprocessing (Wang et al., 2025): replace a state by its value in every world."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray, NonNegativeFloat, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.counterfactual.batch import (
    Batch,
    as_actions,
    as_batch,
    as_floats,
    deal,
    distinct_levels,
    indicator_columns,
    level_indices,
)
from rlbench.counterfactual.dynamics import (
    Means,
    Mode,
    abduct_rewards,
    abduct_states,
    average_dynamics,
    first_worlds,
    fit_dynamics,
    next_worlds,
    world_rewards,
)
from rlbench.counterfactual.regression import Kind, Rule, validated_method


class Preprocessor(ABC):
    """Turns observed states, and rewards if given, into those that a policy learns from."""

    @abstractmethod
    def preprocess_single_step(self, z: Any, xt: Any, xtm1: Any = None, atm1: Any = None, rtm1: Any = None) -> Any:
        """Return the new states (N, width), or (states, rewards) if `rtm1` is given."""

    @abstractmethod
    def preprocess_multiple_steps(self, zs: Any, xs: Any, actions: Any, rewards: Any = None) -> Any:
        """Return the new states (N, T + 1, width), or (states, rewards) if `rewards` is given."""


class AppendAttributes(Preprocessor):
    """Gives a policy the state together with indicators of the sensitive attributes: the `full` baseline."""

    def __init__(self, z_space: Any) -> None:
        self.levels = distinct_levels(as_floats(z_space, "z_space", ("L", "zdim")))
        self.indicators = indicator_columns(self.levels)

    def _flags(self, zs: Any) -> FloatArray:
        return self.indicators.take(level_indices(self.levels, as_floats(zs, "z", ("N", self.levels.shape[1]))), axis=0)

    def preprocess_single_step(self, z: Any, xt: Any, xtm1: Any = None, atm1: Any = None, rtm1: Any = None) -> Any:
        states = np.hstack([xt, self._flags(z)])
        return states if rtm1 is None else (states, rtm1)

    def preprocess_multiple_steps(self, zs: Any, xs: Any, actions: Any, rewards: Any = None) -> Any:
        xs = as_floats(xs, "xs", ("N", "T + 1", "d"), finite=False)
        states = np.concatenate([xs, self._flags(zs)[:, None] + 0 * xs[..., :1]], axis=2)  # padding stays NaN
        return states if rewards is None else (states, rewards)


class SequentialPreprocessor(Preprocessor):
    """state~ = [X^1, ..., X^L] and reward~ = sum_l p_l R^l, from a model of how the attributes act.

    Args:
        z_space: (L, zdim) levels. They are put in lexicographic order.
        cross_folds: Each fold of individuals is transformed by a model of the others; new ones by the models' mean.
        mode: "single" fits one model to all levels, and "sensitive" one to each.
        reg_model: "nn", "lm", "ridge", or "auto" to choose by held-out error.
        is_normalized: Has no effect, since inputs and targets are always standardised.

    The other arguments train the networks, as in `SimulatedEnvironment`.
    """

    @checked
    def __init__(
        self,
        z_space: Any,
        num_actions: PositiveInt,
        cross_folds: PositiveInt = 1,
        mode: Mode = "single",
        reg_model: Kind = "nn",
        hidden_dims: list[PositiveInt] = [64, 64],  # noqa: B006
        epochs: PositiveInt = 1000,
        learning_rate: PositiveFloat = 0.005,
        batch_size: PositiveInt = 512,
        is_action_onehot: bool = True,
        is_normalized: bool = False,
        is_loss_monitored: bool = True,
        is_early_stopping: bool = False,
        test_size: Probability = 0.2,
        loss_monitoring_patience: PositiveInt = 10,
        loss_monitoring_min_delta: NonNegativeFloat = 0.01,
        early_stopping_patience: PositiveInt = 10,
        early_stopping_min_delta: NonNegativeFloat = 0.01,
        *,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.levels = distinct_levels(as_floats(z_space, "z_space", ("L", "zdim")))
        self.method = validated_method(
            *(reg_model, hidden_dims, epochs, batch_size, learning_rate, test_size),
            Rule(loss_monitoring_patience, loss_monitoring_min_delta) if is_loss_monitored else None,
            Rule(early_stopping_patience, early_stopping_min_delta) if is_early_stopping else None,
            device,
        )
        self.num_actions, self.cross_folds, self.mode = num_actions, cross_folds, mode
        self.is_action_onehot, self.seed = is_action_onehot, seed
        self.means: Means | None = None
        self.level_probs = np.full(len(self.levels), 1 / len(self.levels))
        self._worlds: FloatArray | None = None  # (L, N, d) at the previous step

    @classmethod
    def from_means(cls, means: Means, num_actions: int, level_probs: FloatArray) -> "SequentialPreprocessor":
        """A preprocessor with a given model. With `TrueDynamics` it is the oracle's."""
        preprocessor = cls(means.levels, num_actions)
        preprocessor.means, preprocessor.level_probs = means, level_probs
        return preprocessor

    def train_preprocessor(
        self, zs: Any, xs: Any, actions: Any, rewards: Any, folds: Any = None, terminated: Any = None
    ) -> tuple[FloatArray, FloatArray]:
        """Fit the model and return the out-of-fold state~ (N, T + 1, L * d) and reward~ (N, T).

        `folds` (N,) fixes each individual's fold; by default folds are shuffled and stratified by level.
        """
        batch = self._batch(zs, xs, actions, rewards, terminated)
        given = None if folds is None else as_actions(folds, "folds", (len(batch),), self.cross_folds)
        states, paid = self.train_batch(batch, given)
        return batch.padded_states(states), batch.padded_rewards(paid)

    def train_batch(self, batch: Batch, folds: IntArray | None = None) -> tuple[FloatArray, FloatArray]:
        if self.cross_folds > len(batch):
            raise ConfigError(f"{self.cross_folds} folds need as many individuals, got {len(batch)}; use fewer folds")
        level, rng = level_indices(self.levels, batch.zs), generator(self.seed, "preprocessor")
        folds = deal(2 * level + (batch.recorded > 0), self.cross_folds, rng) if folds is None else folds
        weightings = 1 - np.eye(self.cross_folds) * (self.cross_folds > 1)
        methods = dict.fromkeys(("states", "rewards"), self.method)
        fits = fit_dynamics(
            batch, self.levels, self.num_actions, methods, folds, weightings, rng, self.mode, self.is_action_onehot
        )
        self.means, self.level_probs = average_dynamics(fits), np.bincount(level) / len(level)
        states = np.empty((*batch.states.shape[:2], len(self.levels) * batch.states.shape[2]))
        rewards = np.empty(batch.rewards.shape)
        for fold in np.unique(folds):
            states[folds == fold], rewards[folds == fold] = self.transform(batch[folds == fold], fits[fold])
        return states, rewards

    def transform(self, batch: Batch, means: Means | None = None) -> tuple[FloatArray, FloatArray]:
        means = means or self._trained(batch.states[:, 0])
        worlds = abduct_states(means, batch)
        return np.concatenate(worlds, axis=-1), np.tensordot(self.level_probs, abduct_rewards(means, batch, worlds), 1)

    def preprocess_multiple_steps(
        self, zs: Any, xs: Any, actions: Any, rewards: Any = None, terminated: Any = None
    ) -> Any:
        batch = self._batch(zs, xs, actions, rewards, terminated)
        states, paid = self.transform(batch)
        states = batch.padded_states(states)
        return states if rewards is None else (states, batch.padded_rewards(paid))

    def preprocess_single_step(self, z: Any, xt: Any, xtm1: Any = None, atm1: Any = None, rtm1: Any = None) -> Any:
        level = level_indices(self.levels, as_floats(z, "z", ("N", self.levels.shape[1])))
        x = as_floats(xt, "xt", (len(level), "d"))
        means, before = self._trained(x), self._worlds
        if xtm1 is None and atm1 is None:
            if rtm1 is not None:
                raise ConfigError("rtm1 needs xtm1 and atm1: there is no reward before the first state")
            self._worlds = first_worlds(means, level, x)
            return np.concatenate(self._worlds, axis=-1)
        if before is None or before.shape[1:] != x.shape:
            raise ConfigError("start these individuals at t = 0, with xtm1=None and atm1=None, and go on in order")
        before = before.copy()
        before[level, np.arange(len(x))] = as_floats(xtm1, "xtm1", x.shape)
        a = as_actions(atm1, "atm1", (len(x),), self.num_actions)
        self._worlds = next_worlds(means, level, before, a, x)
        states = np.concatenate(self._worlds, axis=-1)
        if rtm1 is None:
            return states
        return states, self.level_probs @ world_rewards(means, level, before, a, as_floats(rtm1, "rtm1", (len(x),)))

    def _batch(self, zs: Any, xs: Any, actions: Any, rewards: Any, terminated: Any) -> Batch:
        zs = as_floats(zs, "zs", ("N", self.levels.shape[1]))
        return as_batch(zs, xs, actions, rewards, self.num_actions, terminated)

    def _trained(self, x: FloatArray) -> Means:
        if self.means is None:
            raise ConfigError("this SequentialPreprocessor has learned nothing yet; call train_preprocessor() first")
        if x.shape[1] != (d := self.means.initial.shape[1]):
            raise ConfigError(f"the preprocessor was trained on states of {d} components, got {x.shape[1]}")
        return self.means
