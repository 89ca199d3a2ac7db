"""Work out which columns a job's answer fills, and which labels each of them can have."""

import json
from functools import cached_property
from itertools import takewhile
from typing import Any

from makeway.jobs.options import (
    MOST_LABELS,
    MOST_SHARED_QUOTING,
    MOST_SHOWN,
    BatchOptions,
    ExtractOptions,
    Options,
    TableJobOptions,
)
from makeway.jobs.rows import Layout
from makeway.protocol import Json
from makeway.protocol.constraint import WHOLE_ANSWER, Labels, Schema
from makeway.tables.cells import Cell, label_text
from makeway.tables.write import distinct

_LABELS_OF_TYPES: Labels = {"boolean": [True, False], "null": [None]}
_HIDE_FIELDS = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
"""With one of these keywords, an answer can have keys that the schema's `properties` lack."""
_TIE_FIELDS = {
    "if",
    "not",
    "dependentSchemas",
    "dependencies",
    "dependentRequired",
    "enum",
    "const",
}
"""With one of these keywords, the valid values of a field can depend on the other fields."""
_YES = ("yes", "true", "y")
_NO = ("no", "false", "n")
_MOST_BESIDE_YES_AND_NO = 2
MATCH_CONFIDENCE = "match_confidence"
MANY_LABELS = 10
"""With this many labels or more, the labels' names alone train a classifier that helps the model.
"""


class AnswerForm:
    """The shape of a job's answer: its columns, their schemas and their labels."""

    def __init__(self, options: TableJobOptions) -> None:
        self.schema: Schema = {}
        self._choices: dict[str, str] = {}
        if isinstance(options, BatchOptions):
            self.schema = options.schema or {}
            self._choices = options.choices or {}
            self._default_names = [options.column or "output"]
        elif isinstance(options, ExtractOptions):
            self.schema = options.schema or {}
            self._default_names = []
        elif options.kind == "match":
            of_master = [f"match_{name}" for name in options.master_columns or ()]
            self._default_names = [*distinct([MATCH_CONFIDENCE], of_master)[1:], MATCH_CONFIDENCE]
        elif options.kind == "themes":
            self._default_names = ["theme"]
        else:
            self._default_names = (
                ["embedding"] if options.group is None else ["group", "similarity"]
            )

    def resolved(self, part: Any) -> Schema:
        """Return a part of the schema with its `$ref` resolved."""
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
        """The schema of each field, or nothing if an answer can have keys that the schema omits."""
        root = self.root
        properties = self.root.get("properties", {})
        is_open = _HIDE_FIELDS & root.keys() or root.get("additionalProperties", False) is not False
        if is_open or not set(root.get("required", ())) <= set(properties):
            return {}
        return {name: self.resolved(schema) for name, schema in properties.items()}

    @cached_property
    def names(self) -> list[str]:
        """The names of the answer's columns. The output renames any that the input has taken."""
        return list(self.fields) or self._default_names

    @cached_property
    def labels(self) -> Labels:
        """The choices, or the values of each enum and boolean field, including a permitted null."""
        if self._choices:
            return {WHOLE_ANSWER: list(self._choices)}
        schemas = self.fields or {WHOLE_ANSWER: self.root}
        values = {name: self._values_of(schema) for name, schema in schemas.items()}
        # To Python, True is 1, so duplicates are found by their `repr`.
        return {
            name: list({repr(v): v for v in found}.values())
            for name, found in values.items()
            if found
        }

    @cached_property
    def labelled(self) -> dict[str, str]:
        """For each column that has labels, its key in `labels` and in a result's scores."""
        return {self.names[0] if key == WHOLE_ANSWER else key: key for key in self.labels}

    @cached_property
    def label_lists(self) -> Labels:
        """For each column that is a list of an enum, the labels that the list can have."""
        schemas = self.fields or {self.names[0]: self.root}
        found = {
            name: self._values_of(self.resolved(schema["items"]))
            for name, schema in schemas.items()
            if schema.get("type") == "array" and isinstance(schema.get("items"), dict)
        }
        return {name: labels for name, labels in found.items() if labels}

    @property
    def leading_labelled(self) -> list[str]:
        """The columns with labels that come before every other field.

        A later label is left out because it may follow from an earlier field, such as a reason.
        """
        return list(takewhile(self.labelled.__contains__, self.names))

    @property
    def has_tied_fields(self) -> bool:
        """Whether a valid answer may become invalid if one of its labels is exchanged."""
        return bool(self.fields and _TIE_FIELDS & self.root.keys())

    @cached_property
    def learnable(self) -> Labels:
        """The labels of each column that a classifier can fill."""
        by_name = {
            name: self.labels_of(name) or self.label_lists.get(name, []) for name in self.names
        }
        fitting = {
            name: labels for name, labels in by_name.items() if 1 < len(labels) <= MOST_LABELS
        }
        return {} if self.has_tied_fields else fitting

    @property
    def has_only_labels(self) -> bool:
        return len(self.learnable) == len(self.names)

    @property
    def has_many_labels(self) -> bool:
        return any(len(labels) >= MANY_LABELS for labels in self.learnable.values())

    def schema_of(self, name: str) -> Schema:
        return self.fields.get(name, self.root)

    def descriptions_of(self, name: str) -> dict[str, str]:
        """Return the descriptions of a field's labels, by each label's `repr`."""
        schema = self.schema_of(name)
        schema = self.resolved(schema["items"]) if name in self.label_lists else schema
        branches = map(self.resolved, schema.get("anyOf") or schema.get("oneOf") or ())
        from_schema = {
            repr(branch["const"]): str(branch.get("description", ""))
            for branch in branches
            if "const" in branch
        }
        return from_schema | {repr(label): text for label, text in self._choices.items()}

    def is_optional(self, name: str) -> bool:
        return bool(self.fields) and name not in self.root.get("required", ())

    def values_of_example(self, answer: str) -> dict[str, Any]:
        """Return the values of an example's answer, by name."""
        value: Any = json.loads(answer) if self.schema else answer
        return dict(value) if self.fields else {self.names[0]: value}

    def result_of(self, values: dict[str, Any]) -> Json:
        """Return the result that has these values, by name."""
        if self.fields:
            return {"data": values}
        return {"data" if self.schema else "text": values[self.names[0]]}

    def labels_of(self, name: str) -> list[Any]:
        return self.labels[self.labelled[name]] if name in self.labelled else []

    def labels_by_text(self, name: str) -> dict[str, Cell]:
        return {label_text(label): label for label in self.labels_of(name)}

    @property
    def lists(self) -> list[str]:
        """The names of the columns that can hold a list."""

        def can_be_list(schema: Schema) -> bool:
            branches = map(self.resolved, schema.get("anyOf") or [schema])
            return any(
                "items" in branch or "array" in branch.get("type", "") for branch in branches
            )

        schemas = self.fields or {self.names[0]: self.root}
        return [name for name, schema in schemas.items() if can_be_list(schema)]

    def values(self, result: Json) -> dict[str, Cell]:
        """Return the value of each of `names` in a chat model's result."""
        if not self.fields:
            return {self.names[0]: result.get("data", result.get("text"))}
        data = result.get("data")
        return {name: data.get(name) if isinstance(data, dict) else None for name in self.names}

    def given(self, result: Json) -> dict[str, Cell]:
        """Return the values, without those of the optional fields that the answer lacks."""
        return dict(result["data"]) if self.fields else self.values(result)

    def _values_of(self, schema: Schema, *, is_branch: bool = False) -> list[Any]:
        if len(wrapped := schema.get("allOf") or []) == 1:  # As pydantic 1 describes an enum.
            schema = self.resolved(wrapped[0]) | schema
        if "enum" in schema or "const" in schema:
            return list(schema.get("enum") or [schema.get("const")])
        if (branches := schema.get("anyOf") or schema.get("oneOf")) and not is_branch:
            parts = [self._values_of(self.resolved(option), is_branch=True) for option in branches]
        else:
            types = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
            parts = [_LABELS_OF_TYPES.get(str(option), []) for option in types]
        return [value for part in parts for value in part] if all(parts) else []


