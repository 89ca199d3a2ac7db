"""The fields that choose a model and a lane, which every request to a model has."""

from typing import Any, ClassVar

from fastapi import Request
from pydantic import BaseModel, model_validator

from makeway.protocol.backend import Backend, ModelKind
from makeway.protocol.request import Lane
from makeway.protocol.validation import check_depth
from makeway.server.http.state import state_of

BATCH_PREFIX = "/batch/v1"
MAX_DEPTH = 100


class Body(BaseModel):
    model_kind: ClassVar[ModelKind | None] = "chat"
    """`None` takes either, and prefers a chat model."""

    model: str | None = None
    priority: Lane | None = None
    service_tier: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_depth(cls, body: Any) -> Any:
        check_depth(body, MAX_DEPTH, "The body")
        return body

    def backend(self, http: Request) -> Backend:
        return state_of(http).catalog.find(self.model, self.model_kind).backend

    def lane(self, http: Request) -> Lane:
        patient = self.service_tier == "flex" or http.scope["path"].startswith(BATCH_PREFIX)
        return self.priority or ("batch" if patient else self.default_lane)

    @property
    def default_lane(self) -> Lane:
        return "interactive"
