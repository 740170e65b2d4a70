"""Parse `key=value` arguments with Hydra's grammar, widened to the paths and labels that people really have."""

import os
import re
import string
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.errors import HydraException

from rlbench.core.errors import ConfigError
from rlbench.runs.catalog import Catalog

MOST_JOBS = 1_000_000
_PATH_KEYS = ("path", "run")
# Everything else is percent-encoded on its way through Hydra's lexer, which knows only part of ASCII.
_LEXED = string.ascii_letters + string.digits + " \t_-+.$*@?|/\\:,=()[]{}'\""


@dataclass(frozen=True)
class Setting:
    """A key with its value, or with the values that it is swept over."""

    key: str
    values: list[Any]
    swept: bool = False


def parse_setting(argument: str, multirun: bool, catalog: Catalog) -> Setting:
    key, equals, text = argument.partition("=")
    key = key.strip().lstrip("+")  # every key is checked against a signature, so Hydra's + has nothing to add
    _refuse_hydra_keys(key)
    if not equals or not re.fullmatch(r"[\w.-]+", key):
        raise ConfigError(f"cannot read {argument!r}; write key=value with no spaces, such as env=beach_bar")
    if _is_literal(key, text, multirun):
        return Setting(key, [text])
    try:
        override = OverridesParser.create().parse_override("key=" + _encode(text))
    except HydraException:
        if text.lstrip().startswith(("[", "{", "'", '"')):
            raise ConfigError(f"cannot read {argument!r}; check its brackets and quotes: '{key}=[1,2]'") from None
        return Setting(key, [text])
    if not override.is_sweep_override():
        return Setting(key, [_decode(override.value())])
    if not multirun:
        raise ConfigError(f"{argument} holds several values; add -m to sweep them, or write a list: '{key}=[{text}]'")
    return Setting(key, _sweep_values(key, override, catalog), swept=True)


def _is_literal(key: str, text: str, multirun: bool) -> bool:
    """Whether the text is one path, whatever commas, digits or brackets it holds."""
    if text.startswith(("'", '"')) or text in ("", "null"):
        return False
    if key == "out" or (key.rpartition(".")[2] in _PATH_KEYS and not multirun):
        return True
    return ("," in text or key.rpartition(".")[2] in _PATH_KEYS) and os.path.lexists(os.path.expanduser(text))  # noqa: PTH111


def _refuse_hydra_keys(key: str) -> None:
    if key.startswith(("hydra/launcher", "hydra.launcher")):
        raise ConfigError(
            f"in place of {key} write launcher=local launcher.workers=N, or launcher=slurm launcher.timeout_min=M"
        )
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        raise ConfigError(f"in place of {key} write out=DIR")
    if key.startswith(("hydra.", "hydra/")):
        raise ConfigError(f"{key} would have no effect: Hydra only composes the settings here; sweep with -m")
    if key.startswith("~"):
        raise ConfigError(f"{key}: settings cannot be deleted; write {key[1:].partition('=')[0]}=null or another value")


def _sweep_values(key: str, override: Override, catalog: Catalog) -> list[Any]:
    if isinstance(pattern := override.value(), Glob):
        values: list[Any] = pattern.filter(catalog.names(key))
    elif override.is_discrete_sweep():
        # zip stops at the limit, so that range(1e12) is refused at once.
        values = [value for value, _ in zip(override.sweep_iterator(), range(MOST_JOBS + 1), strict=False)]
    else:
        raise ConfigError(f"{key} is given an interval; list the values (1,2,5) or write range(start,stop,step)")
    if not values:
        raise ConfigError(f"the sweep over {key} has no values")
    return [_decode(Override._convert_value(value)) for value in values]


def _encode(text: str) -> str:
    return quote(text, safe=_LEXED, errors="surrogateescape").replace("~", "%7E")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if isinstance(value, dict):
        return {_decode(key): _decode(item) for key, item in value.items()}
    return unquote(value, errors="surrogateescape") if isinstance(value, str) else value
