"""Read and validate the JSON body of a route, in bounded time and memory.

A parsed body can take thirty times the memory of its text. So the values are counted as the body
arrives, and a body with too many values is refused without being parsed.
"""

import json
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from makeway.errors import RequestError
from makeway.protocol.validation import validated
from makeway.server.http.heavy import by_size

MAX_VALUES, MAX_CONTAINERS = 400_000, 50_000
_LONGEST_NUMBER = 400
_BYTES_AS_A_VALUE = 256
"""The number of bytes of text that take about as long to process as one value."""


def json_router(**settings: Any) -> APIRouter:
    """Return a router whose routes read their JSON bodies within this module's limits."""
    return APIRouter(route_class=_JsonRoute, **settings)


def size_of_body(http: Request) -> int:
    """Return the size of the request's body as a number of JSON values, for `by_size`."""
    return int(http.scope.get("body_size", 0))


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        kind = self.body_field and self.body_field.field_info.annotation
        media_type = getattr(self.body_field and self.body_field.field_info, "media_type", "")
        if not (isinstance(kind, type) and media_type == "application/json"):
            return handle

        async def read_and_handle(http: Request) -> Response:
            return await handle(_ReadRequest(http, await _read(http, kind)))

        return read_and_handle


class _ReadRequest(Request):
    """A request whose body has already been validated.

    FastAPI accepts an instance of the route's pydantic model without validating it again.
    """

    def __init__(self, http: Request, body: BaseModel) -> None:
        super().__init__(http.scope, http.receive)
        self._validated = body

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> BaseModel:
        return self._validated


class ValueCounter:
    """Count the values and keys of JSON that arrives in parts, by punctuation outside strings."""

    def __init__(self) -> None:
        self.values = self.containers = 0
        self._in_string = self._escaped = False

    def add(self, part: bytes) -> None:
        if self._escaped:  # The previous part ended in a backslash.
            part = b"\\" + part
        text = part.replace(b"\\\\", b"").replace(b'\\"', b"")
        # The runs between the quotes that are left lie alternately outside and inside strings.
        runs = text.split(b'"')
        first_outside = 1 if self._in_string else 0
        outside = b"".join(runs[first_outside::2])
        self._escaped = text.endswith(b"\\")
        self._in_string ^= len(runs) % 2 == 0
        opened = outside.count(b"[") + outside.count(b"{")
        self.containers += opened
        self.values += opened + outside.count(b",") + outside.count(b":")


async def _read(http: Request, kind: type[BaseModel]) -> BaseModel:
    data, counter = bytearray(), ValueCounter()
    async for part in http.stream():
        data += part
        counter.add(part)
        if counter.values > MAX_VALUES or counter.containers > MAX_CONTAINERS:
            raise RequestError(
                f"The body is past the limit of {MAX_VALUES:,} keys and values, "
                f"or of {MAX_CONTAINERS:,} objects and lists."
            )
    http.scope["body_size"] = counter.values + len(data) // _BYTES_AS_A_VALUE
    return await by_size("bodies", size_of_body(http), partial(_validate, data, kind))


def _validate(data: bytearray, kind: type[BaseModel]) -> BaseModel:
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        data.clear()  # Otherwise a large body would be in memory three times.
        body = json.loads(
            text or "null", parse_int=partial(_number, int), parse_float=partial(_number, float)
        )
    except json.JSONDecodeError as error:
        fault = f"{error.msg} (character {error.pos})"
        raise RequestError(f"The body is not valid JSON: {fault}.") from None
    except ValueError as error:
        raise RequestError(f"The body is not valid JSON: {error}.") from None
    del text
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    return validated(kind, body)


def _number(kind: Callable[[str], float], text: str) -> float:
    """Parse a number of bounded length.

    As a Python callback, this also lets other threads run while a long list of numbers is parsed.
    """
    if len(text) > _LONGEST_NUMBER:
        raise ValueError(f"a number has more than {_LONGEST_NUMBER} digits")
    return kind(text)
