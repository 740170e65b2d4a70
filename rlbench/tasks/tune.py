"""task=tune: search the settings of any solver that declares a space."""

import contextlib
import functools
import math
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rlbench.core.errors import ConfigError, NotApplicable, RunError, suggest
from rlbench.core.files import to_json, whole_file
from rlbench.core.imports import UserObject, import_extra
from rlbench.core.protocol import Problem, Solver
from rlbench.core.results import Metric, Progress, Result
from rlbench.core.search import Search, Space, Statistic
from rlbench.core.streams import seed_globals
from rlbench.core.types import NonNegativeFloat, PositiveFloat, PositiveInt
from rlbench.runs.build import bind
from rlbench.runs.catalog import Catalog, packaged
from rlbench.runs.config import Config, is_meta, make_job, names_for, storable
from rlbench.runs.context import Run, Task
from rlbench.runs.process import SIGNALS
from rlbench.runs.yaml_files import to_yaml
from rlbench.tasks.tune_scores import failure_rate, geometric_mean
from rlbench.tasks.tune_space import Proposer, extremes, searched_space, values_in, with_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Figures = dict[str, float]  # of one run: the solver's metrics, and `seconds`

_ROWS = ("score", "score/initial", "trials", "best_trial", "diverged_trials")
_BEST_HEADER = (
    "# The best settings that task=tune found. Running this file scores them again;\n"
    "# add task=solve or task=evaluate to use them, and env=NAME for another environment.\n"
)


@dataclass(frozen=True)
class Trial:
    number: int
    values: dict[str, Any]  # of the searched settings
    score: float  # inf if a run diverged
    seconds: float
    runs: list[Figures]
    error: Exception | None


@dataclass
class Study:
    """The trials so far."""

    space: Space
    label: str  # of the score
    trials: list[Trial] = field(default_factory=list)
    solved: Result | None = None  # the best trial's first run
    timed_out: bool = False

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.score)


