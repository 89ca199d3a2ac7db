"""Answer requests until a signal comes, or until the server has been idle for long enough.

At shutdown, a request that can't finish in time gets an error rather than a dead connection.
"""

import asyncio
import logging
import socket
import threading
import time

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from makeway.errors import MakewayError
from makeway.jobs.store.jobs import JobStore
from makeway.server.app import create_app
from makeway.server.catalog import Catalog
from makeway.server.http.request_log import is_poll
from makeway.server.http.state import ServerState
from makeway.server.openai.batch_lines import TRANSLATOR
from makeway.server.settings import ServerSettings
from makeway.server.web.jobs import clear_expired
from makeway.workers.model_pool import ModelPool

_DRAIN_SECONDS = 3
_TIDY_SECONDS = 10

log = logging.getLogger("makeway.server")


class Server(uvicorn.Server):
    def __init__(
        self, settings: ServerSettings, jobs: JobStore, pool: ModelPool, owner_token: str
    ) -> None:
        self.catalog = Catalog(
            jobs, TRANSLATOR, pool, settings.folders, strict=settings.strict_names
        )
        self._idle_limit = settings.exit_when_idle
        self._jobs, self._ended = jobs, threading.Event()
        state = ServerState(self.catalog, jobs, owner_token, self._stop_if_idle)
        self._activity = _Activity(create_app(state, settings.access))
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

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._activity.touch()  # The time spent loading the model doesn't count as idle.
        threading.Thread(target=self._tidy, name="makeway-tidy", daemon=True).start()

    def _tidy(self) -> None:
        while not self._ended.is_set():
            try:
                self.catalog.end_retired()
                clear_expired(self._jobs)
            except (MakewayError, OSError) as error:
                log.debug("Can't clear away what has expired: %s", error)
            self._ended.wait(_TIDY_SECONDS)

    @property
    def _has_jobs(self) -> bool:
        return any(model.runner.busy for model in self.catalog.current_and_retired)

    def _stop_if_idle(self) -> bool:
        """Stop unless there is a job or another request. Return whether the server stops."""
        stored = self._jobs.all() if self._jobs.database.path.exists() else []
        is_uploading = any(job.status == "uploading" for job in stored)
        has_other_requests = self._activity.requests > 1  # The caller's request is open too.
        self.should_exit |= not (self._has_jobs or is_uploading or has_other_requests)
        return self.should_exit

    async def on_tick(self, counter: int) -> bool:
        if self._has_jobs:
            self._activity.touch()
        if self._idle_limit and self._activity.idle_seconds > self._idle_limit:
            log.info("Idle for %g s, so ending.", self._idle_limit)
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        async def end_requests() -> None:
            await asyncio.sleep(_DRAIN_SECONDS)
            await asyncio.to_thread(self.catalog.end_models)  # Open requests get an error.

        self._ended.set()
        deadline = asyncio.create_task(end_requests())
        # The jobs stop first, because their rows would slow the requests that are still open.
        await asyncio.to_thread(self.catalog.stop_runners)
        await super().shutdown(sockets)
        deadline.cancel()


class _Activity:
    """ASGI middleware that counts the open requests, and times how long there has been none."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self.requests = 0
        self._since = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        return 0 if self.requests else time.monotonic() - self._since

    def touch(self) -> None:
        self._since = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if is_poll(scope):  # A monitor or an open page must not keep the server alive.
            return await self._app(scope, receive, send)
        self.requests += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self.requests -= 1
            self.touch()
