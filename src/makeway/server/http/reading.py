"""Read and validate the JSON body of a route, in bounded time and memory.

Parsed, a body can be thirty times its size. So its values are counted as it arrives, and one with
too many is refused without being parsed.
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
"""So many bytes of text take about as long as one value."""


def json_router(**settings: Any) -> APIRouter:
    return APIRouter(route_class=_JsonRoute, **settings)


def size_of_body(http: Request) -> int:
    """In values."""
    return int(http.scope.get("body_size", 0))


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        kind = self.body_field and self.body_field.field_info.annotation
        is_json = getattr(self.body_field and self.body_field.field_info, "media_type", "")
        if not (isinstance(kind, type) and is_json == "application/json"):
            return handle

        async def read_and_handle(http: Request) -> Response:
            return await handle(_ReadRequest(http, await _read(http, kind)))

        return read_and_handle


class _ReadRequest(Request):
    """FastAPI takes an instance of the route's model as it is, without validating it again."""

    def __init__(self, http: Request, body: BaseModel) -> None:
        super().__init__(http.scope, http.receive)
        self._validated = body

    async def body(self) -> bytes:
        return b"{}"

    async def json(self) -> BaseModel:
        return self._validated


class ValueCounter:
    """Counts values and keys by the punctuation outside strings, in a text that comes in parts."""

    def __init__(self) -> None:
        self.values = self.containers = 0
        self._in_string = self._escaped = False

    def add(self, part: bytes) -> None:
        text = (b"\\" * self._escaped + part).replace(b"\\\\", b"").replace(b'\\"', b"")
        runs = text.split(b'"')
        outside = b"".join(runs[self._in_string :: 2])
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
        data.clear()  # Or a large body would be in memory three times.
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
    """Being Python, this also lets other threads run while a long list of numbers is parsed."""
    if len(text) > _LONGEST_NUMBER:
        raise ValueError(f"a number has more than {_LONGEST_NUMBER} digits")
    return kind(text)
