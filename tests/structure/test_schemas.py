import datetime
import enum
import json
import uuid
from collections import Counter
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest
from llguidance import LLMatcher, LLTokenizer

from makeway.errors import RequestError
from makeway.protocol.constraint import Constraint
from makeway.protocol.request import Sampling
from makeway.structure.json_rules import json_value
from makeway.structure.lark import Lark
from makeway.structure.schema import compiled
from tests.support import sdists
from tests.support.tiny import VOCABULARY

BYTES = LLTokenizer("byte")


def grammar_allows(schema, text):
    lark = Lark({})
    matcher = LLMatcher(BYTES, lark.finish(json_value(lark, compiled(schema).simple)), log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    tokens = list(text.encode(errors="replace"))
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


def allows(schema, instance):
    text = json.dumps(instance, ensure_ascii=False)
    return grammar_allows(schema, text) and not compiled(schema).fault(text)


def test_no_invalid_instance_of_the_standard_suite_is_allowed():
    counts = Counter()
    for path in sorted(sdists.schema_suite().glob("*.json")):
        for group in json.loads(path.read_text()):
            is_object = isinstance(group["schema"], dict)
            schema = group["schema"] if is_object else {"allOf": [group["schema"]]}
            try:
                compiled(schema)
            except RequestError:
                counts["refused"] += 1
                continue
            counts["accepted"] += 1
            for case in group["tests"]:
                allowed = allows(schema, case["data"])
                assert case["valid"] or not allowed, (path.name, group["description"], case)
                counts[f"{'valid' if case['valid'] else 'invalid'}, allowed: {allowed}"] += 1
    print(counts)
    assert counts["accepted"] >= 324
    assert counts["valid, allowed: True"] >= 639


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    name: str = pydantic.Field(max_length=4, pattern=r"^[A-Z]\w*$")


class Household(pydantic.BaseModel):
    id: uuid.UUID
    since: datetime.date
    colour: Colour | None
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(
        max_length=2
    )
    place: tuple[bool, Colour]
    counts: dict[Colour, bool]
    next_door: "Household | None" = None


ZOD = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "$ref": "#/definitions/Thing",
    "definitions": {
        "Thing": {
            "type": "object",
            "properties": {
                "a": {
                    "anyOf": [{"not": {}}, {"type": "string", "format": "password", "maxLength": 3}]
                },
                "b": {"$ref": "#/definitions/Thing/properties/a"},
                "c": {"type": "array", "items": [{"type": "boolean"}], "additionalItems": False},
                "d": {"type": "object", "propertyNames": {"type": "string"}, "maxProperties": 0},
            },
            "required": ["a", "b", "c", "d"],
        },
        "Unused": {"not": {"type": "string"}},
    },
}
OPENAPI = {
    "$schema": "http://json-schema.org/draft-04/schema#",
    "allOf": [
        {"$ref": "#/components/schemas/Base"},
        {"properties": {"b": {"type": "boolean"}}, "required": ["b"], "maxProperties": 2},
    ],
    "components": {
        "schemas": {
            "Base": {
                "type": "object",
                "properties": {
                    "a": {
                        "type": "integer",
                        "format": "int32",
                        "minimum": 0,
                        "exclusiveMinimum": True,
                        "maximum": 2,
                    }
                },
                "required": ["a"],
                "example": {"a": 1},
            }
        }
    },
}


@pytest.mark.parametrize(
    "schema", [Household.model_json_schema(), ZOD, OPENAPI], ids=["pydantic", "zod", "openapi"]
)
def test_a_random_model_writes_only_valid_answers(puppet, schema):
    model, rng = puppet(), np.random.default_rng(0)
    for _ in range(25):
        output = model.start(Constraint("json", schema)).output
        while not output.finished:
            output.advance(rng.normal(size=(1, VOCABULARY)).astype(np.float32))
        text = "".join(piece.text for piece in output.take_pieces())
        assert output.finished == "stop"
        jsonschema.validate(json.loads(text), schema)
        if "$defs" in schema:
            Household.model_validate_json(text)


class Sum(pydantic.BaseModel):
    kind: Literal["sum"] = "sum"
    left: Annotated["Sum | Cat", pydantic.Field(discriminator="kind")]


def test_a_tagged_union_may_be_recursive_and_keeps_what_its_branches_require():
    assert allows(Sum.model_json_schema(), {"left": {"kind": "sum", "left": {"kind": "cat"}}})
    cat = {"$ref": "#/$defs/cat", "required": ["lives"]}
    schema = {"oneOf": [cat, Dog.model_json_schema()], "$defs": {"cat": Cat.model_json_schema()}}
    assert allows(schema, {"kind": "cat", "lives": 1})
    assert not allows(schema, {"kind": "cat"})


def test_an_old_tuple_keeps_its_unevaluated_items():
    schema = {"items": [{"type": "string"}], "unevaluatedItems": False}
    assert [allows(schema, value) for value in (["a"], ["a", 1])] == [True, False]


def test_zods_email():
    pattern = r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
    schema = {"type": "string", "format": "email", "pattern": pattern}
    assert [allows(schema, text) for text in ("a.b@c.org", "a..b@c.org")] == [True, False]


def test_nullable_allows_null():
    schema = {"type": "string", "enum": ["a"], "nullable": True}
    assert [allows(schema, value) for value in ("a", None, "b")] == [True, True, False]


def test_a_schema_cannot_switch_enforcement_off():
    assert not allows({"type": "integer", "x-guidance": {"lenient": True}}, "a")
    assert not allows(
        {"oneOf": [{"minimum": 1}, {"minimum": 2}], "x-guidance": {"coerce_one_of": True}}, 3
    )


@pytest.mark.parametrize(
    ("inner", "keyword"),
    [
        ({"$dynamicRef": "#a"}, "$dynamicRef"),
        ({"type": "string", "pattern": "("}, "pattern"),
        ({"minLength": -1}, "minLength"),
        ({"$ref": "https://example.com/schema"}, "$ref"),
        ({"type": "text"}, "type"),
        ({"required": True}, "required"),
    ],
)
def test_a_refusal_names_the_keyword_and_its_path(inner, keyword):
    with pytest.raises(RequestError) as caught:
        compiled({"properties": {"a/b": {"items": inner}}})
    assert f"'{keyword}' at #/properties/a~1b/items " in str(caught.value)


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


CHAIN = {f"n{n}": {"properties": {"x": {"$ref": f"#/$defs/n{n + 1}"}}} for n in range(2000)}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (nested(70), "64 levels"),
        ({"description": "x" * 300_000}, "limit is 262144"),
        ({"$ref": "#/$defs/n0", "$defs": CHAIN}, "limit of 1000"),
        ({"$ref": "#"}, "can't be"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "can't be"),
        ({"const": float("nan")}, "not JSON"),
    ],
    ids=["deep", "large", "references", "circular", "unsatisfiable", "nan"],
)
def test_hopeless_schemas_are_refused_before_generation(puppet, schema, cause):
    with pytest.raises(RequestError, match=cause):
        puppet().start(Constraint("json", schema), Sampling(max_tokens=5))
