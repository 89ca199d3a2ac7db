"""Write the Lark rules for the values that a simplified schema allows, in JSON or a like syntax.

llguidance's schema compiler takes keys only in the schema's order, and refuses some escapes. A
model that wants another order or such an escape then loses a value or writes another. So that
compiler gets only numbers, and strings with a pattern or a format.
"""

import json
import re
from typing import Any

from makeway.protocol.constraint import Schema
from makeway.structure.lark import Lark, any_of, quoted
from makeway.structure.many_keys import MOST_TRACKED
from makeway.structure.normalize import target_name
from makeway.structure.syntax import BARE_KEY, JSON, Syntax

_CHARACTER = (
    r'([^"\\\x00-\x1F]|\\["\\\/bfnrt]|\\u(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2})'
    r"|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2}))"
)
_SINGLE_QUOTED = r"""([^'\\]|\\['"\\bfnrt]|\\x[0-9a-f]{2}|\\u[0-9a-c][0-9a-f]{3})"""
_FREE_SPACE = r"[ \n]{0,40}"
_TYPES = ("object", "array", "string", "number", "boolean", "null")


def json_value(lark: Lark, schema: Schema, syntax: Syntax = JSON) -> str:
    return _Rules(lark, schema["$defs"], syntax).whole(schema)


def json_arguments(lark: Lark, schema: Schema, syntax: Syntax = JSON) -> str:
    """Return the expression for a tool's arguments.

    Models learn to write arguments in any order, so not even the required keys have a fixed order.
    """
    return _Rules(lark, schema["$defs"], syntax).whole(schema, is_call=True)


