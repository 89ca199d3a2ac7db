"""The private route by which the owner's commands add a model.

It opens a path, so it needs the owner's token, and the API key is not enough.
"""

import secrets
from pathlib import Path
from typing import Annotated

from fastapi import Header, Request
from pydantic import BaseModel

from makeway.protocol import Json
from makeway.server.http.errors import Refusal
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of

router = json_router(include_in_schema=False)


class NewModel(BaseModel):
    name: str
    path: str


@router.post("/internal/models")
def add_model(body: NewModel, http: Request, owner_token: Annotated[str, Header()] = "") -> Json:
    state, path = state_of(http), Path(body.path)
    if not secrets.compare_digest(owner_token.encode(), state.owner_token.encode()):
        raise Refusal(403, "Only the server's owner can add a model, with `makeway chat -m`.")
    with state.adding_model:
        model = state.pool.find(path)
        if model is None:
            model = state.pool.load_another(state.catalog.free_name(body.name), path)
            state.catalog.add(model, later=True)
    return {"name": model.info.name, "kind": model.info.kind}
