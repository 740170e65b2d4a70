"""Make an environment from the settings of `env=gym`, and explain what is wrong with them."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.imports import import_object

Wrapper = Callable[[gymnasium.Env[Any, Any]], gymnasium.Env[Any, Any]]


def make_env(id: str, kwargs: dict[str, Any], wrappers: Sequence[Wrapper]) -> gymnasium.Env[Any, Any]:
    module, _, name = id.rpartition(":")
    if module:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")  # each job imports the module anew
            import_object(f"{module}.__name__", "env.id")  # finds a module in the working directory
    try:
        env = gymnasium.make(id, **kwargs)
    except gymnasium.error.UnregisteredEnv:
        raise ConfigError(f"env.id={id} is not registered; {_nearest_id(name)}") from None
    except (gymnasium.error.Error, ImportError) as error:
        raise ConfigError(f"env.id={id}: {_first_line(error)}") from None
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        if not kwargs and "required" not in str(error):
            raise
        raise ConfigError(f"env.kwargs do not suit {id}: {_first_line(error.__cause__ or error)}") from error
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def _nearest_id(name: str) -> str:
    nearest = suggest(name, gymnasium.registry)
    return nearest if "?" in nearest else f"to import the module that registers it, write env.id=MODULE:{name}"


def _first_line(error: BaseException) -> str:
    return f"unknown {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0][:300]


def read_wrapper(entry: str | dict[str, Any], key: str) -> Wrapper:
    """Read `NAME` or `{target: NAME, kwargs: {...}}`: an import path, or a class of `gymnasium.wrappers`."""
    settings = {"target": entry} if isinstance(entry, str) else entry
    target, kwargs = settings.get("target"), settings.get("kwargs") or {}
    if not isinstance(target, str) or not isinstance(kwargs, dict) or settings.keys() - {"target", "kwargs"}:
        raise ConfigError(f"{key} must be a name or {{target: NAME, kwargs: {{...}}}}, got {entry!r:.80}")
    path = f"gymnasium.wrappers.{target}" if target.isidentifier() else target
    found = import_object(path, key)
    try:
        inspect.signature(found).bind(None, **kwargs)
    except TypeError as error:
        raise ConfigError(f"{key}: {target} cannot wrap an environment with the kwargs {kwargs}: {error}") from None

    def wrap(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        try:
            wrapped = found(env, **kwargs)
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise ConfigError(f"{key}: {target} cannot wrap this environment: {_first_line(error)}") from error
        if not isinstance(wrapped, gymnasium.Env):
            raise ConfigError(f"{key}: {target} must return the wrapped environment, got {wrapped!r:.60}")
        return wrapped

    return wrap
