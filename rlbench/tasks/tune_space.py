"""Search spaces: the solver's own as the user changes it, and Optuna's proposals from it."""

import contextlib
import copy
import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.imports import import_extra
from rlbench.core.search import Range, Space
from rlbench.core.validation import parameters, validate


def searched_space(declared: Space, own: Mapping[str, Any], frozen: Sequence[str], settings: Collection[str]) -> Space:
    """The declared space with the user's `own` entries, less what is frozen. Freezing a mapping freezes its keys."""
    for name in (name for name in own if name.partition(".")[0] not in settings):
        raise ConfigError(f"task.space: the solver has no setting {name!r}; {suggest(name, settings)}")
    space = {**declared, **{name: _dimension(name, entry) for name, entry in own.items()}}
    for name in frozen:
        if name not in settings and not any(_lies_in(key, name) for key in space):
            raise ConfigError(f"task.frozen: the solver has no setting {name!r}; {suggest(name, space)}")
    return {key: entry for key, entry in space.items() if not any(_lies_in(key, name) for name in frozen)}


def _lies_in(key: str, name: str) -> bool:
    return f"{key}.".startswith(f"{name}.")


def _dimension(name: str, entry: Any) -> Range | list[Any]:
    where = f"task.space.{name}"
    if isinstance(entry, list) and entry:
        return entry
    if not isinstance(entry, dict) or not {"low", "high"} <= entry.keys():
        raise ConfigError(f"{where} must be a list of choices or {{low: 0.1, high: 10, log: true}}, got {entry!r}")
    for key in entry.keys() - parameters(Range):
        raise ConfigError(f"unknown key {where}.{key}; {suggest(key, parameters(Range))}")
    span = Range(**validate(Range, entry, f"{where}."))
    if span.low > span.high or (span.step is not None and span.step <= 0):
        raise ConfigError(f"{where} needs low at most high and a positive step, got {entry}")
    if span.log and (span.low <= 0 or span.step not in (None, 1)):
        raise ConfigError(f"{where}: a logarithmic range needs low above 0, and no step or 1; got {entry}")
    return span


def extremes(dimension: Range | list[Any]) -> list[Any]:
    """The values that decide whether the solver accepts all of a dimension."""
    return dimension if isinstance(dimension, list) else [dimension.low, dimension.high] + [None] * dimension.nullable


def with_values(settings: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the settings with these values, whose dotted names reach into mappings."""
    result = copy.deepcopy(dict(settings))
    for name, value in values.items():
        *path, last = name.split(".")
        node = result
        for part in path:
            node[part] = node.get(part) or {}
            if not isinstance(node := node[part], dict):
                raise ConfigError(f"task.space: {part} is one value, so it has no part {name!r}")
        node[last] = value
    return result


def values_in(settings: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The settings with these dotted names. One that is left to its function's own default is left out."""
    values = {}
    for name in names:
        with contextlib.suppress(KeyError, TypeError):
            values[name] = functools.reduce(operator.getitem, name.split("."), settings)
    return values


class Proposer:
    """Optuna's tree-structured Parzen estimator over a space."""

    def __init__(self, space: Space, seed: int) -> None:
        optuna = import_extra("optuna", "tune")
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce the study
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
        optuna.logging.set_verbosity(verbosity)
        self._space = space

    def ask(self) -> dict[str, Any]:
        self._trial = self._study.ask()
        return {name: self._draw(name, dimension) for name, dimension in self._space.items()}

    def tell(self, score: float) -> None:
        self._study.tell(self._trial, score)

    def _draw(self, name: str, dimension: Range | list[Any]) -> Any:
        trial = self._trial
        if isinstance(dimension, list):  # by position, since Optuna stores only scalars
            return dimension[trial.suggest_categorical(name, range(len(dimension)))]
        if dimension.nullable and trial.suggest_categorical(f"{name} is null", (False, True)):
            return None
        if isinstance(dimension.step, int):
            return trial.suggest_int(
                name, int(dimension.low), int(dimension.high), step=dimension.step, log=dimension.log
            )
        drawn = trial.suggest_float(name, dimension.low, dimension.high, step=dimension.step, log=dimension.log)
        # Six digits, so that the settings on the screen are exactly those that were tried.
        return min(max(float(f"{drawn:.6g}"), float(dimension.low)), float(dimension.high))
