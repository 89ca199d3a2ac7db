"""Put a batch file's lines through the same translation as a client's requests."""

from collections.abc import Callable
from typing import Any, NamedTuple

from makeway.jobs.tasks.run import Translator
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo, ModelKind
from makeway.protocol.request import Lane
from makeway.protocol.validation import validated
from makeway.server.http.body import Body
from makeway.server.http.errors import error_body
from makeway.server.http.replies import Reply
from makeway.server.openai.chat import ChatBody, chat_reply
from makeway.server.openai.completions import CompletionBody, completion_reply
from makeway.server.openai.embeddings import EmbeddingBody, EmbeddingReply
from makeway.server.openai.responses import ResponseBody, response_reply


class Route(NamedTuple):
    model_kind: ModelKind
    body: type[Body]
    reply: Callable[[ModelInfo, Any, Lane], Reply]


ROUTES = {
    "/v1/chat/completions": Route("chat", ChatBody, chat_reply),
    "/v1/completions": Route("chat", CompletionBody, completion_reply),
    "/v1/responses": Route("chat", ResponseBody, response_reply),
    "/v1/embeddings": Route("embedding", EmbeddingBody, EmbeddingReply),
}


def _translate(model: ModelInfo, path: str, body: Json) -> Reply:
    route = ROUTES[path]
    asked = validated(route.body, body | {"stream": False})
    reply = route.reply(model, asked, "batch")
    reply.requests = [request.salted(asked.cache_salt) for request in reply.requests]
    return reply


TRANSLATOR = Translator(_translate, error_body)
