"""env=counterfactual_data: a table of logged trajectories."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.protocol import Estimation
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.streams import derive_seed, generator
from rlbench.core.types import BoolArray, IntArray, PositiveInt, Probability
from rlbench.counterfactual.agents import RandomAgent, replay
from rlbench.counterfactual.batch import Batch, level_indices
from rlbench.counterfactual.coding import Coding, long_table, stack_worlds
from rlbench.counterfactual.dynamics import Dynamics, abduct_rewards, abduct_states
from rlbench.counterfactual.fitting import fit_simulator
from rlbench.counterfactual.judging import Bootstrap, Draws
from rlbench.counterfactual.noise import seeded_for
from rlbench.counterfactual.policies import Baseline, LearnedPolicy, Recipe, fingerprints, learn
from rlbench.counterfactual.problem import CounterfactualProblem, TradeOff, tables_for
from rlbench.counterfactual.reader import Gaps, Layout, Names, Trajectories, read_trajectories
from rlbench.counterfactual.regression import Kind, Method

EXAMPLE = Path(__file__).with_name("example_trial.csv")
LEAST_TO_JUDGE = 4  # individuals of each level: two for each half
LEAST_NEW = 10  # individuals of each level who must be new to a policy for them alone to judge it


class Logged(CounterfactualProblem):
    """Nothing can be played here: values come from FQE, and other worlds from abduction."""

    logged = True

    def __init__(
        self,
        path: Literal["example"] | Path,
        id: str = "ID",
        time: str | None = "timestamp",
        z: Names = None,
        state: Names = None,
        action: str = "action",
        reward: str = "reward",
        layout: Layout | None = None,
        terminal: str | None = None,
        gaps: Gaps = "refuse",
        sheet: str | int | None = None,
        T: Annotated[PositiveInt, Le(100_000)] | None = None,
        gamma: Probability = 0.9,
        worlds: bool = False,
        model: Kind = "auto",
        baselines: list[Baseline] = ["unaware", "full", "random"],  # noqa: B006
        judge: Kind = "ridge",
        resamples: Annotated[int, Ge(20)] = 100,
        device: str = "cpu",
    ) -> None:
        self._read = functools.partial(
            read_trajectories,
            *(EXAMPLE if path == "example" else path, z, state, action, reward, id),
            time_label=time,
            layout=layout,
            terminal_label=terminal,
            gaps=gaps,
            sheet=sheet,
        )
        self.data = self._read()
        self.coding, self.sample_size, self.T = self.data.coding, len(self.data.batch), T or self.data.batch.horizon
        self.gamma, self.worlds, self.model, self.baselines = gamma, worlds, model, baselines
        self.judge, self.resamples, self.device = judge, resamples, device
        self.notes = self.data.notes
        size = len(self.data.batch) + 20_000 * len(self.coding.state_names)
        require_memory(32 * resamples * size, f"env.resamples={resamples}", "use fewer")

    @functools.cached_property
    def seen(self) -> np.ndarray:  # type: ignore[override]
        return fingerprints(self.data.batch, self.data.names)

    @property
    def own_rows(self) -> list[str]:
        value, *others = super().own_rows
        return [value, *others, *["value_infinite"] * (self.gamma < 1)]

    @property
    def estimate_metrics(self) -> Sequence[str]:  # type: ignore[override]
        self.require_solvable("fair")
        return self.rows

    def training_data(self, seed: int) -> Batch:
        if len(self.coding.levels) < 2:
            raise ConfigError(f"everyone in the table has {self.coding.level_name(0)}; env.z needs two or more levels")
        return self.data.batch

    def episodes(self, policy: Any, seed: int, limit: int | None, detail: Detail) -> Iterator[Episodes]:
        """The table's own individuals, with what the policy recommends at each of their visits."""
        data = self._read(coding=policy.coding) if isinstance(policy, LearnedPolicy) else self.data
        if (limit := limit or self.sample_size) > self.sample_size:
            raise ConfigError(
                f"task.episodes={limit}, but the table has {self.sample_size} individuals; task=fit makes a simulator"
            )
        dynamics = None
        if self.worlds:
            data.coding.require_individuals(data.batch, 2, "env.worlds")
            dynamics = fit_simulator(data.batch, data.coding, self.model, seed, self.device)[0].fitted.dynamics
        for start in range(0, limit, self.batch_size):
            yield _replayed(data, dynamics, policy, np.arange(start, min(start + self.batch_size, limit)), seed, detail)

    def rollout(self, policy: Any, ids: IntArray, seed: int, detail: Detail) -> Episodes:
        return _replayed(self.data, None, policy, ids, seed, detail)

    def assess(self, policy: LearnedPolicy, seed: int, report: Progress) -> Result:
        try:
            return self.estimate(Estimation(policy, None, (), 0.05), derive_seed(seed, "assess"), report)
        except ConfigError as error:  # the policy is still worth saving
            unknown = dict.fromkeys(self.rows, Metric(np.nan))
            return Result(unknown, notes=[f"The policy could not be judged: {error}."], details=TradeOff("", ()))

    def estimate(self, request: Estimation, seed: int, report: Progress) -> Result:
        batch, wanted = self.training_data(seed), request.properties or self.rows
        for policy in (request.policy, request.baseline):
            if isinstance(policy, LearnedPolicy):
                own = policy.coding
                if own.level_labels != self.coding.level_labels or own.actions != self.coding.actions:
                    self._read(coding=own)  # names the row of an unseen level or action
                own.require_same(self.coding)
        self.coding.require_individuals(batch, LEAST_TO_JUDGE, "judging a policy")
        bootstrap = Bootstrap(
            batch, self.coding, Method(self.judge, device=self.device), self.gamma, self.T, self.resamples, seed
        )
        notes = [
            f"Unfairness is along the logged histories, and holds if the judge's additive model ({self.judge}) does.",
            *_untried(batch, self.coding),
        ]
        report.start("judging", 1 + len(self.baselines))
        draws = bootstrap.draws(self._judged(request.policy, bootstrap, notes), wanted)
        for done, name in enumerate(self.baselines, 1):
            report.advance(done)
            if rows := [row for row in self.own_rows if f"{row}/{name}" in wanted]:
                if name == "random":
                    judged = self._judged(RandomAgent(len(self.coding.actions)), bootstrap, notes)
                else:
                    judged = self._cross_fitted(self.baseline_recipe(request.policy, name), bootstrap)
                draws |= {f"{row}/{name}": found for row, found in bootstrap.draws(judged, rows).items()}
        results = {row: draws[row] for row in wanted}
        if request.baseline is not None:
            other = bootstrap.draws(self._judged(request.baseline, bootstrap, notes), wanted)
            for row in (row for row in wanted if row in other):
                results |= {f"{row}/baseline": other[row], f"{row}/difference": draws[row].minus(other[row])}
        title = request.policy.record.recipe.name if isinstance(request.policy, LearnedPolicy) else "policy"
        metrics = {row: found.metric(request.kappa) for row, found in results.items()}
        return Result(
            metrics, notes=list(dict.fromkeys(notes + _doubts(results))), details=TradeOff(title, self.coding.actions)
        )

    def _judged(self, policy: Any, bootstrap: Bootstrap, notes: list[str]) -> list[tuple[Any, BoolArray]]:
        """Pair the policy with individuals that it was not trained on."""
        batch = self.data.batch
        new = np.ones(len(batch), dtype=bool)
        if isinstance(policy, LearnedPolicy):
            new &= ~np.isin(self.seen, policy.record.seen).any(axis=0)
        if new.all():
            return [(policy, new)]
        level = level_indices(self.coding.levels, batch.zs)
        if np.bincount(level[new & (batch.recorded > 0)], minlength=len(self.coding.levels)).min() >= LEAST_NEW:
            notes.append(f"The policy is judged on the {new.sum()} individuals that it was not trained on.")
            return [(policy, new)]
        notes.append(
            "The policy was trained on these individuals, so it is learned again on each half of them and judged on"
            " the other half. That overstates the unfairness of a fair policy trained on all."
        )
        return self._cross_fitted(self.baseline_recipe(policy, policy.record.recipe.name), bootstrap)

    def _cross_fitted(self, recipe: Recipe, bootstrap: Bootstrap) -> list[tuple[Any, BoolArray]]:
        def learned(members: BoolArray) -> LearnedPolicy:
            seed = derive_seed(bootstrap.seed, "learn", int(members.argmax()))
            return LearnedPolicy(learn(recipe, self.data.batch[members], self.coding, self.gamma, seed)[0])

        return [(learned(~half), half) for half in bootstrap.halves]


