"""Test schemas that no grammar enforces exactly, non-strict tools, and the format instruction."""

import datetime
import json
from decimal import Decimal

import pydantic
import pytest

from makeway.errors import InvalidAnswerError, RequestError
from makeway.protocol.constraint import Constraint, ConstraintFields
from makeway.protocol.conversation import Function, Tools
from makeway.structure.instruction import instruction_for
from makeway.structure.schema import compiled
from makeway.structure.simplify import MAX_KEYS
from tests.structure.test_schemas import allows, grammar_allows
from tests.support import sdists

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
FILE = {"properties": {"path": STRING, "offset": INTEGER, "limit": INTEGER}, "required": ["path"]}
UNIQUE = {"type": "array", "items": INTEGER, "uniqueItems": True}


def said(model, value, schema):
    return model.say(
        value if isinstance(value, str) else json.dumps(value), Constraint("json", schema)
    )


def call(model, arguments, parameters, **fields):
    tool = Function(name="f", parameters=parameters, **fields)
    text = f'<tool_call>\n{{"name": "f", "arguments": {json.dumps(arguments)}}}\n</tool_call>'
    return model.say(text, tools=Tools([tool], [tool], parallel=False))


@pytest.mark.parametrize("text", [r'"Montr\u00E9al"', r'"\ud83d\ude00"', r'"a\/b"', '"\x7f"'])
@pytest.mark.parametrize("schema", [STRING, {"type": "string", "maxLength": 8}, {}])
def test_every_escape_of_json_may_be_written(puppet, text, schema):
    assert said(puppet(), text, schema).text == text


@pytest.mark.parametrize(
    "schema",
    [FILE, {"allOf": [{"$ref": "#/$defs/file"}, {"type": "object"}], "$defs": {"file": FILE}}],
)
def test_optional_keys_may_come_in_any_order_but_only_once(schema):
    assert grammar_allows(schema, '{"limit": 2, "path": "a", "offset": 1}')
    assert not grammar_allows(schema, '{"limit": 2, "offset": 1}')
    assert not grammar_allows(schema, '{"path": "a", "limit": 2, "limit": 2}')
    assert not grammar_allows(schema, '{"path": "a", "other": 2}')


def test_a_tools_required_arguments_may_come_in_any_order(puppet):
    arguments = {"limit": 2, "offset": 1, "path": "a"}
    (made,) = call(puppet(), arguments, FILE | {"required": list(arguments)}).calls
    assert made.arguments == json.dumps(arguments)


@pytest.mark.parametrize("count", [65, 520, MAX_KEYS])
def test_many_optional_keys(puppet, count):
    schema = {"properties": {f"k{n}": {} for n in range(count)}, "required": ["k7"]}
    value = {f"k{n}": n for n in (count - 1, 7, 3, count - 2)}
    answer = puppet().say(json.dumps(value), Constraint("json", schema, instruction=""))
    assert (json.loads(answer.text), answer.done.finish_reason) == (value, "stop")


@pytest.mark.parametrize("least", [0, 64])
def test_exactly_as_many_optional_keys_as_can_be_tracked(least):
    value = {str(n): n for n in range(64)}
    schema = {"properties": dict.fromkeys(value, INTEGER), "minProperties": least}
    assert grammar_allows(schema, json.dumps(value))
    assert grammar_allows(schema, '{"5": 1}') == (not least)


@pytest.mark.parametrize(
    "schema",
    [
        {"prefixItems": [{"pattern": f"^{n}$"} for n in range(5000)]},
        {"patternProperties": {f"^{n}$": INTEGER for n in range(5000)}},
    ],
)
def test_the_work_on_a_schema_is_bounded(schema):
    with pytest.raises(RequestError, match="too complex"):
        compiled(schema)


def test_too_many_keys_are_refused_up_front():
    with pytest.raises(RequestError, match="the limit is 1,000"):
        compiled({"properties": {str(n): {} for n in range(MAX_KEYS + 1)}})


