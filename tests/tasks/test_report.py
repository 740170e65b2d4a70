import csv
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

from rlbench.core.errors import ConfigError
from rlbench.core.files import write_csv, write_json
from rlbench.core.results import Metric
from rlbench.runs.provenance import identity
from rlbench.runs.stored import result_columns
from rlbench.tasks import report_figures
from rlbench.tasks.report import Report
from rlbench.tasks.report_summary import direction


def save_run(folder, settings=None, seed=0, metrics=None, curve=(), **record):
    """Write a run's folder. `settings` are by full key, as on the command line."""
    config = {"env": {"_name_": "bandit"}, "task": {"_name_": "solve"}, "solver": {"_name_": "imed"}}
    config |= {"seed": seed, "plot": False, "require": None}
    for key, value in (settings or {}).items():
        group, _, name = key.partition(".")
        config[group] = (config.get(group) or {}) | {name or "_name_": value}
    folder.mkdir(parents=True)
    write_json(folder / "config.yaml", config)
    metrics = {name: m if isinstance(m, Metric) else Metric(m) for name, m in (metrics or {"regret": 1.0}).items()}
    write_csv(folder / "results.csv", result_columns(metrics))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in curve))
    usual = {"format": 1, "status": "ok", "error": None, "identity": identity(config, gate_steers=False), "inputs": {}}
    usual |= {"versions": {"rlbench": "1.0"}, "started": "2025-01-01T00:00:00"}
    write_json(
        folder / "run.json", usual | {"files": {"results.csv": (folder / "results.csv").stat().st_size}} | record
    )


def save_scores(root, scores, metric="regret", key="solver", **settings):
    for value, by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            name = f"{len(list(root.iterdir())):04}"
            save_run(root / name, {key: value, **settings}, seed, {metric: score})


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary(root, **settings):
    Report(root, **settings).write(page=False)
    return read(root / "summary.csv")


