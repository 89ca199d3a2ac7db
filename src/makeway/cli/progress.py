"""Show how far a job is."""

import sys
import time
from collections import deque
from datetime import timedelta

from makeway.cli.output import say

_RATE_SECONDS = 120
_LOG_SECONDS = 10
_BAR = 24


class Progress:
    """One line that is redrawn on a terminal, and a new line now and then in a log."""

    def __init__(self, finished: int) -> None:
        self._samples = deque([(time.monotonic(), finished)])
        self._logged = time.monotonic()
        self._live = sys.stderr.isatty()

    def show(self, finished: int, failed: int, total: int) -> None:
        now = time.monotonic()
        if now - self._samples[-1][0] > _RATE_SECONDS:  # The machine slept.
            self._samples.clear()
        self._samples.append((now, finished))
        while now - self._samples[0][0] > _RATE_SECONDS and self._samples[1][1] < finished:
            self._samples.popleft()
        since, before = self._samples[0]
        line = f"{finished:,}/{total:,} rows" + (f", {failed:,} failed" if failed else "")
        if finished > before:
            rate = (finished - before) / (now - since)
            line += (
                f", {rate:.2f} rows/s, {timedelta(seconds=round((total - finished) / rate))} left"
            )
        if self._live:
            bar = ("#" * (_BAR * finished // total)).ljust(_BAR, "-")
            print(f"\r[{bar}] {line}".ljust(79), end="", file=sys.stderr, flush=True)
        elif now - self._logged > _LOG_SECONDS or finished == total:
            self._logged = now
            say(line)

    def close(self) -> None:
        if self._live:
            say("")
