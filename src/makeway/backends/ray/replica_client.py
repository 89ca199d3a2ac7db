"""Connect the server to one Ray replica, until that replica is lost.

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
        self._connection_id = uuid.uuid4().hex
        self._stream: Any = None
        self._receiving = threading.Lock()
        threading.Thread(target=self._read, name="makeway-replica", daemon=True).start()

    def load(self) -> ModelInfo:
        info = super().load()
        self._check(info)
        return info

    def generate(self, request: Request, sink: Sink) -> None:
        """Submit a request.

        For a batch request that isn't streamed, a refusal comes as an event, because waiting for a
        round trip for each request would hold a job up.
        """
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
            # Ray reports a lost replica with many kinds of error.
            with suppress(Exception, asyncio.CancelledError):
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
        """Wait until Ray has placed the replica, and return the replica's stream of frames.

        At first, Ray may still list the replica that was lost.
        """
        while not self._gone.is_set():
            self._stream = self._handle.options(stream=True).frames.remote(self._connection_id)
            with suppress(Exception):
                next(self._stream)
                return self._stream
            self._gone.wait(_RETRY_SECONDS)
        return ()

    def _write(self) -> None:
        """Send all waiting frames in one call, and make one call at a time to keep their order."""
        try:
            with suppress(Exception):
                while not self._gone.is_set():
                    frames = [self._outbox.get()]
                    frames += [self._outbox.get() for _ in range(self._outbox.qsize())]
                    if None not in frames:
                        self._handle.take.remote(self._connection_id, frames).result()
        finally:
            self._gone.set()
