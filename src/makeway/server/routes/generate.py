"""`/generate`: raw text in, text and metrics out."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal

from fastapi import APIRouter
from fastapi import Request as HttpRequest

from makeway.protocol.events import Done, Event
from makeway.protocol.request import Lane, Request, Sampling
from makeway.server.errors import Json
from makeway.server.replies import Reply

_DEFAULTS = Sampling(max_tokens=128, temperature=0.7)

router = APIRouter()


class GenerateBody(Sampling):
    prompt: str
    model: str | None = None
    priority: Lane | None = None
    format: Literal["raw"] | None = None
    stream: bool | None = None


@router.post("/generate")
async def generate(body: GenerateBody, http: HttpRequest) -> Reply:
    request = Request(body.prompt, body.over(_DEFAULTS), body.priority or "batch")
    return GenerateReply(http.app.state.backend, [request], stream=body.stream)


class GenerateReply(Reply):
    def whole(self) -> Json:
        answer = self.answers[0]
        return {
            "text": answer.text,
            "structured_data": None,
            "finish_reason": answer.done.finish_reason,
            "stop_reason": answer.done.stop_reason,
            "metrics": asdict(answer.done.metrics),
        }

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        yield self.whole() | {"text": ""} if isinstance(event, Done) else {"text": event.text}
