"""From the user's choices and values to a job: a plain dict with every group that its task uses, and no other."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlbench.core.errors import ConfigError, NotApplicable, suggest
from rlbench.core.validation import parameters, validate
from rlbench.runs.catalog import GROUPS, Catalog, merged, packaged
from rlbench.runs.earlier import cautions, saved_runs
from rlbench.runs.stored import StoredRun

Config = dict[str, Any]

ROLES = ("policy", "baseline")
PARTS = ("env", "task", "solver", *ROLES)
OPTIONS = ("seed", "out", "plot", "device", "threads", "require")
DEFAULT_ENV = "beach_bar"
ENV_KEYS = {"_family_", "_tasks_", "_solver_"}  # what a family gives each of its environments


@dataclass(frozen=True)
class _RunnerKeys:
    """What a file may say to the runner; docs/extending.md explains each."""

    _name_: str
    _target_: str
    _adapter_: str | None
    _family_: str
    _tasks_: list[str]
    _solver_: str | None
    _only_: dict[str, list[str]]
    _differs_: list[str]
    _by_family_: bool
    _uses_: list[str]
    _policy_: str
    _standalone_: bool


def is_meta(key: object) -> bool:
    """Keys such as `_target_` speak to the runner; all others are the user's."""
    return isinstance(key, str) and key.startswith("_") and key.endswith("_")


def make_job(catalog: Catalog, settings: Mapping[str, Any]) -> Config:
    """Compose the files, apply `settings` (full key -> value) and fill in every default."""
    given = _given(catalog, settings)
    saved = saved_runs({role: given[role] for role in ROLES})
    job: Config = {key: given.pop(key) for key in OPTIONS} | {"_notes_": cautions(saved, catalog.study)}
    job["_folders_"] = [str(folder) for folder in catalog.folders]  # for a task that looks up further files
    job["launcher"] = _complete(catalog, "launcher", given.pop("launcher"), "local")
    task = given.pop("task")
    if "_name_" in task and catalog.option("task", task["_name_"]).get("_standalone_"):
        job["task"] = _complete(catalog, "task", task)
        _refuse_run_options(job)
    else:
        job["env"] = _env(catalog, given.pop("env"), saved, task.get("_name_", "evaluate"), job["_notes_"])
        solves = "solve" in job["env"]["_tasks_"] and not any(given[role] for role in ROLES)
        job["task"] = _complete(catalog, "task", task, "solve" if solves else "evaluate")
        _require_task(job)
        job |= _actors(catalog, given, job)
    _refuse_unused(catalog, given, job)
    order = (*PARTS, *OPTIONS, "launcher", "_notes_", "_folders_")
    return _interpolated({key: job[key] for key in order if key in job})


def _given(catalog: Catalog, settings: Mapping[str, Any]) -> Config:
    """What the user said: for each group, the `_name_` if one was chosen and the keys that were set."""
    named = [group for group in (*GROUPS, "baseline") if settings.get(group) is not None]
    choices = {group: str(settings[group]).removesuffix(".yaml") for group in named}
    given, chosen = catalog.compose({group: name for group, name in choices.items() if group in GROUPS})
    chosen |= choices
    given.pop("hydra", None)
    for group in (*PARTS, "launcher"):
        given[group] = _changes(group, given.get(group), chosen.get(group))
    for key, value in settings.items():
        if key not in (*GROUPS, "baseline"):
            _assign(given, key, value)
    for key in given.keys() - {*PARTS, *OPTIONS, "launcher"}:
        raise ConfigError(f"unknown key {key}; {_nearest_top_key(catalog, str(key), chosen)}")
    return given


def _changes(group: str, node: Any, name: str | None) -> Config:
    """What the user's files say of a group, under the name that was chosen for it."""
    node = {"_name_": node} if isinstance(node, str) else node or {}
    if not isinstance(node, dict):
        raise ConfigError(f"{group} must be a name or a mapping of settings, got {node!r}")
    if name is None:
        return node
    if node.get("_name_", name) != name:
        return {"_name_": name}  # the command line replaced a file's choice, and its settings go with it
    return {"_name_": name} | node


def _assign(given: Config, key: str, value: Any) -> None:
    *path, last = key.split(".")
    node = given
    for depth, part in enumerate(path):
        if node.get(part) is None:
            node[part] = {}
        node = node[part]
        if not isinstance(node, dict) or (depth > 0 and last.isdigit()):
            raise ConfigError(f"{key} sets a part of {'.'.join(path[: depth + 1])}; give its whole value")
    node[last] = value


