import os
import sys

import pytest

from makeway import machine
from makeway.machine import linux

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They describe Linux machines.")

CGROUP = "sys/fs/cgroup"
SIBLINGS = {
    f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu // 2 * 2}-{cpu | 1}"
    for cpu in range(4)
}


@pytest.fixture
def system(tmp_path, monkeypatch):
    def write(files, cpus=range(8)):
        monkeypatch.setattr(linux, "ROOT", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("files", "cpus", "threads"),
    [
        ({f"{CGROUP}/cpu.max": "400000 100000"}, range(8), 4),
        ({f"{CGROUP}/cpu.max": "max 100000"}, range(8), 8),
        ({f"{CGROUP}/cpu.max": "50000 100000"}, range(8), 1),
        ({"proc/self/cgroup": "0::/a/b", f"{CGROUP}/a/cpu.max": "350000 100000"}, range(8), 3),
        (
            {
                "proc/self/cgroup": "3:cpu,cpuacct:/a",
                f"{CGROUP}/cpu/a/cpu.cfs_quota_us": 200000,
                f"{CGROUP}/cpu/a/cpu.cfs_period_us": 100000,
            },
            range(8),
            2,
        ),
        ({f"{CGROUP}/cpu/cpu.cfs_quota_us": -1, f"{CGROUP}/cpu/cpu.cfs_period_us": 9}, range(8), 8),
        (SIBLINGS, range(8), 6),
        (SIBLINGS, [0, 1], 1),
        (SIBLINGS | {"sys/devices/cpu_core/cpus": "0-3"}, range(8), 2),
        (SIBLINGS | {"sys/devices/cpu_core/cpus": "0-3"}, [5, 6, 7], 3),
    ],
)
def test_threads(system, files, cpus, threads):
    system(files, cpus)
    assert machine.usable_cores() == threads


@pytest.mark.parametrize(
    ("folder", "limit", "usage", "prefix"),
    [("", "max", "current", ""), ("/memory", "limit_in_bytes", "usage_in_bytes", "total_")],
)
def test_memory_is_what_the_cgroup_has_left(system, folder, limit, usage, prefix):
    figures = f"anon 300\n{prefix}active_file 100\n{prefix}inactive_file 200"
    files = {limit: 1000, usage: 600, "stat": figures}
    system({f"{CGROUP}{folder}/memory.{name}": text for name, text in files.items()})
    assert machine.available_memory() == 700
