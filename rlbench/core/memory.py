"""Refuse a problem that cannot fit in memory before anything is allocated."""

import os
import resource
from pathlib import Path

from rlbench.core.errors import ConfigError

_CONTROL_GROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def memory_limit() -> int:
    """The bytes that this process may use: the least of the machine's, the container's, Slurm's and `ulimit -v`."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    limits += [
        int(text) for path in _CONTROL_GROUP_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()
    ]
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20)
    return min(limit for limit in limits if limit > 0)


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Raise "<what> would need 15 GB ...; <remedy>" if `n_bytes` cannot fit."""
    if n_bytes > 2**27 and n_bytes > (limit := memory_limit()):
        needed = min(n_bytes, 1e300) / 1e9
        raise ConfigError(f"{what} would need {needed:.3g} GB of memory and there is {limit / 1e9:.3g} GB; {remedy}")
