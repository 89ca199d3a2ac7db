"""Write the Lark rules for the JSON values that a simplified schema allows.

llguidance's own compiler takes keys only in the schema's order, and refuses some escapes. A model
that wants either then loses a value or writes another. So it gets only numbers, and strings with a
pattern or a format.
"""

import json
from typing import Any

from makeway.protocol.constraint import Schema
from makeway.structure.lark import MOST_TRACKED, Lark, any_of, quoted
from makeway.structure.normalize import target_name

_COMMA, _COLON = '", "', '": "'
"""Fixed white space can't run on, and lets the grammar force whole keys."""
_CHARACTER = (
    r'([^"\\\x00-\x1F]|\\["\\\/bfnrt]|\\u(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2})'
    r"|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))"
)
_TYPES = ("object", "array", "string", "number", "boolean", "null")


def json_value(lark: Lark, schema: Schema) -> str:
    return _Rules(lark, schema["$defs"]).whole(schema)


def json_arguments(lark: Lark, schema: Schema) -> str:
    """A model learnt a tool's arguments in any order, so not even required ones are forced."""
    return _Rules(lark, schema["$defs"]).whole(schema, any_order=True)


class _Rules:
    def __init__(self, lark: Lark, definitions: Schema) -> None:
        self._lark = lark
        self._definitions = {**definitions, "any": {"anyOf": [{"type": t} for t in _TYPES]}}
        self._names: dict[str, str] = {}
        self._pending: list[str] = []

    def whole(self, schema: Schema, *, any_order: bool = False) -> str:
        start = self._value({k: v for k, v in schema.items() if k != "$defs"}, any_order)
        for name in self._pending:  # It grows meanwhile.
            self._lark.define(self._names[name], self._value(self._definitions[name]))
        return start

    def _value(self, node: Any, any_order: bool = False) -> str:
        if node is True or not node or "$ref" in node:
            name = target_name(node["$ref"]) if node and node is not True else "any"
            if name not in self._names:
                self._names[name] = self._lark.declare()
                self._pending.append(name)
            return self._names[name]
        if "anyOf" in node:
            # Or a key that comes early would rule out the branch that the model is heading for.
            any_order = any_order or any(map(_has_optional_keys, node["anyOf"]))
            return self._lark.rule(" | ".join(self._value(n, any_order) for n in node["anyOf"]))
        if "enum" in node:
            return self._lark.terminal(" | ".join(map(_literal, node["enum"])))
        match node["type"]:
            case "object":
                return self._lark.rule(f'"{{" {self._members(node, any_order)} "}}"')
            case "array":
                return self._lark.rule(f'"[" {self._items(node)} "]"')
            case "boolean" | "null":
                return self._value({"enum": [None] if node["type"] == "null" else [True, False]})
            case "string" if not node.keys() & {"pattern", "format"}:
                return self._string(node, node.get("not", {}).get("enum", ()))
        return self._lark.json_schema(node)

    def _string(self, node: Schema, excluded: Any) -> str:
        body = f'/"{_CHARACTER}{{{node.get("minLength", 0)},{node.get("maxLength", "")}}}"/'
        but = f" & ~{any_of(list(map(_literal, excluded)))}" if excluded else ""
        return self._lark.terminal(body + but)

    def _items(self, node: Schema) -> str:
        least, most = node.get("minItems", 0), node.get("maxItems")
        prefix, rest = node.get("prefixItems", []), node.get("items", True)
        if "uniqueItems" in node and not prefix and (options := self._options(rest)):
            return self._lark.any_order([], list(map(_literal, options)), _COMMA, least, most)
        prefix = (prefix or ([rest] if rest else []))[:most]
        tail = ""
        if rest and prefix and most != len(prefix):
            more = "" if most is None else most - len(prefix)
            tail = f"({_COMMA} {self._value(rest)}){{{max(0, least - len(prefix))},{more}}}"
        for index, item in reversed(list(enumerate(prefix))):
            tail = self._lark.rule(f"{_COMMA if index else ''} {self._value(item)} {tail}")
            tail += "?" * (index >= least)
        return tail

    def _options(self, node: Any) -> list[Any]:
        if isinstance(node, dict) and "$ref" in node:
            node = self._definitions[target_name(node["$ref"])]
        options = node.get("enum", []) if isinstance(node, dict) else []
        return list(options) if len(options) <= MOST_TRACKED else []

    def _members(self, node: Schema, any_order: bool) -> str:
        keys, needed = node.get("properties", {}), set(node.get("required", ()))
        members = {
            key: f"{_literal(key)} {_COLON} {self._value(part)}"
            for key, part in keys.items()
            if part
        }
        required = [member for key, member in members.items() if key in needed]
        optional = [member for key, member in members.items() if key not in needed]
        other, most = self._other_member(node), node.get("maxProperties")
        if not (optional or other or any_order) or most == len(required):
            return f" {_COMMA} ".join(required)
        least = node.get("minProperties", 0)
        return self._lark.any_order(required, optional, _COMMA, least, most, other)

    def _other_member(self, node: Schema) -> str | None:
        pairs = [
            (self._value({"type": "string", "pattern": pattern}), part)
            for pattern, part in node.get("patternProperties", {}).items()
            if part
        ]
        if rest := node.get("additionalProperties", True):
            names = node.get("propertyNames")
            key = self._value(names) if names else self._string({}, node.get("properties"))
            pairs.append((key, rest))
        members = [f"{key} {_COLON} {self._value(part)}" for key, part in pairs]
        return self._lark.rule(" | ".join(members)) if members else None


def _has_optional_keys(node: Schema) -> bool:
    return bool(node.get("properties", {}).keys() - node.get("required", ()))


def _literal(value: Any) -> str:
    return quoted(json.dumps(value, ensure_ascii=False))