def _nearest_top_key(catalog: Catalog, key: str, chosen: Mapping[str, str]) -> str:
    env = catalog.option("env", chosen.get("env", DEFAULT_ENV))
    for group, name in {"env": env["_name_"], "solver": env.get("_solver_"), **chosen}.items():
        if name and group in PARTS and key in _option(catalog, group, name):
            return f"did you mean {group}.{key}?"
    return suggest(key, dict.fromkeys((*PARTS, *GROUPS, *OPTIONS)))


def _option(catalog: Catalog, group: str, name: str) -> Config:
    """A group's file. A baseline is a policy or a solver."""
    if group != "baseline":
        return catalog.option(group, name)
    for candidate in ("policy", "solver"):
        if catalog.find(f"{candidate}/{name}"):
            return catalog.option(candidate, name)
    raise ConfigError(f"unknown baseline {name!r}; {suggest(name, catalog.names('policy') + catalog.names('solver'))}")


def _complete(catalog: Catalog, group: str, changes: Config, default: str = "", family: str = "") -> Config:
    """Put the user's changes over the file that they chose, or over the default one."""
    name = str(changes.get("_name_", default))
    if "_target_" in changes and not catalog.find(f"{group}/{name}"):
        # A replay of a user's own file, which need not be at hand.
        return _with_checked_runner_keys(group, {"_name_": name} | changes)
    original = _option(catalog, group, name)
    if original.get("_by_family_") and catalog.find(f"solver/{name}/{family}"):
        original = merged(catalog.option("solver", f"{name}/{family}"), {**original, "_by_family_": False}, depth=1)
    node = merged(original, changes, depth=1)
    if "_target_" not in node and not node.get("_by_family_"):
        raise ConfigError(f"{group}={name} names no _target_; start its file with `defaults: [NAME, _self_]`")
    return _with_checked_runner_keys(group, node)


def _with_checked_runner_keys(group: str, node: Config) -> Config:
    keys = {key: value for key, value in node.items() if is_meta(key)}
    for key in keys.keys() - parameters(_RunnerKeys):
        raise ConfigError(f"unknown key {group}.{key}; {suggest(key, parameters(_RunnerKeys))}")
    return node | validate(_RunnerKeys, keys, f"{group}.")


def _env(catalog: Catalog, changes: Config, runs: list[StoredRun], task: str, notes: list[str]) -> Config:
    """The environment. Under a saved policy it starts from the settings of the run that saved it."""
    saved = _saved_env(catalog, runs[0], task) if runs else {}
    name = changes.get("_name_", saved.get("_name_"))
    # A user's own file is read afresh: what it says now is what they mean.
    if name == saved.get("_name_") and ("_name_" not in changes or packaged().find(f"env/{name}")):
        changes = merged(saved, changes, depth=1)
    env = _complete(catalog, "env", changes, DEFAULT_ENV)
    if not env.keys() >= ENV_KEYS:
        raise ConfigError(f"env={name} has no family; add one to its defaults, such as `- family/bandit@_here_`")
    for run in runs:
        policy = "the policy" if len(runs) == 1 else f"the policy of {run.folder}"
        notes += _differences(env, _saved_env(catalog, run, task), policy)
    return env


def _differences(env: Config, saved: Config, policy: str) -> list[str]:
    same = env["_name_"] == saved["_name_"]
    notes = [] if same else [f"env is {env['_name_']}, and {policy} was made on {saved['_name_']}."]
    return notes + [
        f"env.{key} is {env[key]}, and {policy} was made {'without it' if value is None else f'with {value}'}."
        for key, value in saved.items()
        if not is_meta(key) and env.get(key, value) != value
    ]


def _saved_env(catalog: Catalog, run: StoredRun, task: str) -> Config:
    """The environment's settings in a saved run, less those that this task would not use."""
    saved = run.config["env"]
    only = _complete(catalog, "env", saved).get("_only_", {})
    return {key: value for key, value in saved.items() if task in only.get(key, [task])}


def _kind(task: Config) -> str:
    """The packaged task that a user's own task file builds on."""
    module = task["_target_"].rpartition(".")[0]
    return str(module.removeprefix("rlbench.tasks.") if module.startswith("rlbench.tasks.") else task["_name_"])


def _require_task(job: Config) -> None:
    env, task = job["env"], job["task"]
    if _kind(task) not in env["_tasks_"]:
        tasks = ", ".join(env["_tasks_"])
        raise NotApplicable(f"task={task['_name_']} does not apply to env={env['_name_']}; choose from {tasks}")


