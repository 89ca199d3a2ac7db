"""The code that runs on a Ray node: one `Worker` with a whole engine, inside a Serve replica.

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
"""Between two sendings. Each costs the front far more than the events in it do."""
_LINGER_SECONDS = 2
"""A front that ends removes the replica meanwhile, and then Ray reports no death."""


class Replica:
    """All requests share two calls, so none of them ever queues in Ray.

    It serves one front, once. Then its process ends, and Ray starts a clean one.
    """

    def __init__(self) -> None:
        self._life: str | None = None
        if ray.util.get_node_ip_address() == "127.0.0.1":
            _keep_serve_on_loopback()

    async def frames(self, life: str) -> AsyncIterator[list[bytes]]:
        try:
            if self._life:
                return
            self._life, loop, unsent = life, asyncio.get_running_loop(), asyncio.Queue[bytes]()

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

    async def take(self, life: str, frames: list[bytes]) -> None:
        if life == self._life:  # Ray passes a call for a lost replica on to its successor.
            for frame in frames:
                self._worker.handle(frame)


def _keep_serve_on_loopback() -> None:
    """Serve opens a gRPC port on every address for each replica, and has no setting for that."""
    from ray.serve._private import replica

    listen = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: listen(server, "127.0.0.1:0")


@dataclass(frozen=True)
class NodeOpener:
    """Each node fetches the model for itself."""

    name: str
    model: ModelName
    settings: EngineSettings
    template: str | None
    is_far: bool
    """Whether the node may be another machine, whose files the front can't read."""
    cpus: float
    """Ray's logical CPUs that the replica holds."""

    def __call__(self, flush: Callable[[], None]) -> "LocalBackend":
        here = ray.get_runtime_context().get_node_id()
        share = self.cpus / next(n["Resources"]["CPU"] for n in ray.nodes() if n["NodeID"] == here)
        threads = self.settings.threads or max(
            1, int(min(self.cpus, share * machine.usable_cores()))
        )
        settings = replace(self.settings, threads=threads)
        file = with_draft_model(ModelFile(self.name, resolve(self.model), settings, self.template))
        backend = open_local(file, int(share * machine.available_memory()), flush)
        if self.is_far:
            info = backend.info
            files = (*info.files, *info.projector_files, *dict(info.adapter_files).values())
            weights = digest_of(files).result()
            backend.info = replace(
                info, weights=weights, files=(), projector_files=(), adapter_files=()
            )
        return backend
