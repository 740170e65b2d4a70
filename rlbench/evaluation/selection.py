"""Choose the method that gives the strongest guarantee for what is known of a property and of its run."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from rlbench.core.errors import ConfigError, suggest
from rlbench.core.types import OpenProbability, PositiveFloat, PositiveInt
from rlbench.core.validation import checked
from rlbench.evaluation.betting import Betting, Binomial
from rlbench.evaluation.classical import (
    AdjustedNormal,
    Asymptotic,
    ClopperPearson,
    EBStop,
    Hoeffding,
    Normal,
    StudentT,
    Wilson,
)
from rlbench.evaluation.combined import Hedged, Largest, Threshold, ThresholdTest
from rlbench.evaluation.method import Known, Method
from rlbench.evaluation.tails import DKW, AnytimeBand, CVaR, FixedBand, Quantile
from rlbench.evaluation.target import UNBOUNDED, Bound, Target, as_bounds

Statistic = Quantile | CVaR | Threshold

_BY_NAME: tuple[type[Method], ...] = (
    Betting,
    Binomial,
    Asymptotic,
    AdjustedNormal,
    ClopperPearson,
    Wilson,
    Normal,
    StudentT,
    Hoeffding,
    DKW,
    EBStop,
)
METHODS = {method.name: method for method in _BY_NAME}
SOUND_GUARANTEES = ("anytime", "fixed_n")
_GIVE_BOUNDS = "give bounds, the least and the greatest value that an episode can have"


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise ConfigError(f"there is no method {name!r}; {suggest(name, METHODS)}")
    return METHODS[name]


@dataclass(frozen=True)
class Choice:
    """What the user said about the method; calling it with a target makes the method."""

    named: type[Method] | None = None
    sound: bool | None = None
    statistic: Statistic | None = None
    columns: int | None = None  # numbers an episode, if the largest of their means is wanted

    def __call__(self, target: Target) -> Method:
        if self.columns is not None:
            if isinstance(self.statistic, Threshold):
                raise ConfigError("a threshold test needs one number an episode; gate this property instead")
            return Largest(target, replace(self, columns=None), self.columns)
        if isinstance(self.statistic, Threshold):
            return self._for_threshold(target, self.statistic)
        if self.statistic is not None:
            return self._for_tail(target, self.statistic)
        method = self.named or self._for_mean(target)
        self._require_fit(method, target)
        aim_may_be_missed = target.timed or (target.epsilon is None and not target.fixed and target.episode_limit)
        has_aim = target.epsilon is not None or target.episode_limit is not None
        if issubclass(method, Betting) and has_aim and aim_may_be_missed and not target.thresholds:
            return Hedged(target, method)
        return method(target)

    def _for_mean(self, target: Target) -> type[Method]:
        if target.span == 0:
            return Known
        if not math.isfinite(target.span):
            if self.sound:
                raise ConfigError(f"no interval is sound without finite bounds; {_GIVE_BOUNDS}")
            return Asymptotic if self.sound is None else StudentT
        if self.sound is False:
            return AdjustedNormal
        if target.binomial and target.epsilon is None and target.fixed:
            return ClopperPearson
        return Binomial if target.binomial and target.epsilon not in (None, "auto") else Betting

    def _require_fit(self, method: type[Method], target: Target) -> None:
        if method.needs_binomial and not target.binomial:
            raise ConfigError(f"the method {method.name} is for samples that are 0 or 1; set binomial, or use betting")
        if method.needs_bounds and not 0 < target.span < math.inf:
            raise ConfigError(f"the method {method.name} needs finite bounds that differ; {_GIVE_BOUNDS}")
        if self.sound and method.guarantee not in SOUND_GUARANTEES:
            raise ConfigError(f"the method {method.name} is not sound; leave out either the method or sound")

    def _for_threshold(self, target: Target, threshold: Threshold) -> Method:
        if self.named is not None:
            raise ConfigError(f"a threshold test has its own method; leave out {self.named.name}")
        self._require_fit(ThresholdTest, target)
        return ThresholdTest(target, threshold.value)

    def _for_tail(self, target: Target, statistic: Quantile | CVaR) -> Method:
        if isinstance(statistic, CVaR) and math.isinf(target.bounds[statistic.tail == "upper"]):
            raise ConfigError(f"a CVaR has no interval without a finite {statistic.tail} bound; {_GIVE_BOUNDS}")
        if self.named is not None and (self.named is not DKW or target.epsilon is not None):
            raise ConfigError("a quantile or CVaR takes no method but dkw, and that only without an epsilon")
        fixed = self.named is DKW or (target.fixed and target.epsilon is None)
        return (FixedBand if fixed else AnytimeBand)(target, statistic)


@checked
def requested(
    st_method: Any = None,
    epsilon: PositiveFloat | Literal["auto"] | None = 0.1,
    kappa: OpenProbability = 0.05,
    bounds: tuple[Bound, Bound] | None = None,
    min_samples: PositiveInt | None = None,
    relative_error: bool = False,
    binomial: bool = False,
    sound: bool | None = None,
    statistic: Any = None,
) -> tuple[Target, Choice]:
    """Check a property's statistical settings. A method object brings its own epsilon, kappa and bounds."""
    if not isinstance(statistic, Statistic | None):
        raise ConfigError(f"statistic must be a Quantile, a CVaR or a Threshold, got {statistic!r}")
    if type(st_method) in METHODS.values():
        return st_method.target, Choice(type(st_method), sound, statistic)
    if not isinstance(st_method, str | None):
        raise ConfigError(f"st_method must be the name of a method, such as 'hoeffding', got {st_method!r}")
    least, most = as_bounds(bounds)
    if not least < most:
        raise ConfigError(f"bounds must be (least, greatest) with least < greatest, got ({least}, {most})")
    if relative_error and epsilon in (None, "auto"):
        raise ConfigError("relative_error needs a number as epsilon; for 5% of the mean give epsilon 0.05")
    named = None if st_method is None else method_named(st_method)
    binomial = binomial or (named is not None and named.needs_binomial and (least, most) in ((0, 1), UNBOUNDED))
    if binomial and (least > 0 or most < 1):
        raise ConfigError(f"binomial samples are 0 or 1, so leave out the bounds ({least}, {most})")
    if isinstance(statistic, Threshold):
        epsilon, relative_error = None, False
    target = Target(epsilon, kappa, (0.0, 1.0) if binomial else (least, most), relative_error, binomial, min_samples)
    return target, Choice(named, sound, statistic)
