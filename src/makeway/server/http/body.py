"""The base class of request bodies, with the fields that choose a model and a lane."""

from typing import Any, ClassVar

from fastapi import Request
from pydantic import BaseModel, Field, model_validator

from makeway.errors import RequestError
from makeway.protocol.backend import Backend, ModelKind
from makeway.protocol.request import Lane
from makeway.protocol.validation import levels_of
from makeway.server.http.state import state_of

BATCH_PREFIX = "/batch/v1"
MAX_DEPTH, MAX_FIELDS = 100, 1000
MAX_ITEMS = 20_000
"""The most items in any list of a body, except for a list of token ids."""


class Body(BaseModel):
    model_kind: ClassVar[ModelKind | None] = "chat"
    """The kind of model that the route needs. `None` accepts any kind, and prefers a chat model."""

    model: str | None = None
    priority: Lane | None = None
    service_tier: str | None = None
    cache_salt: str | None = Field(None, min_length=1, max_length=1024)
    """Only requests with the same owner and the same salt share cached prefixes."""

    @model_validator(mode="before")
    @classmethod
    def _check_limits(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        if len(body) > MAX_FIELDS:
            raise RequestError(f"The body has more than {MAX_FIELDS:,} fields.")
        for name, value in body.items():
            for depth, level in enumerate(levels_of(value), 2):
                if depth > MAX_DEPTH:
                    raise RequestError(f"The body is nested more than {MAX_DEPTH} levels deep.")
                if any(map(_is_too_long, level)):
                    raise RequestError(f"{name}: A list may have {MAX_ITEMS:,} items.", name)
        return body

    def backend_without_io(self, http: Request) -> Backend | None:
        """Return the back end if it can be found without reading a file, or else `None`."""
        served = state_of(http).catalog.own_model(self.model, self.model_kind)
        return served.backend if served and served.is_current else None

    def backend(self, http: Request) -> Backend:
        """Return the back end that answers. This may read files, so keep it off the event loop."""
        return state_of(http).catalog.find(self.model, self.model_kind).backend

    def lane(self, http: Request) -> Lane:
        can_wait = self.service_tier == "flex" or http.scope["path"].startswith(BATCH_PREFIX)
        return self.priority or ("batch" if can_wait else self.default_lane)

    @property
    def default_lane(self) -> Lane:
        return "interactive"


def _is_too_long(value: Any) -> bool:
    return isinstance(value, list) and len(value) > MAX_ITEMS and not isinstance(value[0], int)