def pick(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_the_table_matches_scipy(tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.lognormal(size=12), rng.lognormal(size=9)
    save_scores(tmp_path, {"a": a.tolist(), "b": b.tolist()})

    first, second = summary(tmp_path, kappa=0.1)

    assert float(first["mean"]) == pytest.approx(a.mean())
    assert [float(first["low"]), float(first["high"])] == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval(0.9)
    )
    assert float(second["iqm"]) == pytest.approx(stats.trim_mean(b, 0.25))
    assert float(second["iqm_low"]) < float(second["iqm"]) < float(second["iqm_high"])
    assert float(second["improvement"]) == pytest.approx(stats.mannwhitneyu(a, b).statistic / (12 * 9))
    assert pick([first, second], "seeds", "guarantee", "against", "better") == [
        ("12", "approximate", "", ""),
        ("9", "approximate", "solver=a", "lower"),
    ]


@pytest.mark.parametrize(
    ("metric", "better", "expected"),
    [("regret", None, "0.0"), ("value", None, "1.0"), ("length", None, ""), ("length", {"length": "lower"}, "0.0")],
)
def test_improvement_follows_the_metrics_direction(tmp_path, capsys, metric, better, expected):
    save_scores(tmp_path, {"a": [1, 2], "b": [3, 4]}, metric)

    assert summary(tmp_path, better=better)[1]["improvement"] == expected
    assert ("a run of solver=a" if expected else "task.better={length:higher}") in capsys.readouterr().out


def test_no_direction_is_asked_for_a_metric_that_never_varies(tmp_path, capsys):
    save_scores(tmp_path, {"a": [9, 9], "b": [9, 9]}, metric="steps")

    assert pick(summary(tmp_path), "improvement") == [("",), ("",)]
    assert "task.better" not in capsys.readouterr().out


def test_names_that_turn_a_direction_round_are_not_guessed():
    names = ["value/unaware", "reward_mse", "value_error", "final_reward_below", "log_z"]
    assert [direction(name, {}) for name in names] == ["higher", "lower", "lower", None, None]


def test_a_solver_is_compared_within_each_environment(tmp_path):
    save_scores(tmp_path, {"a": [1, 2], "b": [3, 4]}, **{"env.n": 2})
    save_scores(tmp_path, {"a": [30, 40], "b": [10, 20]}, **{"env.n": 10})

    assert pick(summary(tmp_path, against="b"), "env.n", "solver", "improvement") in (
        [("2", "a", "1.0"), ("2", "b", ""), ("10", "a", "0.0"), ("10", "b", "")],
        [("2", "a", "1.0"), ("10", "a", "0.0"), ("2", "b", ""), ("10", "b", "")],
    )


def test_a_solvers_own_settings_neither_label_it_nor_stop_the_comparison(tmp_path):
    save_scores(tmp_path, {"a": [1, 2]}, **{"solver.c": 1})
    save_scores(tmp_path, {"b": [0, 0]}, **{"solver.prior": 3})

    rows = summary(tmp_path)

    assert list(rows[0])[:2] == ["solver", "metric"]
    assert rows[1]["improvement"] == "1.0"


@pytest.mark.parametrize(
    "difference",
    [{"settings": {"env.n": 5}}, {"inputs": {"log.csv": "b" * 64}}, {"versions": {"rlbench": "2.0"}}, {"inputs": {}}],
)
def test_runs_that_differ_in_more_than_seed_are_not_pooled(tmp_path, difference):
    for seed in range(4):
        save_run(
            tmp_path / str(seed), seed=seed, **{"inputs": {"log.csv": "a" * 64}} | (difference if seed > 1 else {})
        )

    rows = summary(tmp_path)

    assert pick(rows, "seeds") == [("2",), ("2",)]
    assert len({next(iter(row.items())) for row in rows}) == 2


def test_a_gate_that_only_judges_does_not_split_a_configuration(tmp_path):
    save_run(tmp_path / "a")
    save_run(tmp_path / "b", {"require.metric": "regret", "require.below": 3}, seed=1)

    assert pick(summary(tmp_path), "seeds") == [("2",)]


def test_a_repeated_run_counts_once_and_the_newest_wins(tmp_path, capsys):
    save_run(tmp_path / "a", metrics={"regret": 5.0}, started="2025-02-01T00:00:00", inputs={"x": "new"})
    save_run(tmp_path / "b", metrics={"regret": 100.0}, inputs={"x": "old"})

    assert pick(summary(tmp_path), "seeds", "mean") == [("1", "5.0")]
    assert "Left out 1 run superseded" in capsys.readouterr().out


@pytest.fixture
def troubled_sweep(tmp_path):
    """Solver a has two good seeds and four without results; b never started; c is from an earlier command."""
    jobs = {f"{solver}{seed}": {"solver": solver, "seed": seed} for solver in "ab" for seed in range(6)}
    write_json(tmp_path / "sweep.json", {"format": 1, "jobs": jobs})
    endings = [{}, {}, {"status": "failed", "error": "ZeroDivisionError: by zero"}, {"status": "running"}, {}]
    for seed, ending in enumerate(endings):
        save_run(tmp_path / f"a{seed}", {"solver": "a"}, seed, {"regret": float(10**seed)}, **ending)
    (tmp_path / "a4" / "results.csv").write_text("metric,value,low,high,n,guarantee\nregret,1")
    save_run(tmp_path / "c0", {"solver": "c"})
    return tmp_path


def test_an_unfinished_sweep_counts_and_lists_what_is_missing(troubled_sweep, capsys):
    Report(troubled_sweep).write()

    assert pick(read(troubled_sweep / "summary.csv"), "solver", "seeds", "missing", "mean") == [
        ("a", "2", "4", "5.5"),
        ("b", "0", "6", ""),
    ]
    results = read(troubled_sweep / "results.csv")
    assert list(results[0]) == ["solver", "seed", "metric", "value", "low", "high", "n", "guarantee"]
    assert pick(results, "seed", "value") == [("0", "1.0"), ("1", "10.0")]
    printed, page = capsys.readouterr().out, (troubled_sweep / "report.html").read_text()
    assert "1 failed, 1 unfinished, 1 damaged, 7 not started" in printed
    for text in ("ZeroDivisionError: by zero", "a3", "results.csv is damaged", "Left out 1 run", "2 of 6"):
        assert text in printed
        assert text in page


def test_a_sweep_is_understood_from_a_folder_above_it(troubled_sweep, tmp_path_factory):
    above = tmp_path_factory.mktemp("above")
    shutil.copytree(troubled_sweep, above / "sweep")

    assert pick(summary(above), "solver", "missing") == [("a", "4"), ("b", "6")]
    assert ("c", "1") in pick(summary(above, earlier=True), "solver", "seeds")


def test_a_sweep_inside_another_is_no_part_of_it(troubled_sweep):
    inner = troubled_sweep / "inner"
    save_run(inner / "d0", {"solver": "d"})
    write_json(inner / "sweep.json", {"format": 1, "jobs": {"d0": {"solver": "d", "seed": 0}}})

    assert pick(summary(troubled_sweep), "solver") == [("a",), ("b",)]
    assert ("d",) in pick(summary(troubled_sweep, earlier=True), "solver")


@pytest.mark.parametrize("record", ["", "[]", '{"format": 1, "status": "ok", "identity": "x"}', '{"format": 99}'])
def test_a_broken_record_is_listed_and_the_rest_reported(tmp_path, capsys, record):
    save_scores(tmp_path, {"a": [1, 2, 3]})
    (tmp_path / "0002" / "run.json").write_text(record)

    assert pick(summary(tmp_path), "seeds", "missing", "mean") == [("2", "1", "1.5")]
    assert "0002: damaged" in capsys.readouterr().out


def test_settings_that_follow_the_seed_are_pooled(tmp_path):
    write_json(tmp_path / "sweep.json", {"format": 1, "jobs": {str(seed): {"seed": seed} for seed in range(3)}})
    for seed in range(3):
        save_run(tmp_path / str(seed), {"env.run": f"fit{seed}"}, seed, inputs={f"fit{seed}/simulator.npz": str(seed)})

    assert pick(summary(tmp_path), "seeds") == [("3",)]


def test_one_seed_keeps_its_own_interval_and_gives_no_probability(tmp_path):
    save_scores(tmp_path, {"a": [Metric(2.0, 1.0, 4.0, 100, "anytime")], "b": [3.0]})

    assert pick(summary(tmp_path), "low", "high", "guarantee", "improvement") == [
        ("1.0", "4.0", "anytime", ""),
        ("", "", "", ""),
    ]


def test_every_familys_first_metric_is_printed(tmp_path, capsys):
    save_run(tmp_path / "a", {"env": "a"}, metrics={"regret": 1.0} | {f"pulls/{arm}": 1.0 for arm in range(70)})
    save_run(tmp_path / "b", {"env": "b"}, metrics={"l1": 2.0})

    assert pick(summary(tmp_path), "metric")[:3] == [("regret",), ("l1",), ("pulls/0",)]
    assert re.search(r"l1 +b +1 +2", capsys.readouterr().out)


def test_details_come_last_but_an_error_is_no_detail(tmp_path):
    save_run(tmp_path / "a", metrics=dict.fromkeys(["regret", "regret_q10", "log_z_error", "log_z"], 1.0))

    assert [row["metric"] for row in summary(tmp_path)] == ["regret", "log_z_error", "log_z", "regret_q10"]


def test_a_diverged_seed_is_not_dropped(tmp_path, capsys):
    save_scores(tmp_path, {"a": [1, 2, 3, 4], "b": [1, 2, 3, float("nan")], "c": [1, 2, 3, float("inf")]})

    Report(tmp_path).write()

    assert pick(read(tmp_path / "summary.csv"), "mean", "iqm")[1:] == [("", ""), ("inf", "2.5")]
    assert "NaN or an infinity" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["results.csv", "summary.csv", "summary.md", "summary.tex", "report.html"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    save_run(tmp_path / "run")
    Report(tmp_path).write(page=False)
    (tmp_path / name).write_text("mine")

    with pytest.raises(ConfigError, match=f"{name} was not written by a report"):
        Report(tmp_path).write()
    Report(tmp_path).write(tmp_path / "elsewhere", page=False)

    assert (tmp_path / name).read_text() == "mine"
    assert len(read(tmp_path / "elsewhere" / "results.csv")) == 1


def test_a_runs_own_files_are_left_alone(tmp_path):
    save_run(tmp_path / "a")
    save_run(tmp_path / "b", seed=1)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}

    Report(tmp_path / "a").write(page=False)
    with pytest.raises(ConfigError, match="belongs to another run"):
        Report(tmp_path).write(tmp_path / "b")

    assert {path: path.read_bytes() for path in before} == before


def test_a_report_is_reproducible_and_leaves_no_stale_page(tmp_path):
    save_scores(tmp_path, {"a": [1, 5, 2, 8], "b": [3, 4, 9, 9]})
    Report(tmp_path).write()
    first = {path: path.read_bytes() for path in tmp_path.glob("*.*")}

    Report(tmp_path).write()
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == first
    Report(tmp_path).write(page=False)
    assert not (tmp_path / "report.html").exists()


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.texts.append(data)


def test_labels_stay_text_everywhere(tmp_path, capsys):
    labels = ["=1+1", "[bold]x[/red]", "<script>x</script>", r"$\bad{ 5%_&", "a|b *c*\x1b[0m"]
    for index, label in enumerate(labels):
        save_run(tmp_path / str(index), {"env.name": label}, metrics={"<i>m": 1.0}, curve=[{"step": 0, "<i>m": 1}])
    save_run(tmp_path / "x", seed=1, status="failed", error="<img src=x>")

    Report(tmp_path).write()

    printed, page = capsys.readouterr().out, Page(tmp_path / "report.html")
    for label in labels[:4]:
        assert label in printed
        assert page.texts.count(label) == 2  # in the table and on an axis
    assert "\x1b" not in printed
    assert not {"script", "img"} & set(page.tags)
    assert ("'=1+1",) in pick(read(tmp_path / "summary.csv"), "env.name")
    assert r"\$\textbackslash{}bad\{ 5\%\_\&" in (tmp_path / "summary.tex").read_text()
    markdown = (tmp_path / "summary.md").read_text()
    assert r"a\|b \*c\*" in markdown
    assert "<script>" not in markdown


def test_greek_labels_reach_latex_as_symbols_that_pdflatex_knows(tmp_path):
    for index, label in enumerate(["ε≤0.1", "Δ"]):
        save_run(tmp_path / str(index), {"env.name": label})

    Report(tmp_path).write(page=False)

    assert r"$\varepsilon$$\leq$0.1" in (tmp_path / "summary.tex").read_text()


def test_the_page_is_self_contained_and_small_for_many_configurations(tmp_path, monkeypatch):
    monkeypatch.setattr(report_figures, "MOST_PANELS", 2)
    for index in range(120):
        metrics = {f"m{number}": index * number + 0.5 for number in range(30)}
        curve = [{"step": step, "m0": 1 / (1 + step + index)} for step in range(50)]
        save_run(tmp_path / str(index), {"solver.c": index}, metrics=metrics, curve=curve)

    Report(tmp_path).write()

    page = Page(tmp_path / "report.html")
    assert page.tags.count("svg") == 3
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "xlink:href", "src"))
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    assert (tmp_path / "report.html").stat().st_size < 200_000
    assert "Shows 8 of 120 configurations." in page.texts
    assert len(read(tmp_path / "summary.csv")) == 120 * 30


