"""Set up a server's log. A log that can't be written never stops the server."""

import logging
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

from makeway.cli.output import say
from makeway.errors import RequestError

_LOG_BYTES = 32 * 2**20


def start_log(file: Path | None) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if file:
        try:
            handlers.append(_LogFile(file, "a", _LOG_BYTES, 1, "utf-8"))
        except OSError as error:
            raise RequestError(f"Can't write the log {file}: {error.strerror}.") from None
        handlers[-1].setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(format="%(message)s", handlers=handlers)
    logging.getLogger("makeway").setLevel(logging.INFO)


class _LogFile(RotatingFileHandler):
    _has_failed = False

    def handleError(self, record: logging.LogRecord) -> None:
        """The standard one prints a traceback for every line."""
        error = sys.exception()
        if not isinstance(error, OSError):
            super().handleError(record)
        elif not self._has_failed:
            self._has_failed = True
            say(f"Can't write the log {self.baseFilename}: {error.strerror}. Lines may be missing.")
