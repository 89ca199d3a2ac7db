"""Run one `Worker` with a whole engine on a Ray node, inside a Serve replica.

A replica serves one connection from the server, and then ends, so no state outlives a fault.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import ray

from makeway import machine
from makeway.models.draft_models import with_draft_model
from makeway.models.model_file import ModelFile
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.models.weights import digest_of
from makeway.protocol.settings import EngineSettings
from makeway.workers.opener import open_local
from makeway.workers.worker import Worker

if TYPE_CHECKING:
    from makeway.engine.local import LocalBackend

_GATHER_SECONDS = 0.005
"""Events are gathered for this long, since a message costs the server far more than its events."""
_LINGER_SECONDS = 2
"""A replica waits this long before it exits.

A server that is stopping removes the replica meanwhile, and Ray then reports no death.
"""


class Replica:
    """Carries all requests through `frames` and `take`, so that no request ever queues in Ray.

    When the one connection ends, the process exits, and Ray starts a clean replica.
    """

    def __init__(self) -> None:
        self._connection_id: str | None = None
        if ray.util.get_node_ip_address() == "127.0.0.1":
            _keep_serve_on_loopback()

    async def frames(self, connection_id: str) -> AsyncIterator[list[bytes]]:
        try:
            if self._connection_id:
                return
            self._connection_id = connection_id
            loop = asyncio.get_running_loop()
            unsent = asyncio.Queue[bytes]()

            def post(frame: bytes) -> None:
                loop.call_soon_threadsafe(unsent.put_nowait, frame)

            self._worker = Worker(post)
            yield []
            while True:
                first = await unsent.get()
                yield [first, *(unsent.get_nowait() for _ in range(unsent.qsize()))]
                await asyncio.sleep(_GATHER_SECONDS)
        finally:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, os._exit, 0)

    async def take(self, connection_id: str, frames: list[bytes]) -> None:
        if (
            connection_id == self._connection_id
        ):  # Ray passes a call for a lost replica on to its successor.
            for frame in frames:
                self._worker.handle(frame)


def _keep_serve_on_loopback() -> None:
    """Patch Serve, which has no setting to keep a replica's gRPC port off other addresses."""
    from ray.serve._private import replica

    listen = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: listen(server, "127.0.0.1:0")


@dataclass(frozen=True)
class NodeOpener:
    """Opens the model on a node. Each node fetches the model for itself."""

    name: str
    model: ModelName
    settings: EngineSettings
    template: str | None
    is_remote: bool
    """Whether the node may be another machine, whose files the server can't read."""
    cpus: float
    """The number of Ray's logical CPUs that the replica holds."""

    def __call__(self, flush: Callable[[], None]) -> "LocalBackend":
        here = ray.get_runtime_context().get_node_id()
        share = self.cpus / next(n["Resources"]["CPU"] for n in ray.nodes() if n["NodeID"] == here)
        threads = self.settings.threads or max(
            1, int(min(self.cpus, share * machine.usable_cores()))
        )
        settings = replace(self.settings, threads=threads)
        file = with_draft_model(ModelFile(self.name, resolve(self.model), settings, self.template))
        backend = open_local(file, int(share * machine.available_memory()), flush)
        if self.is_remote:
            info = backend.info
            files = (*info.files, *info.projector_files, *dict(info.adapter_files).values())
            weights = digest_of(files).result()
            backend.info = replace(
                info, weights=weights, files=(), projector_files=(), adapter_files=()
            )
        return backend