def test_only_dates_that_exist():
    for year in (0, 1, 4, 1900, 2000, 2023, 2024, 2100, 2400):
        for day in ((2, 28), (2, 29), (4, 31), (12, 31)):
            text = "{:04}-{:02}-{:02}".format(year, *day)
            try:
                exists = bool(datetime.date(year, *day))
            except ValueError:
                exists = False
            assert grammar_allows({"format": "date"}, f'"{text}"') == exists, text
            assert grammar_allows({"format": "date-time"}, f'"{text}T10:00:59Z"') == exists, text


class Bill(pydantic.BaseModel):
    total: Decimal = pydantic.Field(max_digits=6, decimal_places=2)
    id: int = pydantic.Field(ge=-(2**63), le=2**63 - 1)
    rate: float = pydantic.Field(gt=2.2e-308, le=1.7e308)
    tags: set[str]


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_what_pydantic_writes(mode):
    schema = Bill.model_json_schema(mode=mode)
    # Some versions of pydantic add this pattern to the string form of a decimal.
    schema["properties"]["total"]["pattern"] = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
    good = {"total": "12.50", "id": 2**63 - 1, "rate": 0.5, "tags": ["a", "b"]}
    assert allows(schema, good)
    for wrong in ({"total": "+"}, {"id": 2**63}, {"rate": 0}, {"tags": ["a", "a"]}):
        assert not allows(schema, good | wrong), wrong


AB = {"properties": {"a": INTEGER, "b": INTEGER}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "string", "not": {"enum": ["x"]}}, "xy", "x"),
        ({"enum": [1, 2], "not": {"const": 1}}, 2, 1),
        (AB | {"not": {"required": ["a", "b"]}}, {"b": 1}, {"a": 1, "b": 1}),
        (AB | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"b": 1}, {"a": 1, "b": 1}),
        (AB | {"dependencies": {"a": ["b"]}}, {"b": 1, "a": 1}, {"a": 1}),
        (
            AB | {"dependentSchemas": {"a": {"properties": {"b": {"minimum": 5}}}}},
            {"b": 1},
            {"a": 1, "b": 1},
        ),
        (
            AB | {"if": {"properties": {"a": {"enum": ["x"]}}}, "else": {"required": ["b"]}},
            {"a": 1, "b": 1},
            {"a": 1},
        ),
        (AB | {"minProperties": 1, "maxProperties": 1}, {"b": 1}, {"b": 1, "a": 1}),
        ({"items": {"enum": ["x", "y"]}, "uniqueItems": True}, ["y", "x"], ["y", "y"]),
        ({"type": "object", "propertyNames": {"maxLength": 2}}, {"ab": 1}, {"abc": 1}),
    ],
)
def test_the_grammar_itself_holds_these(schema, good, bad):
    assert [grammar_allows(schema, json.dumps(value)) for value in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (UNIQUE, [1, 2], [1, 1]),
        ({"type": "array", "contains": {"const": 1}}, [2, 1], [2]),
        ({"type": "string", "pattern": "^(?!x)[a-z]+$"}, '"ax"', '"xa"'),
        ({"oneOf": [{"type": "number"}, INTEGER]}, 1.5, 1),
    ],
)
def test_an_invalid_answer_never_finishes_with_stop(puppet, schema, good, bad):
    model = puppet()
    assert said(model, good, schema).done.finish_reason == "stop"
    done = said(model, bad, schema).done
    assert (done.finish_reason, type(done.error)) == ("error", InvalidAnswerError)


FAULTY = [
    {"properties": {"n": INTEGER, "meta": "object"}},
    {"properties": {"n": INTEGER, "p": {"type": "string", "pattern": "^(?!\\.)[a-z.]+$"}}},
    {"properties": {"n": INTEGER, "p": {"type": "str", "required": True, "pattern": "("}}},
    {"properties": {"n": INTEGER, "p": {"$ref": "#/nowhere"}}, "required": "n"},
    {"properties": ["n"]},
    {"type": "string"},
    {"$ref": "#"},
    {"properties": {"n": False}, "required": ["n"]},
    "object",
]


