"""Replies against OpenAI's own schema."""

import jsonschema
import pytest
import yaml

from tests.support.wire import events, user


def with_nulls(schema):
    """The document mixes OpenAPI 3.0's `nullable` into JSON Schema."""
    if isinstance(schema, list):
        return [with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [schema, {"type": "null"}]} if schema.get("nullable") is True else schema


@pytest.fixture(scope="module")
def validate(test_data):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    document = yaml.load((test_data / "openai_openapi.yaml").read_text(), loader)
    components = with_nulls(document["components"])

    def check(name, value):
        schema = {"$ref": f"#/components/schemas/{name}", "components": components}
        jsonschema.Draft202012Validator(schema).validate(value)

    return check


CALL = {
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "tool_choice": "required",
    "max_tokens": 30,
}


@pytest.mark.parametrize("fields", [{}, {"n": 2, "logprobs": True, "top_logprobs": 2}, CALL])
def test_chat(http, validate, fields):
    body = {"messages": user("Hi"), "max_tokens": 3, **fields}
    validate("CreateChatCompletionResponse", http.post("/v1/chat/completions", json=body).json())
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    for chunk in events(http.post("/v1/chat/completions", json=body)):
        validate("CreateChatCompletionStreamResponse", chunk)


@pytest.mark.parametrize("fields", [{}, {"n": 2, "logprobs": 2}])
def test_completions(http, validate, fields):
    body = {"prompt": "Hi", "max_tokens": 3, **fields}
    validate("CreateCompletionResponse", http.post("/v1/completions", json=body).json())
    for chunk in events(http.post("/v1/completions", json=body | {"stream": True})):
        # The schema has no value for a choice that goes on. OpenAI itself sends null.
        chunk["choices"][0]["finish_reason"] = chunk["choices"][0]["finish_reason"] or "stop"
        validate("CreateCompletionResponse", chunk)


def test_models_and_errors(http, validate):
    validate("ListModelsResponse", http.get("/v1/models").json())
    for response in (
        http.get("/v1/nothing"),
        http.get("/v1/completions"),
        http.get("/v1/models/other"),
        http.post("/v1/completions", content="{"),
        http.post("/v1/completions", json={"prompt": "x " * 3000}),
        http.get("/v1/models", headers={"Host": "other.example"}),
    ):
        assert response.is_client_error
        validate("ErrorResponse", response.json())


def test_files_and_batches(http, validate):
    line = '{"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 1}}'
    for text in (line, "{"):
        file = http.post(
            "/v1/files", files={"file": text.encode()}, data={"purpose": "batch"}
        ).json()
        validate("OpenAIFile", file)
        body = {"input_file_id": file["id"], "endpoint": "/v1/completions"}
        validate("Batch", http.post("/v1/batches", json=body).json())
    validate("ListBatchesResponse", http.get("/v1/batches").json())
    validate("ListFilesResponse", http.get("/v1/files").json())
    validate("DeleteFileResponse", http.delete(f"/v1/files/{file['id']}").json())
