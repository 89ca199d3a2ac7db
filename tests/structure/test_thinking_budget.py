"""A thought is closed at its token budget, in each model family's markup, whatever follows it."""

import re

import numpy as np
import pytest

from makeway.prompt.tokenizer import Tokenizer
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Function, Tools
from makeway.protocol.request import Sampling
from makeway.structure.markup import as_text
from tests.structure.test_every_template import LIKE_A_TOKEN
from tests.support import templates
from tests.support.tiny import VOCABULARY

BUDGET = 30
CLOCK = Function(name="clock", parameters={"properties": {"x": {"const": 1}}, "required": ["x"]})
FAMILIES = {
    (traits.styles[0], traits.tool_format.ends_thought): name
    for name in templates.names()
    if (traits := templates.traits_of(name)).styles[0].opening
}


@pytest.fixture(params=FAMILIES.values())
def name(request):
    return request.param


def model_of(puppet, name, *, as_tokens=True):
    traits = templates.traits_of(name)
    markup = "".join(style.markup for style in traits.styles) + traits.tool_format.markup
    ends = filter(None, [traits.end_of_turn, traits.end_of_calls])
    return puppet(templates.source(name), [*ends, *re.findall(LIKE_A_TOKEN, markup) * as_tokens])


@pytest.fixture(params=[True, False], ids=["as tokens", "spelled out"])
def model(request, name, puppet):
    return model_of(puppet, name, as_tokens=request.param)


def brood(model, thought="~" * 500, budget=BUDGET, **request):
    """Return the answer of a model that keeps thinking until it is stopped, and then writes 4."""
    chat = {"reasoning_effort": "high", "tools": request.pop("tools", None)}
    turn = model.builder.chat.render(model.conversation(**chat), None)[1]
    opening = "" if turn.position == "thought" else as_text(turn.style.opening)
    script = Tokenizer(model.vocabulary).encode(opening + thought, begins=False)
    output = model.start(
        sampling=Sampling(max_tokens=400), thinking_budget=budget, **chat, **request
    ).output
    said, answer = list(output.opening), Answer()
    while not output.finished:
        logits = np.zeros((1, VOCABULARY), np.float32)
        logits[0, [model.vocabulary.eos, *b'4"}]']] = [5, 1 if "4" in answer.text else 6, 4, 3, 2]
        wanted, done = model.decode_bytes(script), model.decode_bytes(said)
        if wanted.startswith(done) and wanted != done:
            rest = wanted[len(done) :]
            starts = (t for t in script if rest.startswith(model.vocabulary.spell(t)))
            logits[0, next(starts, rest[0])] = 9
        said += output.advance(logits)
        for piece in output.take_pieces():
            answer.add(piece)
    assert len(said) == output.count, "The sequence must get every token that was written."
    assert output.finished in ("stop", "tool_calls"), output.error
    return answer


@pytest.mark.parametrize("constraint", [None, Constraint("json", {"type": "integer"})])
def test_the_answer_follows_the_budget(model, constraint):
    answer = brood(model, constraint=constraint)
    # The markup that opens the thought may count against the budget.
    assert answer.reasoning in ("~" * (BUDGET - 1), "~" * BUDGET)
    assert answer.text == "4"


def test_a_required_call_follows_the_budget(model):
    answer = brood(model, tools=Tools([CLOCK], [CLOCK], required=True, parallel=False))
    assert 0 < len(answer.reasoning) <= BUDGET
    assert [call.name for call in answer.calls] == ["clock"]


def test_an_answer_may_follow_the_budget_where_tools_are_offered(puppet, name):
    answer = brood(model_of(puppet, name), tools=Tools([CLOCK], [CLOCK], parallel=False))
    assert 0 < len(answer.reasoning) <= BUDGET
    assert answer.text == "4" or answer.calls


def test_a_thought_within_its_budget_is_left_alone(puppet):
    answer = brood(model_of(puppet, "Qwen-Qwen3-0.6B"), "~~</think>4" + "~" * 50)
    assert (answer.reasoning, answer.text) == ("~~", "4" + "~" * 50)


@pytest.mark.parametrize("budget", [4, 5, 6])
def test_a_thought_is_not_closed_within_a_character(puppet, budget):
    answer = brood(model_of(puppet, "Qwen-Qwen3-0.6B"), "€" * 20, budget)
    assert (set(answer.reasoning), answer.text) == ({"€"}, "4")


def test_a_closing_that_the_model_has_begun_is_completed(puppet):
    model = model_of(puppet, "Qwen-Qwen3-0.6B", as_tokens=False)
    answer = brood(model, "~~</think>", budget=6)
    assert (answer.reasoning, answer.text) == ("~~", "4")


def test_log_probabilities_are_still_the_answers_alone(puppet):
    answer = brood(model_of(puppet, "Qwen-Qwen3-0.6B"), logprobs=0)
    assert (answer.text, answer.logprobs[0].token) == ("4", "4")
