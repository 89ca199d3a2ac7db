"""llama-server's `/infill`, which editors' plug-ins call for the text at the cursor."""

from collections.abc import Iterable
from typing import Any

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel, Field, model_validator

from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.events import Done, Event, Text
from makeway.protocol.request import Infill, Lane, Request, TokenLimit
from makeway.protocol.validation import Items
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond
from makeway.server.openai.common import OpenAIBody

_ALWAYS_SENT = ("samplers", "n_indent")
"""These fields are ignored, because llama.vim and llama.vscode always send them."""

router = json_router()


class OtherFile(BaseModel):
    filename: str = "tmp"
    text: str


class InfillBody(OpenAIBody):
    input_prefix: str
    input_suffix: str
    input_extra: Items[OtherFile] | None = None
    prompt: str = ""
    n_predict: TokenLimit | None = Field(None, ge=0)
    """The most tokens to generate. An editor sends 0 to fill the prefix cache only."""

    @model_validator(mode="before")
    @classmethod
    def _drop_ignored_fields(cls, body: Any) -> Any:
        is_object = isinstance(body, dict)
        return {k: v for k, v in body.items() if k not in _ALWAYS_SENT} if is_object else body


@router.post("/infill")
async def infill(body: InfillBody, http: HttpRequest) -> Response:
    return await respond(InfillReply, body, http)


class InfillReply(Reply):
    closing = b""

    def __init__(self, model: ModelInfo, body: InfillBody, lane: Lane) -> None:
        files = tuple((file.filename, file.text) for file in body.input_extra or ())
        prompt = Infill(body.input_prefix, body.input_suffix, files, body.prompt)
        sampling = body.sampling(0 if body.n_predict == 0 else body.max_tokens)
        request = Request(prompt, sampling, lane, constraint=body.wanted_form())
        super().__init__(model, [request], stream=body.stream)

    def whole(self) -> Json:
        done = self.answers[0].done
        metrics = done.metrics
        word = done.stop_reason if done.finish_reason == "stop" else None
        stop_type = "word" if word else "eos"
        timings: Json = {}
        for name, tokens, seconds in (
            ("prompt", metrics.prompt_tokens - metrics.cached_tokens, metrics.prompt_time),
            ("predicted", metrics.tokens, metrics.generation_time - metrics.prompt_time),
        ):
            timings[f"{name}_n"], timings[f"{name}_ms"] = tokens, 1000 * seconds
            timings[f"{name}_per_second"] = tokens / seconds if seconds > 0 else 0
        return {
            "content": self.answers[0].text,
            "model": self.model,
            "stop": True,
            "stop_type": "limit" if done.finish_reason == "length" else stop_type,
            "stopping_word": word or "",
            "truncated": False,
            "tokens_predicted": metrics.tokens,
            "tokens_evaluated": metrics.prompt_tokens,
            "tokens_cached": metrics.cached_tokens,
            "timings": timings | {"cache_n": metrics.cached_tokens},
        }

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        if isinstance(event, Done):
            yield self.whole() | {"content": ""}
        elif isinstance(event, Text):
            yield {"content": event.text, "stop": False}
