"""env=counterfactual and env=counterfactual_simulated: environments that can be played."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rlbench.core.episodes import Detail, Episodes, Measure
from rlbench.core.errors import ConfigError
from rlbench.core.imports import UserObject, import_object
from rlbench.core.memory import require_memory
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.saved import read_saved
from rlbench.core.streams import derive_seed, generator
from rlbench.core.types import FloatArray, IntArray, NonNegativeFloat, PositiveInt, Probability
from rlbench.counterfactual.agents import BehaviourAgent, RandomAgent
from rlbench.counterfactual.batch import Batch, as_floats, distinct_levels, level_indices
from rlbench.counterfactual.coding import Coding, long_table, stack_worlds
from rlbench.counterfactual.fitting import SimulatorRecord, mean_metric, with_ends
from rlbench.counterfactual.metrics import disagreements, level_shares
from rlbench.counterfactual.policies import Baseline, LearnedPolicy, learn, make_policy
from rlbench.counterfactual.preprocessing import SequentialPreprocessor
from rlbench.counterfactual.problem import CounterfactualProblem, TradeOff, tables_for
from rlbench.counterfactual.refits import Refits, RefittedEnvironment
from rlbench.counterfactual.regression import Kind
from rlbench.counterfactual.sampling import Sources, play_one_world, play_worlds
from rlbench.counterfactual.simulator import Noise, SimulatedEnvironment
from rlbench.counterfactual.storage import unpack
from rlbench.counterfactual.synthetic import SyntheticEnvironment, TrueDynamics

if TYPE_CHECKING:
    import gymnasium

ASSESSED = 10_000  # new individuals on whom task=solve measures its policy


class Simulation(CounterfactualProblem):
    """An episode is one individual in every world."""

    refits: Refits | None = None  # of a learned simulator

    def __init__(
        self,
        env: SyntheticEnvironment | SimulatedEnvironment,
        coding: Coding,
        shares: FloatArray,
        n: int,
        T: int,
        gamma: float,
        worlds: bool,
        baselines: Sequence[Baseline],
    ) -> None:
        self.env, self.coding, self.shares, self.T, self.gamma = env, coding, shares, T, gamma
        self.sample_size, self.worlds, self.baselines = n, worlds, baselines
        self.sources = Sources()
        self.logging: Any = RandomAgent(len(coding.actions))
        self.has_ends = isinstance(env, SimulatedEnvironment) and bool(env.fitted.dynamics.ends)
        self.length_bounds = (1 if self.has_ends else T, T)
        size = (T + 1) * len(coding.levels) * max(env.state_dim, len(coding.levels) // 2)
        require_memory(400 * size, f"one individual with env.T={T}", "lower env.T")
        self.batch_size = int(np.clip(2**20 // size, 1, 2048))
        self.episode_limit = int(np.clip(2 * 10**7 // size, 1000, 10**6))

    @property
    def properties(self) -> Mapping[str, Measure]:
        def measure(name: str) -> Measure:
            return Measure(lambda episodes: episodes.values[name], (-np.inf, np.inf) if name == "value" else (0, 1))

        return {name: measure(name) for name in self.own_rows}

    def policy(self, source: Any) -> Any:
        if isinstance(policy := super().policy(source), LearnedPolicy):
            policy.coding.require_same(self.coding)
        return policy

    def _attributes(self, n: int, rng: np.random.Generator) -> FloatArray:
        require_memory(32 * n * (self.T + 1) * (self.env.state_dim + 2), f"env.n={n}", "lower env.n or env.T")
        return self.coding.levels[rng.choice(len(self.shares), n, p=self.shares)]

    def training_data(self, seed: int) -> Batch:
        rng, seed = generator(seed, "individuals"), derive_seed(seed, "data")
        zs = self._attributes(self.sample_size, rng)
        return with_ends(self.env, *play_one_world(self.env, zs, self.T, self.logging, self.sources, seed), rng)

    def rollout(self, policy: Any, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        seed = derive_seed(seed, int(ids[0]))
        rng, values, tables = generator(seed, "individuals"), {}, {}
        zs = self._attributes(len(ids), rng)
        judge = self._judge(policy, int(ids[0])) if "unfairness" in detail.measures else None
        if judge is self.env or (detail.tables and self.worlds):
            batch, worlds = self._worlds(self.env, zs, policy, seed, rng)
            if detail.tables and self.worlds:
                each = [long_table(self.coding, ids + 1, world) for world in worlds]
                tables["worlds"] = stack_worlds(each, level_indices(self.coding.levels, zs), batch.lengths)
        else:
            batch = with_ends(self.env, *play_one_world(self.env, zs, self.T, policy, self.sources, seed), rng)
        if judge is not None:
            own, worlds = (batch, worlds) if judge is self.env else self._worlds(judge, zs, policy, seed, rng)
            differing = disagreements(np.array([world.actions for world in worlds])) & own.valid
            values["unfairness"] = differing.sum(axis=2).T / own.lengths[:, None]
        values["value"] = batch.rewards @ self.gamma ** np.arange(self.T)
        for action, label in enumerate(self.coding.actions):
            values[f"share_{label}"] = ((batch.actions == action) & batch.valid).sum(axis=1) / batch.lengths
        if detail.tables:
            tables["trajectories"] = long_table(self.coding, ids + 1, batch)
        return Episodes.from_arrays(
            *(ids, batch.states, batch.actions, batch.rewards, detail),
            terminated=batch.terminated,
            lengths=batch.lengths,
            values=values,
            tables=tables_for(self.has_ends, **tables),
        )

    def _judge(self, policy: Any, first: int) -> Any:
        """Where unfairness is measured: a policy with a model of its own may share the simulator's errors."""
        if self.refits is None or not isinstance(getattr(policy, "preprocessor", None), SequentialPreprocessor):
            return self.env
        assert isinstance(self.env, SimulatedEnvironment)
        return RefittedEnvironment(self.env, self.refits, first)

    def _worlds(
        self, env: Any, zs: FloatArray, policy: Any, seed: int, rng: np.random.Generator
    ) -> tuple[Batch, list[Batch]]:
        """The factual trajectories, and those under each level, which end when the factual ones do."""
        worlds = play_worlds(env, zs, self.coding.levels, self.T, policy, self.sources, seed).values()
        own = level_indices(self.coding.levels, zs), np.arange(len(zs))
        states, chosen, rewards = (np.array([world[key] for world in worlds])[own] for key in "XAR")
        batch = with_ends(env, zs, states, chosen, rewards, rng)
        return batch, [replace(batch, zs=w["Z"], states=w["X"], actions=w["A"], rewards=w["R"]) for w in worlds]

    def assess(self, policy: LearnedPolicy, seed: int, report: Progress) -> Result:
        report.start("assessing", 1 + len(self.baselines))
        metrics, batch = self._measure(policy, seed), self.training_data(seed)
        for done, name in enumerate(self.baselines, 1):
            report.advance(done)
            baseline: Any = RandomAgent(len(self.coding.actions))
            if name != "random":
                record, _ = learn(self.baseline_recipe(policy, name), batch, self.coding, self.gamma, seed, self.truth)
                baseline = LearnedPolicy(record, self.truth)
            metrics |= {f"{row}/{name}": metric for row, metric in self._measure(baseline, seed).items()}
        return Result(metrics, details=TradeOff(policy.record.recipe.name, self.coding.actions))

    def _measure(self, policy: Any, seed: int) -> dict[str, Metric]:
        limit, detail = min(ASSESSED, self.episode_limit), Detail(measures=frozenset(self.own_rows))
        batches = [batch.values for batch in self.episodes(policy, derive_seed(seed, "assess"), limit, detail)]
        values = {name: np.concatenate([batch[name] for batch in batches]) for name in self.own_rows}
        values["unfairness"] = values["unfairness"][:, values["unfairness"].mean(axis=0).argmax()]
        return {name: mean_metric(samples, bounds=self.properties[name].bounds) for name, samples in values.items()}

    def gym_env(self) -> "gymnasium.Env[Any, Any]":
        from rlbench.counterfactual.gym_env import IndividualEnv

        return IndividualEnv(self)


