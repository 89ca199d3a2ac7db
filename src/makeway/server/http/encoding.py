"""Encode JSON for the routes.

The output is ASCII, so that half a surrogate pair can't make encoding fail. A generator is encoded
as a list, whose items are made as they are written.
"""

import json
from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from fastapi import Response

from makeway.protocol import Json

to_json = json.JSONEncoder(separators=(",", ":"), default=list).encode
_flat_json = json.JSONEncoder(separators=(",", ":")).encode


def json_parts(value: Any) -> Iterator[str]:
    """Yield the JSON of a value in parts.

    The standard encoder holds the GIL until it is done, so a generator's items are encoded one by
    one.
    """
    if not isinstance(value, dict | list | tuple | GeneratorType):
        yield to_json(value)
        return
    try:
        yield _flat_json(value)
    except TypeError:  # The value is a generator, or contains one.
        is_object = isinstance(value, dict)
        yield "{" if is_object else "["
        for index, item in enumerate(value):
            comma = "," if index else ""
            yield comma + (f"{to_json(item)}:" if is_object else "")
            yield from json_parts(value[item] if isinstance(value, dict) else item)
        yield "}" if is_object else "]"


def json_response(body: Json, status: int = 200) -> Response:
    return Response(to_json(body), status, media_type="application/json")
