"""Put a row's body through the same translation as a client's, so both get the same answer."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from makeway.jobs.table import FIRST_INSTRUCTION
from makeway.protocol import Json
from makeway.protocol.backend import Backend, ModelInfo
from makeway.protocol.request import Lane
from makeway.protocol.validation import validated
from makeway.server.http.replies import Reply
from makeway.server.openai.chat import ChatBody, chat_reply
from makeway.server.openai.completions import CompletionBody, completion_reply
from makeway.server.openai.embeddings import EmbeddingBody, EmbeddingReply
from makeway.server.openai.responses import ResponseBody, response_reply
from makeway.structure.first_instruction import with_first_instruction

_ROUTES: dict[str, tuple[type[BaseModel], Callable[[ModelInfo, Any, Lane], Reply]]] = {
    "/v1/chat/completions": (ChatBody, chat_reply),
    "/v1/completions": (CompletionBody, completion_reply),
    "/v1/responses": (ResponseBody, response_reply),
    "/v1/embeddings": (EmbeddingBody, EmbeddingReply),
}


def reply_to(backend: Backend, route: str, body: Json, instruction: int) -> Reply:
    shape, translate = _ROUTES[route]
    reply = translate(backend.info, validated(shape, body | {"stream": False}), "batch")
    if instruction == FIRST_INSTRUCTION:
        reply.requests = list(map(with_first_instruction, reply.requests))
    return reply


def prefix_of(body: Json) -> str:
    keys = ("tools", "response_format", "instructions", "messages", "prompt", "input")
    return json.dumps([body.get(key) for key in keys])
