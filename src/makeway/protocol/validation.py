"""Validate input with pydantic, and turn its findings into one error that names the field."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from makeway.errors import RequestError
from makeway.protocol.suggestions import meant_by

Model = TypeVar("Model")
Item = TypeVar("Item")
Items = Annotated[list[Item], Field(fail_fast=True)]
"""A list that is validated only up to its first fault, since each fault costs time and memory."""


def validated(kind: type[Model], fields: Mapping[str, Any]) -> Model:
    """Build the pydantic model or dataclass `kind` from `fields`, or raise `RequestError`."""
    try:
        if issubclass(kind, BaseModel):
            return kind.model_validate(fields)
        return TypeAdapter(kind).validate_python(fields)
    except ValidationError as error:
        findings = error.errors(include_url=False, include_input=False)
        raise describe(findings, _names_of(kind)) from None


def _names_of(kind: type) -> list[str]:
    if issubclass(kind, BaseModel):
        return [field.alias or name for name, field in kind.model_fields.items()]
    return list(getattr(kind, "__dataclass_fields__", ()))


def describe(findings: Sequence[Mapping[str, Any]], known: Sequence[str] = ()) -> RequestError:
    """Return one error for pydantic's findings. For an unknown name, suggest one of `known`."""
    # Of the ways in which a union failed, the deepest is the one that the caller meant.
    finding = max(findings, key=lambda finding: len(finding["loc"]))
    param = ".".join(str(part) for part in finding["loc"] if _is_field(part))
    problem = finding["msg"].removeprefix("Value error, ")
    meant = None
    if finding["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        problem, meant = "There is no such setting", meant_by(param, known)
    message = (f"{param}: {problem}" if param else problem).rstrip(".") + "."
    return RequestError(f"{message} Did you mean {meant}?" if meant else message, param or None)


def levels_of(value: Any) -> Iterator[list[Any]]:
    """Yield the objects and lists within a JSON value, one level of nesting at a time."""
    containers = dict, list
    level: list[Any] = [value] if isinstance(value, containers) else []
    while level:
        yield level
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for values in inner for each in values if isinstance(each, containers)]


def check_depth(value: Any, limit: int, what: str, param: str | None = None) -> None:
    if any(islice(levels_of(value), limit, None)):
        raise RequestError(f"{what} is nested more than {limit} levels deep.", param)


def _is_field(part: str | int) -> bool:
    """Return false for a union member's name, which pydantic also puts into an error's path."""
    return not re.fullmatch(r"str|int|constrained-str|.*\[.*|ToolChoice", str(part))
