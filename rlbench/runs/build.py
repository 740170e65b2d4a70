"""Check a job against the signatures of its targets, and build them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.files import expanded
from rlbench.core.imports import UserObject, import_object
from rlbench.core.protocol import Problem, Solver
from rlbench.core.saved import Saved, require_fit
from rlbench.core.types import NonNegativeInt, PositiveInt
from rlbench.core.validation import parameters, validate
from rlbench.runs.catalog import packaged
from rlbench.runs.config import OPTIONS, PARTS, ROLES, Config, is_meta
from rlbench.runs.context import Run, Task
from rlbench.runs.gate import Gate

_REQUIRED = "???"


@dataclass(frozen=True)
class Options:
    """The top-level keys."""

    seed: NonNegativeInt
    out: Path | None
    plot: bool | None
    device: str
    threads: PositiveInt
    require: dict[str, Any] | None


@dataclass(frozen=True)
class Bound:
    """A group's target, and its adapter if it has one, each with checked arguments."""

    calls: list[tuple[Callable[..., Any], dict[str, Any]]]
    settings: Config  # as they are stored: converted, with absolute paths
    paths: list[Path]
    takes_device: bool

    def build(self) -> Any:
        built: list[Any] = []
        for function, arguments in self.calls:
            built = [function(*built, **arguments)]
        return built[0]


def bind(group: str, node: Config, device: str = "cpu") -> Bound:
    """Share a group's keys between `_target_` and `_adapter_`, and convert each to its annotated type."""
    given = {key: value for key, value in node.items() if not is_meta(key)}
    functions = [_target(node[key], f"{group}.{key}") for key in ("_target_", "_adapter_") if node.get(key)]
    # An adapter's first parameter receives what the target built.
    takes = [dict(list(parameters(function).items())[index:]) for index, function in enumerate(functions)]
    known = {name: parameter for accepted in takes for name, parameter in accepted.items()}
    _check_keys(group, node["_name_"], given, known)
    calls, settings = [], dict(node)
    paths: list[Path] = []
    for function, accepted in zip(functions, takes, strict=True):
        arguments = validate(function, {key: given[key] for key in accepted if key in given}, f"{group}.")
        for key, value in arguments.items():
            arguments[key] = value = _with_absolute_paths(value, f"{group}.{key}")
            settings[key] = _plain(value, given[key])
            paths += _paths_in(value)
        calls.append((function, ({"device": device} if "device" in accepted else {}) | arguments))
    return Bound(calls, settings, paths, "device" in known)


def _target(path: str, key: str) -> Callable[..., Any]:
    return _packaged_target(path, key) if path.startswith("rlbench.") else import_object(path, key)


_packaged_target = functools.cache(import_object)


def _check_keys(group: str, name: str, given: Config, known: dict[str, Any]) -> None:
    for key in (key for key in given if key not in known):
        raise ConfigError(f"unknown key {group}.{key} for {group}={name}; {_nearest_key(group, str(key), known)}")
    for key, parameter in known.items():
        value = given.get(key, _REQUIRED if parameter.default is parameter.empty and key != "device" else None)
        if isinstance(value, str) and value == _REQUIRED:
            raise ConfigError(f"{group}={name} needs {group}.{key}=...; see rlbench {group}={name} --help")


def _nearest_key(group: str, key: str, known: dict[str, Any]) -> str:
    """The nearest key of this choice, or else the choices that have this very key."""
    nearest = suggest(key, known)
    if nearest.startswith("did you mean"):
        return nearest.replace("mean ", f"mean {group}.")
    owners = [name for name in packaged().names(group) if key in packaged().option(group, name)]
    return f"it belongs to {group}={' or '.join(owners)}" if 0 < len(owners) <= 3 else nearest


def _with_absolute_paths(value: Any, key: str) -> Any:
    if isinstance(value, list) and any(isinstance(item, Path) for item in value):
        return [_with_absolute_paths(item, key) for item in value]
    if not isinstance(value, Path):
        return value
    path = expanded(value).resolve()
    if not path.exists():
        neighbours = [neighbour.name for neighbour in path.parent.glob("*")]
        nearest = suggest(path.name, neighbours)
        raise ConfigError(f"{key}: there is no file or folder {value}" + (f"; {nearest}" if "?" in nearest else ""))
    return path


def _paths_in(value: Any) -> Iterator[Path]:
    return (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Path))


def _plain(converted: Any, given: Any) -> Any:
    """The converted value if YAML can hold it, so that 1, 1.0 and 1e0 are one configuration; else the given one."""
    if isinstance(converted, Path):
        return str(converted)
    if isinstance(converted, list | tuple) and isinstance(given, list) and len(converted) == len(given):
        return [_plain(*pair) for pair in zip(converted, given, strict=True)]
    return converted if converted is None or type(converted) in (bool, int, float, str) else given


@dataclass(frozen=True)
class CheckedJob:
    """A job whose every value has passed its annotation. Nothing is built yet."""

    config: Config
    parts: dict[str, Bound]
    gate: Gate | None


def check_job(job: Config) -> CheckedJob:
    options = validate(Options, {key: job[key] for key in OPTIONS})
    parts = {group: bind(group, job[group], options["device"]) for group in PARTS if group in job}
    if options["device"] != "cpu" and not any(part.takes_device for part in parts.values()):
        raise ConfigError(f"device={options['device']} is not used: this run has no network; remove it")
    gate = _gate(options["require"] or {})
    options |= {"require": gate and vars(gate), "out": options["out"] and str(expanded(options["out"]))}
    return CheckedJob(job | options | {group: part.settings for group, part in parts.items()}, parts, gate)


def _gate(require: Config) -> Gate | None:
    for key in (key for key in require if key not in parameters(Gate)):
        raise ConfigError(f"unknown key require.{key}; {suggest(key, parameters(Gate))}")
    if all(value is None for value in require.values()):
        return None
    if require.get("metric") is None:
        raise ConfigError("a threshold needs the metric that it is for; add require.metric=NAME")
    return Gate(**validate(Gate, require, "require."))


def build_run(job: CheckedJob) -> tuple[Task, Run]:
    """Build every part and let each refuse what cannot work, before any work or any folder."""
    built = {group: part.build() for group, part in job.parts.items()}
    problem, solver, task = built["env"], built.get("solver"), built["task"]
    if not isinstance(problem, Problem):
        raise ConfigError(f"env._target_ gave a {type(problem).__name__}, which is not an environment of this family")
    sources = {
        role: solver if job.config[role]["_name_"] == "solved" else built[role] for role in ROLES if role in built
    }
    for role, source in sources.items():
        if isinstance(source, Saved):
            require_fit(source, problem.signature, f"the policy of {job.config[role]['run']}")
        elif isinstance(source, Solver):
            source.metrics(problem)
        elif isinstance(source, UserObject):
            source.check(f"{role}.target")
    run = Run(job.config, problem, solver, sources, job.gate)
    metrics = task.metrics(run)
    if job.gate and job.gate.metric not in metrics:
        raise ConfigError(f"require.metric: this run has no {job.gate.metric!r}; {suggest(job.gate.metric, metrics)}")
    return task, run
