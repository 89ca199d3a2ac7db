"""How the owner's command line adds a model. The API key is not enough for that."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Request
from pydantic import BaseModel

from makeway.protocol import Json
from makeway.protocol.backend import Backend
from makeway.server.catalog import Catalog
from makeway.server.http.errors import Refusal

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class Owner:
    token: str
    """In a file that only the owner can read."""
    load: Callable[[str, Path], Backend]


class NewModel(BaseModel):
    name: str
    path: str


@router.post("/internal/models")
def add_model(body: NewModel, http: Request, owner_token: Annotated[str, Header()] = "") -> Json:
    owner: Owner = http.app.state.owner
    if not secrets.compare_digest(owner_token.encode(), owner.token.encode()):
        raise Refusal(403, "Only the server's owner can add a model, with `makeway chat -m`.")
    catalog: Catalog = http.app.state.catalog
    with catalog.adding:
        model = next((model for model in catalog.models if model.source == body.path), None)
        if model is None:
            backend = owner.load(catalog.free_name(body.name), Path(body.path))
            model = catalog.add(backend, body.path, later=True)
    return {"name": model.name, "kind": model.backend.info.kind}
