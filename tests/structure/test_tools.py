"""Each format: a call as its real template renders it, read back."""

import json
from itertools import combinations

import pytest

from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Function, Tools
from makeway.structure.parser import ChatOutputParser
from makeway.structure.tools import format_of
from tests.support import sdists

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "maximum": 9},
    "unit": {"enum": ["C", "F"]},
    "exact": {"type": "boolean"},
    "spots": {"type": "array", "items": {"type": "object"}},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
WEATHER = Function(
    name="weather",
    description="Look",
    parameters={"type": "object", "properties": PROPERTIES, "required": ["city"]},
)
CLOCK = Function(name="clock", description="Time")
TOOLS = Tools([WEATHER, CLOCK], [WEATHER, CLOCK])
ARGUMENTS = {
    "city": 'Zü "x" }\\\n<b>',
    "days": 2,
    "unit": "C",
    "exact": True,
    "spots": [{"a": "}"}],
    "note": None,
}
CALLS = [("weather", ARGUMENTS), ("clock", {})]
USER = {"role": "user", "content": "Hi"}

MISTRAL = ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]
TAGS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
FORMATS = {
    # Template: the format, control tokens and added tokens.
    "Qwen-Qwen2.5-7B-Instruct": ("Hermes", [], TAGS),
    "Qwen-Qwen3-0.6B": ("Hermes", [], TAGS),
    "Qwen3-Coder": ("QwenXml", [], TAGS),
    "Qwen3.5-4B": ("QwenXml", [], TAGS),
    "meta-llama-Llama-3.1-8B-Instruct": ("Llama3", ["<|eot_id|>", "<|python_tag|>"], []),
    "mistralai-Mistral-Nemo-Instruct-2407": ("MistralList", MISTRAL, []),
    "Mistral-Small-3.2-24B-Instruct-2506": ("MistralTagged", MISTRAL, []),
    "google-gemma-2-2b-it": ("Generic", ["<end_of_turn>"], []),
    "microsoft-Phi-3.5-mini-instruct": ("Generic", ["<|end|>"], []),
}


def history(calls):
    made = [
        {"id": f"call_{name}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Snow"} for call in made]
    return [USER, {"role": "assistant", "tool_calls": made}, *results]


@pytest.fixture(params=FORMATS)
def model(request, puppet):
    kind, controls, added = FORMATS[request.param]
    source = (sdists.templates() / f"{request.param}.jinja").read_text()
    assert type(format_of(source)).__name__ == kind
    model = puppet(source, controls, added)
    model.calls = CALLS[:1] if kind == "Llama3" else CALLS
    before = model.prompt(tools=TOOLS)
    after = model.prompt(tools=TOOLS, prompt=history(model.calls))
    assert after.startswith(before)
    assert "weather" in before
    assert "Snow" in after
    model.turn = after.removeprefix(before).split(model.builder.chat.end_of_turn)[0]
    return model


def parsed(answer):
    return [(call.name, json.loads(call.arguments)) for call in answer.calls]


def test_the_grammar_allows_what_the_template_renders(model):
    answer = model.say(model.turn, tools=TOOLS)
    assert (parsed(answer), answer.text, answer.done.finish_reason) == (
        model.calls,
        "",
        "tool_calls",
    )
    assert [call.index for call in answer.calls] == list(range(len(model.calls)))
    assert len({call.id for call in answer.calls}) == len(model.calls)


def test_every_split_into_chunks_reads_the_same(model):
    thinking, turn = model.start(tools=TOOLS).output._params.parser._thinking, model.turn
    positions = range(1, len(turn))
    splits = [*combinations(positions, 1), *combinations(positions[::7], 2), positions]
    for cuts in splits:
        parser, answer = ChatOutputParser(thinking, model.builder._calls(TOOLS, None)), Answer()
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            for piece in parser.push(turn[start:end]):
                answer.add(piece)
        assert (parsed(answer), answer.text, parser.flush()) == (model.calls, "", []), cuts


def test_arguments_may_come_in_any_order(model):
    calls = [("weather", dict(reversed(ARGUMENTS.items())))]
    before, after = model.prompt(tools=TOOLS), model.prompt(tools=TOOLS, prompt=history(calls))
    turn = after.removeprefix(before).split(model.builder.chat.end_of_turn)[0]
    assert parsed(model.say(turn, tools=TOOLS)) == calls


def test_a_plain_answer_stays_text(model):
    thought = "</think>\n\n" if "</think>" in model.turn and "<think>" not in model.turn else ""
    answer = model.say(f"{thought}It is {{cold}} <tool", tools=TOOLS)
    assert (answer.text, answer.calls, answer.done.finish_reason) == (
        "It is {cold} <tool",
        [],
        "stop",
    )


def test_once_a_call_begins_it_keeps_to_the_schema(model):
    wrong = model.turn.replace("2", "77", 1).replace("weather", "weathxr")
    answer = model.say(wrong, tools=Tools([CLOCK], [CLOCK], parallel=False))
    assert parsed(answer) == [("clock", {})]


def test_a_required_call_happens_whatever_the_model_wants(model):
    tools = Tools([WEATHER, CLOCK], [CLOCK], required=True, parallel=False)
    assert parsed(model.say("No.", tools=tools, reasoning_effort="none")) == [("clock", {})]


def test_a_history_with_two_calls_and_a_cut_off_one_renders(model):
    messages = history(CALLS)
    messages[1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Ber'
    assert "Ber" in model.prompt(tools=TOOLS, prompt=messages)


def test_text_may_come_before_a_call(puppet):
    call = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
    answer = puppet().say(f"Let me see.\n{call}", tools=TOOLS)
    assert (answer.text, parsed(answer)) == ("Let me see.", [("clock", {})])


def test_beside_a_schema_the_marker_is_ordinary_text(puppet):
    answer = puppet().say('"a <tool_call>"', Constraint("json", {"type": "string"}), tools=TOOLS)
    assert (answer.text, answer.calls) == ('"a <tool_call>"', [])
