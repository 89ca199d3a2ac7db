"""Rewrite, drop or refuse each keyword of one level of a JSON schema.

A keyword that restricts values is never dropped unless it can have no effect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from makeway.protocol.constraint import Schema

Follow = Callable[[Any], Schema]

_NUMBER, _SCHEMA = (int, float), (dict, bool)
_SUPPORTED: dict[str, Any] = {
    **dict.fromkeys(["$ref", "pattern", "format"], str),
    **dict.fromkeys(["enum", "required", "allOf", "anyOf", "oneOf", "prefixItems"], list),
    **dict.fromkeys(["properties", "patternProperties"], dict),
    **dict.fromkeys(["items", "additionalProperties"], _SCHEMA),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], _NUMBER),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems", "multipleOf"], _NUMBER),
    **dict.fromkeys(["minProperties", "maxProperties"], _NUMBER),
    "type": (str, list),
    "const": object,
}
PARTLY_SUPPORTED = (
    *("pattern", "patternProperties", "oneOf", "allOf", "multipleOf"),
    *("minProperties", "maxProperties"),
)
_REFUSED = (
    *("not", "if", "contains", "uniqueItems", "propertyNames", "dependencies"),
    *("dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"),
    *("$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy"),
)
"""Any keyword in neither list is an annotation, as the specification says."""
_APPLICATORS = ("$ref", "allOf", "anyOf", "oneOf")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_FORMATS = {
    **{name: name for name in ("date-time", "date", "time", "duration", "ipv4", "ipv6", "uuid")},
    **dict.fromkeys(["email", "idn-email"], "email"),
    **dict.fromkeys(["hostname", "idn-hostname"], "hostname"),
    **dict.fromkeys(["uri", "url", "iri", "uri-reference", "iri-reference"], "uri"),
}
_ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
    r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
_PLAIN_EMAIL = r"^[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$"
"""Narrower than zod's, and without its lookaheads."""


@dataclass(frozen=True)
class Tagged:
    """A branch of a tagged union, which must have its tag."""

    schema: Schema
    tag: str


class Unenforceable(Exception):
    def __init__(self, keyword: str, path: str, reason: str) -> None:
        super().__init__(f"{keyword if ' ' in keyword else repr(keyword)} at {path} {reason}")


def modernized(schema: Schema, path: str, follow: Follow) -> Schema:
    """One level of a schema, with only supported keywords. `follow` resolves a reference."""
    node = dict(schema)
    _update_old_drafts(node)
    _drop_idle_keywords(node)
    _rewrite_unevaluated(node)
    _rewrite_property_names(node, follow)
    for keyword in _REFUSED:
        if keyword in node:
            raise Unenforceable(keyword, path, "is not supported")
    node = {keyword: value for keyword, value in node.items() if keyword in _SUPPORTED}
    for keyword, value in node.items():
        if not _is_well_formed(keyword, value):
            raise Unenforceable(keyword, path, f"can't be {value!r:.60}")
    if known_format := _FORMATS.get(node.pop("format", "")):
        node["format"] = known_format
    if node.get("format") == "email" and node.get("pattern") == _ZOD_EMAIL:
        node["pattern"] = _PLAIN_EMAIL
    if "oneOf" in node and "anyOf" not in node:
        _rewrite_tagged_union(node, follow)
    return node


def is_conjunction(node: Schema) -> bool:
    """Whether several schemas describe the value's parts, so that none knows them all."""
    own = any(key in node for key in ("properties", "patternProperties", "required", "items"))
    own = own or any(
        key in node for key in ("additionalProperties", "minProperties", "prefixItems")
    )
    others = sum(len(node[key]) if key == "allOf" else 1 for key in _APPLICATORS if key in node)
    return own + others > 1 or "patternProperties" in node


def close_object(node: Schema) -> None:
    """Left open, a model invents keys, and the grammar can't force the closing brace."""
    properties = node.get("properties")
    if properties and not {"enum", "const"} & node.keys():
        node.setdefault("type", "object")
        if "minProperties" not in node and set(node.get("required", ())) <= properties.keys():
            node.setdefault("additionalProperties", False)


def _is_well_formed(keyword: str, value: Any) -> bool:
    if not isinstance(value, _SUPPORTED[keyword]):
        return False
    if keyword == "type":
        return all(name in _TYPES for name in _as_list(value))
    return keyword != "required" or all(isinstance(name, str) for name in value)


def _update_old_drafts(node: Schema) -> None:
    if isinstance(node.get("items"), list) and "prefixItems" not in node:
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)


def _drop_idle_keywords(node: Schema) -> None:
    """These are refused in general, but can have no effect here."""
    if not node.get("uniqueItems") or node.get("maxItems") in (0, 1):
        node.pop("uniqueItems", None)
    if "then" not in node and "else" not in node:
        node.pop("if", None)
    for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
        if not node.get(keyword):
            node.pop(keyword, None)


def _rewrite_unevaluated(node: Schema) -> None:
    """With no other schema to evaluate anything, they mean the same as the simple keywords."""
    simple = not any(keyword in node for keyword in _APPLICATORS)
    for keyword, plain in (
        ("unevaluatedProperties", "additionalProperties"),
        ("unevaluatedItems", "items"),
    ):
        if keyword in node and (node[keyword] is True or plain in node):
            del node[keyword]
        elif keyword in node and simple:
            node[plain] = node.pop(keyword)


def _rewrite_property_names(node: Schema, follow: Follow) -> None:
    """How zod and pydantic write a mapping, with any key or with keys from an enum."""
    given = node.get("propertyNames")
    if given is True:
        del node["propertyNames"]
    if not isinstance(given, dict) or ("$ref" in given and len(given) > 1):
        return
    names = follow(given)
    rules = {key: names[key] for key in names if key in _SUPPORTED or key in _REFUSED}
    if rules.pop("type", "string") != "string" or ("$ref" in given and not names):
        return
    is_mapping = not {"properties", "patternProperties"} & node.keys()
    if rules.keys() == {"enum"} and is_mapping and isinstance(rules["enum"], list):
        keys = [key for key in rules["enum"] if isinstance(key, str)]
        node["properties"] = dict.fromkeys(keys, node.get("additionalProperties", True))
        node["additionalProperties"] = False
    elif rules:
        return
    del node["propertyNames"]


def _rewrite_tagged_union(node: Schema, follow: Follow) -> None:
    """Once the tag is required, no value can match two branches, so `anyOf` is enough."""
    branches = [follow(branch) for branch in node["oneOf"]]
    plain = all(b.get("type") == "object" and not b.get("nullable") for b in branches)
    if not (branches and plain and all(isinstance(b.get("properties"), dict) for b in branches)):
        return
    for tag in branches[0]["properties"]:
        values = [_constants(follow(branch["properties"].get(tag))) for branch in branches]
        if all(values) and not any(a & b for a, b in combinations(values, 2)):
            node["anyOf"] = [Tagged(branch, tag) for branch in node.pop("oneOf")]
            return


def requiring(tag: str, schema: Schema) -> Schema:
    required = _as_list(schema.get("required", []))
    return schema if tag in required else schema | {"required": [*required, tag]}


def _constants(schema: Schema) -> set[str]:
    values = [schema["const"]] if "const" in schema else _as_list(schema.get("enum"))
    usable = not schema.get("nullable") and all(isinstance(value, str) for value in values)
    return set(values) if usable else set()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
