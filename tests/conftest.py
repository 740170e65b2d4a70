import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

# Two test workers share two cores.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty working directory, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cli(workdir, capsys):
    """Run a command line in this process: cli("env=beach_bar plot=false out=run")."""
    from rlbench.main import main

    def call(line):
        capsys.readouterr()
        code = main(shlex.split(line))
        return Outcome(code, *capsys.readouterr())

    return call


@pytest.fixture
def coin(workdir):
    """The working directory, holding a user's own family: `env=coin` with `solver=guess`."""
    shutil.copytree(Path(__file__).parent / "coin_family", workdir, dirs_exist_ok=True)
    return workdir


@pytest.fixture
def shell(workdir):
    """Start the installed command in a process group of its own: shell("env=coin").wait()."""
    started = []

    def start(line, **options):
        command = [Path(sys.executable).with_name("rlbench"), *shlex.split(line)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def until():
    """Wait for something that another process will bring about."""

    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.01)

    return wait
