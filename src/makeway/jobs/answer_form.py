"""Work out which columns a job's answer fills, and which labels each of them can have."""

from functools import cached_property
from typing import Any

from makeway.jobs.options import BatchOptions, TableJobOptions
from makeway.protocol import Json
from makeway.protocol.constraint import WHOLE_ANSWER, Labels, Schema
from makeway.tables.cells import Cell

_LABELS_OF_TYPES: Labels = {"boolean": [True, False], "null": [None]}
_HIDE_FIELDS = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
"""With one of these keywords, an answer can have keys that the schema's `properties` lack."""


class AnswerForm:
    def __init__(self, options: TableJobOptions) -> None:
        self.schema: Schema = {}
        self._choices: list[str] = []
        if isinstance(options, BatchOptions):
            self.schema, self._choices = options.schema or {}, list(options.choices or ())
            self._own_names = [options.column or "output"]
        else:
            self._own_names = ["embedding"] if options.group is None else ["group", "similarity"]

    def resolved(self, part: Any) -> Schema:
        """Return a part of the schema, with what its `$ref` points to."""
        return self._references.resolved(part) if self.schema else {}

    @cached_property
    def _references(self) -> Any:
        from makeway.structure.references import References  # Slow to import.

        return References(self.schema)

    @cached_property
    def root(self) -> Schema:
        return self.resolved(self.schema)

    @cached_property
    def fields(self) -> dict[str, Schema]:
        """The schema of each field. It is empty unless these are all the keys of any answer."""
        root, properties = self.root, self.root.get("properties", {})
        is_open = _HIDE_FIELDS & root.keys() or root.get("additionalProperties", False) is not False
        if is_open or not set(root.get("required", ())) <= set(properties):
            return {}
        return {name: self.resolved(schema) for name, schema in properties.items()}

    @cached_property
    def names(self) -> list[str]:
        """The answer's columns, by the names that they have unless the input has taken those."""
        return list(self.fields) or self._own_names

    @cached_property
    def labels(self) -> Labels:
        """The choices, or the values of each enum and boolean field, also where it may be null."""
        if self._choices:
            return {WHOLE_ANSWER: self._choices}
        values = {name: self._values_of(schema) for name, schema in self.fields.items()}
        # To Python, True is 1, so equal values are told by their spelling.
        return {
            name: list({repr(v): v for v in own}.values()) for name, own in values.items() if own
        }

    @cached_property
    def labelled(self) -> dict[str, str]:
        """Each of `names` that has labels, with its key in `labels` and in a result's scores."""
        return {self.names[0] if key == WHOLE_ANSWER else key: key for key in self.labels}

    @cached_property
    def label_lists(self) -> Labels:
        """Each of `names` that is a list of an enum, with the labels that the list can have."""
        schemas = self.fields or {self.names[0]: self.root}
        found = {
            name: self._values_of(self.resolved(schema["items"]))
            for name, schema in schemas.items()
            if schema.get("type") == "array" and isinstance(schema.get("items"), dict)
        }
        return {name: labels for name, labels in found.items() if labels}

    def labels_of(self, name: str) -> list[Any]:
        return self.labels[self.labelled[name]] if name in self.labelled else []

    @property
    def lists(self) -> list[str]:
        """Those of `names` that can hold a list."""

        def can_be_list(schema: Schema) -> bool:
            branches = map(self.resolved, schema.get("anyOf") or [schema])
            return any("items" in each or "array" in each.get("type", "") for each in branches)

        schemas = self.fields or {self.names[0]: self.root}
        return [name for name, schema in schemas.items() if can_be_list(schema)]

    def values(self, result: Json) -> dict[str, Cell]:
        """Return the value of each of `names` in a chat model's result."""
        if not self.fields:
            return {self.names[0]: result.get("data", result.get("text"))}
        data = result.get("data")
        return {name: data.get(name) if isinstance(data, dict) else None for name in self.names}

    def _values_of(self, schema: Schema, *, is_branch: bool = False) -> list[Any]:
        if len(wrapped := schema.get("allOf") or []) == 1:  # As pydantic 1 describes an enum.
            schema = self.resolved(wrapped[0]) | schema
        if "enum" in schema or "const" in schema:
            return list(schema.get("enum") or [schema.get("const")])
        if (branches := schema.get("anyOf") or schema.get("oneOf")) and not is_branch:
            parts = [self._values_of(self.resolved(each), is_branch=True) for each in branches]
        else:
            types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
            parts = [_LABELS_OF_TYPES.get(str(each), []) for each in types]
        return [value for part in parts for value in part] if all(parts) else []
