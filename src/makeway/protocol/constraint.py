"""Describe the form that an answer must have: a JSON schema, a regex, a choice or a grammar.

A request has at most one constraint.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from makeway.errors import ModelError, RequestError
from makeway.protocol.validation import Items

Schema = dict[str, Any]
ANY_OBJECT: Schema = {"type": "object"}
Labels = dict[str, list[Any]]
"""The values that each named field of a JSON answer may have."""
WHOLE_ANSWER = "\0"
"""The key in `Labels` that stands for the answer as a whole, instead of one of its fields."""

_LONGEST_GRAMMAR = 256 * 1024
_WRAPPERS = (
    "response_format",
    "format",
    "json_schema",
    "function",
    "schema",
    "input_schema",
    "parameters",
)
_BESIDE_A_WRAPPER = {"type", "name", "title", "description", "strict", "$schema"}


@dataclass(frozen=True)
class Constraint:
    kind: Literal["json", "regex", "choice", "grammar"]
    value: Any
    """A JSON schema, a regular expression, a list of strings, or a Lark grammar."""
    instruction: str | None = None
    """The words that tell the model what is wanted. With `None`, the back end writes them."""


class ConstraintFields(BaseModel):
    """The constraint fields that all interfaces share. Each takes a JSON schema in its own way."""

    regex: str | None = Field(None, min_length=1, max_length=_LONGEST_GRAMMAR)
    choice: Items[Annotated[str, Field(min_length=1)]] | None = Field(None, min_length=1)
    grammar: str | None = Field(None, min_length=1, max_length=_LONGEST_GRAMMAR)
    format_instruction: bool = True

    def constraint(self, schema: Schema | None) -> Constraint | None:
        """Return the constraint that these fields or `schema` give. More than one is an error."""
        instruction = None if self.format_instruction else ""
        given = [
            Constraint("json", schema and unwrapped(schema), instruction),
            Constraint("regex", self.regex),
            Constraint("choice", self.choice, instruction),
            Constraint("grammar", self.grammar),
        ]
        given = [constraint for constraint in given if constraint.value is not None]
        if len(given) > 1:
            kinds = " and ".join(constraint.kind for constraint in given)
            raise RequestError(f"An answer can have only one constraint, not {kinds}.")
        return given[0] if given else None


def unwrapped(schema: Schema) -> Schema:
    """Return the schema inside wrappers such as OpenAI's `{"json_schema": {"schema": ...}}`.

    A wrapper that was mistaken for the schema would allow any answer at all.
    """
    while len(inner := list(schema.keys() - _BESIDE_A_WRAPPER)) == 1:
        if inner[0] not in _WRAPPERS or not isinstance(schema[inner[0]], dict):
            break
        about = {"description": schema["description"]} if "description" in schema else {}
        schema = about | schema[inner[0]]
    return schema


def schema_format(schema: Schema) -> dict[str, Any]:
    """Wrap a schema as OpenAI's `response_format`."""
    return {"type": "json_schema", "json_schema": {"schema": schema}}


def read_schema(path: Path) -> Schema:
    try:
        schema = json.loads(path.read_bytes())  # Bytes, so that a BOM or UTF-16 is understood.
    except OSError as error:
        raise RequestError(f"Can't read the schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The schema {path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise RequestError(f"The schema {path} should be a JSON object.")
    return unwrapped(schema)


def parse_answer(text: str) -> Any:
    """Parse a model's JSON. Raise `ModelError` for a number or a depth too large for Python."""

    def finite(literal: str) -> float:
        if not math.isfinite(number := float(literal)):
            raise ValueError(f"{literal[:20]} is too large a number")
        return number

    try:
        return json.loads(text, parse_float=finite)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"The model's JSON can't be parsed: {error}.") from None
