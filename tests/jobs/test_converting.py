"""In an ordinary job, the model writes numbers and dates freely, and makeway converts them."""

import json

import pytest

from makeway.jobs.store.answers import Answers
from makeway.protocol.events import Done, Text
from makeway.structure.instruction import outline_of
from makeway.structure.schema import compiled
from tests.support.jobs import results, running, submitted, table_of
from tests.support.scripted_backend import ScriptedBackend

DATE, NUMBER = {"type": ["string", "null"], "format": "date"}, {"type": ["number", "null"]}


class Writer(ScriptedBackend):
    """A model that answers with the first of a row's values that the request's schema allows.

    `wishes` maps each row's text to its values. Each value is used only once.
    """

    def __init__(self, wishes):
        super().__init__()
        self.wishes = {text: list(own) for text, own in wishes.items()}

    def generate(self, request, sink):
        self.requests.append(request)
        (name,), fault = (
            request.constraint.value["properties"],
            compiled(request.constraint.value).fault,
        )
        wishes = self.wishes[request.prompt.messages[-1].content]
        wishes.remove(value := next(each for each in wishes if not fault(json.dumps({name: each}))))
        sink(Text(json.dumps({name: value})))
        sink(Done("stop"))


def answers(store, field, wishes, name="x"):
    schema, model = {"properties": {name: field}, "required": [name]}, Writer(wishes)
    with running(store, model):
        results(store, job := submitted(store, "rows", list(wishes), schema=schema))
    task = table_of(list(wishes), schema=schema).task
    found = [
        own.get("error") or own["data"][name] for *_, own in task.finished(Answers(store, job))
    ]
    return found, task.assumed, model


def test_dates_are_converted_and_their_order_follows_the_other_rows(store):
    wishes = {
        "Version 3, 29 June 2007": ["29 June 2007"],
        "copied 05/11/2023": ["05/11/2023"],
        "converted 06/11/2023": ["2023-11-06"],
        "shown 11/25/2023": ["2023-11-25"],
        "due 4 March 2023 (04/03/2023)": ["2023-03-04"],
        "a week after 1 May 2020": ["2020-05-08"],
        "on 29 June": ["29 June"],
        "never": ["N/A"],
    }
    found, assumed, _ = answers(store, DATE, wishes)
    assert found == [
        "2007-06-29",
        "2023-05-11",
        "2023-06-11",
        "2023-11-25",
        "2023-03-04",
        "2020-05-08",
        None,
        None,
    ]
    assert "month first, as in the table's other rows: 2 values" in assumed[0]
    assert assumed[1].endswith("are null: 1.")


def test_the_models_own_order_stands_where_no_row_shows_another(store):
    found, assumed, _ = answers(store, DATE, {"on 05/11/2023": ["2023-05-11"]})
    assert found == ["2023-05-11"] and "month first, though no other row" in assumed[0]


def test_a_required_date_that_is_none_fails_its_row(store):
    (error,), *_ = answers(store, DATE | {"type": "string"}, {"on 29 June": ["29 June"]})
    assert "'29 June' for x, which is not one date with a year" in error


def test_times_fit_the_schemas_format(store):
    found, *_ = answers(store, {"type": "string", "format": "time"}, {"at 7pm": ["7pm"]})
    assert found == ["19:00:00Z"]


@pytest.mark.parametrize(
    ("text", "wishes", "value"),
    [
        ("billed $12,000", ["$12,000"], 12000),
        ("billed $12,000", [12000], 12000),
        ("billed $12,000", [12, "12,000"], 12000),
        ("billed 1.299,00 €", [1.299, "1.299,00"], 1299),
        ("billed $2.5 million", [2.5, "$2.5"], 2_500_000),
        ("billed $12,000", [None, "$12,000"], 12000),
        ("billed $12,000", [None, None], None),
        ("a tenth of $12,000", [1200, "1200"], 1200),
        ("$1,250.50 and $3", [1253.5], 1253.5),
        ("billed $12,000", ["a lot", "a lot", 5], 5),
        ("Discount -$20. Shipping $20.", ["$20"], 20),
        ("$5 million fund, fee $5", ["$5"], 5),
        ("3 of us", ["3", 3], 3),
    ],
)
def test_a_number_is_what_the_model_meant(store, text, wishes, value):
    assert answers(store, NUMBER, {text: wishes}, "amount")[0] == [value]


def test_a_null_stays_in_a_field_that_any_amount_does_not_suit(store):
    found, _, model = answers(store, NUMBER, {"billed $12,000": [None]}, "discount")
    assert found == [None] and len(model.requests) == 1


def test_numbers_within_lists_are_converted_and_kept_within_their_bounds(store):
    items = {"type": "array", "items": {"type": "number", "maximum": 5000}}
    wishes = {"$1,200 and $3": [["$1,200", 3]], "$9,000": [["$9,000"], []]}
    assert answers(store, items, wishes)[0] == [[1200, 3], []]


def test_the_model_is_told_each_format():
    outline = outline_of({"properties": {"day": DATE, "mail": {"format": "email"}}})
    assert "- day (date as YYYY-MM-DD or null)" in outline and "- mail (email address)" in outline
