import sys

import pytest


@pytest.mark.parametrize(
    ("module", "line", "command"),
    [
        ("optuna", "task=tune solver=fictitious_play", "pip install optuna"),
        ("submitit", "launcher=slurm", "pip install submitit"),
        (
            "stable_baselines3",
            "env=gym env.id=CartPole-v1 policy=sb3 policy.path=m.zip",
            "pip install stable-baselines3",
        ),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(cli, workdir, monkeypatch, module, line, command):
    (workdir / "m.zip").touch()
    for name in [module, *(name for name in sys.modules if name.startswith(f"{module}."))]:
        monkeypatch.setitem(sys.modules, name, None)

    outcome = cli(line)

    assert outcome.code == 2
    assert command in outcome.err
