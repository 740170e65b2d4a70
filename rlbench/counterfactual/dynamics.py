"""The conditional means of an additive-noise model, and the counterfactual worlds that they imply."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import FloatArray, IntArray
from rlbench.counterfactual.batch import Batch, indicator_columns, level_indices
from rlbench.counterfactual.regression import Method, Model, Samples, average, fit_models

Mode = Literal["single", "sensitive"]
Ensembles = tuple[tuple[Model, ...], ...]  # one for all levels, or one for each; an ensemble predicts its mean


class Means(Protocol):
    """m0, m and r. Individuals are given by the index of their level."""

    @property
    def levels(self) -> FloatArray: ...
    @property
    def initial(self) -> FloatArray: ...
    def next_state(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray: ...
    def reward(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray: ...


@dataclass(frozen=True)
class Dynamics:
    """Fitted means: of the first state by level, and of the next state, the reward and a true end."""

    levels: FloatArray  # (L, zdim)
    level_inputs: FloatArray  # (k, L): how the regressions see a level; k = 0 if each level has its own
    action_inputs: FloatArray  # (k, K)
    initial: FloatArray  # (L, d)
    states: Ensembles = ()
    rewards: Ensembles = ()
    ends: Ensembles = ()

    def inputs(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return np.concatenate([self.level_inputs.take(level, axis=1), self.action_inputs.take(a, axis=1), x.T])

    def next_state(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return self._predict(self.states, level, x, a)

    def reward(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return self._predict(self.rewards, level, x, a)[:, 0]

    def end_probability(self, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        return self._predict(self.ends, level, x, a)[:, 0].clip(0, 1) if self.ends else np.zeros(len(x))

    def _predict(self, ensembles: Ensembles, level: IntArray, x: FloatArray, a: IntArray) -> FloatArray:
        inputs = self.inputs(level, x, a)
        if len(ensembles) == 1:
            return _mean(ensembles[0], inputs)
        means = np.empty((len(x), ensembles[0][0].weights.shape[1]))
        for index, ensemble in enumerate(ensembles):
            means[level == index] = _mean(ensemble, inputs[:, level == index])
        return means

    def samples(self, batch: Batch, part: str) -> Samples:
        """The regression of "states", "rewards" or "ends" on a batch's transitions."""
        who, when = np.nonzero(
            np.arange(batch.horizon) < (batch.recorded if part == "states" else batch.lengths)[:, None]
        )
        targets = batch.states[who, when + 1] if part == "states" else getattr(batch, part)[who, when, None] * 1.0
        level = level_indices(self.levels, batch.zs)[who]
        return Samples(self.inputs(level, batch.states[who, when], batch.actions[who, when]), targets, who)


def _mean(ensemble: Sequence[Model], inputs: FloatArray) -> FloatArray:
    return functools.reduce(np.add, (model(inputs) for model in ensemble)) / len(ensemble)


def initial_dynamics(
    batch: Batch, levels: FloatArray, num_actions: int, weights: FloatArray, mode: Mode = "single", onehot: bool = True
) -> list[Dynamics]:
    """Dynamics that know only their first states, one for each of (S, N) weightings of the individuals."""
    member = level_indices(levels, batch.zs) == np.arange(len(levels))[:, None]
    if (empty := ((weights * (batch.recorded > 0)) @ member.T == 0).any(axis=0)).any():
        level = int(empty.argmax())
        raise ConfigError(
            f"level {levels[level].tolist()} has {(batch.recorded[member[level]] > 0).sum()} individuals with a"
            " second visit, too few to fit and validate a model; merge it with another level"
        )
    actions = np.arange(num_actions, dtype=np.float64)[:, None]
    level_inputs = indicator_columns(levels).T if mode == "single" else np.empty((0, len(levels)))
    action_inputs = (indicator_columns(actions) if onehot else actions).T
    shares = (member * own / (member @ own)[:, None] for own in weights)
    return [Dynamics(levels, level_inputs, action_inputs, share @ batch.states[:, 0]) for share in shares]


