"""Remove the parts of a simplified schema that no value can fit.

A grammar would let the model begin such a part, and then have no way to go on.
"""

from typing import Any

from makeway.protocol.constraint import Schema
from makeway.structure.normalize import target_name


def without_dead_ends(root: Any, definitions: Schema) -> tuple[Any, Schema]:
    possible: set[str] = set()
    known = -1
    while len(possible) > known:
        known = len(possible)
        for name, node in reversed(definitions.items()):  # Inner definitions were found last.
            if name not in possible and _pruned(node, possible) is not False:
                possible.add(name)
    kept = {name: _pruned(node, possible) for name, node in definitions.items() if name in possible}
    return _pruned(root, possible), kept


def _pruned(node: Any, possible: set[str]) -> Any:
    """Return the node without its impossible parts, or `False` if no value can fit it.

    `possible` names the definitions that are known to allow a value.
    """
    if isinstance(node, bool):
        return node
    if "$ref" in node:
        return node if target_name(node["$ref"]) in possible else False
    if "anyOf" in node:
        left = [each for part in node["anyOf"] if (each := _pruned(part, possible))]
        if not left:
            return False
        return {"anyOf": left} if len(left) > 1 else left[0]
    if node.get("type") == "array":
        return _pruned_array(dict(node), possible)
    return _pruned_object(dict(node), possible) if node.get("type") == "object" else node


def _pruned_array(node: Schema, possible: set[str]) -> Any:
    prefix = [_pruned(item, possible) for item in node.pop("prefixItems", ())]
    if "items" in node:
        node["items"] = _pruned(node["items"], possible)
    if False in prefix:
        prefix, node["items"] = prefix[: prefix.index(False)], False
    if prefix:
        node["prefixItems"] = prefix
    limits = [node["maxItems"]] if "maxItems" in node else []
    limits += [len(prefix)] if node.get("items") is False else []
    return node if all(node.get("minItems", 0) <= limit for limit in limits) else False


def _pruned_object(node: Schema, possible: set[str]) -> Any:
    for keyword in node.keys() & {"properties", "patternProperties"}:
        node[keyword] = {key: _pruned(part, possible) for key, part in node[keyword].items()}
    if "additionalProperties" in node:
        node["additionalProperties"] = _pruned(node["additionalProperties"], possible)
    keys, required = node.get("properties", {}), node.get("required", ())
    limits = [node["maxProperties"]] if "maxProperties" in node else []
    patterns = node.get("patternProperties", {})
    if not (node.get("additionalProperties", True) or any(patterns.values())):
        limits.append(sum(map(bool, keys.values())))
    least = max(len(required), node.get("minProperties", 0))
    is_possible = all(keys[key] for key in required) and all(least <= limit for limit in limits)
    return node if is_possible else False
