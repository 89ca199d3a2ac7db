"""Start a worker's process.

This module imports little, so that a server can start a worker before its slow imports.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from makeway.machine.processes import WITHOUT_CONSOLE

WORKER_ENVIRONMENT = {
    "GGML_NO_BACKTRACE": "1",  # ggml's backtrace would start a debugger.
    "OPENBLAS_NUM_THREADS": "1",  # OpenBLAS would start threads that nothing uses.
    # Weights that are read, and not mapped, get huge pages.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

_ahead: list[subprocess.Popen[bytes]] = []


@contextmanager
def launched_ahead() -> Iterator[None]:
    """Start a process for the next `launch` to return, and kill that process if it goes unused."""
    _ahead.append(launch())
    try:
        yield
    finally:
        while _ahead:
            with _ahead.pop() as unused:
                unused.kill()


def launch() -> subprocess.Popen[bytes]:
    if _ahead:
        return _ahead.pop()
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "makeway.workers.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**WORKER_ENVIRONMENT, **os.environ},
        start_new_session=True,  # Ctrl-C is for the server, which lets requests finish.
        creationflags=WITHOUT_CONSOLE,
    )
