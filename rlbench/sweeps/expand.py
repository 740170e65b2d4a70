"""Expand a command line, and the sweep in its files, into jobs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.validation import validate
from rlbench.runs.build import Options, bind
from rlbench.runs.catalog import Catalog
from rlbench.runs.config import Config, is_meta, make_job
from rlbench.runs.overrides import MOST_JOBS, Setting, parse_setting


@dataclass(frozen=True)
class Job:
    config: Config
    swept: dict[str, Any]  # full key -> this job's value


@dataclass(frozen=True)
class Sweep:
    jobs: list[Job]
    skipped: list[str]  # why, for each combination that does not apply
    multirun: bool
    draws_page: bool  # report.html, unless plot=false

    @property
    def is_single_local_run(self) -> bool:
        return not self.multirun and self.jobs[0].config["launcher"]["_target_"].endswith(".LocalLauncher")


def expand(catalog: Catalog, arguments: Sequence[str], multirun: bool) -> Sweep:
    """Every combination of the swept values, the last key varying fastest. The command line overrides a file."""
    named = dict(argument.lstrip("+").partition("=")[::2] for argument in arguments)
    in_files = _sweep_in_files(catalog, named.get("experiment"))
    multirun = multirun or in_files is not None
    settings = _unique([parse_setting(argument, multirun, catalog) for argument in arguments])
    settings = _unique([parse_setting(argument, True, catalog) for argument in in_files or ()]) | settings
    _require_sweepable([setting for setting in settings.values() if setting.swept])
    jobs, skipped = [], []
    for values in itertools.product(*(setting.values for setting in settings.values())):
        chosen = dict(zip(settings, values, strict=True))
        try:
            config = make_job(catalog, chosen)
        except NotApplicable as reason:
            skipped.append(str(reason))
            continue
        plot = validate(Options, {"plot": config["plot"]})["plot"]
        config["plot"] = not multirun if plot is None else plot
        jobs.append(Job(config, {key: value for key, value in chosen.items() if settings[key].swept}))
    if not jobs:
        raise NotApplicable(skipped[0])
    sweep = Sweep(jobs, skipped, multirun, draws_page=plot is not False)
    if sweep.is_single_local_run:
        _refuse_pool_settings(jobs[0].config["launcher"])
    if multirun and any(job.config["task"].get("_standalone_") for job in jobs):
        raise ConfigError("task=report reads a folder of runs and cannot be swept; leave out -m")
    return sweep


def _refuse_pool_settings(launcher: Config) -> None:
    for key in (key for key, value in launcher.items() if not is_meta(key) and value is not None):
        bind("launcher", launcher)  # which names a misspelt key, or one of another launcher
        raise ConfigError(f"launcher.{key} is not used by a single run; add -m and something to sweep over")


def _unique(settings: Sequence[Setting]) -> dict[str, Setting]:
    """The last value of each key, as in Hydra, so that a Makefile can append to its own defaults."""
    return {setting.key: setting for setting in settings}


def _sweep_in_files(catalog: Catalog, experiment: str | None) -> list[str] | None:
    """The files' `hydra.sweeper.params` as arguments, or None if they ask for no sweep."""
    several = experiment is not None and ("," in experiment or "(" in experiment)
    if several:
        for name in parse_setting(f"experiment={experiment}", True, catalog).values:
            if _sweep_in_files(catalog, str(name)) is not None:
                raise ConfigError(f"experiment={name} is a sweep itself; run it on its own")
    composed, _ = catalog.compose(
        {"experiment": experiment} if experiment not in (None, "null") and not several else {}
    )
    hydra = composed.get("hydra") or {}
    sweeper = hydra.get("sweeper") or {} if isinstance(hydra, dict) else None
    if not isinstance(sweeper, dict) or hydra.keys() - {"mode", "sweeper"} or sweeper.keys() - {"params"}:
        raise ConfigError(
            "under hydra: only mode and sweeper.params have an effect; see out= and launcher= for the rest"
        )
    params = sweeper.get("params") or {}
    if not isinstance(params, dict):
        raise ConfigError('hydra.sweeper.params must map keys to values, such as seed: range(5) or solver: "a,b"')
    if not params and str(hydra.get("mode")).upper() != "MULTIRUN":
        return None
    for key in (key for key, values in params.items() if isinstance(values, list | dict)):
        raise ConfigError(f'hydra.sweeper.params: write the values of {key} as text, such as "1,2" or "[1,2],[3,4]"')
    return [f"{key}={'null' if values is None else values}" for key, values in params.items()]


def _require_sweepable(swept: Sequence[Setting]) -> None:
    for key in (
        setting.key for setting in swept if setting.key.split(".")[0] in ("out", "launcher", "plot", "threads")
    ):
        raise ConfigError(f"{key} holds for the whole sweep; give it one value")
    if math.prod(len(setting.values) for setting in swept) > MOST_JOBS:
        raise ConfigError(f"the sweep has more than {MOST_JOBS:,} jobs; split it, or sweep over fewer values")
