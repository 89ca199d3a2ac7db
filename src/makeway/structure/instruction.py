"""Describe the wanted form of an answer in words, for the prompt.

A grammar alone makes a model write valid nonsense.
"""

import json
from typing import Any

from makeway.protocol import Json
from makeway.protocol.constraint import Constraint, Schema

_DEEPEST = 5
_MOST_OPTIONS = 50
_MOST_FIELDS = 200


def with_system_text(messages: list[Json], text: str) -> list[Json]:
    """At the end of the system message, so that requests go on sharing their prefix."""
    first, *rest = messages
    if first["role"] in ("system", "developer"):
        return [first | {"content": f"{first['content']}\n\n{text}".lstrip("\n")}, *rest]
    return [{"role": "system", "content": text}, *messages]


def instruction_for(constraint: Constraint | None, prompt: str) -> str | None:
    """Nothing, if the prompt says it already. The schema must have been checked."""
    if constraint is None or not constraint.instruct:
        return None
    if constraint.kind == "choice" and not all(option in prompt for option in constraint.value):
        options = constraint.value
        return (
            f"Answer with one of: {', '.join(options)}." if len(options) <= _MOST_OPTIONS else None
        )
    if constraint.kind != "json" or "json" in prompt.lower():
        return None
    outline = _Outline(constraint.value)
    kind, lines = outline.describe(constraint.value, depth=0)
    about = constraint.value.get("description")
    head = f"Answer in JSON ({kind})" + (f": {str(about).rstrip('.')}." if about else ".")
    return "\n".join([f"{head} Its fields:", *lines]) if lines else head


class _Outline:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._open = [id(root)]
        self._budget = _MOST_FIELDS

    def describe(self, schema: Any, depth: int) -> tuple[str, list[str]]:
        """A few words for the value's type, and a line for each field within it."""
        self._budget -= 1
        if not isinstance(schema, dict) or self._budget < 0:
            return "any value", []
        if "$ref" in schema:
            return self._describe_target(schema["$ref"], depth)
        options = [schema["const"]] if "const" in schema else schema.get("enum")
        if options and len(options) <= _MOST_OPTIONS:
            return " or ".join(json.dumps(option, ensure_ascii=False) for option in options), []
        if branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            parts = [self.describe(branch, depth) for branch in branches]
            kinds = " or ".join(dict.fromkeys(kind for kind, _ in parts))
            return kinds, self._fields(schema, depth) + [line for _, part in parts for line in part]
        if isinstance(schema.get("items"), dict):
            kind, lines = self.describe(schema["items"], depth)
            return f"list of {kind}", lines
        return _type_of(schema), self._fields(schema, depth)

    def _describe_target(self, reference: str, depth: int) -> tuple[str, list[str]]:
        target: Any = self._root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        if id(target) in self._open or len(self._open) > _DEEPEST:
            return "object like its parent", []
        self._open.append(id(target))
        described = self.describe(target, depth)
        self._open.pop()
        return described

    def _fields(self, schema: Schema, depth: int) -> list[str]:
        lines = []
        for name, field in schema.get("properties", {}).items() if depth < _DEEPEST else ():
            kind, inner = self.describe(field, depth + 1)
            about = field.get("description") if isinstance(field, dict) else None
            lines += [f"{'  ' * depth}- {name} ({kind})" + (f": {about}" if about else ""), *inner]
        return lines


def _type_of(schema: Schema) -> str:
    kind = schema.get("format") or schema.get(
        "type", "object" if "properties" in schema else "any value"
    )
    words = " or ".join(kind) if isinstance(kind, list) else str(kind)
    if "minimum" in schema and "maximum" in schema:
        words += f" from {schema['minimum']} to {schema['maximum']}"
    return words