class Tune(Task):
    """Score the solver's settings as given, then Optuna's proposals. A trial runs every game from every start."""

    def __init__(
        self,
        trials: PositiveInt = 50,
        time_limit: PositiveFloat | None = None,
        frozen: tuple[str, ...] | str = (),
        space: dict[str, Any] | None = None,
        envs: tuple[str | dict[str, Any], ...] | str = (),
        starts: list[Literal["uniform"] | Path] | None = None,
        stat: str | None = None,
        metric: Literal["geometric_mean", "failure_rate"] = "geometric_mean",
        shift: NonNegativeFloat = 0.0,
        fail_thresh: PositiveFloat | None = None,
        target: str | None = None,
        kwargs: dict[str, Any] | None = None,
    ) -> None:
        averages, counts = (not target and metric == name for name in ("geometric_mean", "failure_rate"))
        for ignored, message in (
            (shift and not averages, "task.shift is used only by task.metric=geometric_mean"),
            (fail_thresh and not counts, "task.fail_thresh is used only by task.metric=failure_rate"),
            (kwargs and not target, "task.kwargs is used only by a metric of your own, at task.target"),
            (
                target and (stat or metric != "geometric_mean"),
                "task.target takes the place of task.metric and task.stat",
            ),
        ):
            if ignored:
                raise ConfigError(f"{message}; remove one of them")
        self.trials, self.time_limit, self.own_space, self.starts = trials, time_limit, space or {}, starts
        self.frozen = (frozen,) if isinstance(frozen, str) else frozen
        self.envs = (envs,) if isinstance(envs, str) else envs
        self.stat, self.metric, self.shift, self.fail_thresh = stat, metric, shift, fail_thresh
        self.own_metric = UserObject(target, kwargs or {}) if target else None

    def metrics(self, run: Run) -> Sequence[str]:
        assert run.solver is not None
        settings, search = run.config["solver"], run.solver.search()
        if search is None or not (search.space or self.own_space):
            raise NotApplicable(f"solver={settings['_name_']} has nothing to tune; {_tunable_solvers(run)}")
        keys = [key for key in settings if not is_meta(key)]
        self.space = searched_space(search.space, self.own_space, self.frozen, keys)
        if not self.space:
            raise ConfigError("task.frozen leaves nothing to tune; free a setting, or use task=solve")
        if self.starts and not search.start:
            raise NotApplicable(f"solver={settings['_name_']} takes no initial policy; remove task.starts")
        if self.trials > 1:
            import_extra("optuna", "tune")
        self.score, self.label = self._scorer(search)
        problems = [run.problem, *(_further_problem(run, entry, i) for i, entry in enumerate(self.envs))]
        starts = [{str(search.start): str(start)} for start in self.starts or ()] or [{}]
        self.pairs = [(problem, start) for problem in problems for start in starts]
        for problem, start in self.pairs:
            _solver(run, start).metrics(problem)
        for name in self.own_space.keys() & self.space.keys():
            for value in extremes(self.space[name]):
                _solver(run, {name: value}).metrics(run.problem)
        return [*_ROWS, *run.solver.metrics(run.problem)]

    def execute(self, run: Run) -> Result:
        study = Study(self.space, self.label)
        deadline = time.monotonic() + 60 * (self.time_limit or math.inf)
        proposer = Proposer(self.space, run.seed("tune")) if self.trials > 1 else None
        run.report.start("tuning", self.trials)
        if self.stat == "rt" or self.own_metric:  # imports and compilation are no part of the first trial's time
            with contextlib.suppress(_OutOfTime):
                self._try(run, 0, {}, _Watch(run.report, 0, math.inf, most_steps=2))
        try:
            self._keep(run, study, *self._try(run, 0, {}, _Watch(run.report, 0, math.inf)))
            while proposer and (number := len(study.trials)) < self.trials:
                self._keep(run, study, *self._try(run, number, proposer.ask(), _Watch(run.report, number, deadline)))
                proposer.tell(study.trials[-1].score)
        except _OutOfTime:
            study.timed_out = True
        if study.solved is None:
            raise study.trials[0].error or RunError(f"no trial has a finite {self.label}")
        return _result(study)

    def plot(self, run: Run, result: Result, figure: "Figure") -> None:
        from rlbench.tasks.tune_plot import plot_study

        plot_study(result.details, figure)

    def _scorer(self, search: Search) -> tuple[Callable[[list[Figures]], Any], str]:
        """The function from a trial's runs to its score, and the score's name."""
        if self.own_metric:
            if not callable(own := self.own_metric.build()):
                raise ConfigError(f"task.target={self.own_metric.target} must be a function of the list of runs")
            return own, self.own_metric.target
        known = {**search.statistics, "rt": Statistic("seconds")}
        if (stat := self.stat or next(iter(known))) not in known:
            raise ConfigError(f"unknown task.stat {stat!r}; {suggest(stat, known)}")
        row, threshold = known[stat].metric, self.fail_thresh or known[stat].failing
        if self.metric == "geometric_mean":
            combine, label = functools.partial(geometric_mean, shift=self.shift), f"{row} (geometric mean)"
        elif threshold is None:
            raise ConfigError(f"task.metric=failure_rate needs task.fail_thresh=..., the {row} at which a run fails")
        else:
            combine, label = functools.partial(failure_rate, threshold=threshold), f"share with {row} ≥ {threshold:g}"
        return lambda runs: combine([figures[row] for figures in runs]), label

    def _try(self, run: Run, number: int, values: dict[str, Any], watch: Progress) -> tuple[Trial, Result | None]:
        """Run one trial. Its solvers are built from settings just as best.yaml's will be."""
        runs: list[Figures] = []
        first, error, began = None, None, time.perf_counter()
        try:
            for problem, start in self.pairs:
                solver = _solver(run, values | start)
                seed_globals(run.seed("task"))
                started = time.perf_counter()
                with np.errstate(all="ignore"):  # settings far from the best are expected to overflow
                    result = solver.solve(problem, run.seed("solve"), watch)
                seconds, first = time.perf_counter() - started, first or result
                runs.append({name: metric.value for name, metric in result.metrics.items()} | {"seconds": seconds})
        except (RunError, ConfigError, ArithmeticError) as diverged:
            error = diverged.with_traceback(None)  # its frames would keep the solver's arrays alive
        score = math.inf if error else self.score([dict(figures) for figures in runs])
        if not isinstance(score, numbers.Real):
            raise ConfigError(f"task.target must return one number, got {score!r:.60}")
        values = values_in(run.config["solver"], self.space) | values
        score = math.inf if math.isnan(score) else float(score)
        return Trial(number, values, score, time.perf_counter() - began, runs, error), first

    def _keep(self, run: Run, study: Study, trial: Trial, solved: Result | None) -> None:
        with SIGNALS.held():
            study.trials.append(trial)
            if study.best is trial and trial.score < math.inf:
                study.solved = solved
                solver = with_values(run.config["solver"], trial.values)
                task = run.config["task"] | {"trials": 1, "time_limit": None}
                with whole_file(run.file("best.yaml")) as file:
                    file.write(_BEST_HEADER + to_yaml(storable(run.config | {"solver": solver, "task": task})))
                run.report.keep(lambda: _result(study))
        run.report.log(trial.number + 1, {"score": trial.score, "best_score": study.best.score})


