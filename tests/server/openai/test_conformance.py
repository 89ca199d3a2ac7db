"""Validate replies against the types that OpenAI generates from its schema.

OpenAI's client never validates replies, so using the client doesn't prove that they conform.
"""

import json
from functools import cache
from typing import Generic, Literal, TypeVar

import pytest
from openai.types import (
    Batch,
    Completion,
    CreateEmbeddingResponse,
    ErrorObject,
    FileDeleted,
    FileObject,
    Model,
)
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.support.wire import events, named_events, user

CALL = {
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "tool_choice": "required",
    "max_tokens": 30,
}
Item = TypeVar("Item")
adapter = cache(TypeAdapter)


class Listed(BaseModel, Generic[Item]):
    object: Literal["list"]
    data: list[Item]


class Page(Listed[Item], Generic[Item]):
    first_id: str
    last_id: str
    has_more: bool


class Refused(BaseModel):
    error: ErrorObject


def validate(kind, value):
    adapter(kind).validate_json(json.dumps(value), strict=True)


@pytest.mark.parametrize("fields", [{}, {"n": 2, "logprobs": True, "top_logprobs": 2}, CALL])
def test_chat(http, fields):
    body = {"messages": user("Hi"), "max_tokens": 3, **fields}
    validate(ChatCompletion, http.post("/v1/chat/completions", json=body).json())
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in events(http.post("/v1/chat/completions", json=body)):
        validate(ChatCompletionChunk, chunk)


@pytest.mark.parametrize("fields", [{}, {"n": 2, "logprobs": 2}])
def test_completions(http, fields):
    body = {"prompt": "Hi", "max_tokens": 3, **fields}
    validate(Completion, http.post("/v1/completions", json=body).json())
    for chunk in events(http.post("/v1/completions", json=body | {"stream": True})):
        # The schema allows no `finish_reason` for an unfinished choice, but OpenAI sends null too.
        chunk["choices"][0]["finish_reason"] = chunk["choices"][0]["finish_reason"] or "stop"
        validate(Completion, chunk)


def test_models_and_errors(http):
    validate(Listed[Model], http.get("/v1/models").json())
    for response in (
        http.get("/v1/nothing"),
        http.get("/v1/completions"),
        http.get("/v1/models/other"),
        http.post("/v1/completions", content="{"),
        http.post("/v1/completions", json={"prompt": "x " * 3000}),
        http.get("/v1/models", headers={"Host": "other.example"}),
    ):
        assert response.is_client_error
        validate(Refused, response.json())
        assert response.json()["error"].keys() == {"message", "type", "param", "code"}


def test_files_and_batches(http):
    line = '{"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 1}}'
    for text in (line, "{"):
        file = http.post(
            "/v1/files", files={"file": text.encode()}, data={"purpose": "batch"}
        ).json()
        validate(FileObject, file)
        body = {"input_file_id": file["id"], "endpoint": "/v1/completions"}
        validate(Batch, http.post("/v1/batches", json=body).json())
    validate(Page[Batch], http.get("/v1/batches").json())
    validate(Page[FileObject], http.get("/v1/files").json())
    validate(FileDeleted, http.delete(f"/v1/files/{file['id']}").json())


def test_embeddings(http):
    validate(CreateEmbeddingResponse, http.post("/v1/embeddings", json={"input": "a"}).json())


@pytest.mark.parametrize(
    "fields",
    [
        {"top_logprobs": 1},
        {"choice": ["yes"]},
        {"tools": [{"type": "function", "name": "f"}], "tool_choice": "required"},
    ],
)
def test_responses(http, fields):
    body = {"input": "Hi", "max_output_tokens": 24 if "tools" in fields else 3, **fields}
    validate(Response, http.post("/v1/responses", json=body).json())
    for event in named_events(http.post("/v1/responses", json=body | {"stream": True})):
        validate(ResponseStreamEvent, event)
