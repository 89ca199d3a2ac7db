"""Describe a job over a table: the request that each row makes, and the cells that its answer
fills.

Stored jobs hold this description and digests of it, so neither may change its meaning.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from makeway.errors import RequestError
from makeway.jobs.batches import CHAT
from makeway.protocol import Json
from makeway.protocol.validation import Items
from makeway.tables.cells import ABSENT, Cell
from makeway.tables.template import RowTemplate, find_column, no_such_column
from makeway.tables.write import distinct, write_table

_DEFAULTS = {"temperature": 0, "reasoning_effort": "none", "max_tokens": 1024}


class TableSpec(BaseModel):
    columns: Items[str]
    template: str | None = None
    """Without one, each row is a line of an OpenAI batch file."""
    system: str | None = None
    fields: Json = {}
    """For every row's request."""
    truncate: str | None = None
    truncated_for: int | None = None
    """The context length. With another, shortened rows are stale."""
    from_csv: bool = False

    @cached_property
    def prompt(self) -> RowTemplate | None:
        return None if self.template is None else RowTemplate(self.template, self.columns)

    @cached_property
    def truncated_column(self) -> int | None:
        if self.truncate is None:
            return None
        column = find_column(self.truncate, self.columns)
        if column is None:
            raise no_such_column(self.truncate, self.columns)
        if self.prompt is None or column not in self.prompt.used:
            raise RequestError(
                f"Shortening {self.truncate!r} can't help: the prompt doesn't use it."
            )
        return column

    def key(self, model: str, source: str) -> str:
        """`--truncate` is left out: adding it keeps the rows that fitted."""
        return _digest([model, source, self.template, self.system, self.fields]).hex()

    def skips(self, cells: list[Cell]) -> bool:
        return bool(self.prompt and self.prompt.has_nothing_to_ask(cells))

    def digest(self, cells: list[Cell]) -> bytes:
        if self.skips(cells):  # So that it takes over no answer that a stored job made up.
            return _digest(None)
        return _digest(self.prompt.fill(cells) if self.prompt else self.request(cells))

    def request(self, cells: list[Cell]) -> tuple[str, Json]:
        """The route and the body."""
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        if self.prompt:
            messages = [*system, {"role": "user", "content": self.prompt.fill(cells)}]
            return CHAT, {**_DEFAULTS, **self.fields, "messages": messages}
        line = self.as_record(cells)
        body = {**_DEFAULTS, **line["body"], **self.fields}
        if "max_tokens" in self.fields:
            body.pop("max_completion_tokens", None)
        if system and isinstance(body.get("messages"), list):
            body["messages"] = system + body["messages"]
        return line["url"], body

    def as_record(self, cells: list[Cell]) -> Json:
        return {key: cell for key, cell in zip(self.columns, cells, strict=True) if cell != ABSENT}

    @cached_property
    def schema_fields(self) -> list[str]:
        """Empty unless the schema lists every key that an answer can have."""
        form = self.fields.get("response_format")
        schema = form["json_schema"]["schema"] if form else {}
        if "$ref" in schema and "properties" not in schema:  # As pydantic and zod write some roots.
            root = schema
            for step in root["$ref"].split("/")[1:]:
                schema = schema.get(step, {}) if isinstance(schema, dict) else {}
        mixed = {"allOf", "anyOf", "oneOf", "$ref", "patternProperties", "minProperties"}
        if (
            not isinstance(schema, dict)
            or mixed & schema.keys()
            or schema.get("additionalProperties", False) is not False
        ):
            return []
        names = list(schema.get("properties", ()))
        return names if set(schema.get("required", ())) <= set(names) else []

    @cached_property
    def output_columns(self) -> list[str]:
        marks = ["truncated"] if self.truncate else []
        return distinct(self.columns, [*(self.schema_fields or ["output"]), *marks, "error"])

    def write(
        self, draft: Path, kind: str, finished: Iterable[tuple[int, list[Cell], Json]]
    ) -> None:
        rows = (cells + self.answer_cells(result) for _, cells, result in finished)
        columns, own = self.output_columns, len(self.columns)
        write_table(draft, kind, columns, rows, own=own, from_csv=self.from_csv)

    def answer_cells(self, result: Json) -> list[Cell]:
        data = result.get("data")
        if self.schema_fields:
            answer = [
                data.get(name) if isinstance(data, dict) else None for name in self.schema_fields
            ]
        else:
            answer = [result.get("data", result.get("text"))]
        marks = [result.get("truncated", False)] if self.truncate else []
        return [*answer, *marks, result.get("error")]


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=16).digest()
