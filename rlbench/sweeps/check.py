"""Find the mistakes in every job of a sweep before any of them runs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.streams import seed_globals
from rlbench.runs.build import CheckedJob, build_run
from rlbench.runs.execute import Plan, planned
from rlbench.runs.process import limited_threads
from rlbench.runs.stored import flat_settings
from rlbench.runs.terminal import say
from rlbench.sweeps.expand import Job, Sweep


@dataclass(frozen=True)
class Entry:
    """A checked job of a sweep."""

    plan: Plan
    swept: dict[str, Any]

    @property
    def name(self) -> str:
        """The folder's name depends on the configuration alone, so that a wider sweep finds the narrower one's runs."""
        return f"{self.plan.label}-seed{self.plan.config['seed']}-{self.plan.identity[:10]}"


def check(sweep: Sweep) -> list[Entry]:
    """The jobs that apply, each once. The others are counted on the terminal."""
    entries: dict[str, Entry] = {}
    refusals: dict[str, str | None] = {}
    skipped = list(sweep.skipped)
    with limited_threads(1):
        for job in sweep.jobs:
            plan, refusal = _try(job, refusals)
            if refusal:
                skipped.append(refusal)
            elif (twin := entries.get(plan.identity)) is None:
                stored = flat_settings(plan.stored)
                entries[plan.identity] = Entry(plan, {name: stored.get(name, v) for name, v in job.swept.items()})
            elif twin.plan.config["require"] == plan.config["require"]:
                skipped.append("the same settings as another job")
            else:
                raise ConfigError(
                    "two jobs differ only in require; give one gate, then run the command again with the next: "
                    "finished jobs are judged without running"
                )
    if not entries:
        raise NotApplicable(skipped[-1])
    for reason, count in Counter(skipped).items():
        say(f"Skipped {count:,}: {reason.partition('; choose from')[0]}")
    return list(entries.values())


def _try(job: Job, refusals: dict[str, str | None]) -> tuple[Plan, str | None]:
    """A job's plan, and why it does not apply if it does not. Jobs that differ in seed alone are built once."""
    try:
        with planned(job.config) as (plan, checked):
            if (key := repr(plan.stored | {"seed": None})) not in refusals:
                refusals[key] = _refusal(checked)
    except ConfigError as error:
        raise ConfigError(f"{error} (in the job {words(job.swept)})" if job.swept else str(error)) from None
    return plan, refusals[key]


def _refusal(job: CheckedJob) -> str | None:
    seed_globals(job.config["seed"])
    try:
        build_run(job)
    except NotApplicable as reason:
        return str(reason)
    return None


def words(swept: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in swept.items()) or "the job"
