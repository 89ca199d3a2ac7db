"""Use fewer compute threads while other programs hold some of the cores.

The threads of a step wait for each other, so one that has lost its core stalls them all.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

WINDOW = 0.15
"""CPU usage is measured over this many seconds.

The system counts CPU time in hundredths of a second, so a shorter window would be mostly noise.
"""
RETRY = 3.0
"""All threads are tried again after this many seconds.

By then a busy program may have given way, or may take only its fair share.
"""
_RETRY_IN_WINDOWS = 20
"""The wait also lasts at least this many windows, so it grows after a try that stalled for long."""


class Usage(NamedTuple):
    now: float
    others: float
    """The CPU seconds of other processes, on the CPUs that this process may use."""
    cpus: int


def read_usage() -> Usage:
    times = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        times = [each for cpu, each in enumerate(times) if cpu in allowed] or times
    busy = sum(each.user + each.system + getattr(each, "nice", 0) for each in times)
    return Usage(time.perf_counter(), busy - time.process_time(), len(times))


class ThreadBudget:
    """Decides how many threads the next step should use."""

    def __init__(self, most: int, read: Callable[[], Usage] = read_usage) -> None:
        self.threads = self._most = most
        self._read = read
        self._window = read()
        self._asleep = 0.0
        self._retry_at = 0.0
        self._step_ended = _off_cpu()

    @contextmanager
    def step(self) -> Iterator[int]:
        self._asleep += _off_cpu() - self._step_ended
        if self._most > 1 and time.perf_counter() >= self._window.now + WINDOW:
            self.review(self._asleep)
            self._asleep = 0.0
        try:
            yield self.threads
        finally:
            self._step_ended = _off_cpu()

    def review(self, asleep: float) -> None:
        """Adjust the number of threads to the load since the last review.

        For `asleep` seconds of that time, the engine was idle or awaited its time slice.
        """
        last, usage = self._window, self._read()
        self._window = usage
        seconds, others = usage.now - last.now, usage.others - last.others
        if self.threads < self._most and usage.now >= self._retry_at and asleep < seconds / 2:
            self.threads = self._most
            return
        self.threads = max(self.threads, self._beside(others / seconds))
        # What others did while the engine slept hindered nobody.
        awake = max(seconds - asleep, WINDOW / 2)
        fewer = self._beside((others - usage.cpus * asleep) / awake)
        if fewer < self.threads:
            self.threads = fewer
            self._retry_at = usage.now + max(RETRY, _RETRY_IN_WINDOWS * awake)

    def _beside(self, busy_cpus: float) -> int:
        """Return the threads that fit beside other programs which keep `busy_cpus` CPUs busy."""
        taken = round(busy_cpus)
        return max(1, min(self._most, self._window.cpus - taken)) if taken > 0 else self._most


def _off_cpu() -> float:
    return time.perf_counter() - time.thread_time()
