"""The numbers of a report: each metric of each configuration over its seeds, beside the one it is compared with."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.types import FloatArray
from rlbench.evaluation import across_seeds
from rlbench.evaluation.classical import wilson
from rlbench.tasks.report_runs import ORIGIN_KEYS, Configuration, Study, fingerprint, grouped, setting_text

_ACTORS = ("solver", "policy")
_BETTER_BY_WORD = {
    "lower": {"regret", "exploitability", "unfairness", "loss", "cost", "error", "mse", "iterations"}
    | {"l1", "tv", "kl", "js"},
    "higher": {"value", "reward", "return", "success", "accuracy", "converged", "goal", "optimal", "found"},
}
# Words that turn a name's meaning: final_reward_below counts failures, and value_spread is no value.
_UNCLEAR_WORDS = {"below", "not", "no", "neg", "negative", "std", "sd", "var", "variance", "spread", "gap", "bound"}


@dataclass
class Row:
    """A line of summary.csv. The interval is over seeds; with one seed it is that run's own."""

    configuration: Configuration
    scores: FloatArray
    metric: str
    seeds: int
    missing: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    guarantee: str | None = None
    iqm: float | None = None
    iqm_low: float | None = None
    iqm_high: float | None = None
    improvement: float | None = None
    against: str | None = None
    better: str | None = None


COLUMNS = tuple(field.name for field in dataclasses.fields(Row))[2:]


def summarise(study: Study, metrics: Sequence[str] | None, kappa: float) -> list[Row]:
    """One row for each metric of each configuration, by metric. A configuration with no result has one empty row."""
    by_metric: dict[str, list[Row]] = {name: [] for name in metrics or ()}
    known: dict[str, int] = {}  # metric -> its place in a run's results
    empty = []
    for configuration in study.configurations:
        scores: dict[str, list[float]] = {}
        for job in configuration.jobs:
            for name, metric in job.run.metrics.items():
                scores.setdefault(name, []).append(metric.value)
        known |= {name: place for place, name in enumerate(scores) if name not in known}
        tried = len(configuration.seeds_tried)
        for name, values in scores.items():
            if not metrics or name in metrics:
                row = Row(configuration, np.array(values), name, len(values), tried - len(values))
                by_metric.setdefault(name, []).append(row)
        if not configuration.jobs:
            empty.append(Row(configuration, np.zeros(0), "", 0, tried))
    for name in (name for name in metrics or () if known and name not in known):
        raise ConfigError(f"task.metrics: no run has the metric {name!r}; {suggest(name, known)}")
    rows = [row for name in dict.fromkeys(metrics or _by_weight(known)) for row in by_metric[name]]
    with np.errstate(all="ignore"):  # a run that diverged has an infinite score
        for alike in grouped(rows, lambda row: row.seeds).values():
            _estimate(alike, kappa)
    return rows + empty


def _by_weight(places: Mapping[str, int]) -> list[str]:
    """Each family's first metric first, and details such as regret_q10 or pulls/3 last: displays show the first few."""

    def is_detail(name: str) -> bool:
        whole, _, part = name.rpartition("_")
        return "/" in name or (whole in places and not direction(part, {}))  # log_z_error is a score of its own

    return sorted(places, key=lambda name: (is_detail(name), places[name]))


def _estimate(rows: Sequence[Row], kappa: float) -> None:
    """Fill in rows that have the same number of seeds."""
    samples = np.stack([row.scores for row in rows])
    constant = (samples == samples[:, :1]).all(axis=1)  # summing equal numbers would change their last digit
    means = np.where(constant, samples[:, 0], samples.mean(axis=1))
    iqms = np.where(constant, samples[:, 0], across_seeds.iqm(samples[..., None]))
    for row, mean, iqm in zip(rows, means.tolist(), iqms.tolist(), strict=True):
        row.mean, row.iqm = mean, iqm
        if row.seeds == 1:
            own = next(job.run.metrics[row.metric] for job in row.configuration.jobs if row.metric in job.run.metrics)
            row.low, row.high, row.guarantee = own.low, own.high, own.guarantee
    finite = np.flatnonzero(np.isfinite(samples).all(axis=1))
    if samples.shape[1] == 1 or not len(finite):
        return
    of_mean = across_seeds.mean_intervals(samples[finite], kappa).tolist()
    of_iqm = across_seeds.iqm_intervals(samples[finite], kappa).tolist()
    for row, mean_ends, iqm_ends in zip((rows[index] for index in finite.tolist()), of_mean, of_iqm, strict=True):
        if row.metric == "converged":  # a share of the seeds
            mean_ends = list(map(float, wilson(row.scores.sum(), row.seeds, kappa)))
        (row.low, row.high), (row.iqm_low, row.iqm_high), row.guarantee = mean_ends, iqm_ends, "approximate"


