import openai
import pytest
from pydantic import BaseModel, Field

QUESTION = {"model": "any", "input": "What is the capital of France?", "temperature": 0}
WEATHER = {
    "type": "function",
    "name": "weather",
    "parameters": {"properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]},
}


class Person(BaseModel):
    name: str = Field(max_length=12)
    age: int = Field(ge=0, le=120)


def test_streamed_and_whole(client):
    whole = client.responses.create(**QUESTION, max_output_tokens=8)
    assert "Paris" in whole.output_text
    with client.responses.stream(**QUESTION, max_output_tokens=8) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == events[-1].response.output_text == whole.output_text
    assert events[-1].response.usage.input_tokens_details.cached_tokens > 20
    cut = client.responses.create(**QUESTION, max_output_tokens=2)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_structured_output(client):
    asked = QUESTION | {"input": "Alice is 30 years old.", "text_format": Person}
    with client.responses.stream(**asked) as stream:
        streamed = stream.get_final_response().output_parsed
    assert isinstance(streamed, Person)
    assert client.responses.parse(**asked).output_parsed == streamed


def test_a_tool_round_trip_beside_hosted_tools(client, server):
    history = [{"role": "user", "content": [{"type": "input_text", "text": "Weather in Paris?"}]}]
    asked = QUESTION | {"input": history, "tools": [{"type": "web_search"}, WEATHER]}
    with client.responses.stream(**asked, tool_choice={"type": "function", "name": "weather"}) as s:
        (call,) = s.get_final_response().output
    assert (call.type, call.name, call.arguments) == (
        "function_call",
        "weather",
        '{"city": "Paris"}',
    )
    assert "Skipped hosted tools, which makeway can't run: web_search" in server.log.read_text()
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Sunny"}
    history += [call.model_dump(exclude={"parsed_arguments"}), result]
    assert client.responses.create(**asked, tool_choice="none", max_output_tokens=5).output_text


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "not found.*whole conversation"),
        ({"input": [{"id": "msg_1"}]}, "whole conversation"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "sent inline"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input_file.*text"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input.0.call_id"),
        ({"input": [{"role": "robot", "content": "Hi"}]}, "input.0.role"),
        ({"input": []}, "no message"),
        ({"text": {"format": {"type": "json_schema", "json_schema": {}}}}, "needs its schema"),
        ({"input": "x " * 3000}, "maximum context length is 2048 tokens"),
    ],
)
def test_refusals(client, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.responses.create(**QUESTION | fields)
