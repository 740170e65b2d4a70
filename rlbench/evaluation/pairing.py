"""Let two policies take turns on one set of environments, and play the same episodes."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from rlbench.core.episodes import Episodes

Play = Callable[[int, int], Iterator[Episodes]]  # (first id, count) -> batches


def in_turns(plays: tuple[Play, Play], block: int, limit: int | None) -> list[Iterator[Episodes]]:
    """A stream for each policy. Whichever is read, the environments finish one policy's block before the other's."""
    queues: tuple[deque[Episodes], ...] = (deque(), deque())

    def turns() -> Generator[Episodes, None, None]:
        first = 0
        while limit is None or first < limit:
            count = block if limit is None else min(block, limit - first)
            for play, queue in zip(plays, queues, strict=True):
                for batch in play(first, count):
                    if len(batch):
                        queue.append(batch)
                    yield batch
            first += count

    work = turns()

    def stream(queue: deque[Episodes]) -> Iterator[Episodes]:
        while True:
            if queue:
                yield queue.popleft()
            elif (batch := next(work, None)) is None:
                return
            elif not queue:
                yield replace(batch, ids=batch.ids[:0])  # no episodes, but a chance to look at the clock

    return [stream(queue) for queue in queues]
