"""A report as one HTML page that needs no other file, no script and no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from rlbench.core.version import VERSION
from rlbench.tasks import report_figures, report_tables
from rlbench.tasks.report_runs import Job, Study, counted, grouped, setting_text
from rlbench.tasks.report_summary import Row
from rlbench.tasks.report_tables import SIGNATURE, level, plain

MOST_METRICS = 24
MOST_ROWS = 600
MOST_CAUSES = 40
MOST_FOLDERS_FOR_A_CAUSE = 25


def render(
    root: Path, study: Study, rows: Sequence[Row], notes: Sequence[str], compared: str | None, kappa: float
) -> str:
    shown = report_tables.abridged(rows, MOST_METRICS, MOST_ROWS, least_each=100)
    by_metric = grouped(shown, lambda row: row.metric)
    metrics = list(dict.fromkeys(row.metric for row in rows))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "plain": plain}
    return templates.get_template("report.html.jinja").render(
        signature=SIGNATURE,
        version=VERSION,
        name=root.resolve().name,
        study=study,
        level=level(kappa),
        notes=notes,
        tables=[_table(of_metric, study.keys, kappa) for of_metric in by_metric.values()],
        rows_left_out=len(rows) - len(shown),
        curves=report_figures.curve_panels(study, compared, metrics, kappa),
        parameters=report_figures.parameter_panels(study, rows),
        failures=_by_cause(study.unfinished, root),
        most_causes=MOST_CAUSES,
        most_folders=MOST_FOLDERS_FOR_A_CAUSE,
        shared=_shared_settings(study),
    )


def _table(rows: Sequence[Row], keys: Sequence[str], kappa: float) -> dict[str, object]:
    columns = [column for column in report_tables.columns(rows, keys, kappa) if column.name != "metric"]
    compared = [row for row in rows if row.improvement is not None]
    rivals = {row.against for row in compared}
    return {
        "metric": rows[0].metric or "No results",
        "better": compared[0].better if compared else None,
        "rival": rivals.pop() if len(rivals) == 1 else None,
        "columns": columns,
        "length": len(rows),
    }


def _by_cause(jobs: Sequence[Job], root: Path) -> list[tuple[tuple[str, str], list[tuple[str, str]]]]:
    """The jobs without results, as ((status, cause), [(folder, swept settings)]): many often fail for one reason."""
    causes: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for job in jobs:
        swept = " ".join(f"{key}={setting_text(value)}" for key, value in (job.swept or {}).items())
        cause = job.cause.removeprefix(f"{job.run.folder}/")
        causes.setdefault((job.status, cause), []).append((str(job.run.folder.relative_to(root)), swept))
    return sorted(causes.items(), key=lambda item: item[0][0] == "not started")


def _shared_settings(study: Study) -> dict[str, str]:
    first, *others = [each.settings for each in study.configurations if each.jobs] or [{}]
    return {
        key: setting_text(value)
        for key, value in first.items()
        if all(key in other and other[key] == value for other in others)
    }