def _doubts(results: dict[str, Draws]) -> list[str]:
    unknown: dict[str, list[str]] = {}
    for row, draws in results.items():
        if not np.isfinite(draws.values[0]):
            unknown.setdefault(draws.doubt, []).append(row)
    return [f"{doubt}, so these are unknown: {', '.join(rows)}." for doubt, rows in unknown.items()]


def _untried(batch: Batch, coding: Coding) -> Iterator[str]:
    level, given = level_indices(coding.levels, batch.zs), batch.given(len(coding.actions))
    if pairs := np.argwhere([~given[level == index].any(axis=0) for index in range(len(coding.levels))]).tolist():
        (index, action), others = pairs[0], f" (one of {len(pairs)} such pairs)" * (len(pairs) > 1)
        yield (
            f"Nobody with {coding.level_name(index)} was given {coding.actions[action]}{others}; what it does to them"
            " is extrapolated from other levels, and no interval includes that error."
        )


def _replayed(
    data: Trajectories, dynamics: Dynamics | None, policy: Any, ids: IntArray, seed: int, detail: Detail
) -> Episodes:
    batch, coding, names = data.batch[ids], data.coding, data.ids[ids, 0]
    noise = generator(seed, "actions", int(ids[0])).random((batch.horizon + 1, len(ids)))

    def table(world: Batch) -> dict[str, Any]:
        if isinstance(policy, RandomAgent):
            return long_table(coding, names, world)
        with seeded_for(seed, policy):
            chosen = replay(policy, world.zs, world.states, world.actions, noise, len(coding.actions) or None)
        rows = data.rows[ids][np.arange(batch.horizon + 1) <= batch.lengths[:, None]]
        return long_table(coding, names, world, recommended=chosen) | {"row": rows}

    tables = {"trajectories": table(batch)}
    if dynamics is not None:
        states = abduct_states(dynamics, batch)
        worlds = zip(coding.levels, states, abduct_rewards(dynamics, batch, states), strict=True)
        each = [table(replace(batch, zs=np.tile(z, (len(ids), 1)), states=x, rewards=r)) for z, x, r in worlds]
        tables["worlds"] = stack_worlds(each, level_indices(coding.levels, batch.zs), batch.lengths)
    rewards = batch.rewards if batch.horizon else np.zeros((len(ids), 1))
    return Episodes.from_arrays(
        *(ids, batch.states, batch.actions, rewards, detail),
        terminated=batch.terminated,
        lengths=batch.lengths,
        tables=tables_for(bool(data.batch.terminated.any()), **tables),
    )
