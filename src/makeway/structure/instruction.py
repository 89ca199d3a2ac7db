"""Describe the wanted form of an answer in words, for the prompt.

A grammar alone makes a model write valid nonsense. The words depend on the constraint alone, so
every row of a job gets the same, whatever its text.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from makeway.protocol import Json
from makeway.protocol.constraint import Constraint, Schema
from makeway.structure.references import References

_DEEPEST = 5
_MOST_OPTIONS = 50
_MOST_FIELDS = 200
_ANY = "any value"
_FORMATS = {
    "date": "date as YYYY-MM-DD",
    "time": "time as HH:MM:SSZ",
    "date-time": "date and time as YYYY-MM-DDTHH:MM:SSZ",
    "duration": "ISO 8601 duration as PnDTnHnM",
    "email": "email address",
    "ipv4": "IPv4 address",
    "ipv6": "IPv6 address",
    "uri": "URL with its scheme",
    "uuid": "UUID",
}


def with_system_text(messages: list[Json], text: str) -> list[Json]:
    """Add text at the end of the system message, so that requests still share their prefix."""
    first, *rest = messages
    if first["role"] in ("system", "developer"):
        return [first | {"content": f"{first['content']}\n\n{text}".lstrip("\n")}, *rest]
    return [{"role": "system", "content": text}, *messages]


def instruction_for(constraint: Constraint | None) -> str | None:
    """Return the words that describe a constraint, if any. A schema must have been checked."""
    if constraint is None:
        return None
    if constraint.instruction is not None:
        return constraint.instruction or None
    if constraint.kind == "choice" and len(constraint.value) <= _MOST_OPTIONS:
        return f"Answer with one of: {', '.join(constraint.value)}."
    if constraint.kind != "json":
        return None
    return outline_of(constraint.value)


def outline_of(schema: Schema, most_options: float = _MOST_OPTIONS) -> str:
    """Describe a schema in words. An enum with more than `most_options` values is not listed."""
    whole = _Outline(schema, most_options).describe(schema, depth=0)
    about = " ".join(whole.about).rstrip(".")
    head = f"Answer in JSON ({whole.kind})" + (f": {about}." if about else ".")
    return "\n".join([f"{head} Its fields:", *whole.fields]) if whole.fields else head


def description_of(part: Schema, root: Schema) -> str:
    """Join the descriptions that a part of a schema has, also behind references and in branches."""
    return " ".join(_Outline(root, _MOST_OPTIONS).describe(part, depth=0).about)


@dataclass
class _Described:
    kind: str
    about: list[str] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    """A line for each field within the value."""


class _Outline:
    def __init__(self, root: Schema, most_options: float) -> None:
        self._most_options = most_options
        self._references = References(root)
        self._open = [id(root)]
        self._budget = _MOST_FIELDS

    def describe(self, schema: Any, depth: int) -> _Described:
        self._budget -= 1
        if not isinstance(schema, dict) or self._budget < 0:
            return _Described(_ANY)
        parts = [self._direct(schema, depth)]
        if isinstance(schema.get("$ref"), str):
            parts.append(self._target(schema, depth))
        parts += [self.describe(part, depth) for part in schema.get("allOf") or ()]
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            parts.append(self._union([self.describe(branch, depth) for branch in branches]))
        kinds = [part.kind for part in parts if part.kind != _ANY] or [_ANY]
        return _Described(
            kinds[0] if "enum" in schema or "const" in schema else kinds[-1],
            list(dict.fromkeys(text for part in parts for text in part.about)),
            [line for part in parts for line in part.fields],
        )

    def _direct(self, schema: Schema, depth: int) -> _Described:
        """Describe a schema by its direct keywords, without references and branches."""
        about = [str(schema["description"])] if schema.get("description") else []
        options = [schema["const"]] if "const" in schema else schema.get("enum")
        if options and len(options) <= self._most_options:
            words = (json.dumps(option, ensure_ascii=False) for option in options)
            return _Described(" or ".join(words), about)
        if isinstance(schema.get("items"), dict):
            item = self.describe(schema["items"], depth)
            distinct = "distinct " if schema.get("uniqueItems") else ""
            kind = f"list of {distinct}{item.kind}"
            return _Described(kind, about + item.about, item.fields)
        if isinstance(schema.get("additionalProperties"), dict) and "properties" not in schema:
            value = self.describe(schema["additionalProperties"], depth)
            return _Described(f"object of {value.kind}", about + value.about, value.fields)
        return _Described(_type_of(schema), about, self._fields(schema, depth))

    def _union(self, branches: list[_Described]) -> _Described:
        """Describe a union. If several branches have descriptions, name the branch before each."""
        kinds = dict.fromkeys(branch.kind for branch in branches)
        described = [branch for branch in branches if branch.about]
        is_plain = len(described) == 1 and kinds.keys() - {"null"} == {described[0].kind}
        about = [f"{each.kind}: {' '.join(each.about).rstrip('.')}." for each in described]
        fields = [line for branch in branches for line in branch.fields]
        return _Described(" or ".join(kinds), described[0].about if is_plain else about, fields)

    def _target(self, schema: Schema, depth: int) -> _Described:
        target = self._references.target(schema)
        if id(target) in self._open or len(self._open) > 2 * _DEEPEST:
            return _Described("object like its parent")
        self._open.append(id(target))
        described = self.describe(target, depth)
        self._open.pop()
        return described

    def _fields(self, schema: Schema, depth: int) -> list[str]:
        if depth >= _DEEPEST:
            return []
        lines = []
        for name, inner in schema.get("properties", {}).items():
            value = self.describe(inner, depth + 1)
            about = f": {' '.join(value.about)}" if value.about else ""
            lines += [f"{'  ' * depth}- {name} ({value.kind}){about}", *value.fields]
        return lines


def _type_of(schema: Schema) -> str:
    form = schema.get("format")
    implied = "string" if form else _ANY
    kind = schema.get("type", "object" if "properties" in schema else implied)
    string = _FORMATS.get(str(form), str(form or "string"))
    kinds = kind if isinstance(kind, list) else [kind]
    words = " or ".join(string if each == "string" else str(each) for each in kinds)
    if "minimum" in schema and "maximum" in schema:
        words += f" from {schema['minimum']} to {schema['maximum']}"
    return words
