"""Count the fast physical cores that this process may use. More threads would slow a step."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil

from makeway.machine import linux


def usable_cores() -> int:
    limits = [_fast_physical_cores()]
    for group in linux.cgroups("cpu"):
        quota = linux.numbers(
            *(group / f"cpu.{n}" for n in ("max", "cfs_quota_us", "cfs_period_us"))
        )
        if len(quota) == 2:
            limits.append(quota[0] // quota[1])
    return max(1, min(limits))


def _fast_physical_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        fast = allowed & _cpu_list(linux.read("sys/devices/cpu_core/cpus"))
        siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        return len({linux.read(siblings.format(cpu)) or cpu for cpu in fast or allowed})
    logical = os.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    if sys.platform == "darwin":
        with suppress(OSError, ValueError):
            command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
            return int(subprocess.run(command, capture_output=True, check=False).stdout)
    if sys.platform == "win32":
        # On a hybrid Intel, only the performance cores have two threads.
        fast_cores = logical - physical if physical < logical < 2 * physical else physical
        return min(fast_cores, len(psutil.Process().cpu_affinity()))
    return physical


def _cpu_list(text: str) -> set[int]:
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}