def direction(metric: str, given: Mapping[str, str]) -> str | None:
    """Whether "higher" or "lower" is better: as given, else by the words of the name. None if that is not clear."""
    name = metric.partition("/")[0]
    if metric in given or name in given:
        return given.get(metric) or given[name]
    words = set(re.split(r"[\W_]+", name.lower()))
    if words & _UNCLEAR_WORDS:
        return None
    return next((better for better, signs in _BETTER_BY_WORD.items() if words & signs), None)


def compared_key(study: Study, given: str | None) -> str | None:
    """The setting whose values are compared: by default the solver or policy, else the first of their settings."""
    if given is not None:
        if given not in study.keys:
            raise ConfigError(f"task.compare={given} does not vary among these runs; {suggest(given, study.keys)}")
        return given
    of_actors = [key for key in study.keys if key.partition(".")[0] in _ACTORS]
    # A solver on each of two families is no comparison.
    candidates = sorted(of_actors, key=lambda key: ("." in key, key != "policy"))
    return next((key for key in candidates if _rivals(study.configurations, key, None)), None)


def compare(rows: Sequence[Row], study: Study, key: str, against: Any, better: Mapping[str, str]) -> None:
    """Fill in each row's probability of beating the configuration that has `key=against` and is otherwise the same."""
    wanted = None if against is None else setting_text(against)
    values = dict.fromkeys(each.shown[key] for each in study.configurations if each.shown[key])
    if wanted is not None and wanted not in values:
        equal = [each.shown[key] for each in study.configurations if each.settings.get(key) == against]
        if not equal:
            raise ConfigError(f"task.against={wanted} is not a value of {key}; {suggest(wanted, values)}")
        wanted = equal[0]
    rivals = _rivals(study.configurations, key, wanted)
    scores = {(row.configuration, row.metric): row.scores for row in rows}
    directions = {metric: direction(metric, better) for metric in {row.metric for row in rows}}
    for row in rows:
        rival = rivals.get(row.configuration)
        if rival is None or (theirs := scores.get((rival, row.metric))) is None:
            continue
        ours = row.configuration.shown
        row.against = rival.label(name for name in study.keys if rival.shown[name] != ours[name]) or f"no {key}"
        row.better = directions[row.metric]
        # One run against one can only give 0, 1/2 or 1, which would read as certainty.
        if row.better and min(row.seeds, len(theirs)) > 1:
            sign = 1 if row.better == "higher" else -1
            row.improvement = across_seeds.probability_of_improvement(sign * row.scores, sign * theirs)


def _rivals(
    configurations: Sequence[Configuration], key: str, wanted: str | None
) -> dict[Configuration, Configuration]:
    """For each configuration, the one like it whose `key` is `wanted`, or else has the first value among such."""
    # Another solver brings other settings, and policy=uniform has no solver at all.
    brought = ("policy", "solver") if key == "policy" else (key,)
    contests: dict[str, list[tuple[str, Configuration]]] = {}
    for each in (each for each in configurations if each.jobs):
        own = {k: v for k, v in each.settings.items() if k == key or k.partition(".")[0] in brought}
        rest = {k: v for k, v in each.settings.items() if k not in own}
        own_shown = {k: text for k, text in each.shown.items() if k in own and k != key}
        contests.setdefault(fingerprint(rest), []).append((fingerprint(own_shown), each))
    rivals = {}
    for entrants in contests.values():
        value = entrants[0][1].shown[key] if wanted is None else wanted
        references = {variant: each for variant, each in entrants if each.shown[key] == value}
        for variant, each in entrants:
            if references and each.shown[key] != value:
                rivals[each] = references.get(variant) or next(iter(references.values()))
    return rivals


def parameters(study: Study) -> list[str]:
    """The keys that a user chose to vary."""
    chosen = [key for key in study.keys if key not in ORIGIN_KEYS]
    return [key for key in chosen if len({each.shown[key] for each in study.configurations}) > 1]
