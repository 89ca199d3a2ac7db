"""Test every real chat template.

The grammar must allow what a template renders, the parser must read it back, and rendering must
lose nothing.
"""

import json
import random
import re
from pathlib import Path

import pytest

from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Tools
from makeway.structure.markup import as_regex, as_text
from makeway.structure.tools.parser import CallParser
from tests.structure.test_tools import ARGUMENTS, CLOCK, TOOLS, USER, WEATHER, history, parsed
from tests.support import templates
from tests.support.sweeps import sweep

THOUGHT = "Free {text}, not JSON."
NUMBER = Constraint("json", {"type": "integer"})
LIKE_A_TOKEN = r"<[|｜][^<>]*>|<[^<>]*\|>|｜DSML｜|\[/?[A-Z_]+\]|</?(?:\w+:)?(?:think|tool_call)>"
PLAIN_CITY = {"city": "Zü x } <b>"}
"""These arguments suit templates that write a string between quotes without escaping it."""
COMMON = re.compile("Qwen3|Llama-3.1|Mistral-Small|gpt-oss|SmolLM3|granite-4.0")
"""`make test` runs the templates of these common families, and `make test-slow` the others."""


@pytest.fixture(
    params=sweep(templates.names(), quick=list(filter(COMMON.search, templates.names())))
)
def name(request):
    return request.param


@pytest.fixture(params=["as tokens", "spelled out"])
def model(request, name, puppet):
    traits = templates.traits_of(name)
    markup = "".join(style.markup for style in traits.styles) + traits.tool_format.markup
    tokens = re.findall(LIKE_A_TOKEN, markup) if request.param == "as tokens" else []
    ends = [end for end in (traits.end_of_turn, traits.end_of_calls) if end]
    model = puppet(templates.source(name), [*ends, *tokens])
    model.traits = traits
    return model


def turn_in(model, messages, first_part, **chat):
    """Return the assistant's turn as the template renders it, and the thought within that turn."""
    prompt, whole = model.prompt(**chat), model.prompt(prompt=messages, **chat)
    turn = model.builder.chat.render(
        model.conversation(**{k: v for k, v in chat.items() if k != "constraint"}), None
    )[1]
    style, asked = turn.style, prompt[prompt.rindex("Hi") :]
    text = whole[whole.index("Hi") :]
    if THOUGHT in text and text.startswith(asked):
        return text.removeprefix(asked), THOUGHT
    # This template leaves out past thoughts. If the model may think, put a thought before the
    # rendered text.
    text = text[re.search(first_part, text).start() :]
    if not turn.may_think:
        return text, ""
    opening = "" if turn.position == "thought" else style.opening
    return opening + THOUGHT + style.closing + style.bridge + text, THOUGHT


def with_calls(model, calls):
    messages = history(calls)
    messages[1]["reasoning_content"] = THOUGHT
    opening = as_regex(CallParser(model.traits.tool_format, {}).opening, "weather(?!\\W+Look)")
    return turn_in(model, messages, opening, tools=TOOLS, reasoning_effort="high")


def test_calls_and_a_thought_are_allowed_and_read_back(model, name):
    arguments = ARGUMENTS | (PLAIN_CITY if name.startswith("LFM2.5-") else {})
    calls = [("weather", arguments), ("clock", {})][: 1 + model.traits.shows_parallel_calls]
    text, thought = with_calls(model, calls)
    answer = model.say(text, tools=TOOLS, reasoning_effort="high")
    assert (parsed(answer), answer.reasoning.strip(), answer.text) == (calls, thought, "")
    assert answer.done.finish_reason == "tool_calls"
    written = answer.said.removesuffix("<|endoftext|>")
    assert text.startswith(written)

    for rng in map(random.Random, range(10)):
        parser = model.start(tools=TOOLS, reasoning_effort="high").output._params.parser
        cuts, again = sorted(rng.sample(range(len(written)), rng.randrange(30))), Answer()
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            for piece in parser.push(written[start:end]):
                again.add(piece)
        assert (parsed(again), again.reasoning, again.text) == (calls, answer.reasoning, "")


