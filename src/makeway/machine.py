"""What this process may use of the machine."""

import os
import sys
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Compute threads spin while they wait for each other, so one too many slows them all."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = _numbers(CGROUP / "cpu.max")
    if len(quota) == 2:
        limits.append(quota[0] // quota[1])
    return max(1, min(limits))


def available_memory() -> int:
    return min([int(psutil.virtual_memory().available), *_numbers(CGROUP / "memory.max")])


def peak_memory() -> int:
    """The most resident memory that this process has had, in bytes."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _numbers(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
