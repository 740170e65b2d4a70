"""Fitted iteration of a Bellman operator, which FQI and FQE share."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError, RunError, suggest
from rlbench.core.results import SILENT, Progress
from rlbench.core.types import BoolArray, FloatArray, IntArray, NonNegativeFloat, PositiveInt, Probability
from rlbench.core.validation import checked, parameters
from rlbench.counterfactual.batch import Batch
from rlbench.counterfactual.regression import (
    MOST_FEATURES,
    Basis,
    Kind,
    Method,
    Model,
    Rule,
    Samples,
    choose_penalties,
    fit_model,
    make_basis,
    ridge_solve,
    validated_method,
)

PILOT_PENALTIES, PILOT_ITERATIONS = (300.0, 30.0), 10
TANH_PER_INPUT = 8
Backup = Callable[[FloatArray], FloatArray]  # the next states' Q (K, n) -> their value (n,)


@dataclass(frozen=True)
class Transitions:
    """The n transitions of a batch, sorted by action. Inputs are (D, n)."""

    individual: IntArray
    time: IntArray
    inputs: FloatArray
    actions: IntArray
    rewards: FloatArray
    next_inputs: FloatArray
    continues: BoolArray  # the last logged step is a truncation and does continue; a true end does not
    num_actions: int

    @classmethod
    def of(cls, batch: Batch, num_actions: int) -> "Transitions":
        who, when = np.nonzero(batch.valid)
        if not len(who):
            raise ConfigError("there is no transition to learn from: every trajectory has a single state")
        order = np.argsort(batch.actions[who, when], kind="stable")
        at = who, when = who[order], when[order]
        before, after = batch.states[at].T.copy(), batch.states[who, when + 1].T.copy()
        return cls(who, when, before, batch.actions[at], batch.rewards[at], after, ~batch.ends[at], num_actions)

    @property
    def logged(self) -> BoolArray:
        """(K,): which actions were ever taken."""
        return np.bincount(self.actions, minlength=self.num_actions) > 0

    @property
    def by_action(self) -> list[slice]:
        edges = np.searchsorted(self.actions, np.arange(self.num_actions + 1))
        return list(map(slice, edges[:-1], edges[1:]))


@dataclass(frozen=True)
class Schedule:
    """How a Q function is fitted."""

    method: Method
    gamma: float
    monitor: Rule | None = None  # warn if Q has not settled by the end
    stop: Rule | None = None


@dataclass(frozen=True)
class Solution:
    q: Model  # one output for each action
    targets: FloatArray  # of the last regression
    changes: list[float]  # in Q at each iteration, relative to Q's overall scale
    penalties: FloatArray | None = None  # (p,) of a closed form


def settled(changes: list[float], rule: Rule) -> bool:
    return len(changes) >= rule.patience and max(changes[-rule.patience :]) <= rule.min_delta


def fit_q(
    schedule: Schedule,
    data: Transitions,
    backup: Backup,
    max_iter: int,
    rng: np.random.Generator,
    report: Progress = SILENT,
) -> Solution:
    """Start at Q = 0 and regress r + γ backup(Q(s')) on (s, a), up to `max_iter` times."""
    kind = schedule.method.kind
    if kind == "nn":
        solution = _iterate(_network_step(schedule.method, data, rng), schedule, data, backup, max_iter, report)
    else:
        basis = make_basis(kind, data.inputs, rng, TANH_PER_INPUT, max(MOST_FEATURES // data.num_actions, 32))
        features, next_features = basis(data.inputs), basis(data.next_inputs)
        targets = data.rewards
        if kind != "lm":  # the penalties are chosen on the targets of a short, cautious run
            step = _head_step(basis, basis.penalties(*PILOT_PENALTIES), features, next_features, data)
            targets = _iterate(step, schedule, data, backup, min(max_iter, PILOT_ITERATIONS), SILENT).targets
        samples = Samples(data.inputs, targets[:, None], data.individual)
        (penalties,) = choose_penalties(kind, basis, features, samples, data.actions)
        basis = basis.pruned(penalties)
        used = slice(sum(basis.sizes))
        step = _head_step(basis, penalties[used], features[used], next_features[used], data)
        solution = replace(_iterate(step, schedule, data, backup, max_iter, report), penalties=penalties[used])
    stopped = schedule.stop and settled(solution.changes, schedule.stop)
    if schedule.monitor and not stopped and not settled(solution.changes, schedule.monitor):
        warnings.warn(f"Q had not settled after {max_iter} iterations; it is a {max_iter}-step value", stacklevel=3)
    return solution


Step = Callable[[FloatArray], tuple[Model, FloatArray]]  # targets (n,) -> Q, and its (K, n) values at the next states


def _head_step(basis: Basis, penalties: FloatArray, features: FloatArray, after: FloatArray, data: Transitions) -> Step:
    """Factor each action's normal equations once; an iteration is then two matrix products."""
    blocks = [features[:, rows] for rows in data.by_action]
    projections = [ridge_solve(block @ block.T, block, penalties) for block in blocks]
    by_action = list(zip(projections, data.by_action, strict=True))

    def step(targets: FloatArray) -> tuple[Model, FloatArray]:
        weights = np.array([projection @ targets[rows] for projection, rows in by_action])
        return Model(basis, weights.T), weights @ after

    return step


def _network_step(method: Method, data: Transitions, rng: np.random.Generator) -> Step:
    taken = data.actions[:, None] == np.arange(data.num_actions)

    def step(targets: FloatArray) -> tuple[Model, FloatArray]:
        samples = Samples(data.inputs, np.where(taken, targets[:, None], np.nan), data.individual)
        model = fit_model(method, samples, rng)
        return model, model(data.next_inputs).T

    return step


def _iterate(
    step: Step, schedule: Schedule, data: Transitions, backup: Backup, max_iter: int, report: Progress
) -> Solution:
    horizon = min(max_iter, 1 / max(1 - schedule.gamma, 1e-12))
    low, high = horizon * min(data.rewards.min(), 0), horizon * max(data.rewards.max(), 0)
    discount, values = schedule.gamma * data.continues, np.zeros(len(data.rewards))
    changes: list[float] = []
    while len(changes) < max_iter and not (schedule.stop and settled(changes, schedule.stop)):
        targets = data.rewards + discount * values
        q, following = step(targets)
        before, values = values, backup(following)
        if schedule.method.kind != "lm":
            values = values.clip(low, high)  # no policy can earn more or less
        elif not np.abs(values * data.continues).max() <= 100 * (high - low):
            raise RunError("the quadratic Q function diverges under iteration on these data; use the model auto")
        changes.append(float(np.abs(values - before).max() / (np.abs(values).max() or 1)))
        report.log(len(changes), {"q_change": changes[-1]})
    return Solution(q, targets, changes)


def make_schedule(
    kind: Kind, hidden: list[int], epochs: int, learning_rate: float, gamma: float, options: dict[str, Any]
) -> Schedule:
    for name in options.keys() - parameters(_watching).keys():
        raise ConfigError(f"there is no setting {name!r}; {suggest(name, parameters(_watching))}")
    network, monitor, stop = _watching(**options)
    return Schedule(validated_method(kind, hidden, epochs, None, learning_rate, *network), gamma, monitor, stop)


@checked
def _watching(
    is_loss_monitored: bool = True,
    is_early_stopping_nn: bool = False,
    test_size_nn: Probability = 0.2,
    loss_monitoring_patience: PositiveInt = 10,
    loss_monitoring_min_delta: NonNegativeFloat = 0.005,
    early_stopping_patience_nn: PositiveInt = 10,
    early_stopping_min_delta_nn: NonNegativeFloat = 0.005,
    is_q_monitored: bool = True,
    is_early_stopping_q: bool = False,
    q_monitoring_patience: PositiveInt = 5,
    q_monitoring_min_delta: NonNegativeFloat = 0.005,
    early_stopping_patience_q: PositiveInt = 5,
    early_stopping_min_delta_q: NonNegativeFloat = 0.005,
    device: str = "cpu",
) -> tuple[tuple[float, Rule | None, Rule | None, str], Rule | None, Rule | None]:
    """The further keywords of `FQI` and `FQE`: when to warn and when to stop, for each network and for Q."""
    monitor = Rule(loss_monitoring_patience, loss_monitoring_min_delta) if is_loss_monitored else None
    stop = Rule(early_stopping_patience_nn, early_stopping_min_delta_nn) if is_early_stopping_nn else None
    return (
        (test_size_nn, monitor, stop, device),
        Rule(q_monitoring_patience, q_monitoring_min_delta) if is_q_monitored else None,
        Rule(early_stopping_patience_q, early_stopping_min_delta_q) if is_early_stopping_q else None,
    )
