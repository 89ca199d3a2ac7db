"""Read and check the whole of a job's input, before any model loads.

The file is read again for its rows, and a change between the two readings is an error.
"""

import hashlib
import heapq
import json
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.jobs.batches import TABLE_ENDPOINTS, request_fault
from makeway.jobs.pictures import Pictures
from makeway.jobs.table import INSTRUCTION, TableSpec, is_random
from makeway.protocol import Json
from makeway.protocol.constraint import ConstraintFields
from makeway.protocol.validation import validated
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import (
    ABSENT,
    MAX_ROW_CHARACTERS,
    Cell,
    Table,
    no_rows,
    plain_name,
    too_many_rows,
)
from makeway.tables.read import read_table
from makeway.tables.template import check_spelling, find_column, names_in, no_such_column

MAX_ROWS = 2_000_000
_GROUP_ROWS, _GROUP_BYTES = 2000, 2 * 2**20


def check_fields(fields: Json) -> None:
    """So that a bad schema is one error now, and not one for every row."""
    validated(ConstraintFields, fields)
    if form := fields.get("response_format"):
        from makeway.structure.schema import compiled

        compiled(form["json_schema"]["schema"])


def read_rows(
    path: Path, template: str | None, options: ReadOptions, image: str | None = None
) -> Table:
    wanted = names_in(template) if template else {"text", "prompt"}
    return read_table(path, wanted | {plain_name(image)} if image else wanted, options)


def template_for(template: str | None, columns: list[str]) -> str | None:
    """`None` for the lines of an OpenAI batch file."""
    if template is not None or {"custom_id", "body"} <= set(columns):
        return template
    for name in ("prompt", "text"):
        if name in map(plain_name, columns):
            return f"{{{name}}}"
    choices = ", ".join(f"{{{column}}}" for column in columns if column)
    raise RequestError(f"Say what to ask with --prompt. It can use {choices}.")


class TableInput:
    """Takes a random `sample` of the first `limit` rows, and refuses more than `max_rows`."""

    def __init__(
        self,
        name: Path | str,
        table: Table,
        template: str | None,
        *,
        max_rows: int = MAX_ROWS,
        limit: int | None = None,
        sample: int | None = None,
        image: str | None = None,
        **spec: Any,
    ) -> None:
        self._name, self._table, self._limit, self._max_rows = name, table, limit, max_rows
        if not table.columns:
            raise no_rows(name)
        column = 0 if table.has_pictures and not spec.get("embed") else None
        if image is not None and (column := find_column(image, table.columns)) is None:
            raise no_such_column(image, table.columns)
        self.spec = TableSpec(
            image=column,
            columns=table.columns,
            template=template_for(template, table.columns),
            instruction=INSTRUCTION,
            from_csv=table.delimited,
            from_documents=table.has_documents,
            arrow_schema=table.arrow_schema,
            **spec,
        )
        check_spelling(self.spec.template or "", table.columns)
        _ = self.spec.prompt, self.spec.truncated_column
        self._pictures = None
        if column is not None:
            if self.spec.prompt is None:
                raise RequestError("--image needs a --prompt. A batch file's lines have their own.")
            folder = Path() if isinstance(name, str) else name if name.is_dir() else name.parent
            uses_text = not self.spec.needs_vision
            self._pictures = Pictures(folder, column, table.has_documents, uses_text)
        self.count, self.digest = self._check()
        self.digest_of_all = self.digest
        self.sample: list[int] | None = None
        """The positions of its rows."""
        if sample and sample < self.count:
            # By rank, so that a larger sample has all the rows of a smaller one.
            draw = random.Random(spec.get("fields", {}).get("seed") or 0).random
            self.sample = sorted(heapq.nsmallest(sample, range(self.count), lambda _: draw()))
            digest = hashlib.sha256()
            for cells in self.rows():
                digest.update(self._encoded(cells))
            self.count, self.digest = sample, digest.hexdigest()
        self.assumptions = table.assumptions

    def rows(self) -> Iterator[list[Cell]]:
        chosen = set(self.sample or ())
        for position, (_, cells) in enumerate(islice(self._table.rows(), self._limit)):
            if not chosen or position in chosen:
                yield cells

    def groups(self) -> Iterator[list[list[Cell]]]:
        """The rows, as many at a time as suit one request or transaction."""
        digest, size = hashlib.sha256(), 0
        group: list[list[Cell]] = []
        for cells in self.rows():
            digest.update(encoded := self._encoded(cells))
            row = [*cells, self._pictures.cell(cells)] if self._pictures else cells
            own = len(json.dumps(row) if self._pictures else encoded)
            if group and (len(group) == _GROUP_ROWS or size + own > _GROUP_BYTES):
                yield group
                group, size = [], 0
            group.append(row)
            size += own
        if digest.hexdigest() != self.digest:
            raise RequestError(f"{self._name} changed while it was read. Run the command again.")
        yield group

    def _check(self) -> tuple[int, str]:
        digest, count = hashlib.sha256(), 0
        for count, (line, cells) in enumerate(self._table.rows(), 1):
            if count > self._max_rows:
                raise too_many_rows(self._name, self._max_rows)
            encoded = self._encoded(cells)
            too_long = len(encoded) > 6 * MAX_ROW_CHARACTERS and "The row is too long."
            if fault := too_long or self._fault(cells):
                raise RequestError(f"{self._name}, {self._table.unit} {line}: {fault}")
            if self.spec.prompt is None:
                self._note_line(cells)
            if self._limit is None or count <= self._limit:
                digest.update(encoded)
        if not count:
            raise no_rows(self._name)
        return min(count, self._limit or count), digest.hexdigest()

    def _encoded(self, cells: list[Cell]) -> bytes:
        """With a mark for skipped rows, so that a stored job which answered them is replaced."""
        stamp = self._pictures.stamp(cells) if self._pictures else []
        return json.dumps(cells + stamp).encode() + b"-" * self.spec.skips(cells)

    def _fault(self, cells: list[Cell]) -> str | None:
        if self.spec.prompt is None:
            fault = request_fault(self.spec.as_record(cells), TABLE_ENDPOINTS)
            return fault[1] if fault else None
        missing = [self.spec.columns[i] for i in self.spec.prompt.used if cells[i] == ABSENT]
        return f"it has no {missing[0]!r}, which the prompt uses." if missing else None

    def _note_line(self, cells: list[Cell]) -> None:
        body = self.spec.request(cells)[1]
        self.spec.has_random_lines |= is_random(body)
        self.spec.has_logprobs |= body.get("logprobs") is not None and body["logprobs"] is not False
