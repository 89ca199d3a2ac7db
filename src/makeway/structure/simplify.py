"""Derive from a normalized schema the simple one that a grammar is written from.

In it, a schema is `true`, a reference, an `enum`, one type with its own keywords, or an `anyOf` of
those. It is exact where that can be done. It is narrower in two ways: an object that lists its keys
gets no others, and a tagged union's tag is written. Elsewhere it is looser, and the validator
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
    """Also returns the keywords that it may not enforce in full."""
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
        """What may be recursive becomes a definition, and is worked out later."""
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
        return {"anyOf": found} if len(found) > 1 else found[0] if found else False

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
        excluded = _all(parts, EXCLUDED)
        if kind in ("boolean", "null"):
            values = [True, False] if kind == "boolean" else [None]
            left = [value for value in values if not any(value is each for each in excluded)]
            return {"type": kind} if left == values else {"enum": left} if left else None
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
        """llguidance is asked about each, once."""
        known = len(self._rules)
        self._rules |= {(k, part[k]) for part in parts for k in _SCALAR_KEYWORDS[1:] if k in part}
        return len(self._rules) - known

    def _array(self, parts: Alternative) -> Schema | None:
        node: Schema = {"type": "array", **_counts(parts, "Items")}
        length = max((len(part.get("prefixItems", ())) for part in parts), default=0)
        self._expander.spend(length * (len(parts) + length // 100))
        if length:
            node["prefixItems"] = [self._all_of(_item(parts, at)) for at in range(length)]
        if rest := _item(parts, length) or _each(parts, "unevaluatedItems"):
            node["items"] = self._all_of(rest)
        for part in parts:
            if "contains" in part:
                node["minItems"] = max(node.get("minItems", 0), part.get("minContains", 1))
            node |= {"uniqueItems": True} if "uniqueItems" in part else {}
            self._loosened |= part.keys() & {"contains", "uniqueItems"}
        return node

    def _object(self, parts: Alternative) -> Schema | None:
        node: Schema = {"type": "object", **_counts(parts, "Properties")}
        required = list(dict.fromkeys(_all(parts, "required")))
        names = self._inline([{"type": "string"}, *_each(parts, "propertyNames")])
        words = names.get("enum", ()) if names else ()
        keys = dict.fromkeys([*_all(parts, "properties"), *required, *words])
        if len(keys) > MAX_KEYS:
            reason = f"has {len(keys):,} keys in one object, and the limit is {MAX_KEYS:,}"
            raise Unenforceable("the schema", "#", reason)
        pattern_count = len(_all(parts, "patternProperties"))
        self._expander.spend((len(keys) + pattern_count) * (len(parts) + pattern_count) // 4)
        if keys:
            node["properties"] = {key: self._all_of(_member(parts, key)) for key in keys}
        if required:
            node["required"] = required
        if patterns := self._patterns(parts):
            node["patternProperties"] = patterns
        others = _each(parts, "additionalProperties") or _each(parts, "unevaluatedProperties")
        listed = _listed_keys(parts)
        # Left open, a model invents keys, and the grammar can't force the closing brace.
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
        for pattern in dict.fromkeys(_all(parts, "patternProperties")):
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
    tests = [own for part in parts if (own := {k: part[k] for k in _SCALAR_KEYWORDS if k in part})]
    if tests:
        values = list(filter(scalars.validator_for({"allOf": tests}).is_valid, values))
    return [{"enum": values}] if values else []


def _each(parts: Alternative, keyword: str) -> list[Any]:
    return [part[keyword] for part in parts if keyword in part]


def _all(parts: Alternative, keyword: str) -> list[Any]:
    return [item for items in _each(parts, keyword) for item in items]


def _listed_keys(parts: Alternative) -> set[str]:
    return set(_all([part for part in parts if CONDITION not in part], "properties"))


def _counts(parts: Alternative, what: str) -> Schema:
    tightest = {f"min{what}": max, f"max{what}": min}
    return {key: pick(own) for key, pick in tightest.items() if (own := _each(parts, key))}


def _item(parts: Alternative, index: int) -> list[Any]:
    own = (part.get("prefixItems", [])[index:] or _each([part], "items") for part in parts)
    return [rules[0] for rules in own if rules]


def _member(parts: Alternative, key: str) -> list[Any]:
    rules = []
    for part in parts:
        own = [part["properties"][key]] if key in part.get("properties", ()) else []
        patterns = part.get("patternProperties", {}).items()
        own += [rule for pattern, rule in patterns if scalars.matches(pattern, key)]
        rules += own or _each([part], "additionalProperties")
    return rules
