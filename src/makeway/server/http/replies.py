"""Run a route's requests, and send their events whole or as a stream."""

import asyncio
import logging
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import count

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from makeway.errors import MakewayError, RequestError
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend
from makeway.protocol.events import Done, Event
from makeway.protocol.exchange import Exchange
from makeway.protocol.request import Request
from makeway.server.http.encoding import to_json
from makeway.server.http.errors import error_body

KEEP_ALIVE = 10
"""Seconds. Proxies and clients give up on a silent stream, and batch work may wait for long."""
MAX_BACKLOG = 4096
"""Events that may wait for a client that has stopped reading."""
_LAST_WRITE = 120
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

log = logging.getLogger("makeway.server")


class Reply(Response, ABC):
    """A route says how events look in its protocol. This does the rest."""

    closing = b"data: [DONE]\n\n"

    def __init__(self, backend: Backend, requests: list[Request], *, stream: bool | None) -> None:
        super().__init__()
        self._backend = backend
        self.id, self.model = uuid.uuid4().hex, backend.info.name
        self._writing = False
        self.requests = [replace(request, streamed=bool(stream)) for request in requests]
        self._stream = stream
        self.answers = [Answer() for _ in requests]

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def chunks(self, index: int, event: Event) -> Iterable[Json]: ...

    def first_chunks(self) -> Iterable[Json]:
        return ()

    def last_chunks(self) -> Iterable[Json]:
        return ()

    def error_chunks(self, error: Exception) -> Iterable[Json]:
        return [error_body(error)[1]]

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    def frame(self, chunk: Json) -> str:
        return f"data: {to_json(chunk)}\n\n"

    async def encoded(self) -> bytes:
        return to_json(self.whole()).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.id, scope["reply"] = scope["id"], self
        async with _cancelled_on_disconnect(self._backend, receive) as exchange:
            for index, request in enumerate(self.requests):
                await exchange.submit(index, request)
                if exchange.cancelled:  # The caller has left.
                    break
            if self._stream:
                await self._send_stream(exchange, send)
                return
            async for index, event in exchange:
                self._record(index, event)
        await Response(await self.encoded(), media_type="application/json")(scope, receive, send)

    def _record(self, index: int, event: Event) -> None:
        self.answers[index].add(event)
        if isinstance(event, Done) and event.error:
            raise event.error

    async def _send_stream(self, exchange: Exchange, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await _write(send, self._frames(self.first_chunks()))
        unsent: list[Json] = []
        try:
            async with self._watched(exchange, send):
                async for index, event in exchange:
                    self._record(index, event)
                    unsent += self.chunks(index, event)
                    if not exchange.ready and len(exchange):
                        frames, unsent, self._writing = self._frames(unsent), [], True
                        await _write(send, frames)
                        self._writing = False
            unsent += self.last_chunks()
        except Exception as error:  # To clients, a stream that just closes looks complete.
            exchange.cancel()
            if not isinstance(error, MakewayError):
                log.exception("A stream failed.")
            unsent += self.error_chunks(error)
        with suppress(TimeoutError):
            ending = self._frames(unsent) + self.closing
            await asyncio.wait_for(_write(send, ending, more=False), _LAST_WRITE)

    def _frames(self, chunks: Iterable[Json]) -> bytes:
        return "".join(map(self.frame, chunks)).encode()

    @asynccontextmanager
    async def _watched(self, exchange: Exchange, send: Send) -> AsyncIterator[None]:
        async def watch() -> None:
            for second in count(1):
                await asyncio.sleep(1)
                if self._writing and exchange.backlog > MAX_BACKLOG:
                    patience.reschedule(0)
                    break
                if not (self._writing or second % KEEP_ALIVE):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(_write(send, self.keep_alive().encode()), 1)

        watcher = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(None) as patience:
                yield
        except TimeoutError:
            raise RequestError("The answer was cancelled, because it was not being read.") from None
        finally:
            watcher.cancel()


@asynccontextmanager
async def _cancelled_on_disconnect(backend: Backend, receive: Receive) -> AsyncIterator[Exchange]:
    exchange = Exchange(backend)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        exchange.cancel()

    watcher = asyncio.create_task(watch())
    try:
        yield exchange
    finally:
        watcher.cancel()
        exchange.cancel()


async def _write(send: Send, body: bytes, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": more})
