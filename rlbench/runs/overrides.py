"""Parse `key=value` arguments with Hydra's grammar, widened to the paths and labels that people really have."""

import glob
import os
import re
import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.errors import HydraException

from rlbench.core.errors import ConfigError
from rlbench.core.files import expanded
from rlbench.runs.catalog import GROUPS, Catalog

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
    if not equals or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key):
        raise ConfigError(f"cannot read {argument!r}; {_remedy(argument, catalog)}")
    if not text and (key == "out" or _is_path(key)):
        raise ConfigError(f"{key}= has no value; name a file or folder")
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
        as_list = "" if "(" in text or key in GROUPS else f", or write a list: '{key}=[{text}]'"
        raise ConfigError(f"{argument} holds several values; add -m to sweep them{as_list}")
    return Setting(key, _sweep_values(key, override, catalog), swept=True)


def _remedy(argument: str, catalog: Catalog) -> str:
    if os.path.isdir(argument):  # noqa: PTH112
        return "only a run's folder can be replayed; a sweep resumes by its own command, with out= its folder"
    for group in (group for group in GROUPS if argument in catalog.names(group)):
        return f"did you mean {group}={argument}?"
    return "write key=value with no spaces, such as env=beach_bar; see rlbench --help"


def _is_path(key: str) -> bool:
    return key.rpartition(".")[2] in _PATH_KEYS


def _is_literal(key: str, text: str, multirun: bool) -> bool:
    """Whether the text is one path, whatever commas, digits or brackets it holds."""
    if text.startswith(("'", '"')) or text in ("", "null"):
        return False
    if key == "out" or (_is_path(key) and not multirun):
        return True
    return ("," in text or _is_path(key)) and os.path.lexists(expanded(text))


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
        if _is_path(key):
            return _matching_paths(key, pattern)
        values: list[Any] = pattern.filter(catalog.names(key))
    elif getattr(override.value(), "step", None) == 0:
        raise ConfigError(f"the range of {key} has a step of 0; write range(start,stop,step)")
    elif override.is_discrete_sweep():
        # zip stops at the limit, so that range(1e12) is refused at once.
        values = [value for value, _ in zip(override.sweep_iterator(), range(MOST_JOBS + 1), strict=False)]
    else:
        raise ConfigError(f"{key} is given an interval; list the values (1,2,5) or write range(start,stop,step)")
    if not values:
        raise ConfigError(f"the sweep over {key} has no values")
    return [_decode(Override._convert_value(value)) for value in values]


def _matching_paths(key: str, pattern: Glob) -> list[str]:
    """The files that `glob(...)` names, or for a `run` the folders, which leaves out a sweep's own tables."""
    include, exclude = (
        {path for each in patterns for path in glob.glob(str(expanded(_decode(each))))}  # noqa: PTH207
        for patterns in (pattern.include, pattern.exclude)
    )
    paths = sorted(path for path in include - exclude if not key.endswith("run") or Path(path).is_dir())
    if not paths:
        raise ConfigError(f"{key}: nothing matches {', '.join(_decode(pattern.include))}")
    return paths


def _encode(text: str) -> str:
    return quote(text, safe=_LEXED, errors="surrogateescape").replace("~", "%7E")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if isinstance(value, dict):
        return {_decode(key): _decode(item) for key, item in value.items()}
    return unquote(value, errors="surrogateescape") if isinstance(value, str) else value
