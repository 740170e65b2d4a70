"""Trajectories that share the batches of the steps they were played in, and build a `Step` only when it is read."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rlbench.core.episodes import Step
from rlbench.core.types import BoolArray, FloatArray
from rlbench.evaluation.batches import info_row, row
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
        if self._steps is not None:
            return self._steps[index]
        times = range(len(self.ticks))[index]
        return self._build(times) if isinstance(times, range) else self._build((times,))[0]

    def __iter__(self) -> Iterator[Step]:
        if self._steps is None:
            self._steps = self._build(range(len(self.ticks)))
        return iter(self._steps)

    def __repr__(self) -> str:
        return repr(list(self))

    def _build(self, times: Sequence[int]) -> list[Step]:
        source, ticks, slot, last = self.source, self.ticks, self.slot, len(self.ticks) - 1
        observation_space, action_space = source.observation_space, source.action_space
        steps = []
        for t in times:
            observations, actions, rewards, terminated, truncated, infos, finals = ticks[t]
            step = Step(
                (
                    row(observation_space, observations, slot),
                    row(action_space, actions, slot),
                    rewards.item(slot),
                    t == last and terminated.item(slot),
                    t == last and truncated.item(slot),
                    (info_row(infos, slot) or {}) if infos else {},
                )
            )
            step.next_observation = (
                source.final(finals, slot) if t == last else row(observation_space, ticks[t + 1].observations, slot)
            )
            steps.append(step)
        return steps
