"""Run a server from start to end: take the port, load the first model, serve, and shut down.

At shutdown, a request that can't finish in time gets an error, and not a dead connection.
"""

import asyncio
import gc
import logging
import os
import secrets
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from makeway.backends.factory import Replicas, open_backend
from makeway.home import home
from makeway.jobs.store import JobStore
from makeway.machine.processes import allow_many_connections
from makeway.models.resolve import resolve
from makeway.protocol.settings import EngineSettings
from makeway.server.catalog import Catalog
from makeway.server.config import ModelConfig
from makeway.server.http.access import Access
from makeway.server.http.listener import Listener
from makeway.server.http.request_log import is_poll
from makeway.server.http.state import ServerState
from makeway.server.record import ServerRecord, announced
from makeway.server.rows.work import work_for
from makeway.workers.model_pool import ModelPool

_DRAIN_SECONDS = 3

log = logging.getLogger("makeway.server")


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    access: Access
    idle_unload: float | None
    exit_when_idle: float | None
    replicas: int | None
    ray_address: str | None
    only_if_first: bool
    """End at once if another server runs, since no command would find this one."""
    folders: tuple[Path, ...]
    strict_names: bool


def serve(models: dict[str, ModelConfig], engine: EngineSettings, settings: ServerSettings) -> None:
    # Uvicorn raises the signal again once it has drained. This makes that an orderly exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    allow_many_connections()
    with ExitStack() as stack:
        listener = stack.enter_context(closing(Listener(settings.host, settings.port)))
        token, first_name = secrets.token_urlsafe(32), str(next(iter(models.values())).source)
        record = ServerRecord(
            os.getpid(), listener.local_url, settings.access.api_key, token, first_name
        )
        if not stack.enter_context(announced(record)):
            log.warning("Another server was here first; `run` and `chat` will use that one.")
            if settings.only_if_first:
                return
        jobs = JobStore(home())
        pool = ModelPool(engine, settings.idle_unload)
        catalog = Catalog(jobs, work_for, pool, settings.folders, strict=settings.strict_names)
        stack.callback(catalog.stop_runners)
        stack.callback(pool.close)
        (name, model), *others = models.items()
        on_demand = [pool.add(name, resolve(each.source), each.settings) for name, each in others]
        count, state = settings.replicas, ServerState(catalog, jobs, token)
        replicas = Replicas(count, settings.ray_address, listener.url) if count else None
        with ThreadPoolExecutor(1) as meanwhile:  # The routes are built while the model loads.
            app = meanwhile.submit(_app, state, settings.access)
            first = open_backend(name, model.source, model.settings, pool=pool, replicas=replicas)
            backends = stack.enter_context(first), *on_demand
            for backend, config in zip(backends, models.values(), strict=True):
                served = catalog.add(
                    backend, "named" if config.is_named else "added", config.defaults
                )
                if served.pooled and config.idle_unload is not None:
                    served.pooled.idle_unload = config.idle_unload
        listener.listen()
        names, info = (
            ", ".join(each.name for each in catalog.models),
            catalog.models[0].backend.info,
        )
        device = f"{info.device}, {info.kernels} kernels" if info.kernels else info.device
        log.info("Serving %s on %s (%s, context %d)", names, listener.url, device, info.ctx)
        if count := len(catalog.library_names()):
            log.info("Requests can load %d more by name. /v1/models lists them.", count)
        catalog.add_models_of_jobs()
        sys.setswitchinterval(0.001)  # Streams wait for the GIL while a large body is read.
        gc.freeze()  # A full collection over the imports would hold up every stream.
        _Server(app.result(), catalog, settings.exit_when_idle).run([listener.socket])


def _app(state: ServerState, access: Access) -> ASGIApp:
    from makeway.server.app import create_app  # Slow to import.

    return create_app(state, access)


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, catalog: Catalog, idle_limit: float | None) -> None:
        self._catalog = catalog
        self._idle_limit = idle_limit
        self._activity = _Activity(app)
        config = uvicorn.Config(
            self._activity,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2 * _DRAIN_SECONDS,
        )
        super().__init__(config)

    async def on_tick(self, counter: int) -> bool:
        if any(model.runner.busy for model in self._catalog.models):
            self._activity.touch()
        if self._idle_limit and self._activity.idle_seconds > self._idle_limit:
            log.info("Idle for %g s, so ending.", self._idle_limit)
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        async def end_requests() -> None:
            await asyncio.sleep(_DRAIN_SECONDS)
            await asyncio.to_thread(self._catalog.end_models)  # Open requests get an error.

        deadline = asyncio.create_task(end_requests())
        await asyncio.to_thread(self._catalog.stop_runners)  # Their rows would slow the others.
        await super().shutdown(sockets)
        deadline.cancel()


class _Activity:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._active = 0
        self._since = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self._active else time.monotonic() - self._since

    def touch(self) -> None:
        self._since = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if is_poll(scope):  # A monitor or an open page must not keep the server alive.
            return await self._app(scope, receive, send)
        self._active += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self._active -= 1
            self.touch()
