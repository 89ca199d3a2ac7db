import anthropic
import pytest

from tests.server.openai.test_responses import WEATHER, Person
from tests.support.processes import serving
from tests.support.wire import user

GREEDY = {"model": "any", "extra_body": {"temperature": 0}}
QUESTION = GREEDY | {"messages": user("What is the capital of France?"), "max_tokens": 30}
TOOL = {"name": "weather", "input_schema": WEATHER["parameters"]}


@pytest.fixture
def messages(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client.messages


def test_streamed_and_whole(messages):
    whole = messages.create(**QUESTION, stop_sequences=["Paris"])
    assert (whole.stop_reason, whole.stop_sequence) == ("stop_sequence", "Paris")
    with messages.stream(**QUESTION, stop_sequences=["Paris"]) as stream:
        assert "".join(stream.text_stream) == whole.content[0].text == "The capital of France is "
        usage = stream.get_final_message().usage
    counted = messages.count_tokens(model="any", messages=QUESTION["messages"]).input_tokens
    assert usage.input_tokens + usage.cache_read_input_tokens == counted
    assert messages.create(**QUESTION | {"max_tokens": 1}).stop_reason == "max_tokens"


def test_structured_output(messages):
    asked = QUESTION | {"messages": user("Alice is 30 years old."), "output_format": Person}
    with messages.stream(**asked) as stream:
        streamed = stream.get_final_message().parsed_output
    assert isinstance(streamed, Person)
    assert messages.parse(**asked).parsed_output == streamed


def test_a_tool_round_trip(messages):
    history, hosted = user("Weather in Paris?"), {"type": "web_search_20250305", "name": "search"}
    asked = GREEDY | {"messages": history, "tools": [hosted, TOOL], "max_tokens": 60}
    named = {"tool_choice": {"type": "tool", "name": "weather"}}
    with messages.stream(**asked, **named) as stream:
        reply = stream.get_final_message()
    (call,) = reply.content
    assert (reply.stop_reason, call.name, call.input) == ("tool_use", "weather", {"city": "Paris"})
    assert messages.create(**asked, **named).content[0].input == call.input
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny"}
    history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    last = messages.create(**asked | {"max_tokens": 5}, tool_choice={"type": "none"})
    assert last.content[0].text


def test_a_billing_line_does_not_spoil_the_cache(messages):
    for number in range(2):
        texts = [f"x-anthropic-billing-header: cch={number};", "Be brief. " * 20]
        system = [{"type": "text", "text": text} for text in texts]
        usage = messages.create(**QUESTION | {"max_tokens": 1}, system=system).usage
    assert usage.input_tokens == 1


@pytest.mark.parametrize(
    ("turns", "cause"),
    [
        (user("x " * 3000), "prompt is too long"),
        (user([{"type": "document", "source": {}}]), "must be plain text"),
        (user([{"type": "image", "source": {"data": "AAAA"}}]), "can't see images"),
        ([], "messages"),
        (user([]), "There is no message"),
        ([{"role": "assistant", "content": []}], "There is no message"),
    ],
)
def test_refusals(messages, turns, cause):
    with pytest.raises(anthropic.BadRequestError) as refusal:
        messages.create(**QUESTION | {"messages": turns})
    assert refusal.value.body["type"] == "error"
    assert cause in refusal.value.body["error"]["message"]


def test_the_key(home, tiny_model):
    with serving(home, tiny_model, "--api-key", "right") as server:
        client = anthropic.Anthropic(base_url=server.url, api_key="right")
        assert client.messages.create(**QUESTION).usage.output_tokens
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            client.with_options(api_key="wrong").messages.create(**QUESTION)


def test_a_thought_ends_at_its_budget(home, real_model, tmp_path):
    (template := tmp_path / "thinks.jinja").write_text(
        "<|im_start|>user\n{{ messages[-1].content }}<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n{# </think> #}"
    )
    asked = QUESTION | {"messages": user("Tell the long story of Alice, 30."), "max_tokens": 80}

    def thinking(budget):
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    with serving(home, real_model, "--chat-template", template) as server:
        messages = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0).messages
        unbounded = messages.create(**asked | {"max_tokens": 6}, **thinking(1024))
        (beginning,) = unbounded.content
        thought, answer = messages.create(**asked, **thinking(6)).content
        assert (thought.thinking, bool(answer.text)) == (beginning.thinking, True)
        with messages.stream(**asked, **thinking(6), output_format=Person) as stream:
            assert isinstance(stream.get_final_message().parsed_output, Person)
        called = messages.create(
            **asked, **thinking(6), tools=[TOOL], tool_choice={"type": "tool", "name": "weather"}
        )
        assert [block.type for block in called.content] == ["thinking", "tool_use"]
        assert [block.type for block in messages.create(**asked, **thinking(0)).content] == ["text"]
        with pytest.raises(anthropic.BadRequestError, match="budget_tokens"):
            messages.create(**asked, **thinking(-1))
