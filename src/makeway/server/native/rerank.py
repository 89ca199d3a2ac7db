"""`/v1/rerank` and `/rerank`, in the shape that Cohere, Jina, vLLM and llama-server share."""

from typing import Annotated, Any

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import AliasChoices, BeforeValidator, Field

from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import Lane, Request, Sampling, Texts, reranking_lane
from makeway.protocol.validation import Items
from makeway.server.http.body import Body
from makeway.server.http.reading import json_router
from makeway.server.http.replies import VectorsReply
from makeway.server.http.sending import respond

MAX_DOCUMENTS = 2048

router = json_router()


def _text_of(document: Any) -> Any:
    return document.get("text") if isinstance(document, dict) else document


class RerankBody(Body):
    model_kind = "reranking"

    query: str = Field(min_length=1)
    documents: Items[Annotated[str, BeforeValidator(_text_of)]] = Field(
        min_length=1, max_length=MAX_DOCUMENTS, validation_alias=AliasChoices("documents", "texts")
    )
    top_n: int | None = Field(None, ge=0)
    """The number of best documents to return. As in vLLM, 0 means all."""
    return_documents: bool | None = None
    texts: Any = None
    """Hugging Face TEI's name for the documents. With it, the reply is a bare list, as in TEI."""
    return_text: bool | None = None
    truncate: bool | None = None
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)

    @property
    def default_lane(self) -> Lane:
        return reranking_lane(len(self.documents))


@router.post("/reranking", include_in_schema=False)
@router.post("/rerank")
async def rerank(body: RerankBody, http: HttpRequest) -> Response:
    return await respond(RerankReply, body, http)


class RerankReply(VectorsReply):
    def __init__(self, model: ModelInfo, body: RerankBody, lane: Lane) -> None:
        texts = Texts(body.documents, bool(body.truncate), query=body.query)
        super().__init__(
            model, [Request(texts, Sampling(timeout=body.timeout), lane)], stream=False
        )
        self._body = body

    def whole(self) -> Any:
        (answer,), body = self.answers, self._body
        scores = [float(row[0]) for row in self.rows()]
        best = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
        best = best[: body.top_n or None]
        if body.texts is not None:
            return [
                {"index": index, "score": scores[index]}
                | ({"text": body.documents[index]} if body.return_text else {})
                for index in best
            ]
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": body.documents[index]}} if body.return_documents else {})
            for index in best
        ]
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], answer.done.metrics.prompt_tokens)
        return {"id": self.id, "model": self.model, "results": results, "usage": usage}
