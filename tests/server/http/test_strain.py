"""A large body, a large reply or a request that is slow to prepare delays no other request."""

import asyncio
import json
import random
import re
import threading
import tracemalloc
from types import SimpleNamespace

import pytest
from pydantic import BaseModel

import makeway.server.app  # noqa: F401  Defines every body.
from makeway.errors import RequestError
from makeway.protocol.constraint import Constraint
from makeway.protocol.events import Done
from makeway.protocol.exchange import Exchange
from makeway.protocol.request import Request
from makeway.server.http import reading
from makeway.server.http.encoding import json_parts
from makeway.server.http.heavy import by_size
from makeway.server.openai.chat import ChatBody
from tests.support.processes import eventually
from tests.support.scripted_backend import ScriptedBackend
from tests.support.wire import events, user

CHAT = "/v1/chat/completions"


def random_value(rng, depth=0):
    items = [random_value(rng, depth + 1) for _ in range(rng.randint(1, 4) * (depth < 3))]
    text = "".join(rng.choices('\\",[{a', k=rng.randrange(6)))
    return rng.choice([text, items or 1, {f"{text}{n}": v for n, v in enumerate(items)} or 2])


def count_of(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count_of, inner)) + (len(value) if isinstance(value, dict) else 0)


def test_values_are_counted_right_wherever_a_body_is_cut():
    for rng in map(random.Random, range(500)):
        value, counter, size = random_value(rng), reading.ValueCounter(), rng.randint(1, 9)
        text = json.dumps(value).encode()
        for start in range(0, len(text), size):
            counter.add(text[start : start + size])
        assert counter.values == count_of(value) - 1, text


def test_generators_are_written_as_lists():
    value = {"a": [1, {"b": ({"c": (n for n in ())} for _ in "xy")}], "é": None}
    assert "".join(json_parts(value)) == '{"a":[1,{"b":[{"c":[]},{"c":[]}]}],"\\u00e9":null}'


@pytest.mark.parametrize(
    ("field", "item", "count", "cause"),
    [
        ("messages", '"a"', 10**6, "400,000 keys and values"),
        ("messages", "{}", 60_000, "50,000 objects"),
        ("messages", '"a"', 390_000, "messages: A list may have 20,000 items"),
        ("messages", '{"role": 1}', 20_000, "messages.0.role"),
        ("messages", "1", 390_000, "messages.0"),
        ("messages", json.dumps("a" * 2**20), 31, "messages.0"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_takes_little_memory(field, item, count, cause):
    body = f'{{"{field}": [{",".join([item] * count)}]}}'.encode()

    async def stream():
        for start in range(0, len(body), 2**16):
            yield body[start : start + 2**16]

    tracemalloc.start()
    with pytest.raises(RequestError, match=cause):
        asyncio.run(reading._read(SimpleNamespace(stream=stream, scope={}), ChatBody))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6


def test_every_list_of_every_body_stops_at_its_first_fault():
    def models(base):
        for model in base.__subclasses__():
            yield from [model, *models(model)]

    def slow_parts(schema):
        if isinstance(schema, dict):
            inner = schema.get("items_schema") or schema.get("values_schema") or {"type": "any"}
            if schema.get("type") in ("list", "dict") and inner["type"] != "any":
                yield from [] if schema.get("fail_fast") else [schema]
            schema = list(schema.values())
        for each in schema if isinstance(schema, list) else ():
            yield from slow_parts(each)

    ours = [m for m in models(BaseModel) if m.__module__.startswith("makeway.server")]
    assert len(ours) > 20
    assert {m.__name__ for m in ours if any(slow_parts(m.__pydantic_core_schema__))} == {"Preview"}


@pytest.mark.parametrize(
    "path", [CHAT, "/v1/messages", "/batch/v1/responses", "/detokenize", "/internal/page/jobs"]
)
def test_every_route_has_the_limits(http, path):
    refused = http.post(path, json={"messages": ["a"] * 10**6})
    assert (refused.status_code, "400,000 keys and values" in refused.text) == (400, True)


def test_only_heavy_work_leaves_the_event_loop():
    light, heavy = (asyncio.run(by_size("replies", n, threading.get_ident)) for n in (10, 10**5))
    assert light == threading.get_ident() != heavy


def test_a_reply_with_many_scores_is_whole(http):
    body = {"prompt": "1, 2,", "n": 12, "max_tokens": 100, "ignore_eos": True, "logprobs": 20}
    body |= {"echo": True, "temperature": 0}
    choices = http.post("/v1/completions", json=body).json()["choices"]
    assert {len(choice["logprobs"]["top_logprobs"]) for choice in choices} == {105}
    chunks = events(http.post("/v1/completions", json=body | {"stream": True, "n": 1}))
    assert sum(len(chunk["choices"][0]["logprobs"]["top_logprobs"]) for chunk in chunks) == 105


def test_a_plain_chat_never_waits_for_grammars_and_abandoned_ones_are_dropped():
    class Compiling(ScriptedBackend):
        begun, may_end = [], threading.Event()

        def generate(self, request, sink):
            if request.constraint:
                self.begun.append(request)
                assert self.may_end.wait(30)
            sink(Done("stop"))

    async def scenario():
        backend = Compiling()
        slow = [Exchange(backend) for _ in range(10)]
        heavy = Request("x", constraint=Constraint("regex", "a"))
        waiting = [asyncio.create_task(exchange.submit(0, heavy)) for exchange in slow]
        await asyncio.to_thread(eventually, lambda: len(backend.begun) == 4)
        await asyncio.wait_for(Exchange(backend).submit(0, Request("Hi")), 20)
        for exchange in slow:
            exchange.cancel()
        backend.may_end.set()
        await asyncio.gather(*waiting)
        return len(backend.begun)

    assert asyncio.run(scenario()) == 4


def schema_of(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("path", "fields", "reason"),
    [
        (
            CHAT,
            {"temperature": "hush"},
            "RequestError (temperature): Input should be a valid number",
        ),
        (CHAT, {"logit_bias": {"hush": 1}}, "(logit_bias): Input should be a valid integer"),
        (CHAT, {"messages": user([{"type": "it's hush"}])}, "Content of type _ is not supported"),
        (CHAT, {"messages": user("hush " * 3000)}, "ContextLengthError (prompt): This model's max"),
        (CHAT, {"regex": "hush("}, "The constraint can't be enforced"),
        (CHAT, {"grammar": "start: hush"}, "The constraint can't be enforced"),
        (CHAT, schema_of({"hush": "string"}), "The schema can't be enforced"),
        (CHAT, schema_of({"properties": {"hush": {"type": 5}}}), "The schema can't be enforced"),
        (
            CHAT,
            {"tool_choice": {"type": "function", "function": {"name": "hush"}}},
            "needs _ to be",
        ),
        ("/v1/messages", {"messages": user([{"type": "hush"}])}, "Content of type _"),
        ("/v1/nothing", {}, "There is no route"),
    ],
)
def test_the_log_gives_each_refusal_its_reason_without_the_text(server, http, path, fields, reason):
    refused = http.post(path, json={"messages": user("hush")} | fields)
    pattern = f"id={refused.headers['x-request-id']}.*"
    line = eventually(lambda: re.search(pattern, server.log.read_text()))[0]
    assert reason in line
    assert "hush" not in line
