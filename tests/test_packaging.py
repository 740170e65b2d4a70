import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_would_hold_every_file_of_the_package():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    shipped = set()
    for package in setup["packages"]:
        folder = ROOT / setup["package-dir"].get(package, package.replace(".", "/"))
        shipped |= {file for pattern in ("*.py", *setup["package-data"]["*"]) for file in folder.glob(pattern)}
    files = {file for top in ("rlbench", "configs") for file in (ROOT / top).rglob("*") if file.is_file()}

    assert {file for file in files - shipped if "__pycache__" not in file.parts} == set()
