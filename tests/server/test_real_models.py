"""Test tool calls, reasoning and mixtures of experts with real models, through real clients."""

import json
import re

import anthropic
import pytest

from makeway.models.starter import STARTER
from tests.conftest import EXPERTS_MODEL, REASONING_MODEL, converted
from tests.support.processes import serving
from tests.support.wire import user

CITY = {"type": "string", "description": "The city's name"}
PARAMETERS = {"type": "object", "properties": {"city": CITY}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city"}
TOOLS = [{"type": "function", "function": WEATHER | {"parameters": PARAMETERS}}]
QUESTION = user("What is the weather in Lisbon?")
SLOW = pytest.mark.models


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    path = converted(request.param, tmp_path_factory)
    with serving(tmp_path_factory.mktemp("home"), path, "--ctx", 4096, patience=300) as process:
        yield process


def served(*names):
    models = [pytest.param(name, marks=() if name == STARTER else SLOW) for name in names]
    return pytest.mark.parametrize("server", models, indirect=True, scope="module")


def ask(client, messages, **fields):
    fields = {"temperature": 0, "max_tokens": 200, "reasoning_effort": "none"} | fields
    return client.chat.completions.create(model="any", messages=messages, **fields)


@served(STARTER, EXPERTS_MODEL, REASONING_MODEL)
def test_a_call_and_then_an_answer_from_its_result(client):
    first = ask(client, QUESTION, tools=TOOLS).choices[0]
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments) == {"city": "Lisbon"}
    chunks = [chunk.choices[0].delta for chunk in ask(client, QUESTION, tools=TOOLS, stream=True)]
    streamed = "".join(each.function.arguments for d in chunks for each in d.tool_calls or ())
    assert streamed == call.function.arguments

    result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 23, "sky": "clear"}'}
    second = ask(client, [*QUESTION, first.message, result], tools=TOOLS)
    assert re.search("23|clear", second.choices[0].message.content)
    assert second.usage.prompt_tokens_details.cached_tokens > 0.6 * second.usage.prompt_tokens


@served(STARTER)
def test_a_call_through_the_other_protocols(server, client):
    tool = WEATHER | {"input_schema": PARAMETERS}
    with anthropic.Anthropic(base_url=server.url, api_key="none") as other:
        options = {"max_tokens": 99, "extra_body": {"temperature": 0}}
        (block,) = other.messages.create(
            model="any", messages=QUESTION, tools=[tool], **options
        ).content
    assert (block.name, block.input) == ("get_weather", {"city": "Lisbon"})
    tool = {"type": "function", "parameters": PARAMETERS, **WEATHER}
    (item,) = client.responses.create(
        model="any", input=QUESTION, tools=[tool], temperature=0
    ).output
    assert json.loads(item.arguments) == {"city": "Lisbon"}


@served(STARTER, EXPERTS_MODEL)
def test_a_question_that_needs_no_tool(client):
    assert "Paris" in ask(client, user("What is the capital of France?")).choices[0].message.content


@served(REASONING_MODEL)
def test_reasoning_comes_apart_from_a_constrained_answer(client):
    schema = {"properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
    form = {"type": "json_schema", "json_schema": {"name": "sum", "schema": schema}}
    fields = {"response_format": form, "reasoning_effort": "low", "max_tokens": 1500}
    reply = ask(client, user("What is 17 + 25? Think briefly."), **fields)
    assert json.loads(reply.choices[0].message.content) == {"sum": 42}
    assert "think>" not in reply.choices[0].message.reasoning_content
    assert reply.usage.completion_tokens_details.reasoning_tokens > 5