class _OutOfTime(Exception):
    """Ends a trial from inside its solver."""


class _Watch(Progress):
    """What a trial's solver reports to. It lets signals and the time limit through, and logs nothing."""

    def __init__(self, report: Progress, done: int, deadline: float, most_steps: float = math.inf) -> None:
        self.report, self.done, self.deadline, self.most_steps = report, done, deadline, most_steps

    def advance(self, done: int) -> None:
        self.report.advance(self.done)
        if time.monotonic() > self.deadline or done >= self.most_steps:
            raise _OutOfTime

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        self.advance(step)


def _solver(run: Run, values: Mapping[str, Any]) -> Solver:
    return bind("solver", with_values(run.config["solver"], values), run.config["device"]).build()


def _further_problem(run: Run, entry: str | Config, index: int) -> Problem:
    """An entry of `task.envs`: a name, or settings, which change the run's own `env` unless they name another."""
    changes = {"env": entry} if isinstance(entry, str) else dict(entry)
    name, own = changes.pop("env", None), run.config["env"]
    try:
        changes = changes if name else storable(run.config)["env"] | changes
        chosen = {"env": name, "task": "tune"} | {f"env.{key}": value for key, value in changes.items()}
        settings = make_job(Catalog([*map(Path, run.config["_folders_"])]), chosen)["env"]
        if settings["_family_"] != own["_family_"]:
            raise NotApplicable(f"{name} is not of the same family as {own['_name_']}")
        return bind("env", settings, run.config["device"]).build()
    except ConfigError as error:
        raise type(error)(f"task.envs[{index}]: {error}") from None


def _tunable_solvers(run: Run) -> str:
    names = []
    for name in names_for(packaged(), "solver", run.config["env"]["_family_"]):
        with contextlib.suppress(ConfigError, IndexError):  # it needs more settings, such as a target
            if (search := bind("solver", packaged().option("solver", name)).build().search()) and search.space:
                names.append(name)
    return f"choose solver={', '.join(names)}" if names else "its class must declare `search`"


def _result(study: Study) -> Result:
    assert study.solved is not None
    best, trials = study.best, study.trials
    diverged = [trial for trial in trials if trial.error]
    figures = (best.score, trials[0].score, len(trials), best.number, len(diverged))
    table: dict[str, list[Any]] = {"trial": [trial.number for trial in trials]}
    table["score"] = [trial.score for trial in trials]
    table |= {f"solver.{name}": [trial.values.get(name) for trial in trials] for name in study.space}
    table["seconds"] = [round(trial.seconds, 4) for trial in trials]
    table["error"] = [trial.error and str(trial.error) for trial in trials]
    runs = {"run": list(range(len(best.runs)))} | {name: [run[name] for run in best.runs] for name in best.runs[0]}
    settings = " ".join(f"solver.{name}={to_json(value)}".replace('"', "") for name, value in best.values.items())
    notes = [
        *study.solved.notes,
        f"The score is {study.label}. Best settings: {settings or 'as given'}",
        "To use them: rlbench <this folder>/best.yaml task=solve",
    ]
    if study.timed_out:
        notes.append(f"The time limit ended the search after {len(trials):,} trials.")
    metrics = dict(zip(_ROWS, map(Metric, figures), strict=True)) | study.solved.metrics
    return Result(metrics, study.solved.policy, tables={"trials": table, "best_runs": runs}, notes=notes, details=study)
