import numpy as np
import pytest

from makeway.errors import ModelError, RequestError
from makeway.protocol.constraint import ANY_OBJECT, Constraint
from makeway.protocol.request import Request, Sampling
from tests.support.tiny import VOCABULARY

FIELDS = {
    "sentiment": {"enum": ["good", "poor"], "description": "The overall tone"},
    "urgent": {"type": "boolean"},
}
LABEL = Constraint("json", {"properties": FIELDS, "required": list(FIELDS)})
ANSWER = '{"sentiment": "poor", "urgent": true}'


def test_forced_tokens_take_no_step_but_count(puppet):
    answer = puppet().say(ANSWER, LABEL)
    assert (answer.text, answer.done.finish_reason) == (ANSWER, "stop")
    assert (answer.steps, answer.output.count) == (2, len(ANSWER))


@pytest.mark.parametrize("limit", [1, 5, 20, len(ANSWER) - 1])
def test_the_limit_cuts_forced_tokens_too_and_leaves_no_data(puppet, limit):
    answer = puppet().say(ANSWER, LABEL, Sampling(max_tokens=limit))
    assert (answer.text, answer.done.finish_reason) == (ANSWER[:limit], "length")
    assert answer.data(LABEL) is None


def test_logprobs_switch_forcing_off(puppet):
    answer = puppet().say(ANSWER, LABEL, logprobs=0)
    assert "".join(each.token for each in answer.logprobs) == answer.text == ANSWER


def test_a_stop_string_within_a_constraint_is_no_clean_stop(puppet):
    answer = puppet().say(ANSWER, LABEL, Sampling(stop=[","]))
    assert (answer.done.finish_reason, answer.done.stop_reason) == ("length", ",")


def test_a_model_that_prefers_newlines_gets_none(puppet):
    output = puppet().start(Constraint("json", ANY_OBJECT)).output
    for _ in range(2):
        logits = np.zeros((1, VOCABULARY), np.float32)
        logits[0, [*b"\n }"]] = [9, 8, 7]
        if not output.finished:
            output.advance(logits)
    assert ("".join(piece.text for piece in output.take_pieces()), output.finished) == (
        "{}",
        "stop",
    )


def test_a_matcher_error_is_an_error(puppet):
    output = puppet().start(Constraint("regex", "[a-z]+")).output
    output._params.matcher._matchers[0].consume_token(ord("7"))
    output.advance(np.zeros((1, VOCABULARY), np.float32))
    assert output.finished == "error"
    assert isinstance(output.error, ModelError)


@pytest.mark.parametrize(
    ("constraint", "wish", "expected"),
    [
        (Constraint("choice", ["yes", 'yes "but"', "nö\n"]), 'yes "but"', 'yes "but"'),
        (Constraint("choice", ["yes", "yes!"]), "yes", "yes"),
        (Constraint("choice", ["only"]), "other", "only"),
        (Constraint("choice", ["<|im_end|>"]), "x", "<|im_end|>"),
        (Constraint("regex", r"\d{2}/\d{2}"), "12/345", "12/34"),
        (Constraint("regex", r"^\d+$"), "123x", "123"),
        (Constraint("grammar", 'start: "(" start ")" | "x"'), "((x)", "((x))"),
    ],
)
def test_other_constraints(puppet, constraint, wish, expected):
    answer = puppet().say(wish, constraint)
    assert (answer.text, answer.done.finish_reason) == (expected, "stop")


@pytest.mark.parametrize(
    "constraint", [Constraint("regex", "(a"), Constraint("grammar", "start: missing")]
)
def test_a_broken_constraint_is_refused(puppet, constraint):
    with pytest.raises(RequestError, match="can't be enforced"):
        puppet().start(constraint)


def test_gbnf_is_called_what_it_is(puppet):
    with pytest.raises(RequestError, match="is GBNF"):
        puppet().start(Constraint("grammar", '# Yes or no\nroot ::= "yes" | "no"'))


def test_the_model_is_told_the_fields_before_the_varying_text(puppet):
    model = puppet()
    chat = model.prompt(
        LABEL, prompt=[{"role": "system", "content": "Label."}, {"role": "user", "content": "Row"}]
    )
    raw = model.decode(model.builder.build(Request("Row", constraint=LABEL)).tokens)
    field = '- sentiment ("good" or "poor"): The overall tone'
    assert chat.index("Label.") < chat.index(field) < chat.index("Row")
    assert raw.index(field) < raw.index("Row")


def test_it_is_not_told_against_the_callers_wish(puppet):
    model = puppet()
    assert model.prompt(Constraint("json", LABEL.value, instruction="")) == model.prompt()


def test_a_grammar_is_compiled_once(puppet):
    model = puppet()
    assert [model.say(ANSWER, LABEL).text for _ in range(3)] == [ANSWER] * 3
    assert model.builder._compiler._compiled.cache_info().misses == 1
