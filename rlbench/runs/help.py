"""`--help` and `--list`, written from the YAML files so that they cannot go stale."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path

from rlbench.runs.catalog import Catalog
from rlbench.runs.config import ENV_KEYS, is_meta, names_for

USAGE = """\
rlbench: sample, fit, solve and evaluate, with one folder of results for each run.

  rlbench env=NAME [task=NAME] [solver=NAME] [policy=NAME] [out=DIR] [key=value ...]

  rlbench env=beach_bar env.n=20 out=bar                 solve a game
  rlbench task=evaluate policy=saved policy.run=bar      evaluate the saved policy
  rlbench -m env=bandit solver=imed,ucb1 'seed=range(5)' sweep; with out=DIR it resumes
  rlbench bar/config.yaml                                replay a run, or run your own file

{choices}

  rlbench env=bandit solver=imed --help   their parameters and defaults
  rlbench --list                          every choice, solvers too, with a line on each
  --dry-run   check and print the settings    -cd DIR   also look for YAML files in DIR

Also: seed=0 plot=false baseline=NAME launcher=slurm require.metric=NAME require.below=X
Exit codes: 0 done, 1 failed, 2 your input, 3 a gate did not pass, 130 or 143 interrupted."""


def usage(catalog: Catalog) -> str:
    groups = {f"env ({family})": names for family, names in _envs_by_family(catalog).items()}
    groups |= {group: catalog.names(group) for group in ("task", "policy")}
    lines = [
        textwrap.fill(" ".join(names), 100, initial_indent=f"{label:21}", subsequent_indent=" " * 21)
        for label, names in groups.items()
    ]
    return USAGE.format(choices="\n".join(lines))


def listing(catalog: Catalog) -> str:
    sections = []
    for family, envs in _envs_by_family(catalog).items():
        first = catalog.option("env", envs[0])
        solvers = names_for(catalog, "solver", family) if first["_solver_"] else []
        lines = [f"{family}: task={','.join(first['_tasks_'])}"]
        lines += [_line(catalog, "env", name) for name in envs]
        lines += [_line(catalog, "solver", name, family, name == first["_solver_"]) for name in solvers]
        sections.append("\n".join(lines))
    for group in ("task", "policy", "launcher", "experiment"):
        sections.append("\n".join([f"{group}:", *(_line(catalog, group, name) for name in catalog.names(group))]))
    return "\n\n".join(sections)


def parameter_help(catalog: Catalog, choices: Mapping[str, str]) -> str:
    """The keys of each chosen file with their defaults and comments, then the top-level keys."""
    env = catalog.option("env", choices["env"]) if "env" in choices else {}
    choices = dict(choices)
    if env.get("_solver_"):
        choices.setdefault("solver", env["_solver_"])
    sections = []
    for group, name in choices.items():
        catalog.require(group, name)
        for path in _paths(catalog, group, name, env.get("_family_")):
            file = catalog.find(path)
            if group == "experiment" and file:
                sections.append(file.read_text(encoding="utf-8-sig").strip())
            else:
                sections.append(f"{group}={name}: {_description(file)}\n{_keys(catalog, path, f'{group}.')}")
    if env.keys() >= ENV_KEYS:
        solvers = ", ".join(names_for(catalog, "solver", env["_family_"]) if env["_solver_"] else ["none"])
        sections.append(f"Tasks: {', '.join(env['_tasks_'])}\n" + textwrap.fill(f"Solvers: {solvers}", 100))
    return "\n\n".join([*sections, f"Every run:\n{_keys(catalog, 'config', '')}"])


def _envs_by_family(catalog: Catalog) -> dict[str, list[str]]:
    families: dict[str, list[str]] = {}
    for env in catalog.usable("env"):
        if env.keys() >= ENV_KEYS:
            families.setdefault(env["_family_"], []).append(env["_name_"])
    return families


def _paths(catalog: Catalog, group: str, name: str, family: str | None) -> list[str]:
    """A name that several families share has a file for each."""
    candidates = [f"{group}/{name}/{each}" for each in ([family] if family else catalog.names(f"{group}/{name}"))]
    return [path for path in candidates if catalog.find(path)] or [f"{group}/{name}"]


def _line(catalog: Catalog, group: str, name: str, family: str | None = None, default: bool = False) -> str:
    description = _description(catalog.find(_paths(catalog, group, name, family)[0]))
    return f"  {f'{group}={name}':35} {description}{' (default)' if default else ''}"


def _description(file: Path | None) -> str:
    comments = re.match(r"(#.*\n)*", file.read_text(encoding="utf-8-sig", errors="replace") if file else "")
    lines = comments[0].splitlines() if comments else []
    return next((line.lstrip("# ") for line in lines if "@package" not in line), "")


def _keys(catalog: Catalog, path: str, prefix: str) -> str:
    rows = {key: (value, comment) for file in catalog.files(path) for key, value, comment in _settings_in(file)}
    settings = [(f"  {prefix}{key}={value}", comment) for key, (value, comment) in rows.items()]
    width = min(max((len(setting) for setting, _ in settings), default=0), 40)
    return "\n".join(f"{setting:{width}}  {comment}".rstrip() for setting, comment in settings) or "  (no parameters)"


def _settings_in(file: Path) -> Iterator[tuple[str, str, str]]:
    """Each top-level key with its value as written, and the comments beside it and just above it."""
    text = file.read_text(encoding="utf-8-sig").partition("\n")[2]
    for above, key, block in re.findall(r"^((?:#.*\n)*)(\w+):(.*(?:\n[ -].*)*)", text, re.MULTILINE):
        if key != "defaults" and not is_meta(key):
            value = " ".join(re.sub(r"\s#.*", "", block).split()).replace("???", "(required)")
            yield key, value, " ".join(re.findall(r"(?:^|\s)# ?(.*)", f"{block}\n{above}"))
