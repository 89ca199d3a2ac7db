"""Open the table of a new job, from an upload or from another job's rows, and preview it.

The preview and the job get their table from the one function, so they can't differ.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import is_zipfile

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.store import Job, JobStore
from makeway.jobs.table import TableSpec
from makeway.jobs.table_input import read_rows
from makeway.server.web.uploads import Uploads
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import Cell, Table, as_text, no_rows, too_many_rows
from makeway.tables.read import WORKBOOKS, options_for

MAX_ROWS = 1_000_000
"""So that every job can be downloaded as a sheet."""
_SHOWN_ROWS, _SHOWN_CHARACTERS = 3, 2000
_CONTROLS = {
    "sheet": "Sheet",
    "encoding": "Encoding",
    "separator": "Separator",
    "header-row": "Header row",
}
_FLAG = re.compile(rf"(?<!\S)--({'|'.join(_CONTROLS)})\b")


class Source(BaseModel):
    upload: str = ""
    job: str | None = None
    """In place of an upload."""
    name: str = Field(min_length=1, max_length=4096)
    sheet: str | None = None
    encoding: str | None = Field(None, max_length=40)
    separator: str | None = Field(None, pattern=r'^[^"\r\n]$')
    header_row: int | None = Field(None, ge=0, le=MAX_ROWS)
    prompt: str = ""
    """Its columns show which row is the header."""


class Preview(BaseModel):
    """As much as could be read. With a problem, other options or another prompt may still work."""

    options: list[str] = []
    """Those of `Source` that have a meaning for this file."""
    sheets: list[str] = []
    sheet: str | None = None
    columns: list[str] = []
    rows: list[list[str]] = []
    count: int = 0
    assumed: str | None = None
    problem: str | None = None


@contextmanager
def opened(store: JobStore, source: Source, preview: Preview) -> Iterator[tuple[Path, Table]]:
    """Fills in what `preview` says of the file, even if its table then can't be read."""
    if source.job:
        yield Path(source.name), _table_of(store, store.get(source.job))
        return
    try:
        with Uploads(store.database.folder).reading(source.upload, source.name) as path:
            preview.options = list(options_for(path))
            if path.suffix in WORKBOOKS and is_zipfile(path):
                from makeway.tables.read_xlsx import sheets_with_rows  # Slow to import.

                preview.sheets = sheets_with_rows(path)
                preview.sheet = source.sheet or next(iter(preview.sheets), None)
            given = ReadOptions(preview.sheet, source.encoding, source.separator, source.header_row)
            yield path, read_rows(path, source.prompt, given)
    except RequestError as error:
        message = _FLAG.sub(lambda flag: f"“{_CONTROLS[flag[1]]}”", str(error))
        raise RequestError(message, error.param) from None


def preview_of(store: JobStore, source: Source) -> Preview:
    preview = Preview()
    try:
        with opened(store, source, preview) as (path, table):
            preview.columns, count = table.columns, 0
            for count, (_, cells) in enumerate(table.rows(), 1):
                if count <= _SHOWN_ROWS:
                    preview.rows.append(shown(cells))
                elif count > MAX_ROWS:
                    raise too_many_rows(path, MAX_ROWS)
            if not count:
                raise no_rows(path)
            preview.count, preview.assumed = count, table.assumptions.sentence(with_options=False)
    except RequestError as error:
        if error.param == "upload":
            raise
        preview.problem = str(error)
    return preview


def _table_of(store: JobStore, job: Job) -> Table:
    spec = TableSpec(**job.spec)
    return Table(
        spec.columns,
        lambda: ((row.position + 1, row.content[: len(spec.columns)]) for row in store.rows(job)),
        Assumptions(),
        unit="row",
        delimited=spec.from_csv,
        has_documents=spec.from_documents,
        arrow_schema=spec.arrow_schema,
    )


def shown(cells: list[Cell]) -> list[str]:
    return [
        text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
        for text in map(as_text, cells)
    ]
