"""What decides a result: the configuration, the input files, the user's code and the versions."""

import ast
import functools
import hashlib
import importlib.machinery
import os
import platform
import re
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlbench.core.imports import search_working_directory
from rlbench.core.version import VERSION

_LIBRARIES = ("numpy", "scipy", "numba", "torch", "gymnasium", "stable_baselines3", "pyarrow", "optuna", "hydra")
_IMPORT_PATH = re.compile(r"[^\W\d]\w*([.:]\w+)+(:.+)?|[^\W\d]\w*:.+")


def identity(stored: dict[str, Any], gate_steers: bool) -> str:
    """A hash of the settings that decide the results. A gate is among them only if it decides when to stop."""
    ignored = ("plot",) if gate_steers else ("plot", "require")
    deciding = {key: _in_any_order(value) for key, value in stored.items() if key not in ignored}
    return hashlib.sha256(repr(sorted(deciding.items())).encode()).hexdigest()[:16]


def _in_any_order(group: Any) -> Any:
    """The order of a group's keys and `kwargs` means nothing. That of any other mapping, such as a graph, may."""
    if not isinstance(group, dict):
        return group
    return sorted(
        repr((key, _in_any_order(value) if key == "kwargs" and value else value)) for key, value in group.items()
    )


def input_hashes(paths: list[Path]) -> dict[str, str]:
    """SHA-256 by file. Of a run folder, the saved arrays are the input."""
    files = [file for path in paths for file in (sorted(path.glob("*.npz")) if path.is_dir() else [path])]
    return {str(file): _hash(file, _stamp(file)) for file in files}


def changed_inputs(recorded: dict[str, str]) -> list[str]:
    """The files that are still there, but no longer as a run recorded them."""
    present = input_hashes([file for file in map(Path, recorded) if file.is_file()])
    return [name for name, digest in present.items() if digest != recorded[name]]


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_ctime_ns, status.st_size


@functools.cache
def _hash(file: Path, stamp: tuple[int, int]) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def user_modules(settings: Any) -> dict[str, Path]:
    """The user's modules that the settings name, with those that they import in turn. Nothing is run."""
    found: dict[str, Path] = {}
    waiting = [re.sub(":.*", "", text) for text in _strings(settings) if _IMPORT_PATH.fullmatch(text)]
    while waiting:
        for name, file in _sources(waiting.pop()):
            if name not in found:
                found[name] = file
                waiting += imported_by(name, file)
    return found


def files_in_kwargs(settings: Any) -> list[Path]:
    """The existing files that any `kwargs` name. Users' code has no annotations that would mark them as inputs."""
    if not isinstance(settings, dict):
        return []
    named = [Path(text).absolute() for text in _strings(settings.get("kwargs")) if os.path.isfile(text)]  # noqa: PTH113
    return named + [file for value in settings.values() for file in files_in_kwargs(value)]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _sources(dotted: str) -> Iterator[tuple[str, Path]]:
    """The source files along a dotted path, unless it leads into rlbench or an installed library."""
    parts = dotted.split(".")
    if parts[0] == "rlbench" or parts[0] in sys.stdlib_module_names:
        return
    search_working_directory()
    search = list(sys.path)
    for depth, part in enumerate(parts, start=1):
        spec = importlib.machinery.PathFinder.find_spec(part, search)
        if spec is None or (spec.origin or "").startswith(_installed()):
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield ".".join(parts[:depth]), Path(spec.origin).absolute()
        search = list(getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations or []))


@functools.cache
def _installed() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def imported_by(name: str, file: Path) -> list[str]:
    """The dotted names in a module's import statements."""
    return _imports(name if file.stem == "__init__" else name.rpartition(".")[0], file, _stamp(file))


@functools.cache
def _imports(package: str, file: Path, stamp: tuple[int, int]) -> list[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return []  # importing it will say where
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            names += [".".join(filter(None, (base, node.module, alias.name))) for alias in node.names]
    return names


def versions() -> dict[str, str]:
    """Of rlbench, Python and the libraries that this process has loaded."""
    loaded = {name: str(getattr(sys.modules.get(name), "__version__", "")) for name in _LIBRARIES}
    return {"rlbench": VERSION, "python": platform.python_version()} | {k: v for k, v in loaded.items() if v}


@functools.cache
def git_commit(folder: Path) -> str | None:
    """The commit checked out in `folder`, with -dirty after it if tracked files have changed."""
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip() or None
    except OSError:
        return None
