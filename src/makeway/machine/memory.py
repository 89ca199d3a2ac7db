"""Measure the memory that is available to this process, within its cgroup's limits."""

import re
import sys

import psutil

from makeway.machine import linux

_CGROUP_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]


def available_memory() -> int:
    """Return the available bytes. Cached files count as available, and so do mapped weights."""
    limits = [int(psutil.virtual_memory().available)]
    for group in linux.cgroups("memory"):
        for limit_file, usage_file, prefix in _CGROUP_FILES:
            for limit in linux.numbers(group / limit_file):
                figures = linux.read(group / "memory.stat")
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", figures, re.MULTILINE)
                used = sum(linux.numbers(group / usage_file)) - sum(map(int, cached))
                limits.append(limit - max(0, used))
    return max(0, min(limits))


def total_memory() -> int:
    """Return the bytes that this process may use at most, whatever is in use just now."""
    files = (group / name for group in linux.cgroups("memory") for name, *_ in _CGROUP_FILES)
    return min([int(psutil.virtual_memory().total), *(n for f in files for n in linux.numbers(f))])


def peak_memory() -> int:
    """Return the most resident memory that this process has had, in bytes."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    # On Linux, `getrusage` starts from the peak of the parent.
    if peak := re.search(r"VmHWM:\s*(\d+)", linux.read("proc/self/status")):
        return int(peak[1]) * 1024
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def readable_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"
