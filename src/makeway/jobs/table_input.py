"""Read and check the whole of a job's input, before any model loads.

The file is read again for its rows, and a change between the two readings is an error.
"""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.jobs.batches import TABLE_ENDPOINTS, request_fault
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.constraint import ConstraintFields
from makeway.protocol.validation import validated
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import (
    ABSENT,
    MAX_ROW_CHARACTERS,
    Cell,
    no_rows,
    plain_name,
    too_many_rows,
)
from makeway.tables.read import read_table
from makeway.tables.template import names_in

_GROUP_ROWS, _GROUP_BYTES = 2000, 2 * 2**20


def check_fields(fields: Json) -> None:
    """So that a bad schema is one error now, and not one for every row."""
    validated(ConstraintFields, fields)
    if form := fields.get("response_format"):
        from makeway.structure.schema import compiled

        compiled(form["json_schema"]["schema"])


class TableInput:
    """Takes the first `limit` rows, and refuses a file with more than `max_rows`."""

    def __init__(
        self,
        path: Path,
        template: str | None,
        options: ReadOptions,
        limit: int | None,
        *,
        max_rows: int,
        **spec: Any,
    ) -> None:
        self._path, self._limit, self._max_rows = path, limit, max_rows
        self._table = read_table(
            path, names_in(template) if template else {"text", "prompt"}, options
        )
        columns = self._table.columns
        if not columns:
            raise no_rows(path)
        if template is None and not {"custom_id", "body"} <= set(columns):
            template = _default_template(columns)
        from_csv = self._table.delimited
        self.spec = TableSpec(columns=columns, template=template, from_csv=from_csv, **spec)
        _ = self.spec.prompt, self.spec.truncated_column
        self.count, self.digest = self._check()
        self.assumptions = self._table.assumptions

    def groups(self) -> Iterator[list[list[Cell]]]:
        """The rows, as many at a time as suit one request or transaction."""
        digest, size = hashlib.sha256(), 0
        group: list[list[Cell]] = []
        for _, cells in islice(self._table.rows(), self._limit):
            group.append(cells)
            encoded = self._encoded(cells)
            digest.update(encoded)
            size += len(encoded)
            if len(group) == _GROUP_ROWS or size > _GROUP_BYTES:
                yield group
                group, size = [], 0
        if digest.hexdigest() != self.digest:
            raise RequestError(f"{self._path} changed while it was read. Run the command again.")
        yield group

    def _check(self) -> tuple[int, str]:
        digest, count = hashlib.sha256(), 0
        for count, (line, cells) in enumerate(self._table.rows(), 1):
            if count > self._max_rows:
                raise too_many_rows(self._path, self._max_rows)
            encoded = self._encoded(cells)
            too_long = len(encoded) > 6 * MAX_ROW_CHARACTERS and "The row is too long."
            if fault := too_long or self._fault(cells):
                raise RequestError(f"{self._path}, {self._table.unit} {line}: {fault}")
            if self._limit is None or count <= self._limit:
                digest.update(encoded)
        if not count:
            raise no_rows(self._path)
        return min(count, self._limit or count), digest.hexdigest()

    def _encoded(self, cells: list[Cell]) -> bytes:
        """With a mark for skipped rows, so that a stored job which answered them is replaced."""
        return json.dumps(cells).encode() + b"-" * self.spec.skips(cells)

    def _fault(self, cells: list[Cell]) -> str | None:
        if self.spec.prompt is None:
            fault = request_fault(self.spec.as_record(cells), TABLE_ENDPOINTS)
            return fault[1] if fault else None
        missing = [self.spec.columns[i] for i in self.spec.prompt.used if cells[i] == ABSENT]
        return f"it has no {missing[0]!r}, which the prompt uses." if missing else None


def _default_template(columns: list[str]) -> str:
    for name in ("prompt", "text"):
        if name in map(plain_name, columns):
            return f"{{{name}}}"
    choices = ", ".join(f"{{{column}}}" for column in columns if column)
    raise RequestError(f"Say what to ask with --prompt. It can use {choices}.")
