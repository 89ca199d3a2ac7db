"""Run a reply's requests, and send the result over HTTP, either whole or as a stream.

However the sending ends, no request is left running. A stream that fails ends with an error.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import TypeVar

from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from makeway.errors import MakewayError, RequestError
from makeway.protocol import Json
from makeway.protocol.backend import Backend, ModelInfo
from makeway.protocol.events import Done, Event
from makeway.protocol.exchange import Exchange
from makeway.protocol.owners import salt_of
from makeway.protocol.request import Lane
from makeway.server.http.body import Body
from makeway.server.http.caller import caller_of
from makeway.server.http.heavy import by_size
from makeway.server.http.reading import size_of_body
from makeway.server.http.replies import Reply

KEEP_ALIVE = 10
"""The seconds between keep-alive messages.

Proxies and clients give up on a silent stream, and a batch request may wait for a long time.
"""
MAX_BACKLOG = 4096
"""The most events that may wait for a client that has stopped reading."""
_LAST_WRITE_SECONDS = 120
_PART_BYTES = 2**20
_STREAM_HEADERS = [
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

log = logging.getLogger("makeway.server")


AnyBody = TypeVar("AnyBody", bound=Body)


async def respond(
    translate: Callable[[ModelInfo, AnyBody, Lane], Reply], body: AnyBody, http: HttpRequest
) -> Response:
    """Return a response that runs the body's requests on its model while it is being sent.

    `translate` builds the API's `Reply`. Its requests are salted with their owner, so that
    different owners share no cached prefix.
    """
    backend = body.backend_without_io(http) or await asyncio.to_thread(body.backend, http)
    lane, salt = body.lane(http), salt_of(caller_of(http).owner)

    def work() -> Reply:
        reply = translate(backend.info, body, lane)
        reply.requests = [
            request.salted(body.cache_salt).salted(salt) for request in reply.requests
        ]
        return reply

    return _ReplyResponse(backend, await by_size("bodies", size_of_body(http), work))


class _ReplyResponse(Response):
    def __init__(self, backend: Backend, reply: Reply) -> None:
        super().__init__()
        self._backend, self._reply = backend, reply
        self._writing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._reply.id, scope["reply"] = scope["id"], self._reply
        async with _cancelled_on_disconnect(self._backend, receive) as exchange:
            for index, request in enumerate(self._reply.requests):
                await exchange.submit(index, request)
                if exchange.cancelled:  # The caller has left.
                    break
            if self._reply.streamed:
                await self._send_stream(exchange, scope, send)
                return
            async for index, event in exchange:
                self._record(index, event)
        parts = await by_size("replies", self._reply.size, self._whole_body)
        length = str(sum(map(len, parts))).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", length)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for part in parts:
            await _write(send, part, more=part is not parts[-1])

    def _whole_body(self) -> list[bytearray]:
        """Encode the reply in parts, since copying one large body would hold up the event loop."""
        parts = [bytearray()]
        for text in self._reply.encoded():
            if len(parts[-1]) > _PART_BYTES:
                parts.append(bytearray())
            parts[-1] += text
        return parts

    def _record(self, index: int, event: Event) -> None:
        self._reply.answers[index].add(event)
        if isinstance(event, Done) and event.error:
            raise event.error

    async def _send_stream(self, exchange: Exchange, scope: Scope, send: Send) -> None:
        headers = [(b"content-type", self._reply.stream_type), *_STREAM_HEADERS]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await _write(send, self._frames(self._reply.first_chunks()))
        unsent: list[Json] = []
        unsent_size = 0
        try:
            async with self._watched(exchange, send):
                async for index, event in exchange:
                    self._record(index, event)
                    unsent += self._reply.chunks(index, event)
                    unsent_size += self._reply.size_of(event)
                    # Events that are waiting share one write. The last ones go with the ending.
                    if not exchange.ready and len(exchange):
                        frames = await by_size(
                            "replies", unsent_size, partial(self._frames, unsent)
                        )
                        unsent, unsent_size = [], 0
                        self._writing = True
                        await _write(send, frames)
                        self._writing = False
            unsent += self._reply.last_chunks()
        except Exception as error:  # To clients, a stream that just closes looks complete.
            exchange.cancel()
            scope["error"] = error
            if not isinstance(error, MakewayError):
                log.exception("A stream failed.")
            unsent += self._reply.error_chunks(error)
        with suppress(TimeoutError):
            ending = await by_size("replies", self._reply.size, partial(self._frames, unsent))
            last = _write(send, ending + self._reply.closing, more=False)
            await asyncio.wait_for(last, _LAST_WRITE_SECONDS)

    def _frames(self, chunks: Iterable[Json]) -> bytes:
        return "".join(map(self._reply.frame, chunks)).encode()

    @asynccontextmanager
    async def _watched(self, exchange: Exchange, send: Send) -> AsyncIterator[None]:
        """Send keep-alive messages during the block, and end it if the client stops reading."""

        async def watch() -> None:
            for second in count(1):
                await asyncio.sleep(1)
                if self._writing and exchange.backlog > MAX_BACKLOG:
                    deadline.reschedule(0)
                    break
                if not self._writing and second % KEEP_ALIVE == 0:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(_write(send, self._reply.keep_alive().encode()), 1)

        watcher = asyncio.create_task(watch())
        try:
            async with asyncio.timeout(None) as deadline:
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


async def _write(send: Send, body: bytes | bytearray, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": more})
