"""OpenAI's list of models. It gives names, and never the owner's paths."""

import time

from fastapi import APIRouter, Request

from makeway.protocol import Json
from makeway.server.catalog import ModelNotFound, Served
from makeway.server.http.state import state_of

_STARTED = int(time.time())

router = APIRouter()


@router.get("/models")
async def list_models(http: Request) -> Json:
    return {"object": "list", "data": list(map(_describe, state_of(http).catalog.models))}


@router.get("/models/{name:path}")
async def get_model(name: str, http: Request) -> Json:
    models = {model.name: model for model in state_of(http).catalog.models}
    if name not in models:
        message = f"There is no model {name!r} here. This server has: {', '.join(models)}."
        raise ModelNotFound(message)
    return _describe(models[name])


def _describe(model: Served) -> Json:
    return {
        "id": model.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "makeway",
        "max_model_len": model.backend.info.ctx,
        "kind": model.backend.info.kind,
        "dimensions": model.backend.info.dimensions,
    }
