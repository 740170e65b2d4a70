"""From logged pulls to an environment, and back from the saved simulator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from rlbench.bandit import arms
from rlbench.bandit.environment import StochasticBanditEnv
from rlbench.bandit.factories import EmpiricalBandit
from rlbench.bandit.summary import KAPPA, MOST_ARMS_LISTED, mean_metric, spread_columns
from rlbench.core.errors import ConfigError
from rlbench.core.results import Metric, Result
from rlbench.core.saved import Saved, read_saved, require_fit

SIGNATURE = {"family": "bandit"}  # a learner and its settings suit any number of arms


def from_table(
    path: Path, arm: str = "arm", reward: str = "reward", sheet: str | int | None = None
) -> StochasticBanditEnv:
    """Arms that resample the rewards of a log."""
    from rlbench.bandit.logs import read_log

    env = EmpiricalBandit(read_log(path, arm, reward, sheet))
    env.displayname = path.name
    return env


def from_run(
    run: Path, law: Literal["empirical", "gaussian", "poisson", "exponential"] = "empirical"
) -> StochasticBanditEnv:
    """The arms that `fit` saved: their rewards resampled, or the maximum-likelihood law of a family."""
    saved = read_saved(run, "simulator")
    require_fit(saved, SIGNATURE, f"the simulator of {run}")
    labels, ends = saved.settings["labels"], saved.arrays["ends"][:-1]
    observed = map(arms.Empirical, np.split(saved.arrays["values"], ends), np.split(saved.arrays["counts"], ends))
    env = StochasticBanditEnv([_in_family(*pair, law) for pair in zip(observed, labels, strict=True)], run.name)
    env.labels = labels
    return env


def _in_family(observed: arms.Empirical, label: str, law: str) -> arms.Law:
    values, shares = observed.atoms()
    if law == "empirical":
        return observed
    if law == "gaussian" and len(values) > 1:
        return arms.Gaussian(observed.mean, float(shares @ (values - observed.mean) ** 2))
    if law == "poisson" and values[0] >= 0 and not (values % 1).any():
        return arms.Poisson(observed.mean)
    if law == "exponential" and values[0] >= 0 and observed.mean > 0:
        return arms.Exponential(observed.mean)
    needs = {"gaussian": "rewards that vary", "poisson": "counts", "exponential": "positive rewards"}[law]
    raise ConfigError(f"env.law={law} needs {needs}, which arm {label} does not have; use env.law=empirical")


def metric_names(labels: Sequence[str]) -> list[str]:
    return ["arms", "pulls", *(f"mean/{label}" for label in labels if len(labels) <= MOST_ARMS_LISTED)]


def fit(observed: Sequence[arms.Empirical], labels: Sequence[str], independent: bool) -> Result:
    """Save each arm's distinct rewards with their counts, and report its mean.

    A learner that chose the pulls biases the means a little, so only `independent` draws earn a guarantee.
    """
    values, counts = [law.atoms()[0] for law in observed], [law.counts for law in observed]
    bounds = min(law.bounds[0] for law in observed), max(law.bounds[1] for law in observed)
    bounds = bounds if any(bounds) else (0.0, 1.0)  # coins that never paid
    means = [_mean_reward(law, bounds) for law in observed]
    means = means if independent else [replace(mean, guarantee="approximate") for mean in means]
    pulls = [int(each.sum()) for each in counts]
    rows = [Metric(len(labels)), Metric(sum(pulls)), *means]
    arrays = {"values": np.concatenate(values), "counts": np.concatenate(counts)}
    table = {"arm": labels, "pulls": pulls, **spread_columns("mean", means)}
    notes = []
    if (fewest := min(pulls)) < 30:
        notes.append(f"Arm {labels[pulls.index(fewest)]} has only {fewest} pull(s), so its simulated law is rough.")
    return Result(
        dict(zip(metric_names(labels), rows, strict=False)),
        simulator=Saved(arrays | {"ends": np.cumsum([len(each) for each in values])}, {"labels": list(labels)}),
        tables={"arms": table},
        notes=notes,
        details=table,
    )


def _mean_reward(law: arms.Empirical, bounds: tuple[float, float]) -> Metric:
    values, n = law.atoms()[0], int(law.counts.sum())
    if law.family == "bernoulli" and bounds == (0, 1):
        from rlbench.evaluation.classical import clopper_pearson

        ends = clopper_pearson(round(law.mean * n), n, KAPPA)
        return Metric(law.mean, float(ends[0]), float(ends[1]), n, "fixed_n")
    # An arm that always paid the same may yet pay what the others did.
    low, high = bounds if len(values) == 1 and n > 1 else (-math.inf, math.inf)
    return replace(mean_metric(np.repeat(values, law.counts), low, high), value=law.mean)
