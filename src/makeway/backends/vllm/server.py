"""Keep a vLLM's address, and also its process and log if makeway started it.

A vLLM that makeway started ends when makeway does.
"""

import logging
import os
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from makeway.home import home
from makeway.machine.processes import start_watched, stop_watched
from makeway.workers.supervisor import ProcessExit

_CAUSE = re.compile(r"\b(\w*(Error|Exception)|error): .+")
_FOLLOW_UP = re.compile(r"Engine ?core initialization failed|See root cause|EngineDeadError", re.I)
_LAST_BYTES = 64 * 1024

log = logging.getLogger("makeway.engine")


class Server:
    """A vLLM that somebody else runs."""

    patience = 0
    """The seconds that vLLM may take to become ready."""

    def __init__(self, url: str, key: str | None) -> None:
        self.url, self.key = url.rstrip("/").removesuffix("/v1"), key

    def __str__(self) -> str:
        return f"vLLM at {urlsplit(self.url).netloc.rpartition('@')[2]}"

    def process_exit(self, seconds: float) -> ProcessExit | None:
        """Return how vLLM's process ended, if it ends within `seconds`."""
        return None

    def cause(self) -> str:
        """Return the last error in vLLM's log."""
        return ""

    def memory(self) -> int:
        return 0

    def stop(self) -> None:
        """Stop a vLLM that makeway started, and return when its memory is free."""


class OwnServer(Server):
    """A vLLM that makeway starts and stops."""

    patience = 3 * 3600  # vLLM may have to download the model.

    def __init__(self, url: str, key: str, command: list[str], environment: dict[str, str]) -> None:
        super().__init__(url, key)
        path = home() / "vllm.log"
        with suppress(FileNotFoundError):
            path.replace(path.with_suffix(".log.1"))  # The old log may say why the last vLLM ended.
        log.info("Starting vLLM, which can take minutes. Its log is %s.", path)
        self._log = path.open("a+b")
        self._watchdog = start_watched(command, environment, self._log)

    def __str__(self) -> str:
        return "vLLM"

    def process_exit(self, seconds: float) -> ProcessExit | None:
        with suppress(subprocess.TimeoutExpired):
            return ProcessExit.of(self._watchdog.wait(seconds))
        return None

    def cause(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        causes = [match[0] for match in map(_CAUSE.search, lines) if match]
        causes = [cause for cause in causes if not _FOLLOW_UP.search(cause)] or lines
        return causes[-1][:1000] if causes else ""

    def memory(self) -> int:
        with suppress(psutil.Error):
            family = psutil.Process(self._watchdog.pid).children(recursive=True)
            return sum(process.memory_info().rss for process in family)
        return 0

    def stop(self) -> None:
        stop_watched(self._watchdog)
        self._log.close()
