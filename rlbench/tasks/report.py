"""Turn a folder of runs, finished or not, into joined results, a table over seeds and one page."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.files import to_json, whole_file, write_csv
from rlbench.core.types import OpenProbability
from rlbench.core.validation import checked
from rlbench.evaluation.across_seeds import ENOUGH_RUNS
from rlbench.runs import terminal
from rlbench.runs.folder import make_folder
from rlbench.runs.stored import MANIFEST, RESULT_COLUMNS, joined_results
from rlbench.tasks import report_summary, report_tables
from rlbench.tasks.report_runs import ORIGIN_KEYS, Study, counted, gather
from rlbench.tasks.report_summary import COLUMNS, Row
from rlbench.tasks.report_tables import SIGNATURE, level, plain

RESULTS, SUMMARY, MARKDOWN, LATEX, PAGE = "results.csv", "summary.csv", "summary.md", "summary.tex", "report.html"
SCREENFUL = 32  # rows
MOST_NAMES_PRINTED = 8


class Report:
    """The settings are described in configs/task/report.yaml."""

    @checked
    def __init__(
        self,
        path: Path,
        kappa: OpenProbability = 0.05,
        metrics: list[str] | str | None = None,
        compare: str | None = None,
        against: Any = None,
        better: dict[str, Literal["higher", "lower"]] | None = None,
        earlier: bool = False,
    ) -> None:
        if not path.is_dir():
            raise ConfigError(f"task.path={path} is not a folder; give the folder of a sweep, or one with runs in it")
        if kappa > 0.5:
            raise ConfigError(f"task.kappa={kappa} asks for {level(kappa)} confidence; for 95% write 0.05")
        self.path, self.kappa, self.metrics = path, kappa, [metrics] if isinstance(metrics, str) else metrics
        self.compare, self.against, self.better, self.earlier = compare, against, better or {}, earlier

    def write(self, out: Path | None = None, page: bool = True) -> None:
        """Print the table over seeds, and write the report's files into `out`, or else into the folder of runs."""
        folder = self.path if out is None else Path(out)
        study = gather(self.path, self.earlier)
        rows = report_summary.summarise(study, self.metrics, self.kappa)
        compared = self._compare(study, rows)
        notes = [*_reading_notes(rows, self.kappa), *study.notes]
        self._print(study, rows)
        names = _claim(folder, self.path, page)
        write_csv(folder / SUMMARY, _summary_columns(study, rows))
        if RESULTS in names:
            write_csv(folder / RESULTS, self._joined(study))
        table = report_tables.columns(rows, study.keys, self.kappa) or [report_tables.Column("metric", [])]
        _write_text(folder / MARKDOWN, report_tables.as_markdown(table, notes))
        _write_text(folder / LATEX, report_tables.as_latex(table, notes))
        if page:
            from rlbench.tasks.report_page import render

            _write_text(folder / PAGE, render(self.path, study, rows, notes, compared, self.kappa))
        elif _is_ours(folder / PAGE):
            (folder / PAGE).unlink(missing_ok=True)  # it would contradict the new tables
        print(f"Saved in {_short(folder)}: {', '.join(names)}", flush=True)

    def _compare(self, study: Study, rows: Sequence[Row]) -> str | None:
        known = {name for job in study.finished for metric in job.run.metrics for name in (metric, *metric.split("/"))}
        for name in (name for name in self.better if known and name not in known):
            raise ConfigError(f"task.better: no run has the metric {name!r}; {suggest(name, sorted(known))}")
        key = report_summary.compared_key(study, self.compare)
        if key is not None:
            report_summary.compare(rows, study, key, self.against, self.better)
        elif self.against is not None:
            raise ConfigError(f"task.against needs task.compare, a setting that varies; {suggest('', study.keys)}")
        return key

    def _joined(self, study: Study) -> dict[str, list[Any]]:
        """A sweep keeps its swept keys as columns; any other folder has a column for each setting that varies."""
        settings = {id(job): each.settings for each in study.configurations for job in each.jobs}
        swept = [key for job in study.finished for key in job.swept or ()]
        is_one_sweep = all(job.swept is not None and job.run.folder.parent == self.path for job in study.finished)
        origins = [key for key in study.keys if key in ORIGIN_KEYS]
        keys = dict.fromkeys([*swept, *origins] if is_one_sweep else [*study.keys, "seed"])
        cells = [settings[id(job)] | {"seed": job.seed} | (job.swept or {}) for job in study.finished]
        return joined_results([job.run for job in study.finished], [{k: row.get(k) for k in keys} for row in cells])

    def _print(self, study: Study, rows: Sequence[Row]) -> None:
        # A screenful of metrics, with the first two of every configuration: one alone hides a trade-off.
        leading = {name for each in study.configurations for job in each.jobs[:1] for name in list(job.run.metrics)[:2]}
        n_metrics = max(SCREENFUL // max(len(study.configurations), 1), len(leading), 1)
        shown = rows if len(rows) <= SCREENFUL else report_tables.abridged(rows, n_metrics, 2 * SCREENFUL, SCREENFUL)
        if shown:
            table = report_tables.columns(shown, study.keys, self.kappa, brief=True)
            terminal.console().print(report_tables.for_terminal(table))
        lines = [f"... and {counted(len(rows) - len(shown), 'more row')} in {SUMMARY}."] * (len(rows) > len(shown))
        lines += [*_reading_notes(shown, self.kappa), *study.notes]
        if study.unfinished:
            counts = Counter(job.status for job in study.unfinished)
            lines.append(f"Without results: {', '.join(f'{n:,} {status}' for status, n in counts.items())}.")
            begun = [job for job in study.unfinished if job.status != "not started"]
            for job in begun[:MOST_NAMES_PRINTED]:
                lines.append(
                    f"  {_short(job.run.folder)}: {job.status}" + f", {plain(job.cause, 200)}" * bool(job.cause)
                )
            lines += [f"  ... and {len(begun) - MOST_NAMES_PRINTED:,} more"] * (len(begun) > MOST_NAMES_PRINTED)
        for line in lines:
            print(plain(line))


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _reading_notes(rows: Sequence[Row], kappa: float) -> list[str]:
    """What a reader must know of the table's numbers."""
    notes = []
    if pooled := [row.seeds for row in rows if row.seeds > 1]:
        caution = f" With fewer than {ENOUGH_RUNS} seeds they cover less often than that." * (min(pooled) < ENOUGH_RUNS)
        notes.append(f"The {level(kappa)} intervals over seeds are approximate.{caution}")
    if any(row.seeds == 1 and row.low is not None for row in rows):
        notes.append("With one seed, the interval is that run's own and says nothing of other seeds.")
    if compared := [row for row in rows if row.improvement is not None]:
        rivals = {row.against for row in compared}
        rival = rivals.pop() if len(rivals) == 1 else "the configuration under 'against'"
        by_direction = {better: [row for row in compared if row.better == better] for better in ("lower", "higher")}
        senses = "; ".join(f"{better} is better for {_metrics(some)}" for better, some in by_direction.items() if some)
        notes.append(f"P(better) is the probability that a run beats a run of {rival} (a tie counts half): {senses}.")
    if unclear := [row for row in rows if row.against and not row.better and row.seeds > 1 and row.low != row.high]:
        example = f"task.better={{{unclear[0].metric.partition('/')[0]}:higher}}"
        notes.append(f"No P(better) for {_metrics(unclear)}: say which way is better, as in {example}.")
    if broken := [row for row in rows if row.seeds > 1 and row.low is None]:
        notes.append(f"Some runs gave NaN or an infinity for {_metrics(broken)}; they are not dropped.")
    return notes


def _metrics(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(row.metric for row in rows))
    return ", ".join(names[:MOST_NAMES_PRINTED]) + ", ..." * (len(names) > MOST_NAMES_PRINTED)


def _summary_columns(study: Study, rows: Sequence[Row]) -> Mapping[str, list[Any]]:
    def cell(value: Any) -> Any:
        return to_json(value) if isinstance(value, list | dict) else value

    keys = {key: [cell(row.configuration.settings.get(key)) for row in rows] for key in study.keys}
    return keys | {name: [getattr(row, name) for row in rows] for name in COLUMNS}


def _write_text(path: Path, text: str) -> None:
    with whole_file(path) as file:
        file.write(text)


def _claim(folder: Path, source: Path, page: bool) -> list[str]:
    """Make the folder and name the files to write, unless one of them is there and no report wrote it."""
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"out={folder} is a file; name a folder")
    names = [SUMMARY, RESULTS, MARKDOWN, LATEX, *[PAGE] * page]
    is_source = folder.exists() and folder.samefile(source)
    if not is_source and any((folder / name).exists() for name in ("run.json", MANIFEST)):
        raise ConfigError(f"out={folder} belongs to another run or sweep; name another folder")
    if (folder / "run.json").exists():
        names.remove(RESULTS)  # the run's own
    for name in (name for name in names if (folder / name).exists() and not _is_ours(folder / name)):
        raise ConfigError(f"{folder / name} was not written by a report; move it, or write elsewhere with out=FOLDER")
    make_folder(folder)
    if not os.access(folder, os.W_OK):
        raise ConfigError(f"{folder} is read-only; write elsewhere with out=FOLDER")
    return names


def _is_ours(path: Path) -> bool:
    """Tell a report's file by how it starts. That needs no list of files, which a killed sweep could leave untrue."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(2**16)
    header = start.partition(b"\n")[0]
    if path.name == SUMMARY:
        return header.endswith(",".join(COLUMNS).encode())
    if path.name == RESULTS:  # a copy of a run's own has this header too, but no summary beside it
        beside_ours = _is_ours(path.with_name(SUMMARY)) or path.with_name(MANIFEST).is_file()
        return beside_ours and header.endswith(",".join(RESULT_COLUMNS).encode())
    return SIGNATURE.encode() in start[:300]
