"""Turn a stream of episodes into each property's samples, holding back a failure until the run reaches it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rlbench.core.episodes import Episodes
from rlbench.core.errors import RunError
from rlbench.core.types import FloatArray
from rlbench.evaluation.properties import BadSample, CustomProperty, Property


class SampleStream:
    """The samples of one policy's episodes, a batch at a time.

    A bad episode ends the run only if all before it were needed, so batching cannot decide whether a run fails.
    """

    def __init__(
        self, batches: Iterable[Episodes], properties: Sequence[Property], seed_of: Callable[[int], object] | None
    ) -> None:
        self.available = 0
        self.exhausted = False
        self._batches = iter(batches)
        self._properties = properties
        self._seed_of = seed_of
        self._samples: list[FloatArray] = []
        self._failure: Exception | None = None

    def refill(self) -> None:
        """Score the next batch, which may be empty, unless samples are left."""
        if self.available:
            return
        if self._failure is not None:
            raise self._failure
        episodes = next(self._batches, None)
        self.exhausted = episodes is None
        if episodes:
            self._score(episodes)

    def take(self, count: int) -> list[FloatArray]:
        taken = [samples[:count] for samples in self._samples]
        self._samples = [samples[count:] for samples in self._samples]
        self.available -= count
        return taken

    def close(self) -> None:
        """Let a generator release its environments now."""
        if close := getattr(self._batches, "close", None):
            close()

    def _score(self, episodes: Episodes) -> None:
        checks: dict[CustomProperty, list[Any]] = {p: [] for p in self._properties if isinstance(p, CustomProperty)}
        count = self._check(episodes, checks) if checks else len(episodes)
        self._samples = []
        for prop in self._properties:
            scores = checks[prop] if isinstance(prop, CustomProperty) else prop.scores(episodes)
            samples, complaint = prop.admitted(scores[:count])
            if complaint:
                count = len(samples)
                self._failure = BadSample(f"property {prop.name}: {self._describe(episodes, count)} gave {complaint}")
            self._samples.append(samples)
        self.available = count

    def _check(self, episodes: Episodes, checks: dict[CustomProperty, list[Any]]) -> int:
        """Call the users' functions in one pass over the trajectories; return how many episodes all of them scored."""
        if episodes.trajectories is None:
            raise RunError(f"property {next(iter(checks)).name} reads trajectories, and this environment records none")
        for index, trajectory in enumerate(episodes.trajectories):
            for prop, scores in checks.items():
                try:
                    scores.append(prop.check(trajectory))
                except Exception as error:
                    error.add_note(f"while checking property {prop.name} on {self._describe(episodes, index)}")
                    self._failure = error
                    return index
        return len(episodes)

    def _describe(self, episodes: Episodes, index: int) -> str:
        episode = int(episodes.ids[index])
        seed = self._seed_of(episode) if self._seed_of else None
        return f"episode {episode}" if seed is None else f"episode {episode} (seed {seed})"