@pytest.mark.parametrize("parameters", FAULTY)
def test_a_tool_that_is_not_strict_never_fails_by_its_schema(puppet, parameters, caplog):
    answer = call(puppet(), {"n": 1}, parameters)
    assert (answer.calls[0].arguments, answer.done.finish_reason) == ('{"n": 1}', "tool_calls")
    assert "not strict" in caplog.text or "no schema" in caplog.text


@pytest.mark.parametrize(
    "template", ["Qwen3-Coder", "openai-gpt-oss-120b", "google-gemma-4-31B-it"]
)
def test_nor_by_a_template_that_trips_over_its_schema(puppet, template):
    model = puppet((sdists.templates() / f"{template}.jinja").read_text())
    for parameters in FAULTY:
        tool = Function(name="save", description="Saves.", parameters=parameters)
        assert "save" in model.prompt(tools=Tools([tool], [tool]))


def test_what_can_be_enforced_of_it_still_is(puppet):
    (made,) = call(puppet(), {"n": "one"}, FAULTY[0] | {"required": ["n"]}).calls
    assert "one" not in made.arguments


def test_a_strict_tool_is_checked(puppet):
    model, parameters = puppet(), {"properties": {"n": UNIQUE}}
    assert call(model, {"n": [1, 1]}, parameters).done.finish_reason == "tool_calls"
    assert "'f' doesn't fit" in str(call(model, {"n": [1, 1]}, parameters, strict=True).done.error)
    with pytest.raises(RequestError, match=r"tool 'f'.*#/properties/meta"):
        call(model, {}, FAULTY[0], strict=True)


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "a", "strict": True, "schema": FILE},
        {"type": "json_schema", "json_schema": {"name": "a", "schema": FILE}},
        {"type": "function", "function": {"name": "a", "parameters": FILE}},
        {"name": "a", "input_schema": FILE},
    ],
)
def test_a_wrapped_schema_is_enforced(wrapped):
    assert ConstraintFields().constraint(wrapped).value == FILE


@pytest.mark.parametrize(
    "example",
    [
        {"city": "string"},
        {"city": "Paris", "days": 2},
        {"title": "string", "description": "string"},
        {"type": "object", "city": STRING, "required": ["city"]},
        {"$defs": {"file": FILE}},
    ],
)
def test_an_example_is_not_taken_for_a_schema(example):
    with pytest.raises(RequestError, match=r"restricts nothing|never used"):
        compiled(example)


@pytest.mark.parametrize("text", ["Export to JSON crashes", "good food, bad service"])
@pytest.mark.parametrize(
    "constraint", [Constraint("json", FILE), Constraint("choice", ["good", "bad"])]
)
def test_the_instruction_does_not_depend_on_the_text(puppet, constraint, text):
    model = puppet()
    assert instruction_for(constraint) in model.prompt(constraint, prompt=text)


def test_descriptions_behind_references_and_in_unions():
    level = {"enum": ["P1", "P2"], "description": "P1 is an outage"}
    teams = [{"const": "T1", "description": "Invoices"}, {"const": "T2", "description": "Faults"}]
    fields = {
        "a": {"$ref": "#/$defs/level"},
        "b": {"anyOf": [{"$ref": "#/$defs/level"}, {"type": "null"}], "description": "If any."},
        "c": {"oneOf": teams},
        "d": {"type": "array", "items": {"allOf": [{"$ref": "#/$defs/level"}]}},
    }
    schema = {"properties": fields, "$defs": {"level": level}}
    assert instruction_for(Constraint("json", schema)).splitlines()[1:] == [
        '- a ("P1" or "P2"): P1 is an outage',
        '- b ("P1" or "P2" or null): If any. P1 is an outage',
        '- c ("T1" or "T2"): "T1": Invoices. "T2": Faults.',
        '- d (list of "P1" or "P2"): P1 is an outage',
    ]
