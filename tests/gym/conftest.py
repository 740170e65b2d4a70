import textwrap

import pandas as pd
import pytest


@pytest.fixture
def module(workdir):
    """Write mine.py, with the usual imports, in the working directory."""

    def write(source):
        (workdir / "mine.py").write_text("import gymnasium as gym\nimport numpy as np\n" + textwrap.dedent(source))

    return write


@pytest.fixture
def table(cli, workdir):
    """Run env=gym with these settings and read the task's table."""

    def run(settings):
        out = f"run{len(list(workdir.glob('run*')))}"
        outcome = cli(f"env=gym plot=false out={out} {settings}")
        assert outcome.code == 0, outcome.err
        if "task=sample" in settings:
            return pd.read_csv(workdir / out / "trajectories.csv")
        return pd.read_csv(workdir / out / "results.csv", index_col="metric")

    return run
