"""Independent random streams from one seed."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the step between two counters of SplitMix64


def derive_seed(seed: int, *names: str | int) -> int:
    """A 63-bit seed for the stream that `names` label; other names or seeds give unrelated streams."""
    label = repr([int(seed), *(name if isinstance(name, str) else int(name) for name in names)])
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest()) >> 1


def generator(seed: int, *names: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *names))


def seed_globals(seed: int) -> None:
    """Seed the generators that users' code may draw from. rlbench's own draws never use them."""
    derived = derive_seed(seed, "globals") % 2**32
    random.seed(derived)
    np.random.seed(derived)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        (torch.manual_seed if torch.cuda.is_initialized() else torch.default_generator.manual_seed)(derived)


@contextlib.contextmanager
def globals_restored() -> Iterator[None]:
    """Undo whatever the block does to the global generators."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def mix(z: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014), for uint64 arrays and for compiled code."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
