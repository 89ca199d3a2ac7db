"""Write a server's log, and show it. A log that can't be written never stops the server."""

import logging
import os
import sys
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Annotated

import typer

from makeway.cli.output import printable, say
from makeway.errors import MakewayError, RequestError

_LOG_BYTES = 32 * 2**20
_FOLLOW_SECONDS = 0.2


def logs(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more lines.")] = False,
) -> None:
    """Show the log of the server that runs, or last ran, with this MAKEWAY_HOME."""
    from makeway.server.record import log_path

    path = log_path()
    if not (path.exists() or follow):
        raise MakewayError("No server has run with this MAKEWAY_HOME yet, so there is no log.")
    identity, shown = None, 0
    while True:
        with suppress(FileNotFoundError), path.open("rb") as file:
            status = os.fstat(file.fileno())
            is_new = status.st_ino != identity or status.st_size < shown
            file.seek(0 if is_new else shown)
            print(printable(file.read().decode(errors="replace")), end="", flush=True)
            identity, shown = status.st_ino, file.tell()
        if not follow:
            return
        time.sleep(_FOLLOW_SECONDS)


def start_log(file: Path | None, *, is_background: bool) -> None:
    """Log to stderr, to `file` if there is one, and to the shared log that `makeway logs` shows.

    A background server's stderr is the shared log already. A second server leaves that log alone.
    """
    from makeway.server.record import log_path, running_server

    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if file:
        try:
            handlers.append(_LogFile(file, "a", _LOG_BYTES, 1, "utf-8"))
        except OSError as error:
            raise RequestError(f"Can't write the log {file}: {error.strerror}.") from None
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    if not (is_background or running_server() or (file and file.absolute() == log_path())):
        with suppress(OSError):
            log_path().touch(0o600)
            handlers.append(_SharedLog(log_path(), "a", _LOG_BYTES, 1, "utf-8"))
    logging.basicConfig(
        format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=handlers
    )
    logging.getLogger("makeway").setLevel(logging.INFO)


class _SharedLog(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore errors, since this file only repeats stderr for `makeway logs`."""


class _LogFile(RotatingFileHandler):
    _has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        """Report a failed write once. The standard handler prints a traceback for every line."""
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif not self._has_failed:
            self._has_failed = True
            say(f"Can't write the log {self.baseFilename}: {error.strerror}. Lines may be missing.")
