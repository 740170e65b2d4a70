"""The standard bandits. `means` is a list, an array or the name of a preset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pydantic

from rlbench.bandit import arms
from rlbench.bandit.batches import BatchMAB, Schedule
from rlbench.bandit.environment import StochasticBanditEnv
from rlbench.core.errors import ConfigError
from rlbench.core.memory import require_memory
from rlbench.core.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Probability
from rlbench.core.validation import checked

PRESETS = {
    "simple": (0.2, 0.8, 0.7, 0.5),
    "hard": (0.7, 0.7, 0.701, 0.7),
    "simple4": (0.1, 0.4, 0.7, 0.9),
    "simple6": (0.2, 0.6, 0.8, 0.8, 0.95, 0.9),
    "ten_arms": (0.1, 0.05, 0.05, 0.05, 0.02, 0.02, 0.02, 0.01, 0.01, 0.01),  # Garivier and Cappé (2011)
}
_MOST_MEANS_IN_A_NAME = 6  # names label files, whose length is limited
_BYTES_PER_ARM = 1000.0


def _look_up(means: Any) -> Any:
    if isinstance(means, str) and means not in PRESETS:
        raise ValueError(f"give a list such as [0.2,0.8] or a preset ({', '.join(PRESETS)})")
    return PRESETS[means] if isinstance(means, str) else means


_OR_PRESET = pydantic.BeforeValidator(_look_up)
Means = Annotated[list[float], _OR_PRESET]
Probabilities = Annotated[list[Probability], _OR_PRESET]


def _bandit(laws: Sequence[arms.Law], name: str) -> StochasticBanditEnv:
    means = "-".join(f"{law.mean:.4g}" for law in laws)
    return StochasticBanditEnv(
        laws, f"{name}-means-{means}" if len(laws) <= _MOST_MEANS_IN_A_NAME else f"{name}-{len(laws)}-arms"
    )


def _per_arm(values: float | list[float], name: str, others: list[float], other_name: str) -> list[float]:
    if not isinstance(values, list):
        return [values] * len(others)
    if len(values) != len(others):
        raise ConfigError(
            f"{name} has {len(values)} entries and {other_name} has {len(others)}; give one for each arm, "
            "or one number for them all"
        )
    return values


@checked
def BernoulliBandit(means: Probabilities, name: str = "MAB-Bernoulli") -> StochasticBanditEnv:
    return _bandit([arms.Bernoulli(p) for p in means], name)


@checked
def BinomialBandit(
    means: Probabilities, repetitions: PositiveInt = 200, name: str = "MAB-Binomial"
) -> StochasticBanditEnv:
    """`means` holds the chance of each of the `repetitions` trials, so a true mean is their product."""
    return _bandit([arms.Binomial(repetitions, p) for p in means], f"{name}{repetitions}")


@checked
def GaussianBandit(
    means: Means, vars: list[PositiveFloat] | PositiveFloat, name: str = "MAB-Gaussian"
) -> StochasticBanditEnv:
    """`vars` are variances, not standard deviations."""
    return _bandit(list(map(arms.Gaussian, means, _per_arm(vars, "vars", means, "means"))), name)


@checked
def TruncatedGaussianBandit(
    means: Means, sigma: PositiveFloat = 0.5, low: float = -1.0, high: float = 1.0, name: str = "MAB-TruncGaussian"
) -> StochasticBanditEnv:
    """Normal laws conditioned on [low, high]. `means` holds their locations; the true means lie nearer the middle."""
    return _bandit([arms.TruncatedGaussian(loc, sigma, low, high) for loc in means], name)


@checked
def RandomBernoulliBandit(
    Delta: Probability,
    K: Annotated[int, pydantic.Field(ge=2)],
    name: str = "MAB-RandomBernoulli",
    seed: NonNegativeInt | None = None,
) -> StochasticBanditEnv:
    """K arms in random order: the best is uniform on (Delta, 1), the second Delta lower, the others uniform below."""
    require_memory(_BYTES_PER_ARM * K, f"a bandit of {K} arms", "lower K")
    rng = np.random.default_rng(seed)
    best = rng.uniform(Delta, 1)
    return BernoulliBandit(rng.permutation([best, best - Delta, *rng.uniform(0, best - Delta, K - 2)]).tolist(), name)


@checked
def ExponentialBandit(
    means: Annotated[list[PositiveFloat], _OR_PRESET], cap: PositiveFloat | None = None, name: str = "MAB-Exponential"
) -> StochasticBanditEnv:
    """With a cap, `means` are those before capping."""
    return _bandit([arms.Exponential(mean, cap) for mean in means], name)


@checked
def PoissonBandit(
    means: Annotated[list[NonNegativeFloat], _OR_PRESET], name: str = "MAB-Poisson"
) -> StochasticBanditEnv:
    return _bandit([arms.Poisson(mean) for mean in means], name)


@checked
def BetaBandit(
    a: list[PositiveFloat], b: list[PositiveFloat] | PositiveFloat, name: str = "MAB-Beta"
) -> StochasticBanditEnv:
    return _bandit(list(map(arms.Beta, a, _per_arm(b, "b", a, "a"))), name)


def EmpiricalBandit(
    samples: Sequence[Any] | Mapping[Any, Any] | str | Path, name: str = "MAB-Empirical"
) -> StochasticBanditEnv:
    """Arms that resample data: a list of rewards for each arm, or a table with the columns `arm` and `reward`."""
    if isinstance(samples, str | Path):
        from rlbench.bandit.logs import read_log

        samples = read_log(Path(samples))
    lists = samples.values() if isinstance(samples, Mapping) else samples
    env = _bandit([arms.Empirical(rewards) for rewards in lists], name)
    if isinstance(samples, Mapping):
        env.labels = list(map(str, samples))
    return env


def BatchBernoulliBandit(means: Any, batchschedule: Schedule = "constant", name: str = "BMAB-Bernoulli") -> BatchMAB:
    return BatchMAB(BernoulliBandit(means, name), batchschedule)


def BatchGaussianBandit(
    means: Any, vars: Any, batchschedule: Schedule = "constant", name: str = "BMAB-Gaussian"
) -> BatchMAB:
    return BatchMAB(GaussianBandit(means, vars, name), batchschedule)


def BatchTruncatedGaussianBandit(
    means: Any,
    sigma: float = 0.3,
    low: float = -1.0,
    high: float = 1.0,
    batchschedule: Schedule = "constant",
    name: str = "BMAB-TGaussian",
) -> BatchMAB:
    return BatchMAB(TruncatedGaussianBandit(means, sigma, low, high, name), batchschedule)
