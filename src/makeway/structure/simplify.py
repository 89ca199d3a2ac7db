"""Derive from a normalized schema the simple schema that a grammar is written from.

A simple schema is `true`, a reference, an `enum`, one type with its keywords, or an `anyOf` of
those. It is exact where that can be done. It is narrower in two ways: an object that lists its keys
gets no other keys, and a tagged union's tag is required. Elsewhere it is looser, and the validator
decides.
"""

import json
from collections import deque
from typing import Any

from makeway.protocol.constraint import Schema
from makeway.structure import scalars
from makeway.structure.alternatives import (
    CONDITION,
    EXCLUDED,
    Alternative,
    Expander,
    options_of,
    types_of,
)
from makeway.structure.normalize import TYPES, Unenforceable, references_in_place
from makeway.structure.prune import without_dead_ends

MAX_KEYS = 1000
_MOST_DEFINITIONS = 3000
_RULE_WORK = 100
_SCALAR_KEYWORDS = ("type", *scalars.STRING_KEYWORDS, *scalars.NUMBER_KEYWORDS)
_ANY_OF_A_TYPE = [{"type": name} for name in TYPES if name != "integer"]


def simplified(schema: Schema) -> tuple[Schema, set[str]]:
    """Return the simple schema, and the keywords that it may not enforce in full."""
    try:
        return _Simplifier(schema, conditions=True).result()
    except Unenforceable:
        return _Simplifier(schema, conditions=False).result()


