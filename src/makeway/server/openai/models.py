"""OpenAI's list of models. It gives names, and never the owner's paths."""

import time

from fastapi import APIRouter, Request

from makeway.protocol import Json
from makeway.server.http.state import state_of
from makeway.server.listing import Listed

_STARTED = int(time.time())

router = APIRouter()


@router.get("/models")
def list_models(http: Request) -> Json:
    return {"object": "list", "data": list(map(_describe, state_of(http).catalog.listed()))}


@router.get("/models/{name:path}")
def get_model(name: str, http: Request) -> Json:
    return _describe(state_of(http).catalog.described(name))


def _describe(model: Listed) -> Json:
    return {
        "id": model.info.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "makeway" if model.is_own else "library",
        "max_model_len": model.info.ctx,
        "kind": model.info.kind,
        "dimensions": model.info.dimensions,
        "parent": model.info.base,
    }