def yes_and_no(labels: list[Any]) -> tuple[int, int] | None:
    """Return the indexes of yes and of no, if these labels answer a yes/no question."""
    words = [label_text(label).casefold() for label in labels]
    yes = [index for index, word in enumerate(words) if word in _YES]
    no = [index for index, word in enumerate(words) if word in _NO]
    is_plain = len(yes) == len(no) == 1 and len(labels) <= 2 + _MOST_BESIDE_YES_AND_NO
    return (yes[0], no[0]) if is_plain else None


def is_binary(labels: list[Any]) -> bool:
    return bool(yes_and_no(labels)) or sum(label is not None for label in labels) == 2


def words_of(labels: list[Any]) -> list[str]:
    """Return each label as words that can be embedded, or as "" if its name carries no topic."""
    if yes_and_no(labels):
        return [""] * len(labels)
    return [label.replace("_", " ").strip() if isinstance(label, str) else "" for label in labels]


def wants_embedder(options: Options, layout: Layout) -> bool:
    """Whether a chat model's job needs vectors: for themes, a classifier or nearest examples."""
    if options.kind == "themes":
        return True
    if isinstance(options, ExtractOptions):
        return options.example_count > MOST_SHARED_QUOTING
    has_pictures = layout.image_column is not None and not layout.has_documents
    if not isinstance(options, BatchOptions) or options.prompt is None or has_pictures:
        return False
    if options.example_count > MOST_SHOWN or options.agree or options.method == "classifier":
        return True
    if options.method == "model" or not (form := AnswerForm(options)).learnable:
        return False
    labels = form.labels_of(form.names[0]) if len(form.names) == 1 else []
    are_names_enough = sum(map(bool, words_of(labels))) > 2
    return bool(
        options.examples or (are_names_enough and (form.has_many_labels or options.embedder))
    )