class _Simplifier:
    def __init__(self, schema: Schema, *, conditions: bool) -> None:
        self._schema = schema
        self._loosened: set[str] = set()
        self._expander = Expander(schema["$defs"], self._loosened, conditions=conditions)
        self._rules: set[tuple[str, Any]] = set()
        self._names: dict[str, str] = {}
        self._pending: deque[tuple[str, list[Any]]] = deque()

    def result(self) -> tuple[Schema, set[str]]:
        root, definitions = self._inline([self._schema]), {}
        while self._pending:
            name, nodes = self._pending.popleft()
            definitions[name] = self._inline(nodes)
        root, definitions = without_dead_ends(root, definitions)
        if root is False:
            raise Unenforceable("the schema", "#", "leaves no valid answer")
        return {**({} if root is True else root), "$defs": definitions}, self._loosened

    def _all_of(self, nodes: list[Any]) -> Any:
        """Return a simple schema for the values that fit all `nodes`.

        A schema that may be recursive becomes a definition, which is worked out later.
        """
        if not any(any(references_in_place(node)) for node in nodes):
            return self._inline(nodes)
        distinct = {json.dumps(node): node for node in nodes}
        key = ",".join(sorted(distinct))
        if key not in self._names:
            if len(self._names) >= _MOST_DEFINITIONS:
                raise Unenforceable("the schema", "#", "has too many combinations of branches")
            self._names[key] = f"d{len(self._names)}"
            self._pending.append((self._names[key], list(distinct.values())))
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _inline(self, nodes: list[Any]) -> Any:
        found = [each for parts in self._expander.all_of(nodes) for each in self._typed(parts)]
        found = list({json.dumps(each): each for each in found}.values())
        if all(each in found for each in _ANY_OF_A_TYPE):
            return True
        if not found:
            return False
        return {"anyOf": found} if len(found) > 1 else found[0]

    def _typed(self, parts: Alternative) -> list[Schema]:
        if (options := options_of(parts)) is not None:
            return _enum(list(options.values()), parts)
        types = types_of(parts)
        if "number" in types:
            types.remove("integer")
        if "object" in types and _listed_keys(parts) and not any("type" in p for p in parts):
            types = ["object"]
        return [each for kind in types if (each := self._of_type(kind, parts))]

    def _of_type(self, kind: str, parts: Alternative) -> Schema | None:
        excluded = _entries_of(parts, EXCLUDED)
        if kind in ("boolean", "null"):
            values = [True, False] if kind == "boolean" else [None]
            left = [value for value in values if not any(value is each for each in excluded)]
            if left == values:
                return {"type": kind}
            return {"enum": left} if left else None
        if kind == "object":
            return self._object(parts)
        if kind == "array":
            return self._array(parts)
        self._expander.spend(_RULE_WORK * self._new_rules(parts))
        leaf = scalars.scalar(kind, parts, self._loosened)
        words = [value for value in excluded if isinstance(value, str)]
        if words and leaf == {"type": "string"}:
            return {"type": "string", "not": {"enum": words}}
        if excluded:
            self._loosened.add("not")
        return leaf

    def _new_rules(self, parts: Alternative) -> int:
        """Count the scalar rules that are new, since llguidance is asked about each only once."""
        known = len(self._rules)
        self._rules |= {(k, part[k]) for part in parts for k in _SCALAR_KEYWORDS[1:] if k in part}
        return len(self._rules) - known

    def _array(self, parts: Alternative) -> Schema | None:
        node: Schema = {"type": "array", **_counts(parts, "Items")}
        length = max((len(part.get("prefixItems", ())) for part in parts), default=0)
        self._expander.spend(length * (len(parts) + length // 100))
        if length:
            node["prefixItems"] = [self._all_of(_item(parts, index)) for index in range(length)]
        if rest := _item(parts, length) or _values_of(parts, "unevaluatedItems"):
            node["items"] = self._all_of(rest)
        for part in parts:
            if "contains" in part:
                node["minItems"] = max(node.get("minItems", 0), part.get("minContains", 1))
            if "uniqueItems" in part:
                node["uniqueItems"] = True
            self._loosened |= part.keys() & {"contains", "uniqueItems"}
        return node

    def _object(self, parts: Alternative) -> Schema | None:
        node: Schema = {"type": "object", **_counts(parts, "Properties")}
        required = list(dict.fromkeys(_entries_of(parts, "required")))
        names = self._inline([{"type": "string"}, *_values_of(parts, "propertyNames")])
        words = names.get("enum", ()) if names else ()
        keys = dict.fromkeys([*_entries_of(parts, "properties"), *required, *words])
        if len(keys) > MAX_KEYS:
            reason = f"has {len(keys):,} keys in one object, and the limit is {MAX_KEYS:,}"
            raise Unenforceable("the schema", "#", reason)
        pattern_count = len(_entries_of(parts, "patternProperties"))
        self._expander.spend((len(keys) + pattern_count) * (len(parts) + pattern_count) // 4)
        if keys:
            node["properties"] = {key: self._all_of(_member(parts, key)) for key in keys}
        if required:
            node["required"] = required
        if patterns := self._patterns(parts):
            node["patternProperties"] = patterns
        others = _values_of(parts, "additionalProperties") or _values_of(
            parts, "unevaluatedProperties"
        )
        listed = _listed_keys(parts)
        # In an open object, a model invents keys, and the grammar can't force the closing brace.
        is_whole = listed >= set(required) and len(listed) >= max(1, node.get("minProperties", 0))
        if words or not names or (not others and (is_whole or patterns)):
            node["additionalProperties"] = False
        elif others:
            node["additionalProperties"] = self._all_of(others)
        if names and names != {"type": "string"} and not words:
            node["propertyNames"] = names
            self._loosened.add("propertyNames")
        return node

    def _patterns(self, parts: Alternative) -> Schema:
        found = {}
        for pattern in dict.fromkeys(_entries_of(parts, "patternProperties")):
            rules = [
                part.get("patternProperties", {}).get(
                    pattern, part.get("additionalProperties", True)
                )
                for part in parts
            ]
            if key := scalars.scalar("string", [{"pattern": pattern}], self._loosened):
                found[key.get("pattern", "")] = self._all_of(rules)
        return found


def _enum(values: list[Any], parts: Alternative) -> list[Schema]:
    scalar_parts = ({key: part[key] for key in _SCALAR_KEYWORDS if key in part} for part in parts)
    tests = [test for test in scalar_parts if test]
    if tests:
        values = list(filter(scalars.validator_for({"allOf": tests}).is_valid, values))
    return [{"enum": values}] if values else []


def _values_of(parts: Alternative, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _entries_of(parts: Alternative, keyword: str) -> list[Any]:
    return [item for items in _values_of(parts, keyword) for item in items]


def _listed_keys(parts: Alternative) -> set[str]:
    return set(_entries_of([part for part in parts if CONDITION not in part], "properties"))


def _counts(parts: Alternative, what: str) -> Schema:
    tightest = {f"min{what}": max, f"max{what}": min}
    return {
        key: pick(bounds) for key, pick in tightest.items() if (bounds := _values_of(parts, key))
    }


def _item(parts: Alternative, index: int) -> list[Any]:
    """Return the schemas that apply to an array's item at `index`."""
    candidates = (
        part.get("prefixItems", [])[index:] or _values_of([part], "items") for part in parts
    )
    return [rules[0] for rules in candidates if rules]


def _member(parts: Alternative, key: str) -> list[Any]:
    """Return the schemas that apply to an object's value at `key`."""
    rules = []
    for part in parts:
        matching = [part["properties"][key]] if key in part.get("properties", ()) else []
        patterns = part.get("patternProperties", {}).items()
        matching += [rule for pattern, rule in patterns if scalars.matches(pattern, key)]
        rules += matching or _values_of([part], "additionalProperties")
    return rules
