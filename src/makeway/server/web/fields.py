"""Turn the fields that a person lists in the page's form into a job's options, and back."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.options import MOST_LABELS, BatchOptions
from makeway.protocol import Json
from makeway.protocol.validation import Items
from makeway.tables.cells import plain_name

MOST_FIELDS = 100
_PLAIN_KINDS = ("string", "boolean", "integer", "number")
_SCHEMAS: dict[str, Json] = {
    "list": {"type": "array", "items": {"type": "string"}},
    "date": {"type": "string", "format": "date"},
}


class WantedField(BaseModel):
    name: str
    kind: Literal["string", "choice", "boolean", "integer", "number", "date", "list"] = "string"
    choices: Items[str] = Field([], max_length=MOST_LABELS)
    meanings: Annotated[dict[str, str], Field(fail_fast=True)] = {}
    description: str = ""
    truth: str | None = None
    """The column that holds the field's true labels."""

    def described_choices(self) -> dict[str, str]:
        choices = dict.fromkeys(filter(None, map(str.strip, self.choices)))
        if len(choices) < 2:
            raise RequestError(
                f"The field {self.name.strip()!r} needs two or more choices, with commas between."
            )
        return {choice: " ".join(self.meanings.get(choice, "").split()) for choice in choices}

    def value_schema(self, *, may_be_null: bool = False) -> Json:
        if self.kind == "choice":
            choices = self.described_choices()
            schema: Json = {"enum": [*choices, None] if may_be_null else [*choices]}
            about = "; ".join(f"{choice}: {text}" for choice, text in choices.items() if text)
        else:
            schema, about = _SCHEMAS.get(self.kind, {"type": self.kind}), self.description.strip()
            if may_be_null and self.kind != "list":
                schema = schema | {"type": [schema["type"], "null"]}
        return schema | ({"description": about} if about else {})


def options_of(fields: list[WantedField], *, are_extracted: bool = False) -> Json:
    """Return the job options that ask for these fields.

    A lone choice becomes `choices`, which gives the model a better prompt than a schema does. An
    extracted field may be null, since a text need not state its value.
    """
    properties: Json = {}
    for number, field in enumerate(fields, 1):
        name = field.name.strip()
        if not name:
            raise RequestError(f"Field {number} needs a name.")
        if plain_name(name) in map(plain_name, properties):
            raise RequestError(f"Two fields are called {name!r}. Rename one.")
        properties[name] = field.value_schema(may_be_null=are_extracted)
    truths = [f"{field.name.strip()}={field.truth}" for field in fields if field.truth]
    checks = {"truth": truths} if truths else {}
    if [field.kind for field in fields] == ["choice"] and not are_extracted:
        return checks | {"choices": fields[0].described_choices(), "column": name}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return checks | {"schema": schema} if fields else {}


def fields_of(options: BatchOptions, truths: dict[str, str]) -> list[Json]:
    """Return the form's fields for a job's choices or schema, or none if they would lose a part."""
    schema, properties = options.schema or {}, (options.schema or {}).get("properties", {})
    fields = [_field(name, each) for name, each in properties.items()]
    if options.choices:
        fields = [WantedField(name=options.column or "output", kind="choice")]
        fields[0].choices, fields[0].meanings = list(options.choices), options.choices
    choices = [field.choices for field in fields if field.kind == "choice"]
    names = [plain_name(field.name) for field in fields if _is_trimmed(field.name)]
    can_be_typed = len(set(names)) == len(fields) <= MOST_FIELDS and all(
        1 < len(labels) <= MOST_LABELS and all("," not in c and c == c.strip() for c in labels)
        for labels in choices
    )
    other_keywords = schema.keys() - {"type", "properties", "required", "additionalProperties"}
    if not can_be_typed or other_keywords:
        return []
    if not options.choices and (
        [field.kind for field in fields] == ["choice"]  # The form would make `choices` of it.
        or set(schema.get("required", ())) != set(properties)
        or schema.get("additionalProperties", False) is not False
        or any(field.value_schema() != _untyped(properties[field.name]) for field in fields)
    ):
        return []
    return [field.model_dump() | {"truth": truths.get(field.name)} for field in fields]


def _is_trimmed(name: str) -> bool:
    return name != "" and name == name.strip()


def _field(name: str, schema: object) -> WantedField:
    field = WantedField(name=name)
    match schema:
        case {"enum": list(values)} if len({str(value).strip() for value in values} - {""}) > 1:
            field.kind, field.choices = "choice", list(map(str, values))
        case {"format": "date"}:
            field.kind = "date"
        case {"type": "array"}:
            field.kind = "list"
        case {"type": kind} if kind in _PLAIN_KINDS:
            field.kind = kind
    if isinstance(schema, dict):
        field.description = str(schema.get("description", ""))
    return field


def _untyped(schema: object) -> object:
    """Drop the type from a schema with an enum, where it adds nothing."""
    if isinstance(schema, dict) and "enum" in schema:
        return {key: value for key, value in schema.items() if key != "type"}
    return schema
