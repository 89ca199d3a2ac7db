import json
import re
from typing import Literal

import openai
import pydantic
import pytest

from tests.support.processes import serving
from tests.support.wire import events, user

GREEDY = {"model": "smol", "temperature": 0}
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Weather in a city", "parameters": CITY},
    }
]


class Person(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    age: int
    mood: Literal["happy", "sad"]


def test_the_client_parses_into_a_model(client):
    reply = client.chat.completions.parse(
        messages=user("Alice is 30 and happy."), response_format=Person, max_tokens=60, **GREEDY
    )
    assert reply.choices[0].message.parsed == Person(name="Alice", age=30, mood="happy")


def test_an_answer_that_is_cut_off_says_so(client):
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(
            messages=user("Alice"), response_format=Person, max_tokens=5, **GREEDY
        )


def test_json_object(client):
    reply = client.chat.completions.create(
        messages=user('Write {"a": 1} in JSON.'),
        response_format={"type": "json_object"},
        max_tokens=60,
        **GREEDY,
    )
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


def test_generate_parses_its_json(http):
    body = {"prompt": "The capital of Italy:", "json_schema": CITY, "temperature": 0}
    whole = http.post("/generate", json=body).json()
    assert whole["structured_data"] == json.loads(whole["text"])
    assert events(http.post("/generate", json=body | {"stream": True}))[-1]["structured_data"][
        "city"
    ]
    short = {"prompt": "A person:", "format": "json", "max_tokens": 1, "temperature": 0}
    cut = http.post("/generate", json=short).json()
    assert (cut["text"][0], cut["finish_reason"], cut["structured_data"]) == ("{", "length", None)


@pytest.mark.parametrize(
    "field", [{"regex": r"\d\d"}, {"choice": ["12", "34"]}, {"grammar": "start: /[0-9]/ /[0-9]/"}]
)
def test_other_constraints_on_every_route(client, http, field):
    texts = [
        client.chat.completions.create(messages=user("Hi"), extra_body=field, **GREEDY)
        .choices[0]
        .message.content,
        client.completions.create(prompt="Hi", extra_body=field, **GREEDY).choices[0].text,
        http.post("/generate", json={"prompt": "Hi", **field}).json()["text"],
    ]
    assert all(re.fullmatch(r"\d\d", text) for text in texts)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"schema": {"type": "text"}},
                }
            },
            "'type' at #",
        ),
        ({"response_format": {"type": "json_schema"}}, "json_schema"),
        ({"response_format": {"type": "text", "schema": {"type": "string"}}}, "its type should"),
        ({"response_format": {"type": "json_object", "schema": {"city": "string"}}}, "an example"),
        ({"regex": "a", "choice": ["a"]}, "only one"),
        ({"tool_choice": "required"}, "among the tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}}, "'x'"),
        ({"tools": TOOLS * 2}, "same name"),
        (
            {
                "tools": [
                    {
                        "type": "function",
                        "function": {"name": "f", "strict": True, "parameters": {"required": 1}},
                    }
                ]
            },
            "tool 'f'",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(client, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.chat.completions.create(
            messages=user("Hi"), stream=True, extra_body=fields, **GREEDY
        )


MOOD = {"type": "object", "properties": {"mood": {"enum": ["good", "bad"]}}, "required": ["mood"]}


@pytest.mark.parametrize(
    "form",
    [
        {"json_schema": {"name": "m", **MOOD}},
        {"json_schema": {"name": "m"}, "schema": MOOD},
        {"json_schema": {"name": "m", "schema": {"name": "m", "schema": MOOD}}},
    ],
)
def test_a_schema_in_the_wrong_place_is_enforced(client, form):
    reply = client.chat.completions.create(
        messages=user('Copy this exactly: {"mood": "furious"}'),
        response_format={"type": "json_schema", **form},
        **GREEDY,
    )
    assert json.loads(reply.choices[0].message.content) in ({"mood": "good"}, {"mood": "bad"})


def test_a_tool_round_trip(client):
    messages = user("What is the weather in Rome?")
    ask = {"tools": TOOLS, "parallel_tool_calls": False, "max_tokens": 60, **GREEDY}
    with client.chat.completions.stream(messages=messages, tool_choice="required", **ask) as stream:
        streamed = stream.get_final_completion().choices[0]
    choice = client.chat.completions.create(
        messages=messages, tool_choice="required", **ask
    ).choices[0]
    for each in (streamed, choice):
        (call,) = each.message.tool_calls
        assert each.finish_reason == "tool_calls"
        assert (call.function.name, json.loads(call.function.arguments)) == (
            "weather",
            {"city": "Rome"},
        )
    assert choice.message.content is None
    messages += [
        choice.message,
        {"role": "tool", "tool_call_id": call.id, "content": "It is snowing."},
    ]
    final = client.chat.completions.create(messages=messages, tool_choice="none", **ask).choices[0]
    assert final.message.content
    assert final.message.tool_calls is None


DIGITS = {
    "type": "object",
    "properties": {"code": {"type": "string", "pattern": "^[0-9]{60}$"}},
    "required": ["code"],
}


@pytest.mark.parametrize(
    "fields",
    [
        {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "d", "schema": DIGITS},
            }
        },
        {
            "tools": [{"type": "function", "function": {"name": "dial", "parameters": DIGITS}}],
            "tool_choice": "required",
            "parallel_tool_calls": False,
        },
    ],
    ids=["schema", "tool"],
)
def test_a_request_that_is_parked_midway_stays_valid(home, real_model, fields):
    def text_of(chunks):
        deltas = [chunk.choices[0].delta for chunk in chunks]
        return "".join(
            d.content or "".join(c.function.arguments for c in d.tool_calls or ()) for d in deltas
        )

    with serving(home, real_model, "--kv-tokens", 320) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        usage = {"stream_options": {"include_usage": True}, "service_tier": "flex"}
        # Drafts can't guess random digits, so the answer is still running when the chat arrives.
        at_random = GREEDY | {"temperature": 2, "seed": 1}
        chunks = iter(
            client.chat.completions.create(
                messages=user("Dial."), stream=True, **usage, **fields, **at_random
            )
        )
        seen = [next(chunks)]
        while not re.search(r"\d", text_of(seen)):
            seen.append(next(chunks))
        client.completions.create(prompt=[1000] * 300, max_tokens=1, **GREEDY)
        *seen, last = [*seen, *chunks]
    assert re.fullmatch(r"\d{60}", json.loads(text_of(seen))["code"])
    assert last.metrics["preemptions"] == 1
