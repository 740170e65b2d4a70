"""Policies and simulators on disk: plain arrays and JSON in one .npz file, never pickle."""

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlbench.core.errors import ConfigError
from rlbench.core.files import to_json, whole_file
from rlbench.core.version import FORMAT

Kind = Literal["policy", "simulator"]
_HEADER = "json"
_MADE_BY = {"policy": "task=solve", "simulator": "task=fit"}


@dataclass(frozen=True)
class Saved:
    """Numeric arrays and JSON settings. `signature` is that of the problem they were made on; a run fills it in."""

    arrays: dict[str, np.ndarray]
    settings: dict[str, Any] = field(default_factory=dict)
    signature: dict[str, Any] = field(default_factory=dict)


def write_saved(path: Path, saved: Saved) -> None:
    header = to_json({"format": FORMAT, "signature": saved.signature, "settings": saved.settings})
    with whole_file(path, "wb") as file:
        np.savez(file, allow_pickle=False, **{_HEADER: np.bytes_(header)}, **saved.arrays)


def read_saved(run: Path | str, kind: Kind) -> Saved:
    """Read the policy or simulator of a run folder, or such a file itself."""
    path = Path(run) if Path(run).is_file() else Path(run) / f"{kind}.npz"
    if not path.is_file():
        raise ConfigError(f"{run} holds no {kind}.npz; give the folder of a {_MADE_BY[kind]} run")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays.pop(_HEADER).item())
        if header["format"] <= FORMAT:
            return Saved(arrays, header["settings"], header["signature"])
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ConfigError(f"{path} is damaged or was not written by rlbench; run {_MADE_BY[kind]} again") from error
    raise ConfigError(f"{path} has format {header['format']}; open it with a newer rlbench")


def require_fit(saved: Saved, signature: dict[str, Any], what: str) -> None:
    """Refuse what was made on a problem of another signature, naming the first difference."""
    for key, here in json.loads(to_json(signature)).items():
        if (there := saved.signature.get(key)) != here:
            raise ConfigError(
                f"{what} does not fit: it was made for {key} = {there!s:.80}, and here {key} = {here!s:.80}"
            )
