"""Turn the fields that a person lists in the page's form into a job's constraint, and back."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.labels import MOST_LABELS
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.constraint import schema_format
from makeway.protocol.validation import Items
from makeway.tables.cells import plain_name

_PLAIN_KINDS = ("string", "boolean", "integer", "number")


class WantedField(BaseModel):
    name: str
    kind: Literal["string", "choice", "boolean", "integer", "number", "list"] = "string"
    choices: Items[str] = Field([], max_length=MOST_LABELS)
    meanings: Annotated[dict[str, str], Field(fail_fast=True)] = {}
    description: str = ""
    truth: str | None = None
    """The column with its true labels."""

    def described_choices(self) -> dict[str, str]:
        choices = dict.fromkeys(filter(None, map(str.strip, self.choices)))
        if len(choices) < 2:
            raise RequestError(
                f"The field {self.name.strip()!r} needs two or more choices, with commas between."
            )
        return {choice: " ".join(self.meanings.get(choice, "").split()) for choice in choices}

    def value_schema(self) -> Json:
        if self.kind == "choice":
            choices = self.described_choices()
            schema: Json = {"enum": list(choices)}
            about = "; ".join(f"{choice}: {text}" for choice, text in choices.items() if text)
        else:
            items = {"type": "array", "items": {"type": "string"}}
            schema = items if self.kind == "list" else {"type": self.kind}
            about = self.description.strip()
        return schema | ({"description": about} if about else {})


def constraint_of(fields: list[WantedField]) -> Json:
    """As parts of a `TableSpec`. A lone choice gets the better instruction of `--choices`."""
    properties: Json = {}
    for number, field in enumerate(fields, 1):
        name = field.name.strip()
        if not name:
            raise RequestError(f"Field {number} needs a name.")
        if plain_name(name) in map(plain_name, properties):
            raise RequestError(f"Two fields are called {name!r}. Rename one.")
        properties[name] = field.value_schema()
    if [field.kind for field in fields] == ["choice"]:
        choices = fields[0].described_choices()
        meanings = {choice: text for choice, text in choices.items() if text}
        return {"fields": {"choice": list(choices)}, "meanings": meanings, "column": name}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"fields": {"response_format": schema_format(schema)} if fields else {}}


def fields_of(spec: TableSpec) -> list[WantedField] | None:
    """For a job that was made elsewhere. `None` if the form can't say what it asks."""
    if choices := spec.fields.get("choice"):
        name = spec.column or "output"
        fields = [WantedField(name=name, kind="choice", meanings=spec.meanings)]
        fields[0].choices = choices
    elif spec.schema_:
        properties = spec.schema_.get("properties", {})
        fields = [_field(name, schema) for name, schema in properties.items()]
        more = spec.schema_.keys() - {"type", "properties", "required", "additionalProperties"}
        if more or not fields or set(spec.schema_.get("required", ())) != set(properties):
            return None
        if any(field.value_schema() != _untyped(properties[field.name]) for field in fields):
            return None
    else:
        fields = []
    can_be_typed = all(
        "," not in choice and choice == choice.strip() for f in fields for choice in f.choices
    )
    return fields if can_be_typed and all(len(f.choices) <= MOST_LABELS for f in fields) else None


def _field(name: str, schema: object) -> WantedField:
    field = WantedField(name=name)
    match schema:
        case {"enum": list(values)} if len({str(value).strip() for value in values} - {""}) > 1:
            field.kind, field.choices = "choice", list(map(str, values))
        case {"type": "array"}:
            field.kind = "list"
        case {"type": kind} if kind in _PLAIN_KINDS:
            field.kind = kind
    if isinstance(schema, dict):
        field.description = str(schema.get("description", ""))
    return field


def _untyped(schema: object) -> object:
    """Beside an enum, a type adds nothing."""
    if isinstance(schema, dict) and "enum" in schema:
        return {key: value for key, value in schema.items() if key != "type"}
    return schema
