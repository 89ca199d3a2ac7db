"""The `/generate` route: raw text in, and text and metrics out. It refuses unknown fields."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal

from fastapi import Request as HttpRequest
from fastapi import Response

from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import ANY_OBJECT, ConstraintFields, Schema
from makeway.protocol.events import Done, Event, Text
from makeway.protocol.request import Lane, Request, Sampling
from makeway.server.http.body import Body
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond

_DEFAULTS = Sampling(max_tokens=128, temperature=0.7)

router = json_router()


class GenerateBody(Body, Sampling, ConstraintFields):
    prompt: str
    format: Literal["raw", "json"] | None = None
    json_schema: Schema | None = None
    stream: bool | None = None

    @property
    def default_lane(self) -> Lane:
        return "batch"


@router.post("/generate")
async def generate(body: GenerateBody, http: HttpRequest) -> Response:
    return await respond(GenerateReply, body, http)


class GenerateReply(Reply):
    def __init__(self, model: ModelInfo, body: GenerateBody, lane: Lane) -> None:
        schema = ANY_OBJECT if body.format == "json" and not body.json_schema else body.json_schema
        form = body.constraint(schema)
        request = Request(body.prompt, body.over(_DEFAULTS), lane, constraint=form)
        super().__init__(model, [request], stream=body.stream)

    def whole(self) -> Json:
        answer = self.answers[0]
        return {
            "text": answer.text,
            "structured_data": answer.data(self.requests[0].constraint),
            "finish_reason": answer.done.finish_reason,
            "stop_reason": answer.done.stop_reason,
            "metrics": asdict(answer.done.metrics),
        }

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        if isinstance(event, Done):
            yield self.whole() | {"text": ""}
        elif isinstance(event, Text):
            yield {"text": event.text}
