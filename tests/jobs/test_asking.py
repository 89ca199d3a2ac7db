"""A yes/no question follows the row's text, and the answer is corrected for the model's bias."""

import json

import pytest

from makeway.jobs.options import BatchOptions
from makeway.jobs.question_order import question_last
from makeway.jobs.rows import Layout
from makeway.jobs.tasks.bias import bias_of, without_bias
from makeway.jobs.tasks.votes import confidence
from makeway.jobs.wording import todays_wording
from makeway.prompt.chat import instructed_messages
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.protocol.events import Done, LabelScores, Text
from tests.support.jobs import results, submitted
from tests.support.scripted_backend import ScriptedBackend

ASKED = 'Text: "X"\n\nBased on the text, is this spam?'
BOOLEAN = {"type": "boolean"}


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Is this spam? X", ASKED),
        ("Is this spam?\n\nX\n", ASKED),
        ('Is this spam? "X"', ASKED),
        ("Is this spam: X?", ASKED),
        ("Is this spam?: X", ASKED),
        ("X\nIs this spam?", ASKED),
        ("Is this spam? X\nSay yes or no.", f"{ASKED} Say yes or no."),
        ("Be strict. Ads count.\nIs this spam?\nText: X", f"Be strict. Ads count.\n\n{ASKED}"),
        ("Is this spam?\nSubject: X", ASKED.replace("Text", "Subject")),
        ("Is this spam? <m>X</m>", ASKED.replace('"X"', "<m>X</m>")),
        ("Is it e.g. spam? X", 'Text: "X"\n\nBased on the text, is it e.g. spam?'),
        ('Decide if this is spam: "X"', 'Text: "X"\n\nBased on the text, decide if this is spam.'),
        ("PIN lost? X", 'Text: "X"\n\nBased on the text, PIN lost?'),
        ("Is X?", "Is X?"),
        ("Review: X", 'Review: "X"'),
        ('Is "X" spam?', 'Is "X" spam?'),
        ("Subject: X\nIs this spam?", "Subject: X\nIs this spam?"),
    ],
)
def test_the_question_comes_last(prompt, expected):
    assert "X".join(question_last(*prompt.split("X"), "", is_one_cell=True)) == expected


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Is {a} the same product as {b}?", None),
        ("Review: {b}\nDoes it mention {a}?", None),
        ("Does this review mention {a}? {b}", None),
        ("Is this spam?\nFrom: {a}\n{b}", "From: {a}\n{b}\n\nBased on the text, is this spam?"),
    ],
)
def test_the_words_between_two_columns_are_never_taken_for_the_row(prompt, expected):
    options = BatchOptions(prompt=prompt, choices={"yes": "", "no": ""})
    assert todays_wording(options, Layout(["a", "b"])).reworded(prompt) == (expected or prompt)


@pytest.mark.parametrize("labels", [["yes", "no", "Unknown", None], [True, False, None]])
def test_null_gets_a_word_of_its_own(store, labels):
    schema = {"properties": {"a": {"enum": labels}}, "required": ["a"]}
    assert len(set(submitted(store, "rows", ["x"], schema=schema).wording.choices)) == len(labels)


class LeansToYes(ScriptedBackend):
    """A model whose odds for yes are 9 to 1 by default, and 90 to 1 for a text about money."""

    def generate(self, request, sink):
        self.requests.append(request)
        if request.constraint.kind == "json":
            fields = request.constraint.value["properties"].items()
            values = {name: own.get("const", True) for name, own in fields}
            sink(Text(json.dumps(values | {"why": f"As it is {values['spam']}."})))
        else:
            text = request.prompt.messages[-1].content
            yes = 90 / 91 if "money" in text else 0.85 if "lunch" in text else 0.9
            sink(Text("Yes"))
            scores = [yes if each == "Yes" else 1 - yes for each in request.constraint.value]
            sink(LabelScores({WHOLE_ANSWER: scores}))
        sink(Done("stop"))


