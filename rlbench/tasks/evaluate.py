"""task=evaluate: estimate a policy's properties, alone or against a baseline, until the intervals are narrow."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

from rlbench.core.errors import ConfigError, NotApplicable, suggest
from rlbench.core.protocol import Estimation
from rlbench.core.results import Metric, Result
from rlbench.core.types import OpenProbability, PositiveFloat, PositiveInt
from rlbench.evaluation.loop import Clearance, Evaluation
from rlbench.runs.context import Run, Task
from rlbench.tasks.narrowing import History, plot_narrowing
from rlbench.tasks.property_settings import build_property, entries, is_known, ranges_of, read_settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PAIRED_ROWS = ("", "/baseline", "/difference")
_VERDICTS = {"below": -1, "undecided": 0, "above": 1}
_FOR_LOGGED_TABLES = ("properties", "kappa", "joint_kappa")


@dataclass(frozen=True)
class Evaluate(Task):
    """Sample episodes until every interval is narrow enough, a gate is decided, or a limit is hit."""

    properties: Any = None
    epsilon: PositiveFloat | Literal["auto"] | None = "auto"
    kappa: OpenProbability = 0.05
    joint_kappa: OpenProbability | None = None
    relative_error: bool = False
    episode_limit: PositiveInt | None = None
    time_limit: PositiveFloat | None = None

    def __post_init__(self) -> None:
        if self.relative_error and self.epsilon in (None, "auto"):
            raise ConfigError("task.relative_error needs a number as task.epsilon; for 5% write task.epsilon=0.05")
        if self.joint_kappa is not None and self.kappa != Evaluate.kappa:
            raise ConfigError("task.joint_kappa stands in for task.kappa; give only one of them")

    def metrics(self, run: Run) -> Sequence[str]:
        return self._logged_rows(run) if run.problem.logged else list(_metrics(self._evaluation(run)))

    def execute(self, run: Run) -> Result:
        policies = [run.policy(role) for role in ("policy", "baseline") if role in run.sources]
        result = self._estimate(run, *policies) if run.problem.logged else self._simulate(run, policies)
        return _with_solved(run, result)

    def plot(self, run: Run, result: Result, figure: "Figure") -> None:
        if run.problem.logged:
            run.problem.plot(result, figure)
        else:
            plot_narrowing(result.details, run.gate, figure)

    def _simulate(self, run: Run, policies: Sequence[Any]) -> Result:
        evaluation, history = self._evaluation(run), History()
        seed = run.seed("episodes")  # the same for both policies, so that they meet the same luck

        def log() -> None:
            if point := history.add(evaluation.total_episodes, {row.name: row.get_metric() for row in evaluation.rows}):
                run.report.log(evaluation.total_episodes, point)

        def seed_of(episode: int) -> int:
            own = run.problem.episode_seed(seed, episode)
            return run.config["seed"] if own is None else own

        def result() -> Result:
            return Result(_metrics(evaluation), notes=evaluation.warnings + evaluation.notes(), details=history)

        run.report.start("evaluating", evaluation.episode_limit)
        run.report.keep(lambda: _with_solved(run, result()))
        streams = [
            run.problem.episodes(policy, seed, evaluation.episode_limit, evaluation.detail) for policy in policies
        ]
        try:
            evaluation.feed(*streams, watch=log, on_batch=run.report.advance, seed_of=seed_of)
        finally:
            log()
        return result()

    def _evaluation(self, run: Run) -> Evaluation:
        problem, paired = run.problem, "baseline" in run.sources
        common = {"epsilon": self.epsilon, "kappa": self.kappa, "relative_error": self.relative_error}
        properties, margins = [], {}
        for name, given in self._entries(run).items():
            if self.joint_kappa is not None and "kappa" in given:
                raise ConfigError(f"task.joint_kappa stands in for task.properties.{name}.kappa; give only one of them")
            settings, others = read_settings(name, given, common)
            properties.append(build_property(name, settings, others, problem))
            if settings.margin is not None:
                if not paired:
                    raise ConfigError(f"task.properties.{name}.margin is for a comparison; add baseline=NAME")
                margins[name] = settings.margin

        rows = [prop.name + suffix for prop in properties for suffix in (_PAIRED_ROWS if paired else ("",))]
        _refuse_clashes(rows)
        gate = run.gate
        return Evaluation(
            properties,
            episode_limit=self.episode_limit or (problem.episode_limit if self.time_limit is None else None),
            time_limit=self.time_limit,
            joint_kappa=self.joint_kappa,
            ranges=ranges_of(problem),
            paired=paired,
            margins=margins,
            clear=Clearance(gate.metric, gate.below, gate.above) if gate and gate.metric in rows else None,
            prefix="task.",
        )

    def _entries(self, run: Run) -> dict[str, dict[str, Any]]:
        """The properties that the user named; or else the family's own, and the one that a gate is about."""
        if self.properties is not None:
            return entries(self.properties)
        names = [name for name, measure in run.problem.properties.items() if measure.default] or ["total_reward"]
        if run.gate is not None:
            gated = run.gate.metric.removesuffix("/baseline").removesuffix("/difference")
            names += [gated] if is_known(gated, run.problem) else []
        return {name: {} for name in names}

    def _logged_names(self, run: Run) -> list[str]:
        """The properties asked of a table, which has no episodes to sample and so no use for most settings."""
        for setting in fields(self):
            if setting.name not in _FOR_LOGGED_TABLES and getattr(self, setting.name) != setting.default:
                raise NotApplicable(
                    f"task.{setting.name} is not used on a logged table, whose size is fixed; remove it"
                )
        named = {} if self.properties is None else entries(self.properties)
        known = run.problem.estimate_metrics
        for name, given in named.items():
            if name not in known:
                raise NotApplicable(f"task.properties: a logged table cannot give {name!r}; {suggest(name, known)}")
            if given:
                raise NotApplicable(f"task.properties.{name} takes no settings on a logged table; give only its name")
        return list(named)

    def _logged_rows(self, run: Run) -> list[str]:
        names = self._logged_names(run) or run.problem.estimate_metrics
        # A name such as value/unaware is itself a baseline's row, and has no pair.
        paired = [name for name in names if "baseline" in run.sources and "/" not in name]
        return [*names, *(name + suffix for name in paired for suffix in _PAIRED_ROWS[1:])]

    def _estimate(self, run: Run, policy: Any, baseline: Any = None) -> Result:
        kappa = self.kappa if self.joint_kappa is None else self.joint_kappa / len(self._logged_rows(run))
        request = Estimation(policy, baseline, self._logged_names(run), kappa)
        return run.problem.estimate(request, run.seed("episodes"), run.report)


def _refuse_clashes(rows: Sequence[str]) -> None:
    """Each row, and each end of its interval, needs a name of its own in results.csv and metrics.jsonl."""
    taken = {"converged", "step"}
    for name in (row + suffix for row in rows for suffix in ("", "_low", "_high", "/verdict")):
        if name in taken:
            raise ConfigError(f"task.properties: the results already use the name {name}; choose another")
        taken.add(name)


def _metrics(evaluation: Evaluation) -> dict[str, Metric]:
    metrics = {}
    for row in evaluation.rows:
        metrics[row.name] = row.get_metric()
        if row.verdict is not None:
            metrics[f"{row.name}/verdict"] = Metric(_VERDICTS[row.verdict])
    return metrics | {"converged": Metric(int(evaluation.converged))}


def _with_solved(run: Run, result: Result) -> Result:
    """Keep the policy that was solved for, and what the solvers had to say."""
    own, baseline = run.solved.get("policy"), run.solved.get("baseline")
    notes = [*(own.notes if own else ()), *(f"Baseline: {note}" for note in (baseline.notes if baseline else ()))]
    return replace(result, policy=own.policy if own else result.policy, notes=notes + result.notes)
