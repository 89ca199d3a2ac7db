"""The server's life: take the port, load the model, serve, and end."""

import asyncio
import errno
import gc
import logging
import os
import signal
import socket
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from makeway.backends.local import LocalBackend
from makeway.errors import MakewayError
from makeway.home import home
from makeway.jobs.runner import JobRunner
from makeway.jobs.store import JobStore
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.backend import Backend
from makeway.protocol.settings import EngineSettings
from makeway.server.access import Access
from makeway.server.app import create_app
from makeway.server.job_rows import work_for
from makeway.server.record import ServerRecord, announced

_DRAIN_SECONDS = 3
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

log = logging.getLogger("makeway.server")


@dataclass(frozen=True)
class ServerSettings:
    host: str
    port: int
    access: Access
    exit_when_idle: float | None


def serve(name: str, model: ModelName, engine: EngineSettings, settings: ServerSettings) -> None:
    # Uvicorn raises the signal again once it has drained. This makes that an orderly exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _bind(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        url = _url(_WILDCARDS.get(host, host), port)
        record = ServerRecord(os.getpid(), url, settings.access.api_key, str(model))
        with (
            announced(record) as is_shared,
            closing(LocalBackend(name, resolve(model), engine)) as backend,
        ):
            if not is_shared:
                log.warning("Another server was here first; `run` and `chat` will use that one.")
            try:
                listener.listen()
            except OSError as error:
                raise _unavailable(settings.host, port, error) from None
            info = backend.info
            log.info(
                "Serving %s on %s (%s, context %d)", name, _url(host, port), info.device, info.ctx
            )
            sys.setswitchinterval(0.001)  # The engine waits for the GIL after every step.
            gc.freeze()  # A full collection over the imports would hold up a step.
            with closing(_Server(backend, settings)) as server:
                server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, backend: Backend, settings: ServerSettings) -> None:
        self._backend = backend
        self._idle_limit = settings.exit_when_idle
        jobs = JobStore(home())
        self._runner = JobRunner(jobs, backend, partial(work_for, backend))
        self._activity = _Activity(create_app(backend, jobs, self._runner, settings.access))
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

    def close(self) -> None:
        self._runner.close()

    async def on_tick(self, counter: int) -> bool:
        if self._runner.busy:
            self._activity.touch()
        if self._idle_limit and self._activity.idle_seconds > self._idle_limit:
            log.info("Idle for %g s, so ending.", self._idle_limit)
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        async def end_requests() -> None:
            await asyncio.sleep(_DRAIN_SECONDS)
            await asyncio.to_thread(self._backend.close)  # They get an error, not a dead line.

        await asyncio.to_thread(self._runner.close)  # First, so that no row fails for this.
        deadline = asyncio.create_task(end_requests())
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
        if scope["path"] == "/health":  # A monitor must not keep the server alive.
            return await self._app(scope, receive, send)
        self._active += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self._active -= 1
            self.touch()


def _bind(host: str, port: int) -> socket.socket:
    """Bound before the model loads, so that a taken port is known at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio switches Nagle's delay off only where the protocol is named.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if sys.platform != "win32":  # There, this option allows taking a port that is in use.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise _unavailable(host, port, error) from None
    return listener


def _unavailable(host: str, port: int, error: OSError) -> MakewayError:
    if error.errno == errno.EADDRINUSE:
        return MakewayError(f"Port {port} is already in use. Choose another with --port.")
    return MakewayError(f"Can't listen on {host}, port {port}: {error.strerror}.")


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
