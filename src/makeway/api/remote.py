"""Provide `connect` and `connect_async`, which give engines whose model is on a server."""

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
    """Return an `Engine` whose model runs on a server, so that this process loads no copy.

        with makeway.connect() as model:
            print(model.generate("Name a fruit.").text)

    By default this uses the server that all makeway commands share, and starts it in the background
    if it is not running. `server` is the URL of another makeway server, whose API key is read from
    `MAKEWAY_API_KEY`. Without `model`, the server's chat model answers.

    If the model is a chat model, `embed` and `rerank` use the server's embedding model and
    reranker. Closing the engine closes only the connection: the model stays loaded.
    """
    return _Connection(model, server)


def connect_async(model: ModelArgument = None, *, server: str | None = None) -> "_AsyncConnection":
    """Return an `AsyncEngine` whose model runs on a server. The arguments are those of `connect`.

        async with makeway.connect_async() as model:
            print((await model.generate("Name a fruit.")).text)

    The result can also be awaited, or used directly, in which case it connects at the first call.
    """
    return _AsyncConnection(model, server)


class _Connection(Engine):
    def __init__(self, model: ModelArgument, server: str | None) -> None:
        self._server = server
        self._stack = ExitStack()
        self._opening = threading.Lock()
        reach = partial(shared_server.connect, server, model, say, kind=None)
        self._backend = self._stack.enter_context(closing(RemoteBackend(reach, None)))
        self._backends = {self._backend.info.kind: self._backend}
        self._close = weakref.finalize(self, self._stack.close)

    def _backend_for(self, kind: ModelKind) -> Backend:
        """Return the back end of the server's model of this kind, connecting to it on first use."""
        with self._opening:
            if kind not in self._backends:
                reach = partial(shared_server.connect, self._server, None, say, kind=kind)
                self._backends[kind] = self._stack.enter_context(
                    closing(RemoteBackend(reach, kind))
                )
            return self._backends[kind]


class _AsyncConnection(AsyncEngine):
    """An `AsyncEngine` on a server. It connects on another thread, at its first use."""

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
