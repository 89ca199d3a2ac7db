"""`connect` and `connect_async`: an engine's calls, on a server."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Self

from makeway.api.asynchronous import AsyncEngine
from makeway.api.blocking import Engine
from makeway.api.options import ModelArgument, say
from makeway.client import shared_server
from makeway.client.backend import RemoteBackend
from makeway.protocol.backend import Backend, ModelKind
from makeway.protocol.exchange import Exchange


def connect(model: ModelArgument = None, *, server: str | None = None) -> Engine:
    """A model on the shared server, or on the one at the URL `server`. Closing leaves it there."""
    return _Connection(model, server)


def connect_async(model: ModelArgument = None, *, server: str | None = None) -> "_AsyncConnection":
    """`connect` for asyncio. Use the result in `async with`, await it, or just call it."""
    return _AsyncConnection(model, server)


class _Connection(Engine):
    def __init__(self, model: ModelArgument, server: str | None) -> None:
        self._server, self._stack, self._opening = server, ExitStack(), threading.Lock()
        reach = partial(shared_server.connect, server, model, say, kind=None)
        self._backend = self._stack.enter_context(closing(RemoteBackend(reach, None)))
        self._backends = {self._backend.info.kind: self._backend}
        self._close = weakref.finalize(self, self._stack.close)

    def _backend_for(self, kind: ModelKind) -> Backend:
        """Beside a chat model, the server's other models embed and rerank."""
        with self._opening:
            if kind not in self._backends:
                reach = partial(shared_server.connect, self._server, None, say, kind=kind)
                self._backends[kind] = self._stack.enter_context(
                    closing(RemoteBackend(reach, kind))
                )
            return self._backends[kind]


class _AsyncConnection(AsyncEngine):
    """The server is reached on another thread, at the first use."""

    def __init__(self, model: ModelArgument, server: str | None) -> None:
        super().__init__(model)
        self._server = server

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def _open(self) -> tuple[Backend, Callable[[], object]]:
        self._connection = _Connection(self._model, self._server)
        return self._connection._backend, self._connection.close

    async def _exchange_for(self, kind: ModelKind) -> Exchange:
        await asyncio.to_thread(self._load)
        return Exchange(await asyncio.to_thread(self._connection._backend_for, kind))
