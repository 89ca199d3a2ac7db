"""What is being served, and how busy it is."""

import asyncio
import time
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from makeway import __version__
from makeway.protocol import Json
from makeway.server.catalog import Served
from makeway.server.http.encoding import json_response
from makeway.server.http.errors import Refusal

_STARTED = int(time.time())

router = APIRouter()
models_router = APIRouter()


@router.get("/health")
async def health(http: Request) -> Response:
    # Not on the routes' threads, which may all be waiting for a model to load.
    first, *_ = models = await asyncio.to_thread(list, map(_state, http.app.state.catalog.models))
    status = "restarting" if first["state"] == "restarting" else "ok"
    body = {"status": status, "version": __version__, **first, "models": models}
    return json_response(body, 200 if status == "ok" else 503)


@router.get("/metrics")
async def metrics(http: Request) -> Response:
    text = await asyncio.to_thread(generate_latest, http.app.state.catalog.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@models_router.get("/models")
async def list_models(http: Request) -> Json:
    return {"object": "list", "data": list(map(_describe, http.app.state.catalog.models))}


@models_router.get("/models/{name:path}")
async def get_model(name: str, http: Request) -> Json:
    models = {model.name: model for model in http.app.state.catalog.models}
    if name not in models:
        message = f"There is no model {name!r} here. This server has: {', '.join(models)}."
        raise Refusal(404, message, "model_not_found")
    return _describe(models[name])


def _state(model: Served) -> Json:
    return {
        "model": model.name,
        "device": model.backend.info.device,
        "kernels": model.backend.info.kernels,
        **asdict(model.backend.stats()),
    }


def _describe(model: Served) -> Json:
    return {
        "id": model.name,
        "object": "model",
        "created": _STARTED,
        "owned_by": "makeway",
        "max_model_len": model.backend.info.ctx,
        "kind": model.backend.info.kind,
    }
