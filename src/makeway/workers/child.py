"""Start a `Worker` in a child process, and talk to it through a pipe.

A failed assertion in llama.cpp ends that process, and not the server.
"""

import logging
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any, cast

from makeway.errors import MakewayError
from makeway.workers.client import WorkerClient
from makeway.workers.launch import launch
from makeway.workers.opener import Opener
from makeway.workers.pipe import Pipe
from makeway.workers.supervisor import ProcessExit

_SETTLING_SECONDS = 8

log = logging.getLogger("makeway.engine")


class ChildWorker(WorkerClient):
    def __init__(self, opener: Opener) -> None:
        super().__init__(opener)
        self._process = process = launch()
        self._pipe = Pipe(cast(IO[bytes], process.stdout), cast(IO[bytes], process.stdin))
        self._threads = [
            threading.Thread(target=target, name="makeway-child", daemon=True)
            for target in (self._read, self._write, self._relay_log)
        ]
        for thread in self._threads:
            thread.start()

    def hold(self, held: bool) -> None:
        """Make the engine step only within its time slices, or let it run freely again.

        Holding also aborts the engine's current step.
        """
        self._post("", "hold", held)

    def take_time_slice(self, short: bool) -> Future[Any]:
        """Give the engine a time slice of one step. The result says whether the step completed."""
        return self._call(next(self._keys), "take_time_slice", short)

    def settle(self) -> None:
        """Give the worker some time to finish writing its disk cache."""
        with suppress(MakewayError, TimeoutError):
            self._call(next(self._keys), "settle").result(_SETTLING_SECONDS)

    def kill(self) -> None:
        self._process.kill()

    def _process_exit(self) -> ProcessExit:
        return ProcessExit.of(self._process.wait())

    def _disconnect(self) -> None:
        for thread in self._threads:
            thread.join()
        with suppress(OSError), self._process:  # Closes the pipes, and waits.
            pass
        self._process.wait()

    def _read(self) -> None:
        try:
            for frame in self._pipe:
                self._receive(frame)
        finally:
            self._gone.set()

    def _write(self) -> None:
        """Send the outbox.

        This has its own thread, because writing to a hung process would block.
        """
        for frame in iter(self._outbox.get, None):
            self._pipe.write(frame)

    def _relay_log(self) -> None:
        for line in cast(IO[bytes], self._process.stderr):
            log.warning("%s", line.decode(errors="replace").rstrip())