def test_a_run_that_stopped_early_keeps_its_last_value_in_the_curve():
    logs = [[{"step": step, "x": x} for step, x in enumerate(values)] for values in ([4, 0], [4, 4, 4, 2])]

    curve = report_figures.mean_curve("", logs, "x", kappa=0.05)

    assert curve.y.tolist() == [4, 2, 2, 1]
    assert curve.band[3] == pytest.approx(stats.ttest_1samp([0, 2], 0).confidence_interval())


def test_without_the_page_no_heavy_library_is_imported(tmp_path):
    save_scores(tmp_path, {"a": [1, 2], "b": [3, 4]})
    script = (
        f"import sys; from rlbench.tasks.report import Report; Report({str(tmp_path)!r}).write(page=False);"
        "sys.exit(' '.join({'matplotlib', 'pandas', 'scipy', 'jinja2'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("task.path=empty", "holds no run"),
        ("task.path=runs/0000/run.json", "is not a folder"),
        ("task.path=runs task.kappa=0.95", "for 95% write 0.05"),
        ("task.path=runs task.metrics=[regert]", "did you mean regret"),
        ("task.path=runs task.better={regert:lower}", "did you mean regret"),
        ("task.path=runs task.compare=env.n", "does not vary"),
        ("task.path=runs task.against=ucb", "did you mean ucb1"),
    ],
)
def test_a_mistake_is_named(cli, workdir, arguments, message):
    for name in ("runs", "empty"):
        (workdir / name).mkdir()
    save_scores(workdir / "runs", {"imed": [1, 2], "ucb1": [3, 4]})

    outcome = cli(f"task=report {arguments}")

    assert outcome.code == 2
    assert message in outcome.err


def test_real_runs_are_reported_from_the_command_line(cli, workdir):
    for seed in range(2):
        for solver in ("fictitious_play", "online_mirror_descent"):
            line = f"env=beach_bar solver={solver} solver.max_iter=3 seed={seed} plot=false out=runs/{solver}{seed}"
            assert cli(line).code == 0

    outcome = cli("task=report task.path=runs task.metrics=exploitability out=paper")

    assert outcome.code == 0
    assert re.search(r"exploitability +online_mirror_descent +2 ", outcome.out)
    assert (workdir / "paper" / "report.html").read_text().count("<svg") >= 2