def _actors(catalog: Catalog, given: Config, job: Config) -> Config:
    """The solver, policy and baseline, as far as the task uses them."""
    env, uses = job["env"], job["task"].get("_uses_", ())
    actors = {}
    if "policy" in uses:
        default = job["task"]["_policy_"] if env["_solver_"] or given["solver"] else "uniform"
        actors["policy"] = _complete(catalog, "policy", given.pop("policy"), default)
    if "baseline" in uses and given["baseline"]:
        if "_name_" not in given["baseline"]:
            raise ConfigError("baseline has settings but no name; add baseline=uniform, another policy or a solver")
        actors["baseline"] = _complete(catalog, "baseline", given.pop("baseline"), family=env["_family_"])
    if "solver" in uses or any(actor["_name_"] == "solved" for actor in actors.values()):
        if not env["_solver_"]:
            raise NotApplicable(f"env={env['_name_']} has no solver; use policy=uniform, policy=python or policy=sb3")
        actors["solver"] = _complete(catalog, "solver", given.pop("solver"), env["_solver_"], env["_family_"])
    for group, actor in actors.items():
        if actor.get("_family_", env["_family_"]) != env["_family_"] or actor.get("_by_family_"):
            fitting = ", ".join(names_for(catalog, "policy" if group == "policy" else "solver", env["_family_"]))
            raise NotApplicable(
                f"{group}={actor['_name_']} does not apply to env={env['_name_']}; choose from {fitting}"
            )
    return actors


def names_for(catalog: Catalog, group: str, family: str) -> list[str]:
    """The choices of a group that suit a family."""
    return [
        option["_name_"]
        for option in catalog.usable(group)
        if (catalog.find(f"{group}/{option['_name_']}/{family}") if option.get("_by_family_") else True)
        and option.get("_family_", family) == family
    ]


def _refuse_unused(catalog: Catalog, unused: Config, job: Config) -> None:
    """A key that the run would ignore is a mistake that would otherwise go unseen."""
    task = job["task"]["_name_"]
    for group, changes in unused.items():
        if changes:
            key = f"{group}={changes['_name_']}" if "_name_" in changes else f"{group}.{next(iter(changes))}"
            if group == "solver" and "policy" in job:
                raise NotApplicable(f"{key} is not used by policy={job['policy']['_name_']}; write policy=solved")
            raise NotApplicable(f"{key} is not used by task={task}; remove it, or choose another task")
    for group in (part for part in PARTS if part in job):
        for key, tasks in job[group].get("_only_", {}).items():
            if _kind(job["task"]) not in tasks and _is_changed(catalog, job, group, key):
                raise NotApplicable(f"{group}.{key} is not used by task={task}, only by task={' or '.join(tasks)}")


def _refuse_run_options(job: Config) -> None:
    """A task that only reads folders has nothing to seed, launch or gate."""
    usual = packaged().compose({})[0] | {"launcher": packaged().option("launcher", "local")}
    for key in ("require", "seed", "device", "threads", "launcher"):
        if job[key] not in (usual[key], None):
            raise ConfigError(f"{key} is not used by task={job['task']['_name_']}; give it to the runs themselves")


def _is_changed(catalog: Catalog, job: Config, group: str, key: str) -> bool:
    name = job[group]["_name_"]
    if not any(catalog.find(f"{folder}/{name}") for folder in (group, "solver")):
        return False
    original = _complete(catalog, group, {"_name_": name}, family=job["env"]["_family_"])
    return bool(job[group].get(key) != original.get(key))


def _interpolated(job: Config) -> Config:
    """Resolve OmegaConf's `${env.n}` and `${oc.env:NAME}`."""
    if "${" not in repr(job):
        return job
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(job), resolve=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    return dict(resolved)


def storable(job: Config) -> Config:
    """The job as config.yaml holds it. A packaged choice is stored by name, so that its code is free to move."""
    stored = {key: job[key] for key in (*PARTS, *OPTIONS) if key in job and key != "out"}
    for group in (part for part in PARTS if part in job):
        node = job[group]
        folders = ("policy", "solver") if group == "baseline" else (group,)
        if any(node["_name_"] in _packaged_names(folder) for folder in folders):
            original = _packaged_node(group, node["_name_"], job["env"]["_family_"])
            node = {k: v for k, v in node.items() if k == "_name_" or not is_meta(k) or original.get(k) != v}
        stored[group] = node
    return stored


@functools.cache
def _packaged_names(group: str) -> list[str]:
    return packaged().names(group)


@functools.cache
def _packaged_node(group: str, name: str, family: str) -> Config:
    return _complete(packaged(), group, {"_name_": name}, family=family)
