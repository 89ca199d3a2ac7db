"""Start processes that must end with this one, and raise this one's limit on connections."""

import ctypes
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import BinaryIO

WITHOUT_CONSOLE: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)
"""On Windows, this gives a child a hidden console of its own, which its own children inherit.

The child then outlives the user's terminal and gets no Ctrl-C from there. With no console at all,
each of its children would open a window, and closing that window would end the child.
"""

_PR_SET_PDEATHSIG = 1
_ENOUGH_FILES = (65_536, 10_240)


def end_with_parent() -> None:
    """Have Linux kill this process, even a frozen one, when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def start_watched(
    command: list[str], environment: Mapping[str, str], log: BinaryIO
) -> Popen[bytes]:
    """Start a program under `watchdog`, so that it and its children end with this process."""
    return Popen(
        [sys.executable, "-P", "-m", "makeway.machine.watchdog", *command],
        stdin=PIPE,
        stdout=log,
        stderr=log,
        env=environment,
        start_new_session=True,  # Ctrl-C is for the server, which lets requests finish.
        creationflags=WITHOUT_CONSOLE,
    )


def stop_watched(watchdog: Popen[bytes]) -> None:
    with watchdog:  # Closes its stdin, and waits.
        watchdog.terminate()  # A fork of this process may hold that pipe open.


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def allow_many_connections() -> None:
    """Under the usual limit of 1,024 files, a flood of batch clients would lock chats out."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (*_ENOUGH_FILES, hard):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
                break


def how_it_ended(status: int) -> str:
    with suppress(ValueError):
        return f"was ended by {signal.Signals(-status).name}"
    return f"ended with status {status}"
