"""The loop that feeds episodes to properties and decides when to stop."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.errors import ConfigError, suggest
from rlbench.core.types import FloatArray, OpenProbability, PositiveFloat, PositiveInt
from rlbench.core.validation import checked
from rlbench.evaluation.combined import Threshold
from rlbench.evaluation.properties import CHUNK, DifferenceProperty, Property, unseen_probability
from rlbench.evaluation.scoring import SampleStream
from rlbench.evaluation.target import Ranges, Target

_WATCH_GROWTH = 1.15
_FIRST_WATCH = 10
# Without bounds, only many episodes reveal a rare loss. After 100, a loss in 1% of them slipped past 40% of gates.
_FIRST_UNBOUNDED_CLEARANCE = 3000
_DOUBT_AFTER = 10_000  # episodes after which a mean that may be 0 is worth a warning


class Clearance(NamedTuple):
    """Thresholds that the interval of the row `name` is to clear. Sampling then ignores every epsilon."""

    name: str
    below: float | None = None
    above: float | None = None


class Evaluation:
    """One run over one or two policies' episodes.

    Convergence is checked after `first_check` episodes, then every `check_every`, and at the limit. Episodes past the
    check that ends the run are dropped, so the results do not depend on how episodes are batched.

    Args:
        time_limit: In minutes.
        joint_kappa: The probability that any row misses, shared equally among the rows.
        ranges: The environment's `Ranges`, which bound the predefined properties.
        paired: Whether a baseline's episodes come too, which adds the rows <name>/baseline and <name>/difference.
        margins: By property name, a threshold to test its difference against.
        clear: A `Clearance`, if the run is a gate.
        prefix: What precedes the name of a setting where the user gives it, for messages.
    """

    @checked
    def __init__(
        self,
        properties: Iterable[Any],
        *,
        episode_limit: PositiveInt | None = None,
        time_limit: PositiveFloat | None = None,
        stop_on_convergence: bool = True,
        first_check: PositiveInt = 100,
        check_every: PositiveInt = 50,
        joint_kappa: OpenProbability | None = None,
        ranges: Any = None,
        paired: bool = False,
        margins: Mapping[str, float] | None = None,
        clear: Any = None,
        prefix: str = "",
    ) -> None:
        self.properties: list[Property] = list(dict.fromkeys(properties))
        if not self.properties:
            raise ConfigError("there is no property to evaluate; register at least one")
        self.episode_limit, self.time_limit = episode_limit, time_limit
        self.total_episodes = 0
        self.stop_reason: str | None = None
        self._first_check, self._check_every, self._prefix = first_check, check_every, prefix
        self._started: float | None = None
        self._ended: float | None = None
        self._baselines = [prop.renamed(f"{prop.name}/baseline") for prop in self.properties] if paired else []
        self._differences: list[DifferenceProperty] = []

        ranges = ranges or Ranges()
        targets: dict[Property, Target] = {}
        for index, prop in enumerate(self.properties):
            targets[prop] = target = prop.get_target(ranges)
            if paired:
                difference = DifferenceProperty(f"{prop.name}/difference", prop, target, (margins or {}).get(prop.name))
                self._differences.append(difference)
                targets |= {self._baselines[index]: target, difference: difference.get_target(ranges)}
        self.rows = list(targets)
        self._plan(targets, stop_on_convergence, joint_kappa, clear)

    def _plan(
        self, targets: dict[Property, Target], stop: bool, joint_kappa: float | None, clear: Clearance | None
    ) -> None:
        """Decide which rows the run waits for, and start each row with what is then known of how the run can end."""
        tests = [row for row in self.rows if isinstance(row.statistic, Threshold)]
        if clear is None:
            self._aiming = [row for row in self.rows if targets[row].epsilon is not None or row in tests]
        else:
            by_name = {row.name: row for row in self.rows}
            if clear.name not in by_name:
                raise ConfigError(f"there is no property {clear.name!r} to gate; {suggest(clear.name, by_name)}")
            self._aiming = [gated := by_name[clear.name]]
            targets = {row: replace(target, epsilon=None, relative_error=False) for row, target in targets.items()}
            targets[gated] = replace(targets[gated], below=clear.below, above=clear.above)
        self._gated = clear is not None
        self._awaited = self._aiming if stop else []

        if self.episode_limit is None and self.time_limit is None:
            if not self._awaited:
                raise ConfigError("nothing would end this evaluation; give episode_limit, time_limit or an epsilon")
            if tests or clear:
                raise ConfigError("a mean that equals its threshold is never decided; give episode_limit or time_limit")
        timed = self.time_limit is not None
        for row, target in targets.items():
            # A test makes two claims: its verdict and its interval.
            kappa = target.kappa if joint_kappa is None else joint_kappa / (len(self.rows) + len(tests))
            fixed = not timed and not self._awaited
            row.restart(replace(target, kappa=kappa, episode_limit=self.episode_limit, timed=timed, fixed=fixed))
        if clear is None or gated.guarantee == "anytime":
            return
        if gated.guarantee == "asymptotic":
            self._first_check = max(self._first_check, targets[gated].min_samples or _FIRST_UNBOUNDED_CLEARANCE)
        else:
            self._awaited = []  # stopping as soon as such an interval looks good would void it

    @property
    def detail(self) -> Detail:
        """What the episodes must record."""
        details = [prop.get_detail() for prop in self.properties]
        return Detail(
            gammas=tuple(dict.fromkeys(gamma for detail in details for gamma in detail.gammas)),
            measures=frozenset().union(*(detail.measures for detail in details)),
            trajectories=any(detail.trajectories for detail in details),
        )

    @property
    def time_passed(self) -> float:
        """Seconds spent in `feed`."""
        return 0.0 if self._started is None else (self._ended or time.monotonic()) - self._started

    @property
    def converged(self) -> bool:
        """Whether the run got what it was asked for: every row's aim or, without any aim, all of its episodes."""
        if self._aiming:
            return all(row.converged() for row in self._aiming)
        return self.stop_reason in ("episode_limit", "time_limit") and self.total_episodes > 0

    def feed(
        self,
        batches: Iterable[Episodes],
        baseline_batches: Iterable[Episodes] | None = None,
        *,
        watch: Callable[[], object] | None = None,
        watch_every: int | None = None,
        on_samples: Callable[[Property, FloatArray], object] | None = None,
        on_batch: Callable[[int], object] | None = None,
        seed_of: Callable[[int], object] | None = None,
    ) -> str:
        """Take episodes until the run ends, and return why: converged, time_limit, episode_limit or exhausted.

        Args:
            batches: Of any size, in the order of the ids. An empty one lets the time limit end a long episode.
            watch: Called with every row at the same count: each multiple of `watch_every`, or counts 15% apart.
            on_samples: Called with a row and its samples, for those that count.
            on_batch: Called with the number of episodes so far, after each batch.
            seed_of: The seed of an episode id, for the message about a bad sample.
        """
        if (baseline_batches is None) == bool(self._baselines):
            raise ConfigError("a baseline's episodes must come with paired=True, and only with it")
        streams = [SampleStream(batches, self.properties, seed_of)]
        if baseline_batches is not None:
            streams.append(SampleStream(baseline_batches, self._baselines, seed_of))
        self._started = time.monotonic()
        with contextlib.ExitStack() as cleanup:
            for stream in streams:
                cleanup.callback(stream.close)
            try:
                reason = self._run(streams, watch, watch_every, on_samples, on_batch)
            except BaseException as error:
                self._end("failed" if isinstance(error, Exception) else "interrupted")
                raise
            self._end(reason)
        return reason

    def _run(
        self,
        streams: Sequence[SampleStream],
        watch: Callable[[], object] | None,
        watch_every: int | None,
        on_samples: Callable[[Property, FloatArray], object] | None,
        on_batch: Callable[[int], object] | None,
    ) -> str:
        limit = self.episode_limit or math.inf
        next_watch = math.inf if watch is None else watch_every or _FIRST_WATCH
        while True:
            for stream in streams:
                stream.refill(int(min(self._safe_to_check(), limit - self.total_episodes)))
            ready = min(stream.available for stream in streams)
            while count := int(min(ready, CHUNK, min(next_watch, limit) - self.total_episodes)):
                converged = self._absorb(self._samples_by_row([stream.take(count) for stream in streams]), on_samples)
                ready -= count
                if watch is not None and self.total_episodes == next_watch:
                    watch()
                    next_watch = next_watch + watch_every if watch_every else math.ceil(next_watch * _WATCH_GROWTH)
                if converged:
                    return "converged"
            if on_batch is not None:
                on_batch(self.total_episodes)
            if self.time_limit is not None and self.time_passed >= 60 * self.time_limit:
                return "time_limit"
            if self.total_episodes == limit:
                return "episode_limit"
            if any(stream.exhausted for stream in streams):
                return "exhausted"

    def _until_check(self) -> int:
        """The number of episodes up to and including the next check."""
        ahead = self._first_check - self.total_episodes
        return ahead if ahead > 0 else (ahead - 1) % self._check_every + 1

    def _safe_to_check(self) -> int:
        """How many trajectories users' functions may see before the run could end; a long run risks 0.5% more."""
        if not self._awaited:
            return CHUNK
        return self._until_check() + self.total_episodes // (200 * self._check_every) * self._check_every

    def _samples_by_row(self, taken: Sequence[Sequence[FloatArray]]) -> dict[Property, FloatArray]:
        samples = dict(zip(self.properties, taken[0], strict=True))
        if self._baselines:
            samples.update(zip(self._baselines, taken[1], strict=True))
            samples.update((row, row.paired(*pair)) for row, *pair in zip(self._differences, *taken, strict=True))
        return samples

    def _absorb(
        self, samples: Mapping[Property, FloatArray], on_samples: Callable[[Property, FloatArray], object] | None
    ) -> bool:
        """Give the rows their samples up to the first check at which all awaited rows have converged, if any."""
        start, count = self.total_episodes, len(samples[self.rows[0]])
        first = self._until_check() - 1
        at = np.append(np.arange(first, count - 1, self._check_every), count - 1)
        stops = np.full(len(at), bool(self._awaited))
        stops[-1] &= count - 1 in range(first, count, self._check_every) or start + count == self.episode_limit
        methods = {}
        for row in self._awaited:
            methods[row], readings = row.looked_ahead(samples[row], at)
            stops &= readings.converged
        used = int(at[stops.argmax()]) + 1 if stops.any() else count

        for row in self.rows:
            if used < count or row not in methods:
                methods[row] = row.looked_ahead(samples[row][:used])[0]
        for row, method in methods.items():
            row.adopt(method)
        self.total_episodes += used
        if on_samples is not None:
            for row in self.rows:
                on_samples(row, samples[row][:used])
        if start < _DOUBT_AFTER <= start + used and self.episode_limit is None and self.time_limit is None:
            for doubt in self._doubts():
                logging.getLogger("rlbench").warning(doubt)
        return bool(stops.any())

    def _end(self, reason: str) -> None:
        self.stop_reason, self._ended = reason, time.monotonic()
        by_count = reason == "converged" and all(row.guarantee == "fixed_n" for row in self._awaited)
        for row in self.rows:
            row.stop_reason = reason
            if row.guarantee == "fixed_n" and not by_count and self.total_episodes != self.episode_limit:
                row.void_guarantee()  # the samples or the clock chose the count

    @property
    def warnings(self) -> list[str]:
        """What the user should know before any episode is played."""
        return [
            f"{prop.name} has no finite bounds, so its interval is asymptotic and can miss a rare large value; "
            f"for a guarantee give {self._prefix and f'{self._prefix}properties.{prop.name}.'}bounds, "
            "or binomial if it is 0 or 1."
            for prop in self.properties
            if prop.guarantee == "asymptotic" and not math.isfinite(prop.bounds[1] - prop.bounds[0])
        ]

    def notes(self) -> list[str]:
        """What the user should know of the results."""
        notes, n = [], self.total_episodes
        short = [row.name for row in self._aiming if not row.converged()]
        ended = f"{self._prefix}{self.stop_reason} ended the run"
        if n == 0 and self.stop_reason == "time_limit":
            notes.append(f"{ended} before its first episode had finished, so nothing is estimated.")
        elif short and self.stop_reason in ("episode_limit", "time_limit"):
            aim = "cleared its threshold" if self._gated else "converged"
            notes.append(f"{ended} after {n:,} episodes, before {', '.join(short)} {aim}.")
            notes += self._doubts()
        if self._gated and (gated := self._aiming[0]).guarantee in ("asymptotic", "approximate"):
            notes.append(
                f"The interval of {gated.name} is {gated.guarantee}, so this gate has no guaranteed error rate."
            )
        if n and (kappas := [row.kappa for row in self.rows if row.guarantee == "asymptotic"]):
            rarest = unseen_probability(n, min(kappas))
            notes.append(f"An outcome with a probability of up to {rarest:.2g} may be absent from {n:,} episodes.")
        for row in self.rows:
            if row.decided_at is not None:
                threshold = row.statistic.value
                notes.append(f"{row.name} is {row.verdict} {threshold:g}, decided after {row.decided_at:,} episodes.")
        return notes

    def _doubts(self) -> list[str]:
        """Of relative errors on means that lie within two standard errors of 0."""
        readings = {row.name: row.get_reading() for row in self._awaited if row.relative_error}
        return [
            f"The mean of {name} may be 0, and then no relative error is ever met; use an absolute epsilon."
            for name, reading in readings.items()
            if reading.n and reading.n * reading.mean**2 <= 4 * reading.variance and not reading.converged
        ]