def synthetic(
    z_coef: float = 1.0,
    n: PositiveInt = 500,
    T: PositiveInt = 10,
    gamma: Probability = 0.9,
    reward_noise: NonNegativeFloat = 0.0,
    logging: str = "behaviour",
    levels: list[float] | list[list[float]] = [0.0, 1.0],  # noqa: B006
    z_probs: list[Probability] | None = None,
    state_dim: PositiveInt = 1,
    num_actions: PositiveInt = 2,
    f_x0: str | None = None,
    f_xt: str | None = None,
    f_rt: str | None = None,
    f_ux: str | None = None,
    f_ur: str | None = None,
    worlds: bool = False,
    model: Kind = "auto",
    baselines: list[Baseline] = ["unaware", "full", "random"],  # noqa: B006
    device: str = "cpu",
) -> Simulation:
    """The environment of Wang et al. (2025), or one with the user's own rules."""
    paths = {"f_x0": f_x0, "f_xt": f_xt, "f_rt": f_rt, "f_ux": f_ux, "f_ur": f_ur}
    functions = {key: import_object(path, f"env.{key}") for key, path in paths.items() if path is not None}
    sources = Sources(states=functions.pop("f_ux", None), rewards=functions.pop("f_ur", None))
    env = SyntheticEnvironment(state_dim, z_coef, reward_noise=reward_noise, **functions)
    if env.num_actions not in (None, num_actions):
        raise ConfigError(f"the default rules have 2 actions; env.num_actions={num_actions} needs env.f_xt or env.f_rt")
    require_memory(
        1e5 * (num_actions + state_dim), "that many actions and states", "lower env.num_actions or env.state_dim"
    )
    env.num_actions = num_actions
    given = as_floats([np.ravel(level) for level in levels], "env.levels", ("L", "zdim"))
    if len(ordered := distinct_levels(given)) < max(len(given), 2):
        raise ConfigError(f"env.levels must be two or more different levels, such as [0,1], got {levels}")
    shares = level_shares(z_probs, len(given), "env.z_probs")[np.argsort(level_indices(ordered, given))]
    problem = Simulation(env, Coding.numbered(ordered, state_dim, num_actions), shares, n, T, gamma, worlds, baselines)
    problem.sources, problem.truth, problem.model, problem.device = sources, TrueDynamics(env, ordered), model, device
    if "." in logging:
        problem.logging = make_policy(UserObject(logging), num_actions)
    elif logging not in ("behaviour", "uniform"):
        raise ConfigError(f"env.logging should be behaviour, uniform or a policy's import path, got {logging!r}")
    elif logging == "behaviour" and num_actions == 2 and set(ordered[:, 0]) <= {0, 1}:
        problem.logging = BehaviourAgent()
    return problem


def simulated(
    run: Path,
    n: PositiveInt | None = None,
    T: PositiveInt | None = None,
    gamma: Probability = 0.9,
    noise: Noise = "residuals",
    enforce_min_max: bool = False,
    worlds: bool = False,
    baselines: list[Baseline] = ["unaware", "full", "random"],  # noqa: B006
) -> Simulation:
    """The simulator that a `task=fit` run saved."""
    record = unpack(read_saved(run, "simulator"), SimulatorRecord)
    env = record.environment(noise=noise, enforce_min_max=enforce_min_max)
    sizes = n or record.individuals, T or record.horizon
    problem = Simulation(env, record.coding, record.fitted.shares, *sizes, gamma, worlds, baselines)
    problem.seen, problem.refits = record.seen, record.refits
    problem.notes = [
        "These figures hold in the simulator: their intervals leave out its own error. For intervals that include it,"
        " evaluate on the table, with env=counterfactual_data."
    ]
    return problem
