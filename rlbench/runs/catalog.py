"""Find YAML files, ours and the user's, and let Hydra compose them.

Hydra's public `compose` is a process-wide singleton that also composes Hydra's own settings on every call. Its
defaults list is used directly instead: ten times quicker, and safe inside a user's own Hydra application.
"""

import contextlib
import copy
import functools
import importlib.resources
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlbench.core.errors import ConfigError, suggest
from rlbench.runs.yaml_files import read_yaml

PACKAGED = Path(str(importlib.resources.files("rlbench.configs")))
_PARTS = ("env", "task", "solver", "policy", "launcher")
GROUPS = (*_PARTS, "experiment")
_SUFFIXES = (".yaml", ".yml")
_STUDY = "the_given_file"


class Catalog(ConfigRepository):
    """The packaged files, then those in `folders`. A `study` is a user's file that stands in for config.yaml."""

    def __init__(self, folders: Sequence[Path] = (), study: Path | None = None) -> None:
        super().__init__(ConfigSearchPathImpl())
        self.folders = list(dict.fromkeys(folder.resolve() for folder in (PACKAGED, *folders)))
        self.study = study
        self._read_own = functools.cache(read_yaml)  # for this command only: a notebook's user edits files between runs
        self._composed: dict[tuple[Any, ...], tuple[dict[str, Any], dict[str, str]]] = {}

    def compose(self, choices: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
        """The settings that the files give, less the defaults of each group's own file, and every choice made."""
        for group, name in choices.items():
            self.require(group, name)
        return self._compose(_STUDY if self.study else "config", *choices.items())

    def option(self, group: str, name: str) -> dict[str, Any]:
        """The settings of one file of a group, with its `_name_`."""
        self.require(group, name)
        settings, _ = self._compose(f"{group}/{name}")
        if not isinstance(settings.get(group), dict):
            raise ConfigError(f"{self.find(f'{group}/{name}')} sets nothing for {group}; remove any @package line")
        return {"_name_": name, **settings[group]}

    def names(self, group: str) -> list[str]:
        files = (path for folder in self.folders for path in (folder / group).glob("*"))
        return sorted({path.stem for path in files if path.suffix in _SUFFIXES})

    def usable(self, group: str) -> list[dict[str, Any]]:
        """The options to offer. A broken or foreign file in the user's folder is in nobody's way until it is chosen."""
        options = []
        for name in self.names(group):
            with contextlib.suppress(ConfigError):
                options.append(self.option(group, name))
        return [option for option in options if "_target_" in option or "_by_family_" in option]

    def files(self, config_path: str) -> list[Path]:
        """The file and those that its defaults list brings in, in the order of merging."""
        defaults = create_defaults_list(self, config_path, [], prepend_hydra=False, skip_missing=False).defaults
        return [file for default in defaults if (file := self.find(str(default.config_path)))]

    def find(self, config_path: str) -> Path | None:
        if config_path == _STUDY:
            return self.study
        stem = config_path.removesuffix(".yaml")
        files = [file for f in self.folders for suffix in _SUFFIXES if (file := f / f"{stem}{suffix}").is_file()]
        if len(files) > 1 and "/" in stem:
            raise ConfigError(f"{files[1]} has the same name as {files[0]}; rename it")
        return files[0] if files else None

    def require(self, group: str, name: str) -> None:
        if (f"{group}/{name}",) not in self._composed and not self.find(f"{group}/{name}"):
            raise ConfigError(f"unknown {group} {name!r}; {suggest(name, self.names(group))}")

    def _compose(self, root: str, *choices: tuple[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
        if (key := (root, *choices)) not in self._composed:
            try:
                self._composed[key] = self._merge_defaults(root, choices)
            except MissingConfigException as error:
                group, _, name = str(error.missing_cfg_file).rpartition("/")
                where = str(error).partition(":")[0].replace(_STUDY, str(self.study)).lower()
                raise ConfigError(f"{where}: unknown {group} {name!r}; {suggest(name, self.names(group))}") from None
            except (HydraException, OmegaConfBaseException, ValueError, AssertionError) as error:
                first_lines = " ".join(str(error).replace(_STUDY, str(self.study)).splitlines()[:2])
                raise ConfigError(first_lines or "a defaults list is malformed") from None
            except RecursionError:
                raise ConfigError("a file's defaults list leads back to the file itself") from None
        return copy.deepcopy(self._composed[key])

    def _merge_defaults(self, root: str, choices: Sequence[tuple[str, str]]) -> tuple[dict[str, Any], dict[str, str]]:
        overrides = [Override(OverrideType.CHANGE, group, ValueType.ELEMENT, name) for group, name in choices]
        defaults = create_defaults_list(self, root, overrides, prepend_hydra=False, skip_missing=False)
        chosen = {key.rpartition("@")[2]: name for key, name in defaults.overrides.known_choices.items() if name}
        # `option` gives a group's own files. What remains is what the user said, even where it equals the default.
        own = self._own_files(chosen) if root in ("config", _STUDY) else set()
        settings: dict[str, Any] = {}
        for default in defaults.defaults:
            if (default.package, self.find(str(default.config_path))) in own:
                continue
            _, _, content = self._read(str(default.config_path))
            for key in reversed(default.package.split(".") if default.package else []):
                content = {key: content}
            settings = merged(settings, content)
        return settings, chosen

    def _own_files(self, chosen: Mapping[str, str]) -> set[tuple[str, Path]]:
        """Each chosen part with the files that define it."""
        groups = {part: part for part in _PARTS} | {"baseline": "policy"}
        return {
            (part, file) for part in chosen.keys() & groups for file in self.files(f"{groups[part]}/{chosen[part]}")
        }

    def _read(self, config_path: str) -> tuple[dict[str, str | None], list[Any], dict[str, Any]]:
        """A file's header, defaults list and content."""
        file = self.find(config_path)
        assert file is not None
        text, parsed = _read_packaged(file) if file.is_relative_to(self.folders[0]) else self._read_own(file)
        content = dict(parsed)
        header = ConfigSource._get_header_dict("\n".join(re.findall(r"^#\s*@package\s+\S+", text, re.MULTILINE)))
        defaults = content.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise ConfigError(f"{file}: defaults must be a list, such as [beach_bar, _self_]")
        if "hydra/launcher" in str(defaults):
            raise ConfigError(f"{file}: write `override /launcher: slurm` (or local) in place of hydra/launcher")
        if config_path.startswith("experiment/") or config_path == _STUDY:
            header["package"] = "_global_"
            defaults = [_as_override(entry) for entry in defaults]
        if config_path == _STUDY:
            if not (defaults or content):
                raise ConfigError(f"{file} holds no settings; write lines such as `env: beach_bar`")
            defaults = ["config", "_self_", *(entry for entry in defaults if entry not in ("config", "_self_"))]
        return header, defaults, content

    # The three questions that Hydra's defaults list asks of a repository.

    def load_config(self, config_path: str) -> ConfigResult | None:
        if not self.config_exists(config_path):
            return None
        header, defaults, _ = self._read(config_path)
        defaults_list = self._create_defaults_list(config_path, OmegaConf.create(defaults))
        return ConfigResult("rlbench", config_path, OmegaConf.create(), header, defaults_list)

    def config_exists(self, config_path: str) -> bool:
        return self.find(config_path) is not None

    def group_exists(self, config_path: str) -> bool:
        return any((folder / config_path).is_dir() for folder in self.folders)


_read_packaged = functools.cache(read_yaml)


def _as_override(entry: Any) -> Any:
    """Let `- env: x` mean `- override /env: x`, the only thing that it can mean outside config.yaml."""
    if not isinstance(entry, dict):
        return entry
    return {f"override /{key.lstrip('/')}" if str(key).lstrip("/") in GROUPS else key: v for key, v in entry.items()}


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Merge groups and their `kwargs` key by key. Any other value, such as a graph, is replaced whole."""
    result = dict(base)
    for key, value in changes.items():
        below = result.get(key)
        if (
            isinstance(below, dict)
            and isinstance(value, dict)
            and (depth == 0 or key in ("kwargs", "sweeper", "params"))
        ):
            result[key] = merged(below, value, depth + 1)
        elif not (depth == 0 and value is None and isinstance(below, dict)):
            result[key] = value
    return result


@functools.cache
def packaged() -> Catalog:
    return Catalog()


def user_catalog(
    folders: Sequence[Path], config_name: str | None, arguments: Sequence[str]
) -> tuple[Catalog, list[str]]:
    """The catalog that a command line asks for, and its `key=value` arguments.

    The user's own file is `-cn NAME` in one of `folders`, or an argument that names a YAML file or a run's folder.
    """
    for folder in (folder for folder in folders if not folder.is_dir()):
        raise ConfigError(f"-cd {folder}: there is no such folder")
    named = [
        text for text in arguments if text.lower().endswith(_SUFFIXES) and ("=" not in text or Path(text).is_file())
    ]
    named += [text for text in arguments if "=" not in text and Path(text, "config.yaml").is_file()]
    studies = [Path(text, "config.yaml") if Path(text).is_dir() else Path(text) for text in named]
    if config_name:
        candidates = [folder / f"{config_name}{suffix}" for folder in (*folders, Path()) for suffix in (*_SUFFIXES, "")]
        studies.append(next((file for file in candidates if file.is_file()), candidates[0]))
    if len(studies) > 1:
        raise ConfigError(f"give one file to run, not both {studies[0]} and {studies[1]}")
    for study in (study for study in studies if not study.is_file()):
        raise ConfigError(f"there is no file {study}")
    for study in studies:
        if (group := study.parent.name) in _PARTS and not study.with_name("run.json").exists():
            raise ConfigError(f"{study} is one choice of a run; write {group}={study.stem}")
    catalog = Catalog([*folders, *(study.parent for study in studies), Path()], *studies)
    return catalog, [text for text in arguments if text not in named]
