"""Test replies with reasoning, several tool calls or a failure.

The back end is scripted, because the real model can't be made to give such replies.
"""

import anthropic
import openai
import pytest
from starlette.testclient import TestClient

from makeway.errors import CrashError
from makeway.jobs.store.jobs import JobStore
from makeway.protocol.events import Done, Reasoning, Text, ToolCall
from makeway.server.app import create_app
from makeway.server.catalog import Catalog, Served
from makeway.server.defaults import NO_DEFAULTS
from makeway.server.http.state import ServerState
from makeway.server.settings import Access
from tests.support.scripted_backend import ScriptedBackend
from tests.support.wire import user

PIECES = [Reasoning("Hm"), Reasoning("m."), Text("On"), Text(" it."), ToolCall(0, "", "a", "f")]
PIECES += [ToolCall(0, '{"x"'), ToolCall(0, ": 1}"), ToolCall(1, "{}", "b", "g")]
ASKED = {"model": "any", "max_tokens": 9, "messages": user("Hi")}


class Replaying(ScriptedBackend):
    events = (*PIECES, Done("tool_calls"))

    def generate(self, request, sink):
        self.asked.append(request.prompt)
        for event in self.events:
            sink(event)


@pytest.fixture
def backend():
    return Replaying()


@pytest.fixture
def clients(backend, tmp_path):
    state = ServerState(Catalog(None, None, None), JobStore(tmp_path), owner_token="")
    state.catalog.models.append(Served(backend, None, "named", NO_DEFAULTS, None))
    with TestClient(create_app(state, Access()), "http://localhost") as http:
        common = {"api_key": "none", "http_client": http, "max_retries": 0}
        yield (
            openai.OpenAI(base_url="http://localhost/v1", **common).responses,
            anthropic.Anthropic(base_url="http://localhost", **common).messages,
        )


def check_history(conversation):
    assert [message.role for message in conversation.messages] == ["user", "assistant", "tool"]
    turn = conversation.messages[1]
    assert (turn.reasoning_content, turn.content) == ("Hmm.", "On it.")
    calls = [(call.id, call.function.arguments) for call in turn.tool_calls]
    assert calls == [("a", {"x": 1}), ("b", {})]


def test_a_response_is_valid_input(clients, backend):
    with clients[0].stream(model="any", input="Hi") as stream:
        streamed = stream.get_final_response()
    for response in (streamed, clients[0].create(model="any", input="Hi")):
        result = {"type": "function_call_output", "call_id": "a", "output": "1"}
        clients[0].create(
            model="any", input=[*user("Hi"), *response.to_dict(warnings=False)["output"], result]
        )
        check_history(backend.asked[-1])


def test_a_message_is_valid_input(clients, backend):
    with clients[1].stream(**ASKED, thinking={"type": "adaptive"}) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, clients[1].create(**ASKED)):
        result = user([{"type": "tool_result", "tool_use_id": "a"}])
        turns = [*user("Hi"), {"role": "assistant", "content": message.content}, *result]
        clients[1].create(**ASKED | {"messages": turns})
        check_history(backend.asked[-1])
    assert [asked.reasoning_effort for asked in backend.asked[:2]] == ["medium", "none"]


@pytest.mark.parametrize("pieces", [5, 6])
def test_a_call_that_is_cut_off(clients, backend, pieces):
    backend.events = (*PIECES[:pieces], Done("length"))
    assert clients[0].create(model="any", input="Hi").output[-1].status == "incomplete"
    assert [block.type for block in clients[1].create(**ASKED).content] == ["thinking", "text"]


def test_a_failure_in_a_stream_raises(clients, backend):
    backend.events = (Text("So"), Done("error", error=CrashError("It crashed.")))
    with pytest.raises(openai.APIError, match="It crashed"):
        list(clients[0].create(model="any", input="Hi", stream=True))
    with pytest.raises(anthropic.APIStatusError, match="It crashed"):
        list(clients[1].create(**ASKED, stream=True))


def test_a_function_in_a_namespace(clients, backend):
    backend.events = (ToolCall(0, "{}", "a", "files.read"), Done("tool_calls"))
    space = {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]}
    (call,) = clients[0].create(model="any", input="Hi", tools=[space]).output
    assert (call.namespace, call.name) == ("files", "read")
    clients[0].create(model="any", input=[*user("Hi"), call], tools=[space])
    chat = backend.asked[-1]
    assert chat.messages[1].tool_calls[0].function.name == chat.tools.shown[0].name == "files.read"


@pytest.mark.parametrize("name", ["enable_thinking", "think"])
def test_other_servers_switches_for_thinking_reach_the_template(clients, backend, name):
    clients[0].create(model="any", input="Hi", extra_body={name: False})
    assert backend.asked[-1].template_variables["enable_thinking"] is False


def test_a_guard_is_named(clients, backend):
    backend.events = (Text("So"), Done("length", "timeout"))
    assert clients[0].create(model="any", input="Hi").stop_reason == "timeout"
    assert clients[1].create(**ASKED).guard == "timeout"
