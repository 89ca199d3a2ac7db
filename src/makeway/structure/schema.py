"""Compile a user's JSON schema into a simple one for the grammar, and a validator.

The grammar keeps a model within the schema as far as it can. The validator has the last word, so
no invalid answer passes as finished.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from makeway.errors import MakewayError, RequestError
from makeway.protocol.constraint import Schema, parse_answer
from makeway.protocol.validation import check_depth
from makeway.structure.normalize import ASSERTIONS, TYPES, Unenforceable, normalized
from makeway.structure.scalars import validator_for
from makeway.structure.simplify import simplified

MAX_BYTES = 256 * 1024
MAX_DEPTH = 64

_ANNOTATIONS = (
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly"),
    *("writeOnly", "nullable", "id", "then", "else", "additionalItems"),
    *("contentMediaType", "contentEncoding", "contentSchema"),
)


@dataclass(frozen=True)
class CompiledSchema:
    simple: Schema
    """The simplified schema for the grammar. It is cached, so it must not be changed."""
    validator: Any
    unenforced: tuple[str, ...]
    """Descriptions of the parts of the schema that the grammar alone may not enforce."""

    def fault(self, text: str) -> str | None:
        """Return why this JSON text is not a valid answer, or `None` if it is valid."""
        try:
            self.validator.validate(parse_answer(text))
        except MakewayError as error:
            return str(error).rstrip(".")
        except ValueError as error:
            path = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
            return f"at #{path}, {getattr(error, 'message', error)!s:.300}"
        return None


def compiled(schema: Schema, what: str = "The schema", *, lenient: bool = False) -> CompiledSchema:
    """Compile a schema, or raise a `RequestError` with the faulty keyword and its path.

    If `lenient` is set, a faulty keyword is left out instead.
    """
    check_depth(schema, MAX_DEPTH, what, "schema")
    try:
        text = json.dumps(schema, allow_nan=False, ensure_ascii=False).encode(errors="replace")
    except (TypeError, ValueError) as error:
        raise RequestError(f"{what} is not JSON: {error}.", "schema") from None
    if len(text) > MAX_BYTES:
        raise RequestError(f"{what} has {len(text)} bytes, and the limit is {MAX_BYTES}.", "schema")
    try:
        return _compiled(text, lenient)
    except Unenforceable as error:
        raise RequestError(f"{what} can't be enforced: {error}.", "schema") from None


@lru_cache(maxsize=1024)
def _compiled(text: bytes, lenient: bool) -> CompiledSchema:
    schema = json.loads(text)
    try:
        exact, faults = normalized(schema)
        faults += _misplaced_fields(schema)
        if faults and not lenient:
            raise faults[0]
        simple, loosened = simplified(exact)
        validator = validator_for(exact)
    except RecursionError:
        raise Unenforceable("$ref", "#", "leads through too many others") from None
    except ValueError as error:
        reason = getattr(error, "message", error)
        raise Unenforceable("the schema", "#", f"is malformed: {reason!s:.200}") from None
    return CompiledSchema(simple, validator, (*map(str, faults), *map(repr, sorted(loosened))))


def _misplaced_fields(schema: Schema) -> list[Unenforceable]:
    """Find an example of an answer that was given in place of a schema.

    By the standard an unknown keyword means nothing, so such an example would allow any answer.
    """
    if schema.keys() & ASSERTIONS - {"type", "required"}:
        return []
    for key, value in schema.items():
        if key in ("$defs", "definitions") and "type" not in schema:
            return [Unenforceable(key, "#", "is never used. Point to one of them with '$ref'")]
        if key in ASSERTIONS or key.startswith(("$", "x-")) or key == "definitions":
            continue
        is_unknown = key not in _ANNOTATIONS
        if value in TYPES or (is_unknown and (isinstance(value, dict) or "type" not in schema)):
            wanted = json.dumps({"properties": {key: {"type": "string"}}, "required": [key]})
            reason = (
                f"restricts nothing. Is this an example of an answer? A schema is like {wanted}"
            )
            return [Unenforceable(key, "#", reason)]
    return []