def fit_dynamics(
    batch: Batch,
    levels: FloatArray,
    num_actions: int,
    methods: dict[str, Method],
    folds: IntArray,
    weightings: FloatArray,
    rng: np.random.Generator,
    mode: Mode = "single",
    onehot: bool = True,
) -> list[Dynamics]:
    """Fit the parts that `methods` names, once for each of (S, F) weightings of the individuals' folds."""
    starts = initial_dynamics(batch, levels, num_actions, weightings[:, folds], mode, onehot)
    level = level_indices(levels, batch.zs)
    jobs = []
    for part, method in methods.items():
        samples = starts[0].samples(batch, part)
        by_level = (samples[level[samples.individual] == index] for index in range(len(levels)))
        jobs += [(method, rows) for rows in ([samples] if mode == "single" else by_level)]
    models = fit_models(jobs, folds, weightings, rng)
    count = len(jobs) // len(methods)
    by_part = {part: models[index * count : (index + 1) * count] for index, part in enumerate(methods)}

    def ensembles(part: str, fit: int) -> Ensembles:
        return tuple((job[fit],) for job in by_part.get(part, ()))

    return [
        replace(start, states=ensembles("states", fit), rewards=ensembles("rewards", fit), ends=ensembles("ends", fit))
        for fit, start in enumerate(starts)
    ]


def average_dynamics(fits: Sequence[Dynamics]) -> Dynamics:
    """The model that predicts the mean of the fits' predictions."""

    def merged(ensembles: list[Ensembles]) -> Ensembles:
        return tuple(average([model for (model,) in same_level]) for same_level in zip(*ensembles, strict=True))

    initial = np.mean([fit.initial for fit in fits], axis=0)
    states, rewards = merged([fit.states for fit in fits]), merged([fit.rewards for fit in fits])
    return replace(fits[0], initial=initial, states=states, rewards=rewards)


def _in_every_world(worlds: FloatArray, a: IntArray) -> tuple[IntArray, FloatArray, IntArray]:
    count, n, d = worlds.shape
    return np.arange(count).repeat(n), worlds.reshape(-1, d), np.concatenate([a] * count)


def _shift(observed: FloatArray, means: FloatArray, level: IntArray) -> FloatArray:
    """Keep each individual's residual and swap the mean: (L, N, ...). Their own world is `observed`, exactly."""
    own = means.reshape(-1, *means.shape[2:]).take(level * len(level) + np.arange(len(level)), axis=0)
    return observed + (means - own)


def first_worlds(means: Means, level: IntArray, x: FloatArray) -> FloatArray:
    """X_0^l = x_0 - m0(z) + m0(l), as (L, N, d)."""
    initial = means.initial
    return x + (initial[:, None] - initial.take(level, axis=0))


def next_worlds(means: Means, level: IntArray, worlds: FloatArray, a: IntArray, x: FloatArray) -> FloatArray:
    """X_{t+1}^l = x_{t+1} - m(z, x_t, a_t) + m(l, X_t^l, a_t), as (L, N, d)."""
    return _shift(x, means.next_state(*_in_every_world(worlds, a)).reshape(worlds.shape), level)


def world_rewards(means: Means, level: IntArray, worlds: FloatArray, a: IntArray, r: FloatArray | None) -> FloatArray:
    """R_t^l = r_t - r(z, x_t, a_t) + r(l, X_t^l, a_t), as (L, N); the model's mean if no reward was logged."""
    expected = means.reward(*_in_every_world(worlds, a)).reshape(worlds.shape[:2])
    return expected if r is None else _shift(r, expected, level)


def abduct_states(means: Means, batch: Batch) -> FloatArray:
    """Every individual's states in every world, driven by the logged actions: (L, N, T + 1, d)."""
    level = level_indices(means.levels, batch.zs)
    require_memory(32 * len(means.levels) * batch.states.size, "the counterfactual worlds", "use fewer levels or rows")
    worlds = [first_worlds(means, level, batch.states[:, 0])]
    shortest = batch.recorded.min()
    for t in range(batch.horizon):
        moved = next_worlds(means, level, worlds[t], batch.actions[:, t], batch.states[:, t + 1])
        worlds.append(moved if t < shortest else np.where((t < batch.recorded)[:, None], moved, worlds[t]))
    return np.stack(worlds, axis=2)


def abduct_rewards(means: Means, batch: Batch, worlds: FloatArray, logged: bool = True) -> FloatArray:
    """The rewards (L, N, T) that go with `abduct_states`."""
    level = level_indices(means.levels, batch.zs).repeat(batch.horizon)
    before = worlds[:, :, :-1].reshape(len(worlds), -1, worlds.shape[-1])
    rewards = world_rewards(means, level, before, batch.actions.ravel(), batch.rewards.ravel() if logged else None)
    return rewards.reshape(len(worlds), *batch.actions.shape) * batch.valid
