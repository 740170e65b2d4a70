"""Read and write YAML as Hydra does, but refuse what YAML would misread in silence."""

import re
from pathlib import Path
from typing import Any

import yaml

from rlbench.core.errors import ConfigError

_HINTS = {
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the no-break space near it with a plain one",
    "```": "remove the ``` lines",
}


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> float | str:
        """Leave 010 and 1:30 as text, where YAML 1.1 reads 8 and 90. A numeric setting still takes 010 as ten."""
        if re.fullmatch(r"[-+]?0[\d_]+|.*:.*", node.value):
            return str(node.value)
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


for _kind in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
for _side in (_Loader, _Dumper):  # 1e-3 is a number, as on the command line
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|\.\d+)$"), list("-+.0123456789")
    )


def read_yaml(path: Path) -> tuple[str, dict[str, Any]]:
    """A file's text and the mapping that it holds."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = yaml.load(text, _Loader)
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise ConfigError(f"{path}, line {line + 1}: {error.problem}{_hint(text, line)}") from None
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    if not isinstance(content, dict | None):
        raise ConfigError(f"{path} must hold `key: value` lines, with a space after each colon")
    return text, content or {}


def _hint(text: str, line: int) -> str:
    """Name what cannot be seen. YAML often stumbles a line after the cause."""
    nearby = "\n".join(text.splitlines()[max(line - 1, 0) : line + 1])
    return next((f"; {hint}" for mark, hint in _HINTS.items() if mark in nearby), "")


def to_yaml(settings: dict[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=False)
