"""Say what a command waits for, once the wait has lasted a few seconds."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

PATIENCE_SECONDS = 3
MAY_BE_SUSPENDED = "If that process is suspended, as after Ctrl-Z, resume it or end it."


@contextmanager
def remark_if_slow(message: str) -> Iterator[None]:
    timer = threading.Timer(PATIENCE_SECONDS, _say, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def locked(path: Path, holder_is: str) -> Iterator[None]:
    """Hold a file lock. `holder_is` says what another process that has the lock is doing."""
    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=PATIENCE_SECONDS)
    except Timeout:
        _say(f"Waiting for another makeway process that is {holder_is}. {MAY_BE_SUSPENDED}")
        held = lock.acquire()
    with held:
        yield


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
