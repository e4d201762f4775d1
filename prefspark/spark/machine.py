"""The memory and cores that this process may use. In a container, the host's are not the answer."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_mb() -> int:
    host = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = (*_limits("memory.max"), *_limits("memory.limit_in_bytes"))
    return min([host, *(limit for (limit,) in limits)]) // 2**20


def cores() -> int:
    host = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = (*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min([host or 1, *(math.ceil(quota / period) for quota, period in limits)])


def _limits(*names: str) -> Iterator[list[int]]:
    """The numbers in these files, from each of our control groups and their parents."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)  # Version 2 has one tree, with no controller.
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            files = [GROUPS / controller / group / name for name in names]
            words = [word for file in files if file.exists() for word in file.read_text().split()]
            if words and all(map(str.isdigit, words)):  # No limit is "max" or -1.
                yield list(map(int, words))
