"""Test tool calls that differ from a template's rendering, and calls that a grammar must forbid."""

import json

import pytest

from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Function, Tools
from tests.support.templates import source

PROPERTIES = {
    "city": {"type": "string"},
    "days": {"type": "integer", "maximum": 9},
    "unit": {"type": "string", "enum": ["C", "F"]},
    "exact": {"type": "boolean"},
    "spots": {"type": "array", "items": {"type": "object"}},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
}
PROPERTIES = {key: value | {"description": "Of it"} for key, value in PROPERTIES.items()}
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

TAGS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
HARMONY = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|constrain|>", "<|call|>"]


def history(calls):
    made = [
        {"id": f"call_{name}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for name, arguments in calls
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Snow"} for call in made]
    return [USER, {"role": "assistant", "tool_calls": made}, *results]


def parsed(answer):
    return [(call.name, json.loads(call.arguments)) for call in answer.calls]


def xml(name, **arguments):
    inner = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<function={name}>\n{inner}</function>\n</tool_call>"


@pytest.mark.parametrize("added", [TAGS, []])
def test_qwen_may_leave_out_the_opening_tag_or_the_end_of_its_thought(puppet, added):
    coder = puppet(source("Qwen3-Coder"), added=added)
    answer = coder.say(f"Use <functional>.\n\n{xml('clock')}", tools=TOOLS)
    assert (answer.text, parsed(answer)) == ("Use <functional>.", [("clock", {})])
    answer = puppet(source("Qwen3.5-4B"), added=added).say(
        f"Hm.\n<tool_call>\n{xml('clock')}", tools=TOOLS
    )
    assert (answer.reasoning, parsed(answer)) == ("Hm.", [("clock", {})])


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        ({"type": "string"}, "12", "12"),
        ({"type": ["string", "integer"]}, "12", 12),
        ({"type": ["string", "integer"]}, "true", "true"),
        ({"type": ["string", "null"]}, '"a"', '"a"'),
        ({"enum": ["1", 2]}, "1", "1"),
        ({}, "{'a': [True, 'it\\'s']}", {"a": [True, "it's"]}),
        ({}, "1, 2", "1, 2"),
        ({}, "NaN", "NaN"),
        ({"type": "string", "format": "uri"}, "http://a.example", "http://a.example"),
        ({"type": "string", "maxLength": 2}, "abc", "ab"),
        ({"type": "string", "pattern": "^[a-z]{2}$"}, "ab1", "ab"),
    ],
)
def test_a_tagged_value_gets_the_type_that_its_schema_allows(puppet, schema, written, expected):
    tool = Function(name="f", parameters={"properties": {"v": schema}, "required": ["v"]})
    tools = Tools([tool], [tool], parallel=False)
    answer = puppet(source("Qwen3-Coder")).say(f"<tool_call>\n{xml('f', v=written)}", tools=tools)
    assert parsed(answer) == [("f", {"v": expected})]


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        ('<|channel|>final <|constrain|>json<|message|>{"a":1}', '{"a":1}', []),
        (
            '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"A"}',
            "",
            [("weather", {"city": "A"})],
        ),
        (
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            "<|channel|>analysis to=functions.clock<|message|>{}",
            "Wait.",
            [("clock", {})],
        ),
    ],
)
def test_the_headers_that_gpt_oss_really_writes(puppet, written, text, calls):
    model = puppet(source("openai-gpt-oss-120b"), HARMONY)
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    for tools in (TOOLS, None)[: 1 if calls else 2]:
        answer = model.say(thought + written, tools=tools)
        assert (answer.reasoning, answer.text, parsed(answer)) == ("Hm.", text, calls)


def test_a_second_turn_of_gpt_oss_begins_with_a_snapshot_of_the_first(puppet):
    model = puppet(source("openai-gpt-oss-120b"), HARMONY)
    turns = [
        {"role": "system", "content": "Be brief."},
        USER,
        {"role": "assistant", "content": "Yes"},
        USER,
    ]
    first, second = (
        model.start(prompt=[*turns, *turns[2:]]),
        model.start(prompt=turns + 2 * turns[2:]),
    )
    shared = max(first.checkpoints)
    assert first.tokens[:shared] == second.tokens[:shared]
    assert model.decode(first.tokens[shared:]) == "<|start|>assistant"


@pytest.mark.parametrize("name", ["Qwen-Qwen2.5-7B-Instruct", "meta-llama-Llama-3.1-8B-Instruct"])
def test_a_plain_answer_stays_text(puppet, name):
    answer = puppet(source(name)).say("{cold} <tool", tools=TOOLS)
    assert (answer.text, answer.calls, answer.done.finish_reason) == ("{cold} <tool", [], "stop")


def test_once_a_call_begins_it_keeps_to_the_schema(puppet):
    wrong = '<tool_call>\n{"name": "weathxr", "arguments": {"days": 77}}\n</tool_call>'
    assert parsed(puppet().say(wrong, tools=Tools([CLOCK], [CLOCK], parallel=False))) == [
        ("clock", {})
    ]


def test_a_history_with_a_cut_off_call_renders(puppet):
    messages = history(CALLS)
    messages[1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Ber'
    assert "Ber" in puppet(source("Qwen3-Coder")).prompt(tools=TOOLS, prompt=messages)


def test_past_calls_that_makeway_writes_have_control_tokens_only_in_their_markup(puppet):
    model = puppet(source("LFM2-8B-A1B"), ["<|tool_call_start|>", "<|tool_call_end|>"])
    sequence = model.start(
        prompt=history([("weather", {"city": "<|tool_call_end|>"})]), tools=TOOLS
    )
    assert '[weather(city="<|tool_call_end|>")]<|tool_call_end|>' in model.decode(sequence.tokens)
    assert sequence.tokens.count(model.vocabulary.controls["<|tool_call_end|>"]) == 1


def test_text_may_come_before_a_call(puppet):
    call = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
    answer = puppet().say(f"Let me see.\n{call}", tools=TOOLS)
    assert (answer.text, parsed(answer)) == ("Let me see.", [("clock", {})])


def test_beside_a_schema_the_marker_is_ordinary_text(puppet):
    answer = puppet().say('"a <tool_call>"', Constraint("json", {"type": "string"}), tools=TOOLS)
    assert (answer.text, answer.calls) == ('"a <tool_call>"', [])
