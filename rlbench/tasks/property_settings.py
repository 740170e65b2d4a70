"""Read `task.properties`: ids, a family's measures, and names with their settings."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.imports import import_object
from rlbench.core.protocol import Problem
from rlbench.core.types import OpenProbability, PositiveFloat, PositiveInt
from rlbench.core.validation import parameters, validate
from rlbench.evaluation.classical import Planned
from rlbench.evaluation.combined import Threshold
from rlbench.evaluation.predefined import (
    ALIASES,
    DEFINITIONS,
    MeasureProperty,
    PredefinedProperty,
    attributes_of,
    definition_of,
)
from rlbench.evaluation.properties import CheckFn, CustomProperty, Property
from rlbench.evaluation.selection import Choice, Statistic, method_named, requested
from rlbench.evaluation.tails import CVaR, Quantile
from rlbench.evaluation.target import Bound, Ranges, Target

_FORMS = "write a list of ids, [total_reward,termination], or names with settings, {crash:{id:termination}}"


@dataclass(frozen=True)
class Settings:
    """What a property may be given, besides the attributes of a predefined one."""

    id: str | None = None
    target: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    bounds: tuple[Bound, Bound] | None = None
    binomial: bool = False
    epsilon: PositiveFloat | Literal["auto"] | None = "auto"
    kappa: OpenProbability = 0.05
    relative_error: bool = False
    method: str | None = None
    sound: bool | None = None
    min_samples: PositiveInt | None = None
    quantile: OpenProbability | None = None
    cvar: PositiveFloat | None = None
    tail: Literal["lower", "upper"] | None = None
    against: float | None = None
    margin: float | None = None


def entries(properties: Any) -> dict[str, dict[str, Any]]:
    """The settings by name, from an id, a mapping, or a list of ids and mappings."""
    found: dict[str, dict[str, Any]] = {}
    for item in properties if isinstance(properties, list | tuple) else [properties]:
        if isinstance(item, str):
            item = {item: None}
        if not isinstance(item, Mapping):
            raise ConfigError(f"task.properties holds {item!r}; {_FORMS}")
        if isinstance(name := item.get("name", item.get("id")), str):
            item = {name: {key: value for key, value in item.items() if key != "name"}}
        for name, given in item.items():
            if str(name) in found:
                raise ConfigError(f"task.properties names {name} twice; rename one: {{other_name:{{id:{name}}}}}")
            if not isinstance(given, Mapping | str | None):
                raise ConfigError(f"task.properties.{name} is {given!r}; {_FORMS}")
            found[str(name)] = {"id": given} if isinstance(given, str) else dict(given or {})
    if not found:
        raise ConfigError(f"task.properties is empty; {_FORMS}")
    return found


def is_known(key: str, problem: Problem) -> bool:
    # A family may have more measures than it lists, such as one for each state.
    return key in problem.properties or key in DEFINITIONS or key in ALIASES


def read_settings(name: str, given: Mapping[str, Any], common: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """A property's settings over the task's `common` ones, and the keys that are left over."""
    own = {key: value for key, value in given.items() if key in parameters(Settings)}
    if "bounds" in own and not (own["bounds"] is None or _is_pair(own["bounds"])):
        raise ConfigError(f"task.properties.{name}.bounds must be [least,greatest], got {own['bounds']!r}")
    settings = Settings(**{**common, **validate(Settings, own, f"task.properties.{name}.")})
    if settings.epsilon in (None, "auto") and "epsilon" in own and "relative_error" not in own:
        settings = replace(settings, relative_error=False)
    return settings, {key: value for key, value in given.items() if key not in own}


def build_property(name: str, settings: Settings, others: Mapping[str, Any], problem: Problem) -> Property:
    try:
        return _build(name, settings, others, problem)
    except ConfigError as error:
        raise ConfigError(f"task.properties.{name}: {str(error).removeprefix(f'property {name}: ')}") from None


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _build(name: str, settings: Settings, others: Mapping[str, Any], problem: Problem) -> Property:
    key = settings.id or name
    if settings.target is not None:
        if settings.id is not None:
            raise ConfigError("give either id or target")
        _refuse_others(others, "your function's own go under kwargs")
        check_fn, attributes = _check_fn(import_object(settings.target), settings.kwargs)
        target, choice = _request(settings)
        return CustomProperty(name, check_fn, target, choice, attributes)
    if not is_known(key, problem):
        listed = dict.fromkeys([*problem.properties, *DEFINITIONS])
        raise ConfigError(f"{key!r} is no known id and has no target; {suggest(key, listed)}")
    if settings.kwargs:
        raise ConfigError(f"kwargs are for a target; write the settings of {key} beside its id")

    if measure := problem.properties.get(key):
        _refuse_others(others, f"{key} has no settings of its own")
        target, choice = _request(replace(settings, binomial=settings.binomial or measure.binomial))
        return MeasureProperty(name, key, measure, replace(target, fineness=measure.fineness), choice)
    key, definition = definition_of(key)
    if "threshold" not in definition.attributes:
        _refuse_threshold(others)
    attributes = attributes_of(key, others, list(parameters(Settings)))
    target, choice = _request(replace(settings, binomial=settings.binomial or definition.bounds is None))
    return PredefinedProperty(name, key, target, choice, attributes, ranges_of(problem))


def ranges_of(problem: Problem) -> Ranges:
    return Ranges(problem.reward_bounds, problem.length_bounds, problem.return_bounds)


def _refuse_threshold(others: Mapping[str, Any]) -> None:
    if "threshold" in others:
        raise ConfigError("there is no setting threshold; to test the mean against a value, write against")


def _refuse_others(others: Mapping[str, Any], hint: str) -> None:
    _refuse_threshold(others)
    for key in others:
        raise ConfigError(f"there is no setting {key} ({hint}); {suggest(key, parameters(Settings))}")


def _request(settings: Settings) -> tuple[Target, Choice]:
    planned = settings.method is not None and issubclass(method_named(settings.method), Planned)
    return requested(
        settings.method,
        None if planned and settings.epsilon == "auto" else settings.epsilon,
        settings.kappa,
        settings.bounds,
        settings.min_samples,
        settings.relative_error,
        settings.binomial,
        settings.sound,
        _statistic(settings),
    )


def _statistic(settings: Settings) -> Statistic | None:
    asked = [key for key in ("quantile", "cvar", "against") if getattr(settings, key) is not None]
    if len(asked) > 1:
        raise ConfigError(f"{' and '.join(asked)} do not go together; make a property of each")
    if settings.cvar is not None:
        return CVaR(settings.cvar, settings.tail or "lower")
    if settings.tail is not None:
        raise ConfigError("tail is for a CVaR; add cvar, such as 0.05")
    if settings.quantile is not None:
        return Quantile(settings.quantile)
    return None if settings.against is None else Threshold(settings.against)


def _check_fn(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> tuple[CheckFn, dict[str, Any]]:
    """Accept f(property, trajectory) and f(trajectory). Kwargs that are no parameters become attributes."""
    if inspect.isclass(function) or not callable(function):
        raise ConfigError("target must be a function of (trajectory) or of (property, trajectory)")
    signature = inspect.signature(function)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    passed = {key: value for key, value in kwargs.items() if takes_any or key in signature.parameters}
    attributes = {key: value for key, value in kwargs.items() if key not in passed}
    bound = functools.partial(function, **passed)
    if _accepts(signature, 1, passed):
        for key in attributes:
            raise ConfigError(f"the target has no parameter {key}; {suggest(key, list(signature.parameters)[1:])}")
        return lambda _, trajectory: bound(trajectory), {}
    if _accepts(signature, 2, passed):
        return bound, attributes
    raise ConfigError(
        f"target must take (trajectory) or (property, trajectory) and its kwargs, and it takes {signature}"
    )


def _accepts(signature: inspect.Signature, count: int, kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*range(count), **kwargs)
    except TypeError:
        return False
    return True
