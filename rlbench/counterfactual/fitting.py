"""task=fit: learn a simulator, measure its held-out error, and simulate the data again for comparison."""

from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

import numpy as np

from rlbench.core.results import Metric, Result
from rlbench.core.saved import read_saved
from rlbench.core.streams import generator
from rlbench.core.types import FloatArray, IntArray
from rlbench.counterfactual.agents import MemorylessAgent
from rlbench.counterfactual.batch import Batch, level_indices
from rlbench.counterfactual.coding import Coding
from rlbench.counterfactual.preprocessing import AppendAttributes
from rlbench.counterfactual.refits import Refits
from rlbench.counterfactual.regression import Kind, Method, Samples, fit_model
from rlbench.counterfactual.sampling import Sources, play_one_world
from rlbench.counterfactual.simulator import Fitted, SimulatedEnvironment
from rlbench.counterfactual.storage import unpack

Z_95 = NormalDist().inv_cdf(0.975)
UNEQUAL_SPREAD = 1.3


@dataclass(frozen=True)
class SimulatorRecord:
    """All that simulator.npz holds."""

    fitted: Fitted
    refits: Refits
    coding: Coding
    individuals: int
    horizon: int
    seen: np.ndarray

    def environment(self, **settings: object) -> SimulatedEnvironment:
        env = SimulatedEnvironment(len(self.coding.actions), **settings)  # type: ignore[arg-type]
        env.learned = self.fitted
        return env


def load_simulator(run: str | Path) -> SimulatedEnvironment:
    """The simulator that a `task=fit` run saved."""
    return unpack(read_saved(run, "simulator"), SimulatorRecord).environment()


def mean_metric(
    totals: np.ndarray, counts: np.ndarray | None = None, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Metric:
    """sum(totals) / sum(counts) with a 95% interval, where each entry is an independent individual's."""
    counts = np.ones(len(totals)) if counts is None else counts
    mean, n = float(totals.sum() / counts.sum()), int((counts > 0).sum())
    half = Z_95 * float(np.sqrt(((totals - mean * counts) ** 2).sum() * n / max(n - 1, 1)) / counts.sum())
    return Metric(mean, max(mean - half, bounds[0]), min(mean + half, bounds[1]), n, "asymptotic")


def with_ends(
    env: object, zs: FloatArray, states: FloatArray, actions: IntArray, rewards: FloatArray, rng: np.random.Generator
) -> Batch:
    """Stop simulated trajectories by the chance of a true end, if the simulator has learned one."""
    n, horizon = actions.shape
    lengths, ended = np.full(n, horizon), np.zeros(n, dtype=bool)
    if isinstance(env, SimulatedEnvironment) and (dynamics := env.fitted.dynamics).ends:
        level = level_indices(dynamics.levels, zs).repeat(horizon)
        chance = dynamics.end_probability(level, states[:, :-1].reshape(len(level), -1), actions.ravel())
        ends = (rng.random(len(level)) < chance).reshape(n, horizon)
        ended[:] = ends.any(axis=1)
        lengths = np.where(ended, ends.argmax(axis=1) + 1, horizon)
        valid = np.arange(horizon) < lengths[:, None]
        states = states[np.arange(n)[:, None], np.minimum(np.arange(horizon + 1), lengths[:, None])]
        actions, rewards = actions * valid, rewards * valid
    return Batch(zs, states, actions, rewards, lengths, ended, lengths)


class Imitation(MemorylessAgent):
    """The logging policy, as a regression of the logged actions on the attributes and the state."""

    def __init__(self, batch: Batch, coding: Coding, rng: np.random.Generator) -> None:
        self.inputs = AppendAttributes(coding.levels)
        who, when = np.nonzero(batch.valid)
        taken = np.eye(len(coding.actions))[batch.actions[who, when]]
        samples = Samples(self.inputs.preprocess_single_step(batch.zs[who], batch.states[who, when]).T, taken, who)
        self.model = fit_model(Method(), samples, rng)

    def probabilities(self, z: FloatArray, x: FloatArray) -> FloatArray:
        weights = self.model(self.inputs.preprocess_single_step(z, x).T).clip(1e-9, 1)
        return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Comparison:
    """The data and the simulator. Simulating is left until the plot asks."""

    data: Batch
    coding: Coding
    env: SimulatedEnvironment

    def simulate(self) -> Batch:
        rng = generator(self.env.seed, "comparison")
        zs = self.coding.levels.repeat(max(50, 40_000 // (len(self.coding.levels) * self.data.horizon)), axis=0)
        policy = Imitation(self.data, self.coding, rng)
        return with_ends(
            self.env, *play_one_world(self.env, zs, self.data.horizon, policy, Sources(), self.env.seed), rng
        )


def fit_rows(coding: Coding) -> list[str]:
    components = [f"state_mse/{name}" for name in coding.state_names] * (len(coding.state_names) > 1)
    return ["state_mse", "reward_mse", *components, "spread_ratio"]


def fit_simulator(
    batch: Batch, coding: Coding, kind: Kind, seed: int, device: str
) -> tuple[SimulatedEnvironment, Result]:
    training = {"epochs": 200, "learning_rate": 0.003, "early_stopping_patience": 20, "early_stopping_min_delta": 0.003}
    env = SimulatedEnvironment(
        len(coding.actions),
        state_model_type=kind,
        reward_model_type=kind,
        is_loss_monitored=False,
        is_early_stopping=True,
        mode="single",
        seed=seed,
        device=device,
        **training,  # type: ignore[arg-type]
    )
    env.fit_batch(batch)
    assert env.held_out is not None
    who, residuals = env.held_out
    squares = residuals**2
    errors = [squares[:, :-1].mean(axis=1), squares[:, -1], *(squares.T[:-1] if squares.shape[1] > 2 else ())]
    metrics = [mean_metric(np.bincount(who, error), np.bincount(who), bounds=(0, np.inf)) for error in errors]
    dynamics = env.fitted.dynamics
    notes = [
        f"The next state's model is {dynamics.states[0][0].name}, and the reward's is {dynamics.rewards[0][0].name}."
    ]

    level = level_indices(coding.levels, batch.zs)[who]
    spreads = np.array([residuals[level == index, :-1].std(axis=0) for index in np.unique(level)])
    noisy = spreads.min(axis=0) > 1e-4 * batch.states.std(axis=(0, 1))
    ratio = float((spreads.max(axis=0)[noisy] / spreads.min(axis=0)[noisy]).max(initial=1))
    if ratio > UNEQUAL_SPREAD + 3 / np.sqrt(np.bincount(level)[level].min()):
        notes.append(
            f"The states' noise is {ratio:.1f} times as large in one level as in another; the model takes it as equal."
        )
    rows = dict(zip(fit_rows(coding), [*metrics, Metric(ratio)], strict=True))
    return env, Result(rows, notes=notes, details=Comparison(batch, coding, env))
