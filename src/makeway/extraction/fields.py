"""Read from a JSON schema which values are wanted, and of what kind each value is."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from makeway.errors import RequestError
from makeway.protocol.constraint import Schema
from makeway.structure.references import References
from makeway.structure.scalars import NUMBER_KEYWORDS, STRING_KEYWORDS

MomentKind = Literal["date", "time", "date-time"]
Kind = Literal["string", "number", "integer", MomentKind, "label", "list", "object"]
NUMBERS = ("number", "integer")
MOMENTS = get_args(MomentKind)
_DEEPEST = 10
_MOST_FIELDS = 500
_SCALARS_BY_RANK: tuple[Kind, ...] = (*MOMENTS, "number", "integer", "string")
"""A value that may be of several of these kinds, as a `Decimal` may, is read as the first kind."""


@dataclass(frozen=True)
class Field:
    """A value to extract, or an object or a list of such values."""

    name: str
    kind: Kind
    may_be_null: bool = False
    description: str = ""
    labels: list[Any] = field(default_factory=list)
    """The values of an enum or a boolean, without null."""
    parts: list["Field"] = field(default_factory=list)
    """An object's fields, or the one field that describes a list's items."""
    rules: Schema = field(default_factory=dict)
    """The schema's further keywords, such as `maximum` or `pattern`."""

    @property
    def is_converted(self) -> bool:
        """Whether the field's quote is converted to a number, a date or a time."""
        return self.kind in NUMBERS or self.kind in MOMENTS

    @property
    def has_converted(self) -> bool:
        return self.is_converted or any(part.has_converted for part in self.parts)

    def optional(self) -> "Field":
        """Return this field as it is asked of a piece, which may state nothing."""
        parts = [part.optional() for part in self.parts] if self.kind == "object" else self.parts
        return replace(self, may_be_null=True, parts=parts)


def fields_of(schema: Schema) -> list[Field]:
    root = _SchemaReader(schema).field("", schema, depth=0)
    if root.kind != "object":
        raise RequestError(
            'The schema must be an object whose "properties" are the values to extract. '
            "To extract a list, make the list one of those properties."
        )
    return root.parts


def lenient_field_of(schema: Schema) -> Field:
    """Read any schema. A part that can be of several kinds counts as text, and is not converted."""
    return _SchemaReader(schema, is_lenient=True).field("", schema, depth=0)


class _SchemaReader:
    def __init__(self, root: Schema, *, is_lenient: bool = False) -> None:
        self._references = References(root)
        self._count = 0
        self._is_lenient = is_lenient

    def field(self, name: str, part: Any, depth: int) -> Field:
        try:
            return self._field(name, part, depth)
        except RequestError:
            if not self._is_lenient:
                raise
            return Field(name, "string")

    def _field(self, name: str, part: Any, depth: int) -> Field:
        self._count += 1
        if depth > _DEEPEST or self._count > _MOST_FIELDS:
            raise RequestError(
                f"The schema for extraction may have {_MOST_FIELDS} parts, nested {_DEEPEST} "
                f"deep, and {name!r} is past that. It can't refer to itself."
            )
        schema = self._references.resolved(part)
        if len(wrapped := schema.get("allOf") or []) == 1:
            schema = self._references.resolved(wrapped[0]) | _without(schema, "allOf")
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            common = _without(schema, "anyOf", "oneOf", "description")
            resolved = (common | self._references.resolved(each) for each in branches)
            result = self._joined([self.field(name, each, depth + 1) for each in resolved])
        elif "enum" in schema or "const" in schema:
            values = schema.get("enum") or [schema.get("const")]
            result = Field(
                name, "label", None in values, labels=[v for v in values if v is not None]
            )
        else:
            named = schema.get("type") or _implied_type(schema)
            types = named if isinstance(named, list) else [named]
            result = self._joined([self._of_type(name, each, schema, depth) for each in types])
        return replace(
            result,
            may_be_null=result.may_be_null or schema.get("nullable") is True,
            description=str(schema.get("description") or result.description),
        )

    def _joined(self, branches: list[Field]) -> Field:
        kinds = {each.kind for each in branches if each.kind != "label" or each.labels}
        is_mixed = len(kinds) > 1 and kinds != set(NUMBERS)
        return (
            Field(branches[0].name, "string")
            if self._is_lenient and is_mixed
            else _one_field_for(branches)
        )

    def _of_type(self, name: str, kind: str, schema: Schema, depth: int) -> Field:
        if kind == "null":
            return Field(name, "label", may_be_null=True)
        if kind == "boolean":
            return Field(name, "label", labels=[True, False])
        if kind == "array":
            item = replace(self.field(name, schema.get("items"), depth + 1), may_be_null=False)
            return Field(name, "list", parts=[item], rules=_only(schema, "maxItems", "uniqueItems"))
        if kind == "object":
            return Field(name, "object", parts=self._properties(name, schema, depth))
        if kind in NUMBERS:
            rules = _only(schema, *NUMBER_KEYWORDS)
            return Field(name, "number" if kind == "number" else "integer", rules=rules)
        if schema.get("format") in MOMENTS:
            return Field(name, schema["format"])
        return Field(name, "string", rules=_only(schema, *STRING_KEYWORDS))

    def _properties(self, name: str, schema: Schema, depth: int) -> list[Field]:
        if not schema.get("properties"):
            whose = f"The object {name!r}" if name else "The schema"
            raise RequestError(f'{whose} has no "properties", so it names nothing to extract.')
        parts = [self.field(key, part, depth + 1) for key, part in schema["properties"].items()]
        required = schema.get("required", ())
        return [p if p.name in required else replace(p, may_be_null=True) for p in parts]


def _one_field_for(branches: list[Field]) -> Field:
    """Return the one field that stands for all alternatives of a value."""
    may_be_null = any(branch.may_be_null for branch in branches)
    filled = [branch for branch in branches if branch.kind != "label" or branch.labels] or branches
    if len(filled) == 1:
        return replace(filled[0], may_be_null=may_be_null)
    if all(branch.kind == "label" for branch in filled):
        about = (f"{e.labels[0]}: {e.description}" for e in filled if e.labels and e.description)
        labels = [label for branch in filled for label in branch.labels]
        return Field(filled[0].name, "label", may_be_null, " ".join(about), labels)
    if all(branch.kind in _SCALARS_BY_RANK for branch in filled):
        first = min(filled, key=lambda branch: _SCALARS_BY_RANK.index(branch.kind))
        return replace(first, may_be_null=may_be_null)
    raise RequestError(
        f"{filled[0].name or 'The schema'!r} has alternatives of different shapes, which "
        "extraction can't choose among. Give each alternative a field of its own."
    )


def _implied_type(schema: Schema) -> str:
    if "properties" in schema:
        return "object"
    return "array" if "items" in schema else "string"


def _only(schema: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in schema.items() if key in keywords}


def _without(schema: Schema, *keywords: str) -> Schema:
    return {key: value for key, value in schema.items() if key not in keywords}
