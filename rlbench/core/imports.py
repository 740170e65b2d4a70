"""Import what a user names, and optional extras."""

import functools
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from rlbench.core.errors import ConfigError, suggest

_appended: list[str] = []  # to sys.path, by us


def import_object(path: str, key: str = "target") -> Any:
    """Import `module.name`, from the working directory too. `key` names the setting in a message."""
    search_working_directory()
    if not all(part.isidentifier() for part in path.replace(":", ".").split(".")) or path.isidentifier():
        raise ConfigError(f"{key} must be an import path such as my_module.my_name, got {path!r}")
    owner, _, name = path.replace(":", ".").rpartition(".")
    _refuse_hidden_module(owner.partition(".")[0], f"{key}={path}")
    try:
        parent = _import_owner(owner)
    except ModuleNotFoundError as error:
        raise ConfigError(f"{key}={path}: no module {error.name!r} is installed or lies in {Path.cwd()}") from None
    except AttributeError as error:
        raise ConfigError(f"{key}={path}: {error}") from None
    except SyntaxError as error:
        raise ConfigError(f"{key}={path}: {error.filename}, line {error.lineno}: {error.msg}") from None
    if not hasattr(parent, name):
        public = [known for known in dir(parent) if not known.startswith("_")]
        raise ConfigError(f"{key}={path}: {owner} has no {name!r}; {suggest(name, public)}")
    return getattr(parent, name)


def search_working_directory() -> None:
    """Put it last on the import path, in place of the one that a notebook has since left."""
    if _appended != [here := str(Path.cwd())]:
        sys.path[:] = [entry for entry in sys.path if entry not in _appended]
        _appended.clear()
    if here not in sys.path:
        sys.path.append(here)
        _appended[:] = [here]


def _refuse_hidden_module(name: str, setting: str) -> None:
    """Installed modules come first, so a user's test.py would never be the one that is imported."""
    own = Path(f"{name}.py")
    if not own.is_file() or name == "__main__" or Path(name, "__init__.py").is_file():
        return
    spec = importlib.util.find_spec(name)
    if spec and Path(spec.origin or "").resolve() != own.resolve():
        raise ConfigError(f"{setting}: {own} is hidden by {spec.origin}, which has the same name; rename it")


def _import_owner(path: str) -> Any:
    """Import a module, or a class within one."""
    try:
        return importlib.import_module(path)
    except ModuleNotFoundError as error:
        if "." not in path or not f"{path}.".startswith(f"{error.name}."):
            raise
        return pkgutil.resolve_name(path)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # Not `rlbench[extra]`: that name on PyPI is another project's.
        package = module.partition(".")[0].replace("_", "-")
        raise ConfigError(
            f"{error.name} is not installed; run `pip install {package}`, or `pip install '.[{extra}]'` in the checkout"
        ) from None


@dataclass(frozen=True)
class UserObject:
    """A user's class, function or object, by import path, with keyword arguments."""

    target: str
    kwargs: dict[str, Any] = field(default_factory=dict)

    def resolve(self) -> Any:
        return import_object(self.target)

    def check(self, key: str) -> None:
        """Refuse a misspelt target or keyword before any work starts."""
        found = import_object(self.target, key)
        if self.kwargs and callable(found):
            self._check_arguments(inspect.signature(found).bind_partial, self.kwargs)

    def build(self, **offered: Any) -> Any:
        """Instantiate a class, bind a function to `kwargs`, or take any other object as it is.

        A class also receives those of `offered` that its constructor names.
        """
        found = self.resolve()
        if inspect.isclass(found):
            return self.call(**offered)
        if not self.kwargs:
            return found
        if not callable(found):
            raise ConfigError(f"{self.target} is neither a class nor a function, so it takes no kwargs")
        self._check_arguments(inspect.signature(found).bind_partial, self.kwargs)
        return functools.partial(found, **self.kwargs)

    def call(self, **offered: Any) -> Any:
        """Call a factory or class with `kwargs`, and with those of `offered` that it names."""
        found = self.resolve()
        if not callable(found):
            raise ConfigError(f"{self.target} must be a class or a function, got a {type(found).__name__}")
        signature = inspect.signature(found)
        arguments = {name: value for name, value in offered.items() if name in signature.parameters} | self.kwargs
        self._check_arguments(signature.bind, arguments)
        return found(**arguments)

    def _check_arguments(self, bind: Callable[..., object], arguments: dict[str, Any]) -> None:
        try:
            bind(**arguments)
        except TypeError as error:
            raise ConfigError(f"the kwargs of {self.target} do not fit its signature: {error}") from None
