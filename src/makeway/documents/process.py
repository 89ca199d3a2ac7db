"""Start a child that reads documents, and kill it when a document takes too much.

The parent measures the child, since only Linux enforces a process's own limit on memory. The time
limit counts processor time, so a busy machine doesn't make a document fail.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from makeway.errors import MakewayError, RequestError
from makeway.machine import readable_size
from makeway.machine.processes import WITHOUT_CONSOLE, how_it_ended

MOST_MEMORY = 750 * 10**6
SECONDS, SECONDS_PER_PAGE = 20, 1
"""The processor time for a document, and the further time for each page that is drawn."""
_WAITING_FACTOR = 30
"""A stuck child uses no processor time, so it may take this many times the limit on the clock."""
IDLE_SECONDS = 30
_CHECK_SECONDS = 0.02
_MOST_KEPT_MEMORY = 200 * 10**6


class ReaderEndedError(RequestError):
    """A document went past a limit, or crashed the child that read it."""


@dataclass
class _Reading:
    """The progress of the document that a child is reading."""

    processor_seconds_before: float
    pages: list[str] = field(default_factory=list)
    waited: float = 0
    """The sum of the watcher's pauses. Unlike the clock, this leaves out time spent suspended."""


class ReaderProcess:
    """A child that reads one document at a time."""

    def __init__(self, when_idle: Callable[["ReaderProcess"], None]) -> None:
        """Another thread calls `when_idle` once the child has had no work for a while."""
        # The child stays in this process group, so that Ctrl-Z suspends it with its watcher.
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "makeway.documents.child", str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            creationflags=WITHOUT_CONSOLE,
        )
        assert self._popen.stdin and self._popen.stdout
        self._requests, self._replies = self._popen.stdin, self._popen.stdout
        self._excess: str | None = None
        """The limit for which the child was killed."""
        self._reading: _Reading | None = None
        self._last_used = time.monotonic()
        self._lock = threading.Lock()
        """This keeps a kill that is meant for one document from hitting the next document."""
        try:
            # On Windows, the process that was started may be only a launcher of Python.
            self._child = psutil.Process(int(self._replies.readline()))
        except (ValueError, psutil.Error):
            ending = how_it_ended(self.stop())
            raise MakewayError(f"The process that reads documents {ending} at its start.") from None
        threading.Thread(target=self._watch, args=[when_idle], daemon=True).start()

    @property
    def is_reusable(self) -> bool:
        """Whether the child is alive and small. Leftover memory would count against a document."""
        with suppress(psutil.Error):
            # A killed child has no exit status until the last of its threads has ended.
            is_dying = self._excess or self._child.status() == psutil.STATUS_ZOMBIE
            is_alive = not is_dying and self._popen.poll() is None
            return is_alive and self._child.memory_info().rss < _MOST_KEPT_MEMORY
        return False

    def ask(self, task: str, path: Path, **options: Any) -> tuple[Any, list[str]]:
        """Return the task's result, and the pages that it drew."""
        request = {"task": task, "path": str(path.absolute()), **options}
        try:
            self._reading = reading = _Reading(self._processor_seconds())
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()
            while "page" in (reply := json.loads(self._replies.readline())):
                reading.pages.append(reply["page"])
        except (OSError, ValueError, psutil.Error):  # The pipes closed, perhaps within a line.
            ending = how_it_ended(self.stop())
            cause = f"it takes over {self._excess}" if self._excess else f"its reader {ending}"
            raise ReaderEndedError(f"Can't read {path.name}: {cause}.") from None
        except BaseException:  # The rest of this answer must not reach the next caller.
            self.stop()
            raise
        with self._lock:
            self._reading, self._last_used = None, time.monotonic()
        if "error" in reply:
            raise RequestError(reply["error"])
        return reply["result"], reading.pages

    def stop(self) -> int:
        """End the child, and return its exit status."""
        self._popen.kill()
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()
        return self._popen.wait()

    def _watch(self, when_idle: Callable[["ReaderProcess"], None]) -> None:
        while self._popen.poll() is None:
            with self._lock, suppress(psutil.Error):
                if self._reading and (excess := self._exceeded(self._reading)):
                    self._excess = excess
                    self._child.kill()
            if not self._reading and time.monotonic() > self._last_used + IDLE_SECONDS:
                when_idle(self)
            time.sleep(_CHECK_SECONDS)

    def _exceeded(self, reading: _Reading) -> str | None:
        """Return the limit that the document has exceeded, in words, or `None`."""
        if self._child.memory_info().rss > MOST_MEMORY:
            return f"{readable_size(MOST_MEMORY)} of memory"
        reading.waited += _CHECK_SECONDS
        used = self._processor_seconds() - reading.processor_seconds_before
        allowed = SECONDS + SECONDS_PER_PAGE * len(reading.pages)
        is_late = used > allowed or reading.waited > _WAITING_FACTOR * allowed
        return f"{allowed} seconds" if is_late else None

    def _processor_seconds(self) -> float:
        times = self._child.cpu_times()
        return times.user + times.system
