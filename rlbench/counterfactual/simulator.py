"""An environment learned from trajectories."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rlbench.core.errors import ConfigError, RunError
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray, NonNegativeFloat, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked
from rlbench.counterfactual.batch import Batch, as_actions, as_batch, as_floats, deal, distinct_levels, level_indices
from rlbench.counterfactual.dynamics import Dynamics, Mode, fit_dynamics
from rlbench.counterfactual.regression import SELECTION_FOLDS, Kind, Method, Rule, validated_method, validation_rows
from rlbench.counterfactual.synthetic import Transition

Noise = Literal["residuals", "gaussian", "standard"]


class _DefaultSeed(int):
    """Tells a seed that was left out from one that was given."""


DEFAULT_SEED = _DefaultSeed(1)


@dataclass(frozen=True)
class Fitted:
    """All that a simulator learns."""

    dynamics: Dynamics
    shares: FloatArray  # (L,) of the levels
    initial_residuals: FloatArray  # (N, d)
    residuals: FloatArray  # (n, d + 1): of the next state and the reward, together
    ranges: FloatArray  # (2, d + 1): their least and greatest values in the data


class SimulatedEnvironment:
    """Learns the means of the next state and the reward from data, and adds noise like the data's own.

    Args:
        state_model_type, reward_model_type: "nn", "lm", "ridge", or "auto" to choose by held-out error.
        test_size: Share of the individuals that validate a network, if it is monitored or stopped early.
            The weights of the best epoch on them are kept.
        enforce_min_max: Clip states and rewards, after the noise, to their range in the data.
        noise: "residuals" resamples whole residual vectors, "gaussian" draws with their covariance,
            and "standard" draws from N(0, I) whatever the data.
        mode: "single" fits one model to all levels, and "sensitive" one to each. By default networks are "sensitive".
        seed: Seeds the fit.
    """

    @checked
    def __init__(
        self,
        num_actions: PositiveInt,
        state_model_type: Kind = "nn",
        state_model_hidden_dims: list[PositiveInt] = [32, 32],  # noqa: B006
        reward_model_type: Kind = "nn",
        reward_model_hidden_dims: list[PositiveInt] = [32, 32],  # noqa: B006
        is_action_onehot: bool = True,
        epochs: PositiveInt = 1000,
        batch_size: PositiveInt = 128,
        learning_rate: PositiveFloat = 0.001,
        is_loss_monitored: bool = True,
        is_early_stopping: bool = False,
        test_size: Probability = 0.2,
        loss_monitoring_patience: PositiveInt = 10,
        loss_monitoring_min_delta: NonNegativeFloat = 0.01,
        early_stopping_patience: PositiveInt = 10,
        early_stopping_min_delta: NonNegativeFloat = 0.01,
        enforce_min_max: bool = False,
        *,
        noise: Noise = "residuals",
        mode: Mode | None = None,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        monitor = Rule(loss_monitoring_patience, loss_monitoring_min_delta) if is_loss_monitored else None
        stop = Rule(early_stopping_patience, early_stopping_min_delta) if is_early_stopping else None
        training = (epochs, batch_size, learning_rate, test_size, monitor, stop, device)
        self.methods = {
            "states": validated_method(state_model_type, state_model_hidden_dims, *training),
            "rewards": validated_method(reward_model_type, reward_model_hidden_dims, *training),
        }
        self.mode: Mode = mode or ("sensitive" if state_model_type == reward_model_type == "nn" else "single")
        self.num_actions, self.is_action_onehot, self.enforce_min_max = num_actions, is_action_onehot, enforce_min_max
        self.noise, self.seed = noise, seed
        self.learned: Fitted | None = None
        self.held_out: tuple[IntArray, FloatArray] | None = None  # whose each held-out residual is, and the residuals
        self.xt: FloatArray | None = None
        self._level = np.empty(0, dtype=np.int64)
        self._rng = generator(DEFAULT_SEED, "simulator")

    @property
    def fitted(self) -> Fitted:
        if self.learned is None:
            raise ConfigError("this SimulatedEnvironment has learned nothing yet; call fit() first")
        return self.learned

    @property
    def state_dim(self) -> int:
        return self.fitted.dynamics.initial.shape[1]

    def fit(self, zs: Any, states: Any, actions: Any, rewards: Any, terminated: Any = None) -> None:
        """Learn from attributes (N, zdim), states (N, T + 1, d), actions (N, T) and rewards (N, T)."""
        self.fit_batch(as_batch(zs, states, actions, rewards, self.num_actions, terminated))

    def fit_batch(self, batch: Batch) -> None:
        levels, rng = distinct_levels(batch.zs), generator(self.seed, "fit")
        level = level_indices(levels, batch.zs)
        networks = [method for method in self.methods.values() if method.kind == "nn"]
        # Networks are judged on their validation individuals; closed forms are cheap enough to cross-validate.
        crossed = not networks and np.bincount(level[batch.recorded > 0], minlength=len(levels)).min() > 1
        count = SELECTION_FOLDS if crossed else 1
        folds = deal(2 * level + (batch.recorded > 0), count, rng)
        weightings = np.vstack([np.ones(count), 1 - np.eye(count)])[: 1 + count * crossed]
        methods = self.methods | ({"ends": Method()} if batch.terminated.any() else {})
        dynamics, *without = fit_dynamics(
            batch, levels, self.num_actions, methods, folds, weightings, rng, self.mode, self.is_action_onehot
        )
        who, when = np.nonzero(np.arange(batch.horizon) < batch.recorded[:, None])
        outcomes = np.column_stack([batch.states[who, when + 1], batch.rewards[who, when]])

        def errors(model: Dynamics, rows: Any) -> FloatArray:
            query = level[who[rows]], batch.states[who[rows], when[rows]], batch.actions[who[rows], when[rows]]
            return outcomes[rows] - np.column_stack([model.next_state(*query), model.reward(*query)])

        residuals = errors(dynamics, slice(None))
        self.held_out = None
        if crossed:
            self.held_out = who, np.empty_like(residuals)
            for fold, model in enumerate(without):
                self.held_out[1][folds[who] == fold] = errors(model, folds[who] == fold)
        elif networks and (held := validation_rows(who, networks[0].test_size)).any():
            self.held_out = who[held], residuals[held]
        if self.held_out and any(method.kind != "lm" for method in self.methods.values()):
            residuals = self.held_out[1]  # a flexible model's own residuals are too small
        lows = np.append(batch.states.min(axis=(0, 1)), batch.rewards[batch.valid].min())
        highs = np.append(batch.states.max(axis=(0, 1)), batch.rewards[batch.valid].max())
        first = batch.states[:, 0] - dynamics.initial[level]
        shares = np.bincount(level) / len(level)
        self.learned = Fitted(dynamics, shares, first, residuals - residuals.mean(axis=0), np.stack([lows, highs]))

    def draw_errors(self, n: int, rng: np.random.Generator, initial: bool = False) -> FloatArray:
        """Draw the noise of first states (n, d), or that of next states and rewards (n, d + 1)."""
        residuals = self.fitted.initial_residuals if initial else self.fitted.residuals
        if self.noise == "residuals":
            return residuals.take(rng.integers(len(residuals), size=n), axis=0)
        standard = rng.standard_normal((n, residuals.shape[1]))
        if self.noise == "standard":
            return standard
        # Factor the correlations by eigenvalues: a noise-free reward makes them singular.
        spread = residuals.std(axis=0)
        scaled = residuals / np.where(spread > 0, spread, 1)
        variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        return standard @ (axes * np.sqrt(variances.clip(0)) @ axes.T) * spread

    def reset(self, z: Any, errors_states: Any = None, seed: int = DEFAULT_SEED) -> tuple[FloatArray, None]:
        """Start individuals. A seed that is given restarts the environment's generator; otherwise it runs on."""
        dynamics = self.fitted.dynamics
        self._level = level_indices(dynamics.levels, as_floats(z, "z", ("N", dynamics.levels.shape[1])))
        if seed is not DEFAULT_SEED and seed is not None:
            self._rng = generator(seed, "simulator")
        if errors_states is None:
            errors_states = self.draw_errors(len(self._level), self._rng, initial=True)
        means = self._first_means(self._level)
        self.xt = self._clip(means + as_floats(errors_states, "errors_states", means.shape), slice(-1))
        return self.xt.copy(), None

    def step(
        self, action: Any, errors_states: Any = None, errors_rewards: Any = None, seed: int = DEFAULT_SEED
    ) -> Transition:
        """Return the next states and the rewards. The noise is fresh at each step, even if `seed` is repeated."""
        dynamics = self.fitted.dynamics
        if self.xt is None:
            raise ConfigError("call reset() before step()")
        n = len(self.xt)
        query = self._level, self.xt, as_actions(action, "action", (n,), self.num_actions)
        if errors_states is None or errors_rewards is None:
            drawn = self.draw_errors(n, generator(seed or 0, int(self._rng.integers(2**63))))
            errors_states = drawn[:, :-1] if errors_states is None else errors_states
            errors_rewards = drawn[:, -1] if errors_rewards is None else errors_rewards
        states = self._next_means(*query) + as_floats(errors_states, "errors_states", self.xt.shape)
        rewards = dynamics.reward(*query) + as_floats(errors_rewards, "errors_rewards", (n,))
        if not np.isfinite(states).all():
            raise RunError("the simulated states have grown without bound; fit the model auto, or enforce_min_max")
        self.xt = self._clip(states, slice(-1))
        return self.xt.copy(), self._clip(rewards, -1), False, False

    def _first_means(self, level: IntArray) -> FloatArray:
        return self.fitted.dynamics.initial[level]

    def _next_means(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return self.fitted.dynamics.next_state(level, x, a)

    def _clip(self, values: FloatArray, columns: slice | int) -> FloatArray:
        return values.clip(*self.fitted.ranges[:, columns]) if self.enforce_min_max else values
