"""Run a program that must not outlive us: `python -m makeway.machine.watchdog COMMAND...`.

When this process's stdin closes, or the program ends, all that the program started is ended too.
A pipe closes however its owner dies, and a program's own workers may hold a GPU's memory.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

_GRACE_SECONDS = 5


def watch(command: list[str]) -> int:
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    program = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (program.wait, partial(os.read, 0, 1)):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    over.wait()
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(program.pid, ending)
            program.wait(_GRACE_SECONDS)
    return program.wait()


if __name__ == "__main__":
    status = watch(sys.argv[1:])
    if status < 0:  # Our parent should see the same ending.
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
