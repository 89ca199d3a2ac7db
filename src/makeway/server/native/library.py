"""The private routes behind `ps`, `show`, `load` and `unload`, and behind a command's `-m`.

Adding a model opens a path, so that needs the owner's token, and the API key is not enough.
"""

from pathlib import Path

from fastapi import Request
from pydantic import BaseModel

from makeway.errors import ModelError, RequestError
from makeway.protocol import Json
from makeway.server.catalog import Served
from makeway.server.http.caller import caller_of
from makeway.server.http.errors import Refusal
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of

router = json_router(prefix="/internal/models", include_in_schema=False)


class Named(BaseModel):
    name: str | None = None


class NewModel(BaseModel):
    name: str
    path: str


@router.post("")
def add_model(body: NewModel, http: Request) -> Json:
    if not caller_of(http).has_token:
        raise Refusal(403, "Only the server's owner can add a model, with `makeway chat -m`.")
    return _named(state_of(http).catalog.add_file(body.name, Path(body.path)))


@router.get("")
def list_loaded(http: Request) -> Json:
    return {"loaded": [served.status() for served in state_of(http).catalog.loaded()]}


@router.post("/show")
def show(body: Named, http: Request) -> Json:
    return state_of(http).catalog.described(body.name or "").facts()


@router.post("/load")
def load(body: Named, http: Request) -> Json:
    served = _served(body, http)
    try:
        if served.pooled:
            served.pooled.keep_alive(None)
            served.pooled.supervisor.load()
    except ModelError:
        if caller_of(http).has_token:  # The cause may have the owner's paths.
            raise
        raise ModelError(f"{served.name} could not be loaded.") from None
    return _named(served)


@router.post("/unload")
def unload(body: Named, http: Request) -> Json:
    # Look among the loaded models first, since the name may have left the library.
    shown = (model for model in state_of(http).catalog.loaded() if model.name == body.name)
    served = next(shown, None) or _served(body, http)
    if not served.pooled:
        raise RequestError(f"{served.name} runs on vLLM or on replicas, which stay loaded.")
    if served.runner.busy or not served.pooled.unload():
        raise RequestError(f"{served.name} is at work. Wait, or cancel its jobs.")
    return _named(served)


@router.post("/stop-if-idle")
def stop_if_idle(http: Request) -> Json:
    """Stop the server if it is idle, so that a command can start one with other settings."""
    if not caller_of(http).has_token:
        raise Refusal(403, "Only the server's user can stop it.")
    return {"stops": state_of(http).stop_if_idle()}


def _served(body: Named, http: Request) -> Served:
    catalog = state_of(http).catalog
    return catalog.named(body.name) or catalog.find(
        catalog.described(body.name or "").info.name, None
    )


def _named(served: Served) -> Json:
    return {"name": served.name, "kind": served.backend.info.kind}
