"""Play episodes in many slots at once, and hand them on in the order in which they started.

Taking episodes as they finish would favour short ones, so those that finish early wait for their elders.
"""

import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from rlbench.core.episodes import Detail, Episodes
from rlbench.core.errors import ConfigError, RunError
from rlbench.core.streams import derive_seed
from rlbench.core.types import BoolArray, FloatArray, IntArray
from rlbench.evaluation.actors import Actor
from rlbench.evaluation.batches import snapshot
from rlbench.evaluation.sources import Source
from rlbench.evaluation.trajectories import Tick, Trajectories

STEP_LIMIT = 100_000  # an episode that is still running after so many steps is taken never to end
HEARTBEAT_SECONDS = 0.2
SMALLEST_ROUND, LARGEST_ROUND = 128, 8192  # episodes started between two batches
RECORDED_BYTES = 2**26  # a round also ends after recording about so much
NO_LIMIT = 2**62


class EpisodeSeeds:
    """A keyed permutation of the 32-bit numbers: every environment accepts its seeds, and none comes twice."""

    def __init__(self, seed: int) -> None:
        self.keys = [derive_seed(seed, "reset", i) & 0xFFFFFFFF for i in range(2)]

    def __call__(self, episode: int) -> int:
        x = episode
        for key in self.keys:
            x = ((x ^ key) * 0x9E3779B1) & 0xFFFFFFFF
            x = ((x ^ (x >> 16)) * 0x85EBCA6B) & 0xFFFFFFFF
            x ^= x >> 15
        return x


