"""The packaged YAML files agree with the code that they name."""

import pytest

from rlbench.core.files import jsonable
from rlbench.core.imports import import_object
from rlbench.core.validation import parameters
from rlbench.runs.catalog import PACKAGED, packaged
from rlbench.runs.config import is_meta

OPTIONS = [
    (group, str(file.relative_to(PACKAGED / group).with_suffix("")))
    for group in ("env", "task", "solver", "policy", "launcher")
    for file in sorted((PACKAGED / group).rglob("*.yaml"))
    if file.parent.name != "family" and not file.with_suffix("").is_dir()
]


@pytest.mark.parametrize(("group", "name"), OPTIONS)
def test_a_file_lists_every_parameter_with_the_default_that_python_has(group, name):
    node = packaged().option(group, name)
    signature = dict(parameters(import_object(node["_target_"])))
    if node.get("_adapter_"):
        signature |= list(parameters(import_object(node["_adapter_"])).items())[1:]
    python = {key: "???" if p.default is p.empty else jsonable(p.default) for key, p in signature.items()}
    python = {key: {} if default == "<factory>" else default for key, default in python.items()}
    listed = {key: jsonable(value) for key, value in node.items() if not is_meta(key)}

    assert listed.keys() <= python.keys()
    differing = {key for key in python if key != "device" and listed.get(key, "not listed") != python[key]}
    assert differing == set(node.get("_differs_", ()))


@pytest.mark.parametrize("name", packaged().names("experiment"))
def test_every_shipped_study_composes(cli, name):
    assert cli(f"experiment={name} --dry-run").code == 0


def test_help_fits_one_screen_and_leads_to_every_choice(cli):
    usage, listing = cli("--help").out, cli("--list").out

    assert len(usage.splitlines()) <= 32
    assert max(map(len, usage.splitlines())) <= 100
    assert all(name in usage for name in packaged().names("env"))
    assert all(f"solver={name} " in listing for name in packaged().names("solver"))
