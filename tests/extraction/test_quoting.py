"""Test the grammar for quotes, the cutting of texts into pieces, and the fields to extract."""

import random
from itertools import pairwise

import pytest
from llguidance import LLMatcher
from pydantic import BaseModel

from makeway.errors import RequestError
from makeway.extraction.fields import fields_of
from makeway.extraction.grammar import answer_grammar, serialized
from makeway.extraction.pieces import pieces_of, size_of
from makeway.extraction.runs import Runs, as_quoted
from tests.support.quoting import BYTES, allows

WORDS = [
    "Ann",
    "Anna",
    "12,000",
    "12",
    '"',
    "\\",
    "é",
    "東京",
    "😀",
    "-",
    " ",
    "\n",
    "\t ",
    "\x00",
    "null",
]


def grammar(text, required=True):
    schema = {"properties": {"x": {"type": "string"}}, "required": ["x"] * required}
    return answer_grammar(fields_of(schema), Runs(text))


@pytest.mark.parametrize("seed", range(20))
def test_the_grammar_allows_exactly_the_runs_of_the_text(seed):
    draw = random.Random(seed)
    text = "Start " + "".join(draw.choices(WORDS, k=25))
    runs, own = Runs(text), grammar(text)
    for _ in range(60):
        start = draw.randrange(len(text))
        quote = as_quoted(text[start : start + draw.randint(1, 12)])
        quote = quote if draw.random() < 0.7 else quote + draw.choice(WORDS[:8])
        places = runs.places(quote)
        assert allows(own, serialized({"x": quote})) == bool(places)
        assert all(as_quoted(text[start:end]) == quote for start, end in places)


def test_a_quote_is_neither_empty_nor_a_part_of_a_word_or_number():
    own = grammar("Anna paid 12,000\nin cash.")
    assert allows(own, serialized({"x": "12,000 in"}))
    assert not any(
        allows(own, serialized({"x": each})) for each in ("", " ", "Ann", "12", " paid", None)
    )
    assert allows(grammar("Anna", required=False), serialized({"x": None}))


def test_a_date_between_commas_is_a_run():
    assert Runs("7,12/25/2023,100").places("12/25/2023") == [(2, 12)]


def test_the_rest_of_a_word_is_forced():
    matcher = LLMatcher(BYTES, grammar("Signed by Wojciechowski and Anna."))
    matcher.consume_tokens(list(b'{"x": "W'))
    assert matcher.compute_ff_bytes() == b"ojciechowski"


def test_a_grammar_grows_in_line_with_its_text():
    short, long = (len(grammar(" ".join(map(str, range(10**6, 10**6 + n))))) for n in (300, 3000))
    assert long < 10 * short


@pytest.mark.parametrize("seed", range(30))
def test_pieces_fit_overlap_and_leave_nothing_out(seed):
    draw = random.Random(seed)
    alphabet = draw.choice([WORDS, ["東"], ["word ", "end. ", "\n\n", "\f"], ["x", "\ud83d"]])
    text, size = "a" + "".join(draw.choices(alphabet, k=3000)) + "z", draw.randint(266, 2400)
    pieces = list(pieces_of(text, size))
    assert (pieces[0].start, pieces[-1].end) == (0, len(text))
    assert all(size_of(text[start:end]) <= size for start, end in pieces)
    assert all(a.start < b.start <= a.end - size // 40 for a, b in pairwise(pieces))
    assert sum(end - start for start, end in pieces) < 1.4 * len(text)


def test_the_fields_of_a_pydantic_model():
    import datetime
    import decimal
    import enum

    class Line(BaseModel):
        price: decimal.Decimal

    class Invoice(BaseModel):
        due: datetime.date | None
        state: enum.Enum("State", {"a": "open", "b": "paid"})
        lines: list[Line] | None
        note: str = ""

    due, state, lines, note = fields_of(Invoice.model_json_schema())
    assert (due.kind, due.may_be_null, state.labels) == ("date", True, ["open", "paid"])
    assert not state.may_be_null and note.may_be_null
    assert lines.parts[0].parts[0].kind == "number"


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "array"}, "make the list one of those properties"),
        ({"type": "object"}, "names nothing to extract"),
        ({"properties": {"extra": {"type": "object"}}}, "'extra' has no \"properties\""),
        ({"properties": {"next": {"$ref": "#"}}}, "can't refer to itself"),
        ({"properties": {"x": {"type": ["array", "string"]}}}, "'x' has alternatives"),
    ],
)
def test_a_schema_that_names_no_values_is_refused(schema, message):
    with pytest.raises(RequestError, match=message):
        fields_of(schema)
