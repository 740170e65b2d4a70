"""Sort a folder's runs into configurations, each holding the runs that differ in seed alone."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rlbench.core.errors import ConfigError
from rlbench.core.files import to_json
from rlbench.runs.config import PARTS
from rlbench.runs.provenance import identity
from rlbench.runs.stored import MANIFEST, DamagedRun, StoredRun, find_runs, flat_settings, read_manifest

# Stand in for settings where runs of one configuration come from different code or files.
ORIGIN_KEYS = VERSION_KEY, INPUTS_KEY = "version", "inputs"

K = TypeVar("K")
T = TypeVar("T")


@dataclass
class Job:
    """A run folder, or a job of a sweep that has no folder yet."""

    run: StoredRun
    swept: dict[str, Any] | None  # None outside a sweep
    status: str
    cause: str = ""
    seed: Any = None
    settings: dict[str, Any] | None = None  # all that decides the results but the seed; None if it cannot be read
    version: str = ""
    inputs: dict[str, str] = field(default_factory=dict)  # file -> hash
    started: str = ""

    @property
    def origin(self) -> tuple[str, tuple[tuple[str, str], ...]]:
        return self.version, tuple(sorted(self.inputs.items()))

    @property
    def cell(self) -> tuple[str, str]:
        """What the jobs of a sweep share if they were asked for with different seeds and nothing else."""
        return str(self.run.folder.parent), fingerprint(_without_seed(self.swept))


@dataclass(eq=False)
class Configuration:
    settings: dict[str, Any]
    jobs: list[Job] = field(default_factory=list)  # finished, one for each seed
    seeds_tried: set[Any] = field(default_factory=set)
    shown: dict[str, str] = field(default_factory=dict)  # the settings that tell it from the others, as text

    def label(self, keys: Iterable[str] | None = None) -> str:
        chosen = self.shown if keys is None else keys
        return " ".join(f"{key}={self.shown[key]}" for key in chosen if self.shown[key])


@dataclass
class Study:
    configurations: list[Configuration]
    keys: list[str]  # the settings that vary
    finished: list[Job]
    unfinished: list[Job]
    notes: list[str]


def gather(root: Path, earlier: bool) -> Study:
    """Read every run at or below `root`. With `earlier`, also those that a sweep's latest command did not ask for."""
    jobs, n_earlier = _jobs(root, earlier)
    if not jobs:
        raise ConfigError(f"task.path={root} holds no run; give the folder of a sweep, or one with runs in it")
    _see_through_seeds(jobs)
    finished = _newest([job for job in jobs if job.status == "ok"])
    unfinished = [job for job in jobs if job.status != "ok"]
    configurations = _pool(jobs, finished)
    notes = []
    if n_earlier:
        notes.append(f"Left out {counted(n_earlier, 'run')} not of a sweep's latest command; see task.earlier=true.")
    if n_repeats := len(jobs) - len(finished) - len(unfinished):
        notes.append(f"Left out {counted(n_repeats, 'run')} superseded by a newer one of the same settings and seed.")
    if _tell_origins_apart(configurations):
        notes.append("Runs from different versions of rlbench or of an input file are not pooled.")
    keys = _telling_keys(configurations, [key for job in jobs for key in job.swept or ()])
    for configuration in configurations:
        known = configuration.settings
        configuration.shown = {key: setting_text(known[key]) if key in known else "" for key in keys}
    if any(job.swept is None for job in jobs):  # folders' names say nothing about order; a sweep has the user's own
        configurations.sort(key=lambda each: [_sort_key(each.settings.get(key)) for key in keys])
    return Study(configurations, keys, finished, unfinished, notes)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def setting_text(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(setting_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{setting_text(item)}" for key, item in value.items()) + "}"
    return to_json(value) if value is None or isinstance(value, bool) else str(value)


def fingerprint(settings: Mapping[str, Any]) -> str:
    return repr(sorted(settings.items()))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if is_number(value) else (float("inf"), setting_text(value))


def _jobs(root: Path, earlier: bool) -> tuple[list[Job], int]:
    """The jobs in each sweep's order, then the other runs; and how many runs no manifest asks for."""
    runs = {run.folder: run for run in find_runs(root)}
    # A sweep that was run into a folder inside another is no part of that one.
    alone = not earlier and (root / MANIFEST).is_file()
    parents = dict.fromkeys([root, *(folder.parent for folder in runs if folder != root and not alone)])
    manifests = {parent: manifest for parent in parents if (manifest := read_manifest(parent)) is not None}
    jobs = []
    for sweep, manifest in manifests.items():
        for name, swept in manifest.items():
            folder = sweep / name
            if folder in runs or folder.exists():
                jobs.append(_job(runs.pop(folder, StoredRun(folder)), swept))
            else:
                jobs.append(Job(StoredRun(folder), swept, "not started", seed=swept.get("seed")))
    others = [run for folder, run in runs.items() if earlier or not (alone or folder.parent in manifests)]
    return jobs + [_job(run, None) for run in others], len(runs) - len(others)


def _job(run: StoredRun, swept: dict[str, Any] | None) -> Job:
    job = Job(run, swept, run.status, run.damage or "", seed=(swept or {}).get("seed"))
    try:
        job.seed, job.settings = run.config["seed"], _deciding_settings(run)
        record = run.record
        job.cause, job.started = job.cause or str(record["error"] or ""), str(record["started"])
        job.version = str(record["versions"]["rlbench"])
        job.inputs = {file: str(digest) for file, digest in record["inputs"].items()}
    except (DamagedRun, KeyError, TypeError, AttributeError):
        if job.status == "ok":
            job.status, job.cause = "damaged", f"{run.folder / 'run.json'} lacks some of its entries"
    if job.status == "running":
        job.status, job.cause = "unfinished", "still running, or killed"
    return job


def _deciding_settings(run: StoredRun) -> dict[str, Any]:
    """A gate decides results only where it decides when to stop, and then it is part of the run's identity."""
    config = run.config
    steers = config.get("require") and identity(config, gate_steers=False) != run.record["identity"]
    ignored = ("seed", "plot") if steers else ("seed", "plot", "require")
    return flat_settings({key: value for key, value in config.items() if key not in ignored})


def _see_through_seeds(jobs: Sequence[Job]) -> None:
    """In a sweep, `env.seed=${seed}` or `policy.run=runs/${seed}` is a way of differing in seed alone."""
    cells: dict[tuple[str, str], list[tuple[Job, dict[str, Any]]]] = {}
    for job in jobs:
        if job.swept is not None and job.settings is not None:
            cells.setdefault(job.cell, []).append((job, job.settings))
    for members in cells.values():
        first = dict(members[0][1])
        following = {key for _, own in members if own != first for key in first if own.get(key) != first[key]}
        if not following:
            continue
        uses = Counter(file for job, _ in members for file in job.inputs)
        for job, own in members:
            own |= {key: f"{setting_text(first[key])}, ... by seed" for key in following}
            job.inputs = {file: digest for file, digest in job.inputs.items() if uses[file] > 1}


def _newest(jobs: Sequence[Job]) -> list[Job]:
    """One run for each configuration and seed: a repeat is no new evidence."""
    newest: dict[tuple[str, Any], Job] = {}
    for job in jobs:
        key = fingerprint(job.settings or {}), job.seed
        if key not in newest or job.started > newest[key].started:
            newest[key] = job
    return list(newest.values())


def _pool(jobs: Sequence[Job], finished: Sequence[Job]) -> list[Configuration]:
    """Group the finished jobs, and charge each other job to the configuration that lacks its seed."""
    siblings = {job.cell: job.settings for job in jobs if job.swept is not None and job.settings}
    kept = set(map(id, finished))
    pools: dict[str, dict[Any, Configuration]] = {}
    tried: dict[str, tuple[dict[str, Any], set[Any]]] = {}
    for job in jobs:
        settings = job.settings or (None if job.swept is None else siblings.get(job.cell, _without_seed(job.swept)))
        if settings is None:
            continue
        key = fingerprint(settings)
        tried.setdefault(key, (settings, set()))[1].add(job.seed)
        if id(job) in kept:
            pools.setdefault(key, {}).setdefault(job.origin, Configuration(dict(settings))).jobs.append(job)
    configurations = []
    for key, (settings, seeds) in tried.items():
        for configuration in pools.get(key, {None: Configuration(dict(settings))}).values():
            configuration.jobs.sort(key=lambda job: job.seed)
            configuration.seeds_tried = seeds
            configurations.append(configuration)
    return configurations


def _without_seed(swept: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (swept or {}).items() if key != "seed"}


def _tell_origins_apart(configurations: Sequence[Configuration]) -> bool:
    """Add the version, and a hash of the files that have several, as settings. Return whether there is any such."""
    origins = {each: each.jobs[0].origin for each in configurations if each.jobs}
    hashes: dict[str, set[str]] = {}
    for _, inputs in origins.values():
        for file, digest in inputs:
            hashes.setdefault(file, set()).add(digest)
    versions_differ = len({version for version, _ in origins.values()}) > 1
    for configuration, (version, inputs) in origins.items():
        if versions_differ:
            configuration.settings[VERSION_KEY] = version
        if changed := [digest for file, digest in inputs if len(hashes[file]) > 1]:
            joined = changed[0] if len(changed) == 1 else hashlib.sha256(repr(changed).encode()).hexdigest()
            configuration.settings[INPUTS_KEY] = joined[:8]
    # The same settings may also name other files, as an import path does from two working directories.
    twins = grouped(origins, lambda each: fingerprint(each.settings))
    for configuration in (each for alike in twins.values() if len(alike) > 1 for each in alike):
        configuration.settings[INPUTS_KEY] = hashlib.sha256(repr(origins[configuration]).encode()).hexdigest()[:8]
    return versions_differ or any(INPUTS_KEY in each.settings for each in configurations)


def _telling_keys(configurations: Sequence[Configuration], swept: Iterable[str]) -> list[str]:
    """The swept keys and any other that varies. Two solvers' own settings need no mention: their names differ."""
    by_choice: dict[tuple[str, str], list[Configuration]] = {}
    for configuration in (each for each in configurations if each.jobs):
        by_choice.setdefault(("", ""), []).append(configuration)
        for part in PARTS:
            by_choice.setdefault((part, str(configuration.settings.get(part))), []).append(configuration)
    varying = []
    for (part, _), alike in by_choice.items():
        for key in dict.fromkeys(key for each in alike for key in each.settings):
            group, dot, _ = key.partition(".")
            owner = group if dot and group in PARTS else ""
            if owner == part and len({repr(each.settings.get(key)) for each in alike}) > 1:
                varying.append(key)
    known = {key for each in configurations for key in each.settings}
    return list(dict.fromkeys([*(key for key in swept if key in known), *varying]))