class Lane:
    """One source and its actor, with the running sums of the episode in each slot.

    Of every `stride` consecutive ids, the lane has `source.n` in a row, beginning at `first`.
    """

    def __init__(
        self, source: Source, actor: Actor, detail: Detail, ids: range, stride: int, seeds: EpisodeSeeds | None
    ) -> None:
        self.source, self.actor, self.detail = source, actor, detail
        self.first, self.stop, self.stride = ids.start, ids.stop, stride
        self.seeds = seeds if source.seedable else None
        self.gammas = tuple(dict.fromkeys(gamma for gamma in detail.gammas if gamma != 1))
        self.recording = detail.trajectories or detail.tables
        self.started = self.now = 0  # episodes and steps so far
        self.ids = self._next_ids(source.n)  # those from `stop` on are not wanted
        self.running = int((self.ids < self.stop).sum())
        self.began = np.zeros(source.n, np.int64)
        self.total = np.zeros(source.n)
        self.discounted = [(gamma, np.zeros(source.n), np.ones(source.n)) for gamma in self.gammas]
        self.resetting: IntArray | None = None
        self.ticks: list[Tick] = []
        self.ticks_dropped = 0
        self.ticks_a_round = NO_LIMIT
        self.finished: list[tuple[np.ndarray, ...]] = []
        self.halted = False

    def advance(self, until_id: int, step_limit: int) -> None:
        """Step until the episodes before `until_id` have started, or for a heartbeat at most."""
        quota = NO_LIMIT if until_id >= self.stop else (until_id - self.first) * self.source.n // self.stride
        if self.now == 0 and self.running:
            self._open()
        deadline = time.monotonic() + HEARTBEAT_SECONDS
        last_tick = min(self.now + self.ticks_a_round, self._oldest_start() + step_limit)
        while self.running and (self.started < quota or self.now == 0) and self.now < last_tick and not self.halted:
            self._step()
            if time.monotonic() > deadline:
                break
        if self.recording:
            needed = self._oldest_start()
            del self.ticks[: needed - self.ticks_dropped]
            self.ticks_dropped = needed

    def require_progress(self, step_limit: int, remedy: str) -> None:
        ages = np.where(self.ids < self.stop, self.now - self.began, 0)
        if ages.max() >= step_limit:
            raise RunError(f"{self._name(int(ages.argmax()))} has not ended after {step_limit:,} steps; {remedy}")

    def _oldest_start(self) -> int:
        return int(self.began[self.ids < self.stop].min(initial=self.now))

    def _name(self, slot: int) -> str:
        episode = int(self.ids[slot])
        return f"episode {episode}" + (f" (reset with seed {self.seeds(episode)})" if self.seeds else "")

    def _next_ids(self, count: int) -> IntArray:
        n, start = self.source.n, self.started
        self.started += count
        if self.stride == n:
            return np.arange(self.first + start, self.first + start + count)
        turns, places = np.divmod(np.arange(start, start + count), n)
        return self.first + turns * self.stride + places

    def _seeds(self, ids: IntArray) -> list[int] | None:
        return [self.seeds(episode) for episode in ids.tolist()] if self.seeds else None

    def _open(self) -> None:
        self.source.reset(self._seeds(self.ids), self.running)
        self.actor.begin(np.arange(self.source.n), self.ids)
        if self.recording:
            self.ticks_a_round = max(1, RECORDED_BYTES // (_size(self.source.observe()) + 512 * self.source.n))

    def _step(self) -> None:
        source = self.source
        seen = snapshot(source.observe()) if self.recording else None
        try:
            actions = self.actor.act()
        except Exception as error:
            error.add_note(f"The policy raised this while {self._name(int(self.ids.argmin()))} was the oldest running.")
            raise
        chosen = snapshot(actions) if self.recording else None
        try:
            rewards, terminated, truncated = source.step(actions)
        except Exception as error:
            _refuse_invalid_actions(source, actions, error)
            raise
        self.now += 1
        self.total += rewards
        for gamma, total, discount in self.discounted:
            total += discount * rewards
            discount *= gamma
        done = terminated | truncated
        if self.resetting is not None:
            done[self.resetting] = False
            self._begin(self.resetting)
            self.resetting = None
        ended = done.nonzero()[0]
        if self.recording:
            extras = source.record(ended.tolist(), infos=self.detail.trajectories)
            self.ticks.append(Tick(seen, chosen, rewards.copy(), terminated.copy(), truncated.copy(), *extras))
        if len(ended):
            self._finish(ended, rewards, terminated, truncated)

    def _finish(self, ended: IntArray, rewards: FloatArray, terminated: BoolArray, truncated: BoolArray) -> None:
        ids, began = self.ids[ended], self.began[ended]
        columns = [ids, self.now - began, rewards[ended], terminated[ended], truncated[ended], self.total[ended]]
        columns += [total[ended] for _, total, _ in self.discounted]
        if self.recording:
            columns.append(self._recordings(ended, began))
        self.finished.append(tuple(columns))

        self.ids[ended] = next_ids = self._next_ids(len(ended))
        if next_ids[-1] < self.stop:
            self.source.restart(ended, self._seeds(next_ids))
        else:
            self.running = int((self.ids < self.stop).sum())
            wanted = next_ids < self.stop
            if wanted.any():
                self.source.restart(ended[wanted], self._seeds(next_ids[wanted]))
            self.source.retire(ended[~wanted])
        if self.source.delayed:
            self.resetting = ended
            self.began[ended] = self.now
        else:
            self._begin(ended)

    def _begin(self, slots: IntArray) -> None:
        self.began[slots] = self.now
        self.total[slots] = 0.0
        for _, total, discount in self.discounted:
            total[slots] = 0.0
            discount[slots] = 1.0
        self.actor.begin(slots, self.ids[slots])

    def _recordings(self, ended: IntArray, began: IntArray) -> np.ndarray:
        places = zip(ended.tolist(), (began - self.ticks_dropped).tolist(), strict=True)
        return np.fromiter(((self.source, self.ticks[start:], slot) for slot, start in places), object, len(ended))


def _size(batch: Any) -> int:
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, tuple) else None
    return getattr(batch, "nbytes", 0) if parts is None else sum(map(_size, parts))


def _refuse_invalid_actions(source: Source, actions: Any, error: Exception) -> None:
    """Blame the policy for an environment's failure where a whole-numbered action lies outside its space."""
    space = source.action_space
    if isinstance(actions, np.ndarray) and actions.dtype.kind in "iu":
        for action in actions.astype(space.dtype):
            if not space.contains(action):
                raise ConfigError(f"the policy chose the action {action}, which is not in {space}") from error