@pytest.mark.parametrize(
    "chat", [{}, {"tools": TOOLS}, {"constraint": NUMBER}], ids=["free", "tools", "schema"]
)
def test_an_answer_is_told_from_its_thought_and_its_markup(model, chat):
    style, chat = model.traits.styles[0], {"reasoning_effort": "high", **chat}
    own = {"role": "assistant", "content": "42", "reasoning_content": THOUGHT}
    header = as_regex(style.answer_start) if style.has_headers else ""
    text, thought = turn_in(
        model, [USER, own, {"role": "user", "content": "On"}], f"{header}42", **chat
    )
    text = text[: text.index("42") + 2] + style.answer_end * style.has_headers + style.ending
    if model.prompt(**chat).endswith(as_text(style.answer_start) or "\0"):
        text = text[text.index("42") :]
    answer = model.say(text, **chat)
    assert (answer.text, answer.reasoning.strip(), answer.done.finish_reason) == (
        "42",
        thought,
        "stop",
    )


@pytest.mark.parametrize("effort", ["none", "minimal", "medium", "max"])
def test_any_effort_is_accepted_and_a_required_call_happens(model, effort):
    tools = Tools([WEATHER, CLOCK], [CLOCK], required=True, parallel=False)
    assert model.prompt(reasoning_effort=effort)
    if effort == "none":
        answer = model.say("No.", tools=tools, reasoning_effort=effort)
        assert (parsed(answer), answer.reasoning) == ([("clock", {})], "")
        style = model.traits.styles[0]
        answer = model.say(as_text(style.opening) + "4", NUMBER, reasoning_effort=effort)
        assert (answer.reasoning, answer.done.finish_reason) == ("", "stop")


def test_nothing_is_lost_or_moved_in_rendering(name, puppet):
    calls = history([("weather", {"city": "Qcity"}), ("clock", {})])[1:]
    calls[1]["content"], calls[2]["content"] = "Qsnow", "Qnoon"
    chat = [
        {"role": "system", "content": "Qsystem"},
        {"role": "developer", "content": "Qdeveloper"},
        {"role": "user", "content": "Qone"},
        {"role": "assistant", "content": "Qtwo"},
        {"role": "system", "content": "Qlater"},
        {"role": "user", "content": "Qthree"},
        *calls,
        {"role": "system", "content": "Qreminder"},
    ]
    model, order = (
        puppet(templates.source(name)),
        "Qone Qtwo Qlater Qthree Qcity Qsnow Qnoon Qreminder",
    )
    for length in (3, 6, 9, 10):
        text = model.prompt(prompt=chat[:length], tools=TOOLS)
        wanted = [word for word in order.split() if word in json.dumps(chat[:length])]
        assert re.search(".*".join(wanted), text, re.DOTALL), length
        assert all(word in text for word in ("Qsystem", "Qdeveloper", "Look", "Time")), length
    plain = model.prompt(prompt=chat[:6])
    assert all(message["content"] in plain for message in chat[:6])


def test_the_manual_lists_every_family_and_nearly_all_are_native():
    forms = [templates.traits_of(name).tool_format.name for name in templates.names_with_tools()]
    assert len(forms) - forms.count("generic") >= 69
    manual = (Path(__file__).parents[2] / "docs" / "model-families.md").read_text()
    assert templates.families_table() in manual


@pytest.mark.parametrize("chat", [{}, {"tools": TOOLS}], ids=["free", "tools"])
def test_a_last_message_of_the_assistant_is_continued(model, chat):
    turns = [USER, {"role": "assistant", "content": "It is"}]
    assert model.prompt(prompt=turns, **chat).endswith("It is")
    answer = model.say("\n42", prompt=turns, **chat)
    assert (answer.text, answer.reasoning, answer.done.finish_reason) == ("\n42", "", "stop")


def test_a_thought_that_has_begun_is_continued(model):
    style, chat = model.traits.styles[0], {"reasoning_effort": "high"}
    chat["prompt"] = [USER, {"role": "assistant", "content": "", "reasoning_content": "Well,"}]
    if model.start(reasoning_effort="high").output._params.parser and style.opening:
        assert model.prompt(**chat).endswith("Well,")
        header = as_text(style.answer_start) * style.has_headers
        answer = model.say(f" yes{style.closing}{style.bridge}{header}42", **chat)
        assert (answer.reasoning, answer.text) == (" yes", "42")
    else:
        assert model.say("42", **chat).text == "42"
