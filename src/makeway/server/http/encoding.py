"""Encode JSON for the routes. It is ASCII, so that half a surrogate pair can't make it fail."""

import json

from fastapi import Response

from makeway.protocol import Json

to_json = json.JSONEncoder(separators=(",", ":")).encode


def json_response(body: Json, status: int = 200) -> Response:
    return Response(to_json(body), status, media_type="application/json")