def contents(request):
    return [each["content"] for each in instructed_messages(request.prompt, request.constraint)]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"choice": ["no", "yes"]}, [{"text": "yes"}, {"text": "no"}]),
        ({"schema": BOOLEAN}, [{"data": True}, {"data": False}]),
        ({"choice": ["TRUE", "FALSE"]}, [{"text": "TRUE"}, {"text": "FALSE"}]),
        (
            {"schema": {"properties": {"spam": BOOLEAN}, "required": ["spam"]}},
            [{"data": {"spam": True}}, {"data": {"spam": False}}],
        ),
        (
            {"schema": {"properties": {"spam": BOOLEAN, "why": {}}, "required": ["spam"]}},
            [{"data": {"spam": each, "why": f"As it is {each}."}} for each in (True, False)],
        ),
    ],
)
def test_choices_and_booleans_are_asked_and_corrected_alike(store, run, form, expected):
    run(backend := LeansToYes())
    job = submitted(store, "rows", ["money", "lunch"], prompt="Is this spam? {text}", **form)
    found = results(store, job)
    scores = [own for each in found for own, _ in each.pop("scores").values()]
    assert found == expected and scores == pytest.approx([10 / 11, 0.6136], abs=1e-3)
    instruction = "Read the text, and answer the question with Yes or No."
    assert [instruction, ASKED.replace("X", "money")] in map(contents, backend.requests)


def test_each_of_several_booleans_gets_its_own_question(store, run):
    fields = {"spam": BOOLEAN | {"description": "Is it an ad?"}, "needs_reply": BOOLEAN}
    run(backend := LeansToYes())
    schema = {"properties": fields, "required": list(fields)}
    results(
        store, submitted(store, "rows", ["money"], prompt="Sort this mail. {text}", schema=schema)
    )
    row = 'Sort this mail.\n\nText: "money"\n\nBased on the text, '
    asked = [contents(request)[-1] for request in backend.requests[-2:]]
    assert asked == [f"{row}is it an ad?", f'{row}is "needs reply" true of this text?']


def test_a_drawn_answer_is_not_corrected(store, run):
    run(backend := LeansToYes())
    job = submitted(store, "rows", ["lunch"], choice=["yes", "no"], temperature=1)
    assert results(store, job)[0]["text"] == "yes" and len(backend.requests) == 1


@pytest.mark.parametrize(
    "form",
    [
        {"choice": [f"label{n}" for n in range(300)]},
        {"schema": {"properties": {"a": {}, "b": {"enum": [f"label{n}" for n in range(300)]}}}},
    ],
)
def test_every_label_is_shown(store, form):
    assert submitted(store, "rows", ["x"], **form).wording.instructions[0].count("label2") == 111


@pytest.mark.parametrize(
    ("labels", "on_probes", "row", "expected"),
    [
        (["yes", "no"], [1e-7, 1], [0.001, 0.999], "no"),
        (["yes", "no"], [1, 1e-7], [0.999, 0.001], "yes"),
        (["spam", "ham"], [0.001, 0.999], [0.1, 0.9], "ham"),
        (["bill", "ship", "Other"], [0.01, 0.01, 0.98], [0.1, 0.1, 0.8], "Other"),
        (["bill", "ship", "help"], [0.01, 0.01, 0.98], [0.2, 0.1, 0.7], "bill"),
    ],
)
def test_a_sure_model_and_a_catch_all_label_are_left_alone(labels, on_probes, row, expected):
    bias = bias_of([{"f": on_probes}] * 9, {"f": labels})
    corrected = without_bias({"f": row}, bias)["f"]
    assert labels[corrected.index(max(corrected))] == expected


def test_the_runner_up_of_a_drawn_answer_is_no_likelier():
    assert confidence("b", ["a", "b", "c"], [0.5, 0.3, 0.2]) == [0.3, "c"]
