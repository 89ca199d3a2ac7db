"""The `/tokenize` and `/detokenize` routes, which accept vLLM's and llama-server's field names."""

from typing import Literal

from fastapi import Request as HttpRequest
from pydantic import AliasChoices, ConfigDict, Field, StrictInt

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.request import Request
from makeway.protocol.validation import Items, validated
from makeway.server.http.body import Body
from makeway.server.http.reading import json_router
from makeway.server.openai.chat import ChatBody

router = json_router()


class TokenizeBody(Body):
    """A prompt or a chat to tokenize. With `messages`, the fields of a chat request apply too."""

    model_config = ConfigDict(extra="allow")
    model_kind = None

    prompt: str | None = Field(None, validation_alias=AliasChoices("prompt", "content"))
    messages: Items[Json] | None = None
    add_special_tokens: Literal[True] = Field(
        True, validation_alias=AliasChoices("add_special_tokens", "add_special")
    )
    add_generation_prompt: Literal[True] = True
    with_pieces: Literal[False] = False


class DetokenizeBody(Body):
    model_kind = None

    tokens: Items[StrictInt]


@router.post("/tokenize")
def tokenize(body: TokenizeBody, http: HttpRequest) -> Json:
    if (body.prompt is None) == (body.messages is None):
        raise RequestError("Give either prompt or messages.", "prompt")
    backend, request = body.backend(http), Request(body.prompt or "")
    if body.messages is not None:
        chat = validated(ChatBody, {**(body.model_extra or {}), "messages": body.messages})
        request = chat.request("interactive")
    tokens = backend.tokenize(request) if request.prompt else []
    return {"tokens": tokens, "count": len(tokens), "max_model_len": backend.info.ctx}


@router.post("/detokenize")
def detokenize(body: DetokenizeBody, http: HttpRequest) -> Json:
    return dict.fromkeys(["prompt", "content"], body.backend(http).detokenize(body.tokens))
