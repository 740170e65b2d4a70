"""Turn a stream of episodes into each property's samples, holding back a failure until the run reaches it."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rlbench.core.episodes import Episodes
from rlbench.core.errors import RunError
from rlbench.core.types import FloatArray
from rlbench.evaluation.properties import CustomProperty, Property
from rlbench.evaluation.samples import BadSample, admitted

_CHECKING_SECONDS = 0.1  # slow functions hand back this often, so that a time limit holds within a large batch


class SampleStream:
    """The samples of one policy's episodes, a batch or a part of one at a time.

    A bad episode ends the run only if all before it were needed, so batching cannot decide whether a run fails.
    """

    def __init__(
        self, batches: Iterable[Episodes], properties: Sequence[Property], seed_of: Callable[[int], object] | None
    ) -> None:
        self.available = 0
        self.exhausted = False
        self._batches = iter(batches)
        self._properties = properties
        self._custom = [prop for prop in properties if isinstance(prop, CustomProperty)]
        self._seed_of = seed_of
        self._samples: list[FloatArray] = []
        self._failure: Exception | None = None
        # The rest of the current batch:
        self._ids: np.ndarray = np.empty(0)
        self._scores: dict[Property, np.ndarray] = {}
        self._trajectories: Iterator[Sequence[Any]] = iter(())

    def refill(self, most_checked: int) -> None:
        """Score more episodes, or none if the next batch is empty. Users' functions see `most_checked` at most."""
        if self.available:
            return
        if self._failure is not None:
            raise self._failure
        if not len(self._ids):
            episodes = next(self._batches, None)
            self.exhausted = episodes is None
            if not episodes:
                return
            self._begin(episodes)
        checked, count = self._check(most_checked) if self._custom else ({}, len(self._ids))
        self._admit(self._scores | checked, count)

    def take(self, count: int) -> list[FloatArray]:
        taken = [samples[:count] for samples in self._samples]
        self._samples = [samples[count:] for samples in self._samples]
        self.available -= count
        return taken

    def close(self) -> None:
        """Let a generator release its environments now."""
        if close := getattr(self._batches, "close", None):
            close()

    def _begin(self, episodes: Episodes) -> None:
        self._ids = episodes.ids
        self._scores = {prop: prop.scores(episodes) for prop in self._properties if prop not in self._custom}
        self._trajectories = iter(() if episodes.trajectories is None else episodes.trajectories)

    def _check(self, most: int) -> tuple[dict[Property, Any], int]:
        """The results of the users' functions on the next trajectories, and how many of those all of them scored."""
        checked: dict[Property, Any] = {prop: [] for prop in self._custom}
        count, deadline = 0, time.monotonic() + _CHECKING_SECONDS
        for trajectory in itertools.islice(self._trajectories, most):
            for prop in self._custom:
                try:
                    checked[prop].append(prop.check(trajectory))
                except Exception as error:
                    error.add_note(f"while checking property {prop.name} on {self._describe(count)}")
                    self._failure = error
                    return checked, count
            count += 1
            if time.monotonic() > deadline:
                break
        if not count:
            raise RunError(f"property {self._custom[0].name} reads trajectories, and this environment records none")
        return checked, count

    def _admit(self, scores: dict[Property, Any], count: int) -> None:
        self._samples = []
        for prop in self._properties:
            samples, complaint = admitted(scores[prop][:count], prop.bounds, prop.binomial)
            if complaint:
                count = len(samples)
                self._failure = BadSample(f"property {prop.name}: {self._describe(count)} gave {complaint}")
            self._samples.append(samples)
        self.available, self._ids = count, self._ids[count:]
        self._scores = {prop: rest[count:] for prop, rest in self._scores.items()}

    def _describe(self, index: int) -> str:
        episode = int(self._ids[index])
        seed = self._seed_of(episode) if self._seed_of else None
        return f"episode {episode}" if seed is None else f"episode {episode} (seed {seed})"
