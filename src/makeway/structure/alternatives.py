"""Expand a normalized schema's `anyOf`, `oneOf`, `if`, `not` and dependencies into alternatives.

Each alternative is a list of schemas whose direct keywords all apply. Where there would be too many
alternatives, or a keyword has no opposite, the alternatives allow more than the schema.
"""

import json
from collections.abc import Iterator
from typing import Any

from makeway.protocol.constraint import Schema
from makeway.structure.normalize import TYPES, Unenforceable, target_name

Alternative = list[Schema]

CONDITION = "x-condition"
"""This keyword marks a schema that only tests an object's keys, and so doesn't list them all."""
EXCLUDED = "x-excluded"
"""This keyword lists values that are not allowed."""

_MOST_ALTERNATIVES = 32
_MOST_WORK = 150_000
"""This many units of work take about a second."""
_PARTS_IN_A_UNIT = 4
_OPPOSITE_BOUNDS = {"minimum": "exclusiveMaximum", "maximum": "exclusiveMinimum"}
_OPPOSITE_BOUNDS |= {opposite: bound for bound, opposite in _OPPOSITE_BOUNDS.items()}
_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}


class Expander:
    def __init__(self, definitions: Schema, loosened: set[str], *, conditions: bool) -> None:
        """Keywords that aren't enforced in full are added to `loosened`.

        If `conditions` is false, `if`, `not` and dependencies are left to the validator.
        """
        self._definitions, self._loosened, self._conditions = definitions, loosened, conditions
        self._work = 0

    def all_of(self, nodes: list[Any]) -> list[Alternative]:
        found: list[Alternative] = [[]]
        for node in nodes:
            found = self._both(found, self._expand(node), "allOf")
        return found

    def _expand(self, node: Any) -> list[Alternative]:
        if isinstance(node, bool):
            return [[]] if node else []
        self.spend(1)
        referred = [self._definitions[target_name(node["$ref"])]] if "$ref" in node else []
        found = self._both([[node]], self.all_of([*referred, *node.get("allOf", ())]), "allOf")
        for keyword, branches in self._choices(node):
            options = [each for branch in branches for each in self._expand(branch)]
            found = self._both(found, options, keyword)
        return found

    def _both(
        self, first: list[Alternative], second: list[Alternative], keyword: str
    ) -> list[Alternative]:
        """Return the alternatives that satisfy one of `first` and one of `second`."""
        sizes = sum(map(len, first)) * len(second) + sum(map(len, second)) * len(first)
        self.spend(len(first) * len(second) + sizes // _PARTS_IN_A_UNIT)
        found = [a + b for a in first for b in second if not (a and b) or is_possible(a + b)]
        is_left_out = not self._conditions and keyword not in ("allOf", "anyOf", "oneOf")
        if len(found) <= max(_MOST_ALTERNATIVES, len(first), len(second)) and not is_left_out:
            return found
        self._loosened.add(keyword)
        # The keys that only those branches list must still be allowed.
        listing = (part for each in second for part in each if CONDITION not in part)
        keys = {key: True for part in listing for key in part.get("properties", ())}
        return [[*each, {"properties": keys}] for each in first] if keys else first

    def spend(self, work: int) -> None:
        """Count work that can grow faster than the schema, and raise if there is too much."""
        self._work += work
        if self._work > _MOST_WORK:
            raise Unenforceable(
                "the schema", "#", "is too complex. Split it up, or give it fewer branches"
            )

    def _choices(self, node: Schema) -> Iterator[tuple[str, list[Any]]]:
        if "anyOf" in node:
            yield "anyOf", node["anyOf"]
        if "oneOf" in node:
            yield "oneOf", self._exclusive(node["oneOf"])
        if "not" in node:
            yield "not", self._opposites(node["not"])
        if "if" in node and node.keys() & {"then", "else"}:
            test = node["if"] | {CONDITION: True} if isinstance(node["if"], dict) else node["if"]
            sides = [test, node.get("then", True)], [{"not": test}, node.get("else", True)]
            yield "if", [{"allOf": side} for side in sides]
        for keyword in ("dependentRequired", "dependentSchemas"):
            for key, need in node.get(keyword, {}).items():
                then = {"required": need} if isinstance(need, list) else need
                has_it = {"type": "object", "required": [key], "allOf": [then]}
                yield keyword, [{"properties": {key: False}, CONDITION: True}, has_it]

    def _exclusive(self, branches: list[Any]) -> list[Any]:
        """Rewrite the branches of a `oneOf` to exclude each other by a tag or by required keys."""
        targets = list(map(self._followed, branches))
        if tag := self._tag(targets):
            return [{"allOf": [branch], "required": [tag]} for branch in branches]
        if len({target.get("type") for target in targets if _has_one_type(target)}) < len(targets):
            self._loosened.add("oneOf")
        simple = [n for n, each in enumerate(targets) if each.keys() - {"type"} == {"required"}]
        if len(simple) > _MOST_ALTERNATIVES:
            return branches
        return [
            {"allOf": [branch, *({"not": targets[other]} for other in simple if other != index)]}
            for index, branch in enumerate(branches)
        ]

    def _tag(self, branches: list[Schema]) -> str | None:
        for key in branches[0].get("properties", ()):
            self.spend(len(branches) // _PARTS_IN_A_UNIT)
            tags = [self._followed(each.get("properties", {}).get(key)) for each in branches]
            values = [options_of([tag]) for tag in tags]
            known = [set(each) for each in values if each]
            if len(known) == len(values) and len(set().union(*known)) == sum(map(len, known)):
                return str(key)
        return None

    def _followed(self, node: Any) -> Schema:
        if isinstance(node, dict) and "$ref" in node and "properties" not in node:
            target = self._definitions[target_name(node["$ref"])]
            node = target if len(node) == 1 or isinstance(target, bool) else target | node
        return node if isinstance(node, dict) else {}

    def _opposites(self, node: Any) -> list[Any]:
        """Return schemas that together allow the values which fail any keyword of `node`."""
        if isinstance(node, bool):
            return [not node]
        found = [each for item in node.items() for each in self._opposite(*item)]
        if any(each is True for each in found):
            self._loosened.add("not")
            return [True]
        return [each | {CONDITION: True} for each in found]

    def _opposite(self, keyword: str, value: Any) -> list[Any]:
        match keyword:
            case "$ref":
                return [{"not": self._definitions[target_name(value)]}]
            case "not":
                return [{"allOf": [value]}]
            case "allOf":
                return [{"not": part} for part in value]
            case "anyOf":
                return [{"allOf": [{"not": part} for part in value]}]
            case "required":
                return [{"type": "object", "properties": {key: False}} for key in value]
            case "properties":
                return [
                    {"type": "object", "required": [key], "properties": {key: {"not": part}}}
                    for key, part in value.items()
                ]
            case "x-condition" | "$defs":
                return []
        return _opposite_of_a_test(keyword, value)


def _opposite_of_a_test(keyword: str, value: Any) -> list[Any]:
    """Negate a simple keyword.

    If no schema can say that, return `[True]`, which allows anything.
    """
    if keyword == "type":
        taken = types_of([{"type": value}])
        others = [name for name in TYPES if name not in taken]
        return [{"type": others}] if others else []
    if keyword in ("enum", "const"):
        return [{EXCLUDED: value if keyword == "enum" else [value]}]
    if keyword in _OPPOSITE_BOUNDS:
        return [{"type": "number", _OPPOSITE_BOUNDS[keyword]: value}]
    if kind := _COUNTED.get(keyword[3:]):
        if keyword.startswith("max"):
            return [{"type": kind, f"min{keyword[3:]}": value + 1}]
        return [{"type": kind, f"max{keyword[3:]}": value - 1}] if value else []
    return [True]


def _has_one_type(node: Schema) -> bool:
    return isinstance(node.get("type"), str) and node["type"] != "integer"


def types_of(parts: Alternative) -> list[str]:
    """Return the types that all parts allow. If "number" is among them, so is "integer"."""
    types = list(TYPES)
    for declared in (part["type"] for part in parts if "type" in part):
        names = [declared] if isinstance(declared, str) else declared
        types = [t for t in types if t in names or (t == "integer" and "number" in names)]
    return types


def options_of(parts: Alternative) -> dict[str, Any] | None:
    """Return the values that `enum` and `const` allow, by their JSON text.

    Return `None` if no part has either keyword.
    """
    lists = [part["enum"] for part in parts if "enum" in part]
    lists += [[part["const"]] for part in parts if "const" in part]
    if not lists:
        return None
    first, *others = ({_text(value): value for value in values} for values in lists)
    excluded = {_text(value) for part in parts for value in part.get(EXCLUDED, ())}
    return {t: v for t, v in first.items() if t not in excluded and all(t in o for o in others)}


def is_possible(parts: Alternative) -> bool:
    """Check quickly for contradictions, so that the alternatives stay few."""
    types = types_of(parts)
    if types == ["object"]:
        for key in {key for part in parts for key in part.get("required", ())}:
            rules = [part["properties"][key] for part in parts if key in part.get("properties", ())]
            if any(rule is False for rule in rules) or options_of(_plain(rules)) == {}:
                return False
    return bool(types) and options_of(parts) != {}


def _plain(rules: list[Any]) -> Alternative:
    """Return the rules, together with the values that a negated `enum` or `const` excludes."""
    nodes = [rule for rule in rules if isinstance(rule, dict)]
    negated = [node["not"] for node in nodes if isinstance(node.get("not"), dict)]
    alone = (options_of([node]) for node in negated if len(node) == 1)
    return [*nodes, *({EXCLUDED: list(options.values())} for options in alone if options)]


def _text(value: Any) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if is_whole else value, sort_keys=True)