class _Rules:
    def __init__(self, lark: Lark, definitions: Schema, syntax: Syntax) -> None:
        self._lark, self._syntax = lark, syntax
        self._comma = self._mark(",", " ")
        self._definitions = {**definitions, "any": {"anyOf": [{"type": t} for t in _TYPES]}}
        self._names: dict[str, str] = {}
        self._pending: list[str] = []

    def whole(self, schema: Schema, *, is_call: bool = False) -> str:
        root = {k: v for k, v in schema.items() if k != "$defs"}
        if is_call and "$ref" in root:
            root = self._definitions[target_name(root["$ref"])]
        start = self._value(root, any_order=is_call, keywords=is_call and self._syntax.keywords)
        for name in self._pending:  # The list grows meanwhile.
            self._lark.define(self._names[name], self._value(self._definitions[name]))
        return start

    def _value(self, node: Any, *, any_order: bool = False, keywords: bool = False) -> str:
        if node is True or not node or "$ref" in node:
            name = target_name(node["$ref"]) if node and node is not True else "any"
            if name not in self._names:
                self._names[name] = self._lark.declare()
                self._pending.append(name)
            return self._names[name]
        if "anyOf" in node:
            # With a fixed order, a key that comes early would rule out the branch that the model is
            # heading for.
            any_order = any_order or any(map(_has_optional_keys, node["anyOf"]))
            branches = (
                self._value(n, any_order=any_order, keywords=keywords) for n in node["anyOf"]
            )
            return self._lark.rule(" | ".join(branches))
        if "enum" in node:
            return self._one_of(node["enum"])
        match node["type"]:
            case "object":
                members = self._members(node, any_order=any_order, keywords=keywords)
                return self._enclosed(members, "()" if keywords else "{}")
            case "array":
                return self._enclosed(self._items(node), "[]")
            case "boolean" | "null":
                return self._one_of([None] if node["type"] == "null" else [True, False])
            case "string" if self._syntax.quote or not node.keys() & {"pattern", "format"}:
                return self._string(node, node.get("not", {}).get("enum", ()))
        return self._lark.json_schema(node)

    def _mark(self, mark: str, usual_space: str = "") -> str:
        if self._syntax.free_spacing:
            return self._lark.regex(re.escape(mark) + _FREE_SPACE)
        return quoted(mark + usual_space)

    def _enclosed(self, inner: str, brackets: str) -> str:
        opening, closing = brackets[0], brackets[1]
        free = self._syntax.free_spacing
        end = self._lark.regex(_FREE_SPACE + re.escape(closing)) if free else quoted(closing)
        return self._lark.rule(f"{self._mark(opening)} {inner} {end}")

    def _one_of(self, values: list[Any]) -> str:
        if quote := self._syntax.quote:
            words = (self._lark.literal(quote + v + quote) for v in values if isinstance(v, str))
            others = (_literal(value) for value in values if not isinstance(value, str))
            python_null = ['"None"'] if None in values else []
            return self._lark.rule(" | ".join([*words, *others, *python_null]))
        in_python = [quoted(repr(value)) for value in values] if self._syntax.python else []
        return self._lark.terminal(" | ".join(dict.fromkeys([*map(_literal, values), *in_python])))

    def _string(self, node: Schema, excluded: Any) -> str:
        if quote := self._syntax.quote:
            return self._lark.rule(f"{self._lark.literal(quote)} {self._lark.text_until(quote)}")
        count = f"{{{node.get('minLength', 0)},{node.get('maxLength', '')}}}"
        body = f'/"{_CHARACTER}{count}"/'
        body = f"({body} | /'{_SINGLE_QUOTED}{count}'/)" if self._syntax.python else body
        return self._lark.terminal(
            body + (f" & ~{self._one_of(list(excluded))}" if excluded else "")
        )

    def _key(self, key: str, *, keywords: bool) -> str:
        """Return the expression for a key, with the colon or the equals sign that follows it."""
        if (keywords or self._syntax.quote) and re.fullmatch(BARE_KEY, key):
            return self._mark(key + ("=" if keywords else ":"))
        written = _literal(key) if self._syntax.quote else self._one_of([key])
        return f"{written} {self._mark(':', ' ')}"

    def _items(self, node: Schema) -> str:
        least, most = node.get("minItems", 0), node.get("maxItems")
        prefix, rest = node.get("prefixItems", []), node.get("items", True)
        if "uniqueItems" in node and not prefix and (options := self._options(rest)):
            values = {_literal(each): self._one_of([each]) for each in options}
            return self._lark.any_order({}, values, self._comma, least, most)
        prefix = (prefix or ([rest] if rest else []))[:most]
        tail = ""
        if rest and prefix and most != len(prefix):
            more = "" if most is None else most - len(prefix)
            tail = f"({self._comma} {self._value(rest)}){{{max(0, least - len(prefix))},{more}}}"
        for index, item in reversed(list(enumerate(prefix))):
            tail = self._lark.rule(f"{self._comma if index else ''} {self._value(item)} {tail}")
            if index >= least:
                tail += "?"
        return tail

    def _options(self, node: Any) -> list[Any]:
        if isinstance(node, dict) and "$ref" in node:
            node = self._definitions[target_name(node["$ref"])]
        options = node.get("enum", []) if isinstance(node, dict) else []
        return list(options) if len(options) <= MOST_TRACKED else []

    def _members(self, node: Schema, *, any_order: bool, keywords: bool) -> str:
        keys, needed = node.get("properties", {}), set(node.get("required", ()))
        members = {
            key: f"{self._key(key, keywords=keywords)} {self._value(part)}"
            for key, part in keys.items()
            if part
        }
        required = {key: member for key, member in members.items() if key in needed}
        optional = {key: member for key, member in members.items() if key not in needed}
        other, most = self._other_member(node, keywords=keywords), node.get("maxProperties")
        if not (optional or other or any_order) or most == len(required):
            return f" {self._comma} ".join(required.values())
        least = node.get("minProperties", 0)
        return self._lark.any_order(required, optional, self._comma, least, most, other)

    def _other_member(self, node: Schema, *, keywords: bool) -> str | None:
        """Return the expression for a member whose key isn't listed, if the object allows one."""
        if keywords or self._syntax.quote:
            parts = [
                *node.get("patternProperties", {}).values(),
                node.get("additionalProperties", True),
            ]
            values = [self._value(part) for part in parts if part]
            key = self._lark.regex(BARE_KEY + ("=" if keywords else ":") + _FREE_SPACE)
            return self._lark.rule(f"{key} {any_of(values)}") if values else None
        pairs = [
            (self._value({"type": "string", "pattern": pattern}), part)
            for pattern, part in node.get("patternProperties", {}).items()
            if part
        ]
        if rest := node.get("additionalProperties", True):
            names = node.get("propertyNames")
            key = self._value(names) if names else self._string({}, node.get("properties"))
            pairs.append((key, rest))
        members = [f"{key} {self._mark(':', ' ')} {self._value(part)}" for key, part in pairs]
        return self._lark.rule(" | ".join(members)) if members else None


def _has_optional_keys(node: Schema) -> bool:
    return bool(node.get("properties", {}).keys() - node.get("required", ()))


def _literal(value: Any) -> str:
    return quoted(json.dumps(value, ensure_ascii=False))
