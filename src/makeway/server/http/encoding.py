"""JSON as the routes send it: compact, and in ASCII, so that half a surrogate pair can't fail."""

import json

from fastapi import Response

from makeway.protocol import Json

to_json = json.JSONEncoder(separators=(",", ":")).encode


def json_response(body: Json, status: int = 200) -> Response:
    return Response(to_json(body), status, media_type="application/json")
