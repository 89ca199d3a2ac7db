"""Bring a JSON schema of any draft, or of OpenAPI, into one form of draft 2020-12.

The result allows exactly the same values. It has no annotations, and every reference points into
the result's `$defs`. The validator runs on this form, and the grammar is derived from it.
"""

from collections import deque
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from makeway.protocol.constraint import Schema
from makeway.structure.references import References
from makeway.structure.scalars import FORMATS, is_regex

MAX_REFERENCES = 1000
TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

_ONE_SCHEMA = (
    *("items", "contains", "unevaluatedItems", "not", "if", "then", "else"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
)
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")
_COUNTS = tuple(
    end + what for end in ("min", "max") for what in ("Length", "Items", "Contains", "Properties")
)
_KINDS: dict[str, Any] = {
    **dict.fromkeys(_ONE_SCHEMA, object),
    **dict.fromkeys([*_SCHEMA_LISTS, "enum", "required"], list),
    **dict.fromkeys([*_SCHEMA_MAPS, "dependentRequired"], dict),
    **dict.fromkeys(["$ref", "pattern", "format"], str),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], (int, float)),
    **dict.fromkeys([*_COUNTS, "multipleOf"], (int, float)),
    "uniqueItems": bool,
    "type": (str, list),
    "const": object,
}
_UNSUPPORTED = ("$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy")
ASSERTIONS = frozenset([*_KINDS, *_UNSUPPORTED, "dependencies"])
"""Any other keyword is an annotation, as the specification says."""


class Unenforceable(Exception):
    def __init__(self, keyword: str, path: str, reason: str) -> None:
        super().__init__(f"{keyword if ' ' in keyword else repr(keyword)} at {path} {reason}")


def _below(path: str, *steps: str | int) -> str:
    return "/".join([path, *(str(step).replace("~", "~0").replace("/", "~1") for step in steps)])


def normalized(schema: Schema) -> tuple[Schema, list[Unenforceable]]:
    """Return the normalized schema and its faults. A keyword that is at fault is left out."""
    normalizer = _Normalizer(schema)
    return normalizer.result(), normalizer.faults


def target_name(reference: str) -> str:
    return reference.rpartition("/")[2]


def references_in_place(node: Any) -> Iterator[str]:
    """Yield the definitions that apply to the same value as `node`, and not to a part of it."""
    if isinstance(node, dict):
        if "$ref" in node:
            yield target_name(node["$ref"])
        parts = [part for key in ("allOf", "anyOf", "oneOf") for part in node.get(key, ())]
        parts += [node.get(key) for key in ("not", "if", "then", "else")]
        for part in (*parts, *node.get("dependentSchemas", {}).values()):
            yield from references_in_place(part)


class _Normalizer:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._references = References(schema)
        self._names: dict[int, str] = {}
        self._pending: deque[tuple[str, Any, str]] = deque()
        self.faults: list[Unenforceable] = []

    def result(self) -> Schema:
        root, definitions = self._node(self._schema, "#"), {}
        while self._pending:
            name, target, path = self._pending.popleft()
            definitions[name] = self._node(target, path)
        graph = {name: set(references_in_place(node)) for name, node in definitions.items()}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError:
            raise Unenforceable("$ref", "#", "leads in a circle") from None
        return {**root, "$defs": definitions}

    def _node(self, schema: Any, path: str) -> Any:
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            self.faults.append(Unenforceable("the value", path, "should be a schema"))
            return True
        node = {}
        for keyword, value in _in_current_draft(schema).items():
            try:
                node[keyword] = self._value(schema, keyword, value, path)
            except Unenforceable as fault:
                self.faults.append(fault)
        return {"anyOf": [node, {"type": "null"}]} if schema.get("nullable") is True else node

    def _value(self, schema: Schema, keyword: str, value: Any, path: str) -> Any:
        if keyword in _UNSUPPORTED:
            raise Unenforceable(keyword, path, "is not supported")
        if not _is_well_formed(keyword, value):
            raise Unenforceable(keyword, path, f"can't be {value!r:.60}")
        if keyword == "$ref":
            return self._reference(schema, path)
        if keyword in _ONE_SCHEMA:
            return self._node(value, _below(path, keyword))
        if keyword in _SCHEMA_LISTS:
            return [self._node(part, _below(path, keyword, n)) for n, part in enumerate(value)]
        if keyword in _SCHEMA_MAPS:
            return {
                key: self._node(part, _below(path, keyword, key)) for key, part in value.items()
            }
        if keyword in ("required", "type") and isinstance(value, list):
            return list(dict.fromkeys(value))
        return int(value) if keyword in _COUNTS else value

    def _reference(self, schema: Schema, path: str) -> str:
        """Return the new reference, and put its target into `$defs` once.

        Definitions that nothing refers to are thus left out.
        """
        if (target := self._references.target(schema)) is None:
            reason = f"points to {schema['$ref']!r}, which is not within the schema"
            raise Unenforceable("$ref", path, reason)
        if id(target) not in self._names:
            if len(self._names) >= MAX_REFERENCES:
                raise Unenforceable("$ref", path, f"is past the limit of {MAX_REFERENCES}")
            self._names[id(target)] = name = f"d{len(self._names)}"
            self._pending.append((name, target, schema["$ref"]))
        return f"#/$defs/{self._names[id(target)]}"


def _in_current_draft(schema: Schema) -> Schema:
    node = {keyword: value for keyword, value in schema.items() if keyword in ASSERTIONS}
    if isinstance(node.get("items"), list) and "prefixItems" not in node:
        node["prefixItems"], node["items"] = node["items"], schema.get("additionalItems")
        if node["items"] is None:
            del node["items"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("dependencies"), dict):
        needs = node.pop("dependencies").items()
        node["dependentRequired"] = {key: each for key, each in needs if isinstance(each, list)}
        node["dependentSchemas"] = {key: each for key, each in needs if not isinstance(each, list)}
    if node.get("format") == "url":
        node["format"] = "uri"
    if isinstance(node.get("format"), str) and node["format"] not in FORMATS:
        del node["format"]
    idle = ("prefixItems", "allOf", "uniqueItems", "dependencies", "dependentRequired")
    return {keyword: value for keyword, value in node.items() if value or keyword not in idle}


def _is_well_formed(keyword: str, value: Any) -> bool:
    kind = _KINDS.get(keyword, ())
    if not isinstance(value, kind) or (isinstance(value, bool) and kind == (int, float)):
        return False
    match keyword:
        case "type":
            names = value if isinstance(value, list) else [value]
            return bool(names) and all(name in TYPES for name in names)
        case "required":
            return all(isinstance(name, str) for name in value)
        case "dependentRequired":
            return all(_is_well_formed("required", names) for names in value.values())
        case "pattern":
            return is_regex(value)
        case "patternProperties":
            return all(map(is_regex, value))
        case "multipleOf":
            return bool(value > 0)
        case "anyOf" | "oneOf":
            return bool(value)
    return keyword not in _COUNTS or 0 <= value == int(value)
