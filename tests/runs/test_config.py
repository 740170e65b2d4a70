import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rlbench.runs.catalog import packaged
from rlbench.runs.overrides import parse_setting
from rlbench.runs.yaml_files import read_yaml, to_yaml


@pytest.fixture
def settings(cli, coin):
    def resolve(line):
        outcome = cli(f"{line} --dry-run")
        assert outcome.code == 0, outcome.err
        return yaml.safe_load(outcome.out)

    return resolve


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("env=coim", "did you mean coin?"),
        ("env=coin env.flipz=3", "did you mean env.flips?"),
        ("env=coin +env.flipz=3", "did you mean env.flips?"),
        ("env=coin ++solver.step=3", "did you mean solver.steps?"),
        ("env=coin sede=1", "did you mean seed?"),
        ("env=coin flips=1", "did you mean env.flips?"),
        ("env=coin task=slove", "did you mean solve?"),
        ("env=coin env.flips=2.5", "env.flips should be an integer"),
        ("env=coin env.flips=true", "env.flips should be a number"),
        ("env=coin env.flips=0", "greater than or equal to 1"),
        ("env=coin env.p=nan", "env.p should be"),
        ("env=coin plot=2", "plot should be a boolean"),
        ("env=coin seed=-1", "seed should be"),
        ("env=coin env.flips=1,2", "add -m"),
        ("env=coin env.edges=[1,", "brackets"),
        ("env=coin env.edges.0=[5]", "whole value"),
        ("env=coin env.path=nowhere.csv", "no file or folder nowhere.csv"),
        ("env=coin flips", "key=value"),
        ("env=coin --flips", "key=value"),
        ("env=coin ~env.p", "cannot be deleted"),
        ("env=coin task=fit", "choose from sample, solve, evaluate"),
        ("env=coin solver=oracle", "choose from guess"),
        ("env=coin task=solve policy=uniform", "not used by task=solve"),
        ("env=coin task=sample solver.steps=4", "policy=solved"),
        ("env=coin task=sample policy.run=x", "belongs to policy=saved"),
        ("env=coin task=sample policy=saved", "needs policy.run"),
        ("env=coin env.breaks_at=1", "only by task=sample or evaluate"),
        ("env=coin device=cuda", "no network"),
        ("env=coin launcher.workers=2", "add -m"),
        ("env=coin -m hydra/launcher=joblib", "launcher=local launcher.workers=N"),
        ("env=coin hydra.run.dir=x", "out=DIR"),
        ("env=coin require.metric=prise require.below=1", "did you mean prize?"),
        ("env=coin require.metric=prize", "require.below=X"),
        ("env=coin require.below=1", "require.metric=NAME"),
        ("env=coin env._target_=coin.Con", "did you mean Coin?"),
        ("env=coin env._target_=con.Coin", "no module 'con'"),
        ("env=coin env.label=${nothing}", "nothing"),
        ("env=coin launcher.workrs=2", "did you mean launcher.workers?"),
        ("env=coin launcher.timeout_min=9", "belongs to launcher=slurm"),
        ("env=coin launcher.cores=2", "add -m"),
        ("env=coin env._taget_=coin.Coin", "did you mean _target_?"),
        ("env=coin env._only_=3", "env._only_ should be a dictionary"),
        ("env=coin env._tasks_=null", "env._tasks_ should be a list"),
        ("env=coin env.path=", "no value"),
        ("env=coin out=", "no value"),
        ("env=coin env.path=~$book.xlsx", "no file or folder ~$book.xlsx"),
        ("env=coin out=coin.py/run", "cannot be used"),
        (f"env=coin out={'x' * 300}", "too long"),
        ("env=coin solve", "did you mean task=solve?"),
        ("env=coin solver/", "only a run's folder"),
        ("-m env=coin seed=range(0,3,0)", "step of 0"),
        ("-m env=coin env.path=glob(*.csv)", "nothing matches *.csv"),
        ("-m env=coin require.metric=prize require.below=0.1,0.9", "differ only in require"),
        ("env=coin policy=python policy.target=coin.Con", "policy.target=coin.Con: coin has no 'Con'"),
        ("-m env=coin policy=python policy.target=coin.Coin policy.kwargs.q=1", "unexpected keyword argument 'q'"),
        ("-m env=coin env._target_=__main__.Coin", "move the target to a module"),
        ("env=coin require.metric=prise require.below=1 --dry-run", "did you mean prize?"),
        ("task=report task.path=. require.metric=prize require.below=0", "require is not used by task=report"),
        ("task=report task.path=. launcher=slurm", "launcher is not used by task=report"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(cli, coin, line, message):
    outcome = cli(line)

    assert outcome.code == 2
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert not (coin / "outputs").exists()


def test_whole_floats_are_integers(settings):
    assert repr(settings("env=coin env.flips=1e5")["env"]["flips"]) == "100000"


@pytest.mark.parametrize("name", ["a,b (1)=é.csv", "1.10", "007", "data [old].csv", "100%25.csv", "it's#1.csv"])
@pytest.mark.parametrize("mode", ["", "-m"])
def test_any_file_name_works_unquoted(settings, coin, name, mode):
    (coin / name).write_text("1")

    assert settings(f'{mode} env=coin "env.path={name}"')["env"]["path"] == str(coin / name)


def test_lists_and_sweeps_may_hold_accents():
    assert parse_setting("env.state=[âge,poids]", False, packaged()).values == [["âge", "poids"]]
    assert parse_setting("env.path=é.csv,b.csv", True, packaged()).values == ["é.csv", "b.csv"]


def test_a_mapping_replaces_the_default_one(settings, coin):
    (coin / "env" / "mine.yaml").write_text("defaults: [coin, _self_]\nedges: {5: [6]}\n")

    assert settings("env=mine")["env"]["edges"] == {5: [6]}
    assert settings("env=coin env.edges={5:[6]}")["env"]["edges"] == {5: [6]}


EXPERIMENT = "# @package _global_\ndefaults:\n  - override /env: coin\nenv:\n  flips: 010\n  p: 1e-1\n  label: 1:30\n"


@pytest.mark.parametrize(
    "text",
    [
        EXPERIMENT,
        "\ufeff" + EXPERIMENT,
        EXPERIMENT.replace("\n", "\r\n"),
        EXPERIMENT.partition("\n")[2],
        EXPERIMENT.replace("override /env", "env"),
        "---\n" + EXPERIMENT,
    ],
)
@pytest.mark.parametrize("line", ["-cd my experiment=u", "my/experiment/u.yml", "-cd my/experiment -cn u"])
def test_a_file_as_people_save_it_means_the_same(settings, coin, text, line):
    (coin / "my" / "experiment").mkdir(parents=True)
    (coin / "my" / "experiment" / "u.yml").write_bytes(text.encode())

    env = settings(line)["env"]

    assert (env["_name_"], env["flips"], env["p"], env["label"]) == ("coin", 10, 0.1, "1:30")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"env:\n  edges:\n    0: [1]\n    0: [2]\n", "line 4: the key 0 is given twice"),
        (b"env:\n\tp: 1\n", "spaces, not tabs"),
        (b"# nothing yet\n", "holds no settings"),
        ("seed: 1\nenv:\xa0coin\nplot: false\n".encode(), "no-break space"),
        (b"```yaml\nenv: coin\n```\n", "remove the ``` lines"),
        (b"env:coin\n", "a space after each colon"),
        ("env: é".encode("latin-1"), "UTF-8"),
        (b"defaults:\n  - override /env: coim\n", "did you mean coin?"),
        (b"env: coin\nsolver: {stpes: 1}\n", "did you mean solver.steps?"),
        (b"env: coin\nhydra: {run: {dir: x}}\n", "out="),
        (b"defaults:\n  - override hydra/launcher: joblib\n", "override /launcher"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(cli, coin, text, message):
    (coin / "study.yaml").write_bytes(text)

    outcome = cli("study.yaml")

    assert (outcome.code, len(outcome.err.splitlines())) == (2, 1)
    assert message in outcome.err


def test_the_command_line_outranks_a_file(settings, coin):
    (coin / "study.yaml").write_text("defaults: [config, override env: coin, _self_]\nenv: {p: 0.1, flips: 7}\nseed: 4")

    resolved = settings("-cn study env.p=0.9 env.label=run${seed}")

    assert [resolved["env"][key] for key in ("p", "flips", "label")] == [0.9, 7, "run4"]


def test_a_file_that_a_packaged_one_would_hide_is_reported(cli, coin):
    (coin / "task").mkdir()
    (coin / "task" / "solve.yaml").write_text("{}")

    assert "has the same name as" in cli("env=coin task=solve").err


def test_a_module_that_an_installed_one_would_hide_is_reported(cli, coin):
    (coin / "queue.py").write_text("class Queue: ...")

    assert "queue.py is hidden by" in cli("env=coin policy=python policy.target=queue.Queue").err


def test_foreign_files_in_the_users_folders_are_in_nobodys_way(cli, coin):
    (coin / "env" / "environment.yml").write_text("name: conda\n")
    (coin / "solver" / "list.yaml").write_text("- a\n")

    assert [cli(line).code for line in ("--list", "env=coin --help", "env=environment --help")] == [0, 0, 0]
    assert "choose from guess" in cli("env=coin solver=oracle").err


def test_an_environments_file_is_not_a_whole_run(cli, coin):
    (coin / "env" / "mine.yaml").write_text("defaults: [coin, _self_]\n")

    assert "write env=mine" in cli("env/mine.yaml").err


def test_a_baseline_on_the_command_line_replaces_the_files(settings, coin):
    (coin / "study.yaml").write_text("defaults: [override /env: coin, override /policy@baseline: uniform]")

    assert settings("study.yaml")["baseline"] == {"_name_": "uniform"}
    assert settings("study.yaml baseline=guess")["baseline"]["_target_"] == "coin.Guess"


def test_a_dry_report_writes_nothing(cli, coin):
    cli("env=coin plot=false out=runs/a")

    assert "kappa: 0.05" in cli("task=report task.path=runs --dry-run").out
    assert [path.name for path in (coin / "runs").iterdir()] == ["a"]


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
tricky = st.sampled_from(["1e5", "no", "010", "1:30", "2024-01-01", ".5", "null", "-.5e3"])


@given(st.dictionaries(st.text(min_size=1), scalars | tricky | st.lists(scalars | tricky)))
def test_what_is_written_as_yaml_is_read_back_the_same(tmp_path_factory, content):
    file = tmp_path_factory.getbasetemp() / "round_trip.yaml"
    file.write_text(to_yaml(content), encoding="utf-8")

    assert json.dumps(read_yaml(file)[1]) == json.dumps(content)


def test_help_shows_a_choice_with_its_comments(cli, coin):
    shown = cli("env=coin --help").out

    assert all(part in shown for part in ("A coin that pays", "env.p=0.5", "chance of heads", "solver.steps=3"))
    assert "solver=guess" in cli("--list").out
