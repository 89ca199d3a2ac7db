"""The `/health` and `/metrics` routes. They answer whatever state the models are in."""

import asyncio
from dataclasses import asdict

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from makeway import __version__
from makeway.errors import UnavailableError
from makeway.protocol import Json
from makeway.server.catalog import Served
from makeway.server.http.encoding import json_response
from makeway.server.http.state import state_of

router = APIRouter()


@router.get("/health")
async def health(http: Request) -> Response:
    # This avoids the routes' thread pool, whose threads may all be waiting for a model to load.
    models = await asyncio.to_thread(list, map(_state, state_of(http).catalog.models))
    first = models[0]
    status = "restarting" if first["state"] == "restarting" else "ok"
    if status != "ok":
        http.scope["error"] = UnavailableError("The first model is restarting.")
    # A web page may have pointed its host name at this server, to learn what runs here.
    details = (
        {} if http.scope["is_stranger"] else {"version": __version__, **first, "models": models}
    )
    body = {"status": status, **details}
    return json_response(body, 200 if status == "ok" else 503)


@router.get("/metrics")
async def metrics(http: Request) -> Response:
    text = await asyncio.to_thread(generate_latest, state_of(http).catalog.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _state(model: Served) -> Json:
    return {
        "model": model.name,
        "device": model.backend.info.device,
        "kernels": model.backend.info.kernels,
        "draft_model": model.backend.info.draft_model,
        **model.backend.info.repeatability,
        "base": model.backend.info.base,
        **asdict(model.backend.stats()),
    }
