"""Rewrite a JSON schema into the subset that llguidance enforces.

A rewrite is exact or narrows the schema, so whatever the result allows, the original allows.
"""

import json
from collections import deque
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

from makeway.errors import RequestError
from makeway.protocol.constraint import Schema
from makeway.protocol.validation import check_depth
from makeway.structure import keywords
from makeway.structure.keywords import Tagged, Unenforceable

MAX_BYTES = 256 * 1024
MAX_DEPTH = 64
MAX_REFERENCES = 1000

_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""Fixed white space can't run on, and lets the grammar force whole keys."""
_MOST_SUSPECTS = 200


@dataclass(frozen=True)
class _Place:
    path: str
    resolver: Any
    alone: bool
    """No other schema applies to the same value, so it is safe to narrow the object's keys."""

    def at(self, *steps: str | int) -> "_Place":
        escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
        return replace(self, path="/".join([self.path, *escaped]))


def enforceable(schema: Schema, what: str = "The schema") -> Schema:
    """Raises a `RequestError` that names the keyword and its path, if there is no such schema.

    The result is cached, so it must not be changed.
    """
    _check_size(schema, what)
    try:
        return _rewritten(json.dumps(schema))
    except Unenforceable as error:
        raise RequestError(f"{what} can't be enforced: {error}.", "schema") from None


@lru_cache(maxsize=1024)
def _rewritten(schema: str) -> Schema:
    return _Rewriter(json.loads(schema)).result()


def _check_size(schema: Schema, what: str) -> None:
    check_depth(schema, MAX_DEPTH, what, "schema")
    try:
        size = len(json.dumps(schema, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise RequestError(f"{what} is not JSON: {error}.", "schema") from None
    if size > MAX_BYTES:
        raise RequestError(f"{what} has {size} bytes, and the limit is {MAX_BYTES}.", "schema")


class _Rewriter:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._names: dict[tuple[int, bool, str | None], str] = {}
        self._pending: deque[tuple[str, Any, _Place]] = deque()
        self._definitions: Schema = {}
        self._suspects: list[tuple[str, str, Schema]] = []
        """Keywords that llguidance supports only in part, innermost first."""

    def result(self) -> Schema:
        try:
            resource = Resource.from_contents(self._schema, DRAFT202012)
            resolver = Registry[Any]().resolver_with_root(resource)
        except (AttributeError, TypeError, ValueError):
            raise Unenforceable("$id", "#", "is malformed") from None
        root = self._rewrite(self._schema, _Place("#", resolver, alone=True))
        while self._pending:
            name, target, place = self._pending.popleft()
            self._definitions[name] = self._rewrite(target, place)
        if root is False:
            raise Unenforceable("not", "#", "leaves no valid answer")
        schema = self._whole(root)
        if problem := _problem(schema):
            for keyword, path, part in self._suspects[:_MOST_SUSPECTS]:
                if reason := _problem(self._whole(part)):
                    raise Unenforceable(keyword, path, f"is beyond the grammar ({reason})")
            raise Unenforceable("the schema", "#", f"can't be compiled ({problem})")
        return schema

    def _whole(self, schema: Any) -> Schema:
        return {
            **({} if schema is True else schema),
            "$defs": self._definitions,
            "x-guidance": _STYLE,
        }

    def _rewrite(self, schema: Any, place: _Place) -> Any:
        if isinstance(schema, Tagged):
            if schema.schema.keys() == {"$ref"}:
                return {"$ref": self._reference(schema.schema["$ref"], place, schema.tag)}
            schema = keywords.requiring(schema.tag, schema.schema)
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise Unenforceable("the value", place.path, "should be a schema")
        if isinstance(schema.get("$id"), str) and schema is not self._schema:
            inner = place.resolver.in_subresource(DRAFT202012.create_resource(schema))
            place = replace(place, resolver=inner)
        if schema.get("not") in (True, {}):  # How zod writes `never`.
            return False
        node = keywords.modernized(schema, place.path, lambda part: self._follow(part, place))
        if keywords.is_conjunction(node):
            place = replace(place, alone=False)
        if place.alone:
            keywords.close_object(node)
        node = {key: self._value(key, value, place) for key, value in node.items()}
        for keyword in keywords.PARTLY_SUPPORTED:
            if keyword in node:
                part = {"type": "string", keyword: node[keyword]} if keyword == "pattern" else node
                self._suspects.append((keyword, place.path, part))
        return {"anyOf": [node, {"type": "null"}]} if schema.get("nullable") is True else node

    def _value(self, keyword: str, value: Any, place: _Place) -> Any:
        if keyword == "$ref":
            return self._reference(value, place)
        if keyword == "oneOf":  # A narrowed branch could hide that a value matches two.
            place = replace(place, alone=False)
        if keyword in ("items", "additionalProperties"):
            return self._rewrite(value, place.at(keyword))
        if keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
            return [self._rewrite(part, place.at(keyword, n)) for n, part in enumerate(value)]
        if keyword in ("properties", "patternProperties"):
            return {key: self._rewrite(part, place.at(keyword, key)) for key, part in value.items()}
        return value

    def _reference(self, reference: str, place: _Place, tag: str | None = None) -> str:
        """Each target is rewritten once, into `$defs`. What nothing refers to is left out."""
        target = _look_up(reference, place)
        key = (id(target.contents), place.alone, tag)
        if key not in self._names:
            if len(self._names) >= MAX_REFERENCES:
                raise Unenforceable("$ref", place.path, f"is past the limit of {MAX_REFERENCES}")
            self._names[key] = name = f"d{len(self._names)}"
            content = target.contents if tag is None else keywords.requiring(tag, target.contents)
            self._pending.append((name, content, _Place(reference, target.resolver, key[1])))
        return f"#/$defs/{self._names[key]}"

    def _follow(self, schema: Any, place: _Place) -> Schema:
        """A look at what a bare reference stands for."""
        if isinstance(schema, dict) and isinstance(schema.get("$ref"), str):
            schema = _look_up(schema["$ref"], place).contents
        return schema if isinstance(schema, dict) else {}


def _look_up(reference: str, place: _Place) -> Any:
    try:
        return place.resolver.lookup(reference)
    except Exception:  # A malformed schema can make the search fail in any way.
        reason = f"points to {reference!r}, which is not within the schema"
        raise Unenforceable("$ref", place.path, reason) from None


def _problem(schema: Schema) -> str:
    grammar = json.dumps({"grammars": [{"json_schema": schema}]})
    return " ".join(LLMatcher.validate_grammar(grammar).split())[:200]
