"""Trajectories that share the batches of the steps they were played in, and build a `Step` only when it is read."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rlbench.core.episodes import Step
from rlbench.core.types import BoolArray, FloatArray
from rlbench.evaluation.batches import info_row, row, rows
from rlbench.evaluation.sources import Source


class Tick(NamedTuple):
    """One step of every slot."""

    observations: Any
    actions: Any
    rewards: FloatArray
    terminated: BoolArray
    truncated: BoolArray
    infos: Any
    finals: Any


class Trajectory(Sequence[Step]):
    """An episode's steps. Indexing, slicing, iterating and `len` work as on a list."""

    __slots__ = ("_steps", "slot", "source", "ticks")

    def __init__(self, source: Source, ticks: list[Tick], slot: int) -> None:
        self.source, self.ticks, self.slot = source, ticks, slot
        self._steps: list[Step] | None = None

    def __len__(self) -> int:
        return len(self.ticks)

    def __getitem__(self, index: Any) -> Any:
        if self._steps is None and type(index) is int and index in (0, -1):  # often all that is read
            t = index % len(self.ticks)
            return self._build(t, t + 1)[0]
        return self._all()[index]

    def __iter__(self) -> Iterator[Step]:
        return iter(self._all())

    def __repr__(self) -> str:
        return repr(self._all())

    def _all(self) -> list[Step]:
        if self._steps is None:
            self._steps = self._build(0, len(self.ticks))
        return self._steps

    def _build(self, start: int, stop: int) -> list[Step]:
        source, slot, last = self.source, self.slot, self.ticks[-1]
        observations, actions, rewards, _, _, infos, _ = zip(*self.ticks[start:stop], strict=True)
        seen = rows(source.observation_space, observations, slot)
        terminated, truncated = [False] * len(seen), [False] * len(seen)
        if stop < len(self.ticks):
            reached = row(source.observation_space, self.ticks[stop].observations, slot)
        else:
            reached = source.final(last.finals, slot)
            terminated[-1], truncated[-1] = last.terminated.item(slot), last.truncated.item(slot)
        chosen, paid = rows(source.action_space, actions, slot), [batch.item(slot) for batch in rewards]
        told = [(batch and info_row(batch, slot)) or {} for batch in infos]
        steps = list(map(Step, zip(seen, chosen, paid, terminated, truncated, told, strict=True)))
        for step, observation in zip(steps, [*seen[1:], reached], strict=True):
            step.next_observation = observation
        return steps


@dataclass(frozen=True)
class Trajectories:
    """Makes each trajectory as it is read. A whole batch of built steps would keep the garbage collector busy."""

    recordings: list[tuple[Source, list[Tick], int]]

    def __iter__(self) -> Iterator[Trajectory]:
        return itertools.starmap(Trajectory, self.recordings)
