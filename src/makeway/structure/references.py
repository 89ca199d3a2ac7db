"""Follow the `$ref` keywords of a JSON schema, by pointer, by anchor or by `$id`."""

from contextlib import suppress
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012, specification_with

from makeway.protocol.constraint import Schema


class References:
    """The references within one schema. A reference is known by the object that holds it."""

    def __init__(self, root: Schema) -> None:
        self._resolvers: dict[int, Any] = {}
        """For each object with a `$ref`, a resolver that knows the object's base address."""
        draft = specification_with(str(root.get("$schema")), default=DRAFT202012)
        pending: list[tuple[Any, Any]] = [(root, None)]
        while pending:
            node, resolver = pending.pop()
            # A malformed `$id` names nothing.
            with suppress(AttributeError, TypeError, ValueError):
                if node is root:
                    resolver = Registry[Any]().resolver_with_root(draft.create_resource(root))
                elif isinstance(node, dict):
                    resolver = resolver.in_subresource(draft.create_resource(node))
            if isinstance(node, dict) and "$ref" in node:
                self._resolvers[id(node)] = resolver
            inner = node.values() if isinstance(node, dict) else node
            pending += [(each, resolver) for each in inner if isinstance(each, dict | list)]

    def target(self, node: Schema) -> Any:
        """Return what the node's `$ref` points to, or `None` if the schema has no such part."""
        with suppress(Exception):  # A malformed schema can make the search fail in any way.
            return self._resolvers[id(node)].lookup(node["$ref"]).contents
        return None

    def resolved(self, node: Any) -> Schema:
        """Return the node with its target's keywords in place of its `$ref`.

        A node that has `properties` beside its `$ref` stays as it is, since both sets apply.
        """
        merged: Schema = {}
        seen = set()
        while isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            if "$ref" not in node or "properties" in node:
                return node | merged
            merged = {key: value for key, value in node.items() if key != "$ref"} | merged
            node = self.target(node)
        return merged
