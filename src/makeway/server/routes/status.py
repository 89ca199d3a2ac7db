"""What is being served, and how busy it is."""

import time
from dataclasses import asdict

from fastapi import APIRouter, Request

from makeway import __version__
from makeway.protocol.backend import Backend
from makeway.server.errors import Json, Refusal

_STARTED = int(time.time())

health_router = APIRouter()
models_router = APIRouter()


@health_router.get("/health")
async def health(http: Request) -> Json:
    backend: Backend = http.app.state.backend
    about = {"model": backend.info.name, "device": backend.info.device, "version": __version__}
    return {"status": "ok", **about, **asdict(backend.stats())}


@models_router.get("/models")
async def list_models(http: Request) -> Json:
    return {"object": "list", "data": [_describe(http.app.state.backend)]}


@models_router.get("/models/{name:path}")
async def get_model(name: str, http: Request) -> Json:
    model = _describe(http.app.state.backend)
    if name != model["id"]:
        message = f"There is no model {name!r} here. This server has {model['id']!r}."
        raise Refusal(404, message, "model_not_found")
    return model


def _describe(backend: Backend) -> Json:
    return {
        "id": backend.info.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "makeway",
        "max_model_len": backend.info.ctx,
    }
