"""Ollama's `/api/embed`, and its older `/api/embeddings`."""

from typing import Annotated, Any

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BeforeValidator, Field

from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import Lane, Request, Texts, embedding_lane
from makeway.protocol.validation import Items
from makeway.server.http.reading import json_router
from makeway.server.http.replies import VectorsReply
from makeway.server.http.sending import respond
from makeway.server.ollama.common import OllamaBody, nanoseconds
from makeway.server.openai.embeddings import MAX_TEXTS

router = json_router()


def _as_list(texts: Any) -> Any:
    if isinstance(texts, str | None):
        return [texts] if texts else []
    return texts


class Embed(OllamaBody):
    model_kind = "embedding"

    input: Annotated[Items[str], BeforeValidator(_as_list)] = Field([], max_length=MAX_TEXTS)
    truncate: bool | None = None
    """Whether to shorten a text that is too long. Ollama's clients rely on this by default."""
    dimensions: int | None = Field(None, ge=1)

    @property
    def default_lane(self) -> Lane:
        return embedding_lane(len(self.input))


class EmbedOne(Embed):
    input: Annotated[Items[str], BeforeValidator(_as_list)] = Field(
        [], max_length=1, alias="prompt"
    )


@router.post("/embed")
async def embed(body: Embed, http: HttpRequest) -> Response:
    return await respond(EmbedReply, body, http)


@router.post("/embeddings")
async def embed_one(body: EmbedOne, http: HttpRequest) -> Response:
    return await respond(EmbedReply, body, http)


class EmbedReply(VectorsReply):
    def __init__(self, model: ModelInfo, body: Embed, lane: Lane) -> None:
        # Ollama embeds an empty text too. A space is the least that any tokenizer takes.
        texts = Texts(
            [text or " " for text in body.input], body.truncate is not False, body.dimensions
        )
        super().__init__(model, [Request(texts, lane=lane)] if body.input else [], stream=False)
        self._body = body

    def whole(self) -> Json:
        rows = (row.tolist() for row in self.rows())
        if isinstance(self._body, EmbedOne):
            return {"embedding": next(rows, [])}
        metrics = [answer.done.metrics for answer in self.answers]
        return {
            "model": self._body.model or self.model,
            "embeddings": rows,
            "total_duration": nanoseconds(sum(m.queue_time + m.generation_time for m in metrics)),
            "prompt_eval_count": sum(m.prompt_tokens for m in metrics),
        }
