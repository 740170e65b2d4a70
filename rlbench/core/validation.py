"""Check arguments against a signature, for callers from Python and from a configuration alike."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pydantic

from rlbench.core.errors import ConfigError

P = ParamSpec("P")
R = TypeVar("R")

_RULES = pydantic.ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, coerce_numbers_to_str=True)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function or an `__init__` refuse arguments that break its annotations, with a `ConfigError`.

    Floats must be finite unless annotated `Annotated[float, pydantic.AllowInfNan()]`.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        bound.arguments.update(validate(function, bound.arguments))
        return function(*bound.args, **bound.kwargs)

    return call


def validate(function: Callable[..., Any], arguments: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the arguments as their annotated types, so that 1e5 becomes an integer and a string a `Path`."""
    hints = _annotations(function)
    return {
        name: _convert(value, hints[name], prefix + name) if name in hints else value
        for name, value in arguments.items()
    }


@functools.cache
def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The parameters that a function or class takes by name."""
    return {name: p for name, p in inspect.signature(function).parameters.items() if p.kind not in _VARIADIC}


@functools.cache
def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    written = inspect.getattr_static(function, "__init__") if isinstance(function, type) else function
    scope = getattr(inspect.unwrap(written), "__globals__", {})
    hints: dict[str, Any] = {}
    for name, parameter in parameters(function).items():
        if parameter.annotation is parameter.empty:
            continue
        holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
        try:
            hints |= typing.get_type_hints(holder, scope, scope, include_extras=True)
        except NameError:
            continue  # a name imported for type checkers only, such as torch.Tensor
    return hints


@functools.cache
def _adapter(hint: Any) -> pydantic.TypeAdapter[tuple[Any]]:
    # Inside a tuple, because pydantic takes no rules for a bare dataclass or model.
    return pydantic.TypeAdapter(tuple[hint], config=_RULES)


def _convert(value: Any, hint: Any, name: str) -> Any:
    if getattr(hint, "_is_protocol", False):
        return value
    if isinstance(value, np.generic):
        value = value.item()
    try:
        (converted,) = _adapter(hint).validate_python((value,))
    except pydantic.ValidationError as error:
        raise ConfigError(_explain(error, name)) from None
    if isinstance(value, bool) and type(converted) in (int, float):
        raise ConfigError(f"{name} should be a number, got {value}")
    return converted


def _explain(error: pydantic.ValidationError, name: str) -> str:
    """Word the deepest of pydantic's complaints: in a union, that is about the member which came closest."""
    complaints = error.errors()
    deepest = max(complaints, key=lambda complaint: len(complaint["loc"]))
    path = [part for part in deepest["loc"][1:] if isinstance(part, int) or _is_field(part)]
    where = name + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    wanted = dict.fromkeys(c["msg"] for c in complaints if len(c["loc"]) == len(deepest["loc"]))
    if not all(message.startswith("Input should be ") for message in wanted):
        return f"{where}: {deepest['msg'].removeprefix('Value error, ')}, got {deepest['input']!r:.80}"
    kinds = [message.removeprefix("Input should be ").split(", unable")[0].split(", got")[0] for message in wanted]
    expected = " or ".join(kinds).replace("a valid int", "an int").replace("valid ", "")
    return f"{where} should be {expected}, got {deepest['input']!r:.80}"


def _is_field(part: str) -> bool:
    """Tell a key of the user's value from pydantic's label for a member of a union."""
    return part.isidentifier() and part.islower() and part not in ("int", "float", "str", "bool")
