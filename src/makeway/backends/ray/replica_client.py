"""The server's connection to one Ray replica, until that replica is lost.

Messages reach the replica in the order in which they were sent.
"""

import asyncio
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from ray.serve.handle import DeploymentHandle

from makeway.errors import MakewayError
from makeway.protocol.backend import ModelInfo, Sink
from makeway.protocol.events import Done
from makeway.protocol.request import Request
from makeway.workers.client import WorkerClient
from makeway.workers.opener import Opener
from makeway.workers.supervisor import ProcessExit

_RETRY_SECONDS = 0.5


class ReplicaClient(WorkerClient):
    def __init__(
        self, handle: DeploymentHandle[Any], opener: Opener, check: Callable[[ModelInfo], None]
    ) -> None:
        super().__init__(opener)
        self._handle, self._check = handle, check
        self._life = uuid.uuid4().hex
        self._stream: Any = None
        self._receiving = threading.Lock()
        threading.Thread(target=self._read, name="makeway-replica", daemon=True).start()

    def load(self) -> ModelInfo:
        info = super().load()
        self._check(info)
        return info

    def generate(self, request: Request, sink: Sink) -> None:
        """A round trip for each row would hold a job up, so its refusal comes as an event."""
        if request.lane == "interactive" or request.streamed:
            super().generate(request, sink)
            return

        def report(call: Future[Any]) -> None:
            if isinstance(error := call.exception(), MakewayError):
                sink(Done("error", error=error))

        self._call(request.id, "generate", request, sink=sink).add_done_callback(report)

    def kill(self) -> None:
        self._gone.set()
        if self._stream:
            self._stream.cancel()

    def _process_exit(self) -> ProcessExit:
        return ProcessExit("was lost", by_fault=True)

    def _disconnect(self) -> None:
        # Ray may need long to notice a dead node, so the threads are not waited for.
        with self._receiving:
            self._gone.set()

    def _read(self) -> None:
        try:
            with suppress(Exception, asyncio.CancelledError):  # Ray has many words for "gone".
                stream = self._attach()
                threading.Thread(target=self._write, name="makeway-replica", daemon=True).start()
                for frames in stream:
                    with self._receiving:
                        if self._gone.is_set():
                            return
                        for frame in frames:
                            self._receive(frame)
        finally:
            self.kill()

    def _attach(self) -> Any:
        """Waits until Ray has placed the replica. At first it may still list the lost one."""
        while not self._gone.is_set():
            self._stream = self._handle.options(stream=True).frames.remote(self._life)
            with suppress(Exception):
                next(self._stream)
                return self._stream
            self._gone.wait(_RETRY_SECONDS)
        return ()

    def _write(self) -> None:
        """One call at a time keeps the order. It takes all that has gathered meanwhile."""
        try:
            with suppress(Exception):
                while not self._gone.is_set():
                    frames = [self._outbox.get()]
                    frames += [self._outbox.get() for _ in range(self._outbox.qsize())]
                    if None not in frames:
                        self._handle.take.remote(self._life, frames).result()
        finally:
            self._gone.set()
