"""Build a JSON schema from the fields that a person lists in the page's form."""

from typing import Literal

from pydantic import BaseModel

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.validation import Items
from makeway.tables.cells import plain_name


class WantedField(BaseModel):
    name: str
    kind: Literal["string", "choice", "boolean", "integer", "number", "list"] = "string"
    choices: Items[str] = []
    description: str = ""

    def value_schema(self) -> Json:
        about = {"description": self.description.strip()} if self.description.strip() else {}
        if self.kind == "list":
            return {"type": "array", "items": {"type": "string"}, **about}
        if self.kind != "choice":
            return {"type": self.kind, **about}
        choices = list(dict.fromkeys(filter(None, map(str.strip, self.choices))))
        if len(choices) < 2:
            raise RequestError(
                f"The field {self.name.strip()!r} needs two or more choices, with commas between."
            )
        return {"enum": choices, **about}


def response_format(fields: list[WantedField]) -> Json:
    properties: Json = {}
    for number, field in enumerate(fields, 1):
        name = field.name.strip()
        if not name:
            raise RequestError(f"Field {number} needs a name.")
        if plain_name(name) in map(plain_name, properties):
            raise RequestError(f"Two fields are called {name!r}. Rename one.")
        properties[name] = field.value_schema()
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "json_schema", "json_schema": {"schema": schema}}
