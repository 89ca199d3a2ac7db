"""Run a route's requests, and send their events whole or as a stream."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend
from makeway.protocol.events import Done, Event
from makeway.protocol.exchange import Exchange
from makeway.protocol.request import Request
from makeway.server.errors import Json, error_body, json_response, to_json

KEEP_ALIVE = 10.0
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Reply(Response, ABC):
    """A route says how events look in its protocol. This does the rest."""

    def __init__(self, backend: Backend, requests: list[Request], *, stream: bool | None) -> None:
        super().__init__()
        self._backend = backend
        self.requests = requests
        self._stream = stream
        self.answers = [Answer() for _ in requests]

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def chunks(self, index: int, event: Event) -> Iterable[Json]: ...

    def last_chunks(self) -> Iterable[Json]:
        return ()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with _cancelled_on_disconnect(self._backend, receive) as exchange:
            for index, request in enumerate(self.requests):
                await exchange.submit(index, request)
            if self._stream:
                await self._send_stream(exchange, send)
                return
            async for index, event in exchange:
                self._record(index, event)
        await json_response(self.whole())(scope, receive, send)

    def _record(self, index: int, event: Event) -> None:
        self.answers[index].add(event)
        if isinstance(event, Done) and event.error:
            raise event.error

    async def _send_stream(self, exchange: Exchange, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        keep_alive = asyncio.create_task(_keep_alive(send))
        unsent: list[Json] = []
        ending = b"data: [DONE]\n\n"
        try:
            async for index, event in exchange:
                self._record(index, event)
                unsent += self.chunks(index, event)
                if not exchange.ready and len(exchange):
                    await _write(send, _frames(unsent))
                    unsent.clear()
            unsent += self.last_chunks()
        except Exception as error:  # To clients, a stream that just closes looks complete.
            unsent.append(error_body(error)[1])
        finally:
            keep_alive.cancel()
        await _write(send, _frames(unsent) + ending, more=False)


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


async def _keep_alive(send: Send) -> None:
    """Proxies and clients give up on a silent stream, and batch work may wait for long."""
    while True:
        await asyncio.sleep(KEEP_ALIVE)
        await _write(send, b": keep-alive\n\n")


async def _write(send: Send, body: bytes, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": more})


def _frames(chunks: list[Json]) -> bytes:
    return "".join(f"data: {to_json(chunk)}\n\n" for chunk in chunks).encode()