def collect(
    players: Sequence[tuple[Source, Actor]],
    detail: Detail,
    *,
    first: int = 0,
    limit: int | None = None,
    seed: int | None = None,
    step_limit: int = STEP_LIMIT,
    remedy: str = "give the environment a time limit, or raise step_limit",
) -> Generator[Episodes, None, None]:
    """Yield `limit` episodes, numbered from `first`, in batches of any size. Several players run in a thread each.

    An empty batch comes about five times a second while no episode is ready, so that the caller can watch the clock.
    If a policy or an environment raises, the episodes that were ready are yielded first.
    With a `seed`, each episode of a seedable source is reset with a seed that depends on its id alone.
    """
    stop = NO_LIMIT if limit is None else min(first + limit, NO_LIMIT)
    offsets = np.cumsum([0, *(source.n for source, _ in players)]).tolist()
    seeds = None if seed is None else EpisodeSeeds(seed)
    lanes = [
        Lane(source, actor, detail, range(first + offset, stop), offsets[-1], seeds)
        for (source, actor), offset in zip(players, offsets, strict=False)
    ]
    queue = _Queue(lanes, first)
    with ThreadPoolExecutor(len(lanes)) as pool:
        while queue.next_id < stop:
            # Rounds grow with the run: one that stops early has played few episodes in vain.
            size = min(max(SMALLEST_ROUND, offsets[-1], (queue.next_id - first) // 2), max(LARGEST_ROUND, offsets[-1]))
            until_id = size + min(
                lane.first + lane.started * lane.stride // lane.source.n for lane in lanes if lane.running
            )
            try:
                _advance(lanes, until_id + offsets[-1] * (len(lanes) > 1), step_limit, pool)
                for lane in lanes:
                    lane.require_progress(step_limit, remedy)
            except Exception:
                yield queue.release(stop)
                raise
            yield queue.release(stop)


def _advance(lanes: Sequence[Lane], until_id: int, step_limit: int, pool: ThreadPoolExecutor) -> None:
    if len(lanes) == 1:
        lanes[0].advance(until_id, step_limit)
        return
    futures = [pool.submit(lane.advance, until_id, step_limit) for lane in lanes]
    try:
        wait(futures)
    except BaseException:
        for lane in lanes:
            lane.halted = True
        raise
    for future in futures:
        future.result()


class _Queue:
    """Finished episodes that wait for earlier ones, as columns in the order that `Lane._finish` gives them."""

    def __init__(self, lanes: Sequence[Lane], first: int) -> None:
        self.lanes, self.next_id = lanes, first
        self.gammas, self.recording = (1.0, *lanes[0].gammas), lanes[0].recording
        types = [np.int64, np.int64, np.float64, np.bool_, np.bool_, *[np.float64] * len(self.gammas)]
        self.empty: tuple[np.ndarray, ...] = tuple(np.empty(0, dtype) for dtype in (*types, *[object] * self.recording))
        self.waiting: list[tuple[np.ndarray, ...]] = []

    def release(self, stop: int) -> Episodes:
        """Take the episodes that are older than every running one."""
        for lane in self.lanes:
            if lane.finished:
                self.waiting.append(_join(lane.finished))
                lane.finished = []
        oldest_running = min(stop, *(int(lane.ids.min()) for lane in self.lanes))
        ready = self.empty
        if oldest_running > self.next_id:
            columns = _join(self.waiting)
            order, count = np.argsort(columns[0]), oldest_running - self.next_id
            later = order[count:]
            later = later[columns[0][later] < stop]
            ready = tuple(column[order[:count]] for column in columns)
            self.waiting, self.next_id = [tuple(column[later] for column in columns)], oldest_running
        ids, lengths, final_rewards, terminated, truncated, *rest = ready
        returns = dict(zip(self.gammas, rest, strict=False))
        trajectories = Trajectories(rest[-1].tolist()) if self.recording else None
        return Episodes(ids, lengths, returns, final_rewards, terminated, truncated, trajectories=trajectories)


def _join(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    return tuple(np.concatenate(column) for column in zip(*parts, strict=True))
