"""OpenAI's embeddings, translated into one request for all the texts."""

import base64
from collections.abc import Iterator
from typing import Any, Literal

import pydantic_core
from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import Field, field_validator

from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import Lane, Request, Sampling, Texts, embedding_lane
from makeway.protocol.validation import Items
from makeway.server.http.body import Body
from makeway.server.http.encoding import to_json
from makeway.server.http.reading import json_router
from makeway.server.http.replies import VectorsReply
from makeway.server.http.sending import respond

MAX_TEXTS = 2048

router = json_router()


class EmbeddingBody(Body):
    model_kind = "embedding"

    input: Items[str] = Field(min_length=1, max_length=MAX_TEXTS)
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, ge=1)
    truncate: bool | None = None
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)

    @field_validator("input", mode="before")
    @classmethod
    def _as_texts(cls, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise ValueError(
                "Send text. Token ids may be another tokenizer's, which would give wrong vectors. "
                "In LangChain, set check_embedding_ctx_length=False"
            )
        return [given] if isinstance(given, str) else given

    @property
    def default_lane(self) -> Lane:
        return embedding_lane(len(self.input))


@router.post("/embeddings")
async def embed(body: EmbeddingBody, http: HttpRequest) -> Response:
    return await respond(EmbeddingReply, body, http)


class EmbeddingReply(VectorsReply):
    def __init__(self, model: ModelInfo, body: EmbeddingBody, lane: Lane) -> None:
        texts = Texts(body.input, bool(body.truncate), body.dimensions)
        request = Request(texts, Sampling(timeout=body.timeout), lane)
        super().__init__(model, [request], stream=False)
        self._as_base64 = body.encoding_format == "base64"

    def whole(self) -> Json:
        return {"data": list(self._items()), **self._rest()}

    def encoded(self) -> Iterator[bytes]:
        """Encode the vectors with pydantic, which writes numbers several times faster."""
        yield to_json(self._rest()).removesuffix("}").encode() + b',"data":['
        for index, item in enumerate(self._items()):
            comma = b"," if index else b""
            yield comma + pydantic_core.to_json(item)
        yield b"]}"

    def _items(self) -> Iterator[Json]:
        for index, row in enumerate(self.rows()):
            vector = base64.b64encode(row.tobytes()).decode() if self._as_base64 else row.tolist()
            yield {"object": "embedding", "index": index, "embedding": vector}

    def _rest(self) -> Json:
        tokens = self.answers[0].done.metrics.prompt_tokens
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": self.model, "usage": usage}
