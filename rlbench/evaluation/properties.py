"""Properties: a number for each episode, and the running estimate of its mean."""

import copy
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.errors import ConfigError
from rlbench.core.results import Metric
from rlbench.core.types import FloatArray, IntArray
from rlbench.evaluation.combined import Difference, Threshold
from rlbench.evaluation.method import Method
from rlbench.evaluation.samples import BadSample, admitted
from rlbench.evaluation.selection import Choice, Statistic, requested
from rlbench.evaluation.target import UNBOUNDED, Bounds, Ranges, Reading, Target

CheckFn = Callable[[Any, Sequence[Any]], Any]

CHUNK = 4096  # samples handled at once: enough to hide Python's overhead, few enough to stay in cache


class Property:
    """An estimate that takes samples one by one or from an evaluation. Each evaluation starts it afresh.

    Users' keywords become attributes, so everything that is not for users starts with an underscore or is a method.
    """

    _method: Method
    _singles: list[float]

    def __init__(
        self,
        name: str,
        target: Target,
        choice: Choice,
        attributes: Mapping[str, Any] | None = None,
        ranges: Ranges | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ConfigError(f"a property's name must be text, got {name!r}")
        self.name = name
        self.property_id = secrets.token_hex(3)
        self.stop_reason: str | None = None
        self._asked, self._choice = target, choice
        self._attributes = tuple(attributes or ())
        for key, value in (attributes or {}).items():
            if key in dir(self):
                raise ConfigError(f"property {name}: {key} is a member of every property; give yours another name")
            setattr(self, key, value)
        self.restart(self.get_target(ranges or Ranges()))

    epsilon = property(lambda self: self._target.epsilon)
    kappa = property(lambda self: self._target.kappa)
    bounds = property(lambda self: self._target.bounds)
    binomial = property(lambda self: self._target.binomial)
    relative_error = property(lambda self: self._target.relative_error)
    sound = property(lambda self: self._choice.sound)
    statistic = property(lambda self: self._choice.statistic)
    num_episodes = property(lambda self: self.st_method.n)
    mean = property(lambda self: self.get_reading().mean)
    variance = property(lambda self: self.get_reading().variance)
    std = property(lambda self: math.sqrt(self.variance))
    estimate = property(lambda self: self.get_reading().value, doc="The mean, or the quantile or CVaR asked for.")
    verdict = property(lambda self: self.st_method.verdict, doc="Of a `Threshold`: above, below or undecided.")
    decided_at = property(lambda self: self.st_method.decided_at)

    @property
    def guarantee(self) -> str:
        """What the interval promises, given how its samples came about."""
        return "approximate" if self._voided else self._method.guarantee

    @property
    def st_method(self) -> Method:
        """The method, with all samples so far."""
        if self._singles:
            singles, self._singles = np.array(self._singles), []
            self._extend(singles)
        return self._method

    def add_sample(self, sample: float) -> None:
        # Samples wait to be read together, since one costs the methods as much as a thousand.
        least, most = self._target.bounds
        plain = isinstance(sample, float | int) and math.isfinite(sample) and least <= sample <= most
        if plain and (not self._target.binomial or sample in (0, 1)) and len(self._singles) < CHUNK:
            self._singles.append(float(sample))
        else:
            self.add_samples([sample])

    def add_samples(self, samples: Any) -> None:
        """Add samples in order. Those before a bad one are kept."""
        first = self.num_episodes
        good, complaint = admitted(
            samples if isinstance(samples, np.ndarray) else list(samples), self.bounds, self.binomial
        )
        self._extend(good)
        if complaint:
            raise BadSample(f"property {self.name}: episode {first + len(good)} gave {complaint}")

    def converged(self) -> bool:
        return self.get_reading().converged

    def get_reading(self) -> Reading:
        return self.st_method.reading()

    def get_interval(self) -> tuple[bool, Bounds | None]:
        """Whether the interval has converged, and the interval; None before the first sample."""
        reading = self.get_reading()
        return reading.converged, (reading.low, reading.high) if reading.n else None

    def get_metric(self) -> Metric:
        reading = self.get_reading()
        return Metric(reading.value, reading.low, reading.high, reading.n, self.guarantee)

    def get_log_line(self) -> dict[str, Any]:
        reading = self.get_reading()
        line = {
            "name": self.name,
            "property_id": self.property_id,
            "total_episodes": reading.n,
            "mean": reading.mean,
            "variance": reading.variance,
            "std": math.sqrt(reading.variance),
            "confidence_interval": (reading.low, reading.high) if reading.n else None,
            "intv_converged": reading.converged,
            "method": self._method.name,
            "guarantee": self.guarantee,
            "stop_reason": self.stop_reason,
            "epsilon": self.epsilon,
            "kappa": self.kappa,
            "bounds": self.bounds,
        }
        if self.verdict is not None:
            line |= {"verdict": self.verdict, "decided_at": self.decided_at}
        elif self.statistic is not None:
            line["estimate"] = reading.value
        if self.guarantee == "asymptotic" and reading.n:
            line["unseen_probability"] = unseen_probability(reading.n, self.kappa)
        return line

    def get_settings(self) -> dict[str, Any]:
        names = ("epsilon", "kappa", "bounds", "relative_error", "binomial", "sound", "statistic", *self._attributes)
        identity = {"name": self.name, "property_id": self.property_id, "st_method": self._method.name}
        return identity | {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        n, _, _, value, low, high, *_ = self.get_reading()
        return f"<{self.name}: {value:.6g} in [{low:.6g}, {high:.6g}] after {n} episodes, {self.guarantee}>"

    # The rest is what an evaluation needs of a property.

    def get_target(self, ranges: Ranges) -> Target:
        """What was asked for, with the bounds that were left open filled in from the environment's."""
        pairs = zip(self._asked.bounds, self._derived_bounds(ranges), strict=True)
        least, most = (float(given if math.isfinite(given) else derived) for given, derived in pairs)
        return replace(self._asked, bounds=(least, most)) if least <= most else self._asked

    def get_detail(self) -> Detail:
        """What must be recorded of an episode to score it."""
        return Detail()

    def restart(self, target: Target) -> None:
        """Forget all samples and choose the method for this target."""
        self._target, self.stop_reason, self._voided = target, None, False
        self._singles = []
        self._method = self._new_method(None)

    def void_guarantee(self) -> None:
        """The run has broken an assumption of the method."""
        self._voided = True

    def renamed(self, name: str) -> Self:
        twin = copy.copy(self)
        twin.name, twin.property_id = name, secrets.token_hex(3)
        twin.restart(self._target)
        return twin

    def scores(self, episodes: Episodes) -> Any:
        """The sample of each episode. Properties that read trajectories have `check` instead."""
        raise NotImplementedError

    def looked_ahead(self, samples: FloatArray, at: IntArray | None = None) -> tuple[Method, Reading]:
        """The method after these samples and its readings, without changing the property; see `adopt`."""
        method = self._method if self._method.n else self._new_method(samples)
        return method.extended(samples, at)

    def adopt(self, method: Method) -> None:
        self._method = method

    def _extend(self, samples: FloatArray) -> None:
        for start in range(0, len(samples), CHUNK):
            self.adopt(self.looked_ahead(samples[start : start + CHUNK])[0])

    def _derived_bounds(self, ranges: Ranges) -> Bounds:
        return UNBOUNDED

    def _new_method(self, samples: FloatArray | None) -> Method:
        try:
            return self._method_for(samples)
        except ConfigError as error:
            raise ConfigError(f"property {self.name}: {error}") from None

    def _method_for(self, samples: FloatArray | None) -> Method:
        columns = None if samples is None or samples.ndim == 1 else samples.shape[1]
        return replace(self._choice, columns=columns)(self._target)


class CustomProperty(Property):
    """Scored by a user's function of the property and a trajectory."""

    def __init__(
        self, name: str, check_fn: CheckFn, target: Target, choice: Choice, attributes: Mapping[str, Any]
    ) -> None:
        if not callable(check_fn):
            raise ConfigError(f"property {name}: check_fn must be a function of (property, trajectory)")
        self.check_fn = check_fn
        super().__init__(name, target, choice, attributes)

    def check(self, trajectory: Sequence[Any]) -> Any:
        return self.check_fn(self, trajectory)

    def get_detail(self) -> Detail:
        return Detail(trajectories=True)


class DifferenceProperty(Property):
    """A property under one policy minus the same under another, on the same episode seeds."""

    def __init__(self, name: str, of: Property, each: Target, margin: float | None = None) -> None:
        self._each = each
        statistic = None if isinstance(of.statistic, Threshold) else of.statistic
        target = replace(each, bounds=(-each.span, each.span), binomial=False)
        if margin is not None:
            if statistic is not None:
                raise ConfigError(f"property {of.name}: a margin is for means; gate {name} instead")
            statistic, target = Threshold(margin), replace(target, epsilon=None, relative_error=False)
        super().__init__(name, target, replace(of._choice, statistic=statistic))

    def paired(self, own: FloatArray, baseline: FloatArray) -> FloatArray:
        """The samples of this property from those of the two policies."""
        return own - baseline if own.ndim == 1 and self._is_mean_difference() else np.stack([own, baseline], axis=1)

    def _is_mean_difference(self) -> bool:
        named = self._choice.named
        return isinstance(self.statistic, Threshold | None) and not (named and named.needs_binomial)

    def _method_for(self, samples: FloatArray | None) -> Method:
        if self._is_mean_difference() and (samples is None or samples.ndim == 1):
            return self._choice(self._target)
        columns = None if samples is None or samples.ndim == 2 else samples.shape[2]
        return Difference(self._target, self._each, replace(self._choice, columns=columns))


def create_custom_property(
    name: str,
    check_fn: CheckFn,
    st_method: str | Method | None = None,
    epsilon: float | Literal["auto"] | None = 0.1,
    kappa: float = 0.05,
    bounds: tuple[float | None, float | None] = UNBOUNDED,
    min_samples: int | None = None,
    *,
    relative_error: bool = False,
    binomial: bool = False,
    sound: bool | None = None,
    statistic: Statistic | None = None,
    **attrs: Any,
) -> CustomProperty:
    """Make a property from `check_fn(property, trajectory)`, which returns a number for an episode.

    Args:
        st_method: A method's name. By default it is the one with the strongest guarantee.
        epsilon: The half-width at which the interval has converged; "auto" scales it to the samples.
        kappa: The probability that the interval may miss.
        bounds: The least and greatest possible sample; None is infinite. Never take them from observed samples.
        min_samples: No convergence before this many.
        relative_error: Whether epsilon is a share of the mean.
        binomial: Whether every sample is 0 or 1.
        sound: True refuses a method without a finite-sample guarantee; False picks a normal approximation.
        statistic: A `Quantile`, `CVaR` or `Threshold` in place of the plain mean.
        attrs: Become attributes of the property, for `check_fn` to read.
    """
    target, choice = requested(
        st_method, epsilon, kappa, bounds, min_samples, relative_error, binomial, sound, statistic
    )
    return CustomProperty(name, check_fn, target, choice, attrs)


def unseen_probability(n: int, kappa: float) -> float:
    """The probability that an outcome may have and still, with probability kappa, be absent from n samples."""
    return -math.expm1(math.log(kappa) / n)
