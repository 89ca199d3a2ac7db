"""Open the table of a new job, from an upload or from another job's rows, and preview it.

The preview and the job both get their table from `opened`, so they can't differ.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from pydantic import BaseModel, ConfigDict, Field

from makeway.errors import RequestError
from makeway.jobs.inputs.table import read_rows, wanted_names
from makeway.jobs.rows import Images
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.choose import table_task_of
from makeway.protocol import Json
from makeway.protocol.validation import validated
from makeway.server.web.option_names import in_pages_words
from makeway.server.web.uploads import Uploads
from makeway.tables.assumptions import Assumptions, ReadOptions
from makeway.tables.cells import Cell, Row, Table, as_text, no_rows, too_many_rows
from makeway.tables.hidden import HiddenPositions
from makeway.tables.read import WORKBOOKS, options_for

MAX_ROWS = 1_000_000
"""The most rows of a job from the page, so that every such job can be downloaded as a sheet."""
_SHOWN_ROWS, _SHOWN_CHARACTERS = 3, 2000
_READ_OPTIONS = {each.name for each in fields(ReadOptions)}


class Source(BaseModel):
    """The table that a job reads. Extra fields are those of `ReadOptions`, or the job's options."""

    model_config = ConfigDict(extra="allow")

    upload: str = ""
    job: str | None = None
    """The job whose rows take the place of an upload."""
    name: str = Field(min_length=1, max_length=4096)
    prompt: str = ""
    """The job's prompt. The columns that it names help to find the header row."""

    @property
    def read_options(self) -> ReadOptions:
        given = self.model_extra or {}
        return validated(ReadOptions, {name: given.get(name) for name in _READ_OPTIONS})

    @property
    def job_options(self) -> Json:
        return {k: v for k, v in (self.model_extra or {}).items() if k not in _READ_OPTIONS}


class StoredImages:
    """The images of an earlier job's rows."""

    def __init__(self, store: JobStore, job: Job) -> None:
        self._answers, self._digest = Answers(store, job), job.input

    def stamp(self, cells: list[Cell]) -> list[Any]:
        return [self._digest]

    def read(self, position: int, cells: list[Cell]) -> Images:
        return self._answers.row(position).images


class Preview(BaseModel):
    """What could be read of a table. After a `problem`, other options or prompts may still work."""

    options: list[str] = []
    """The names of the `ReadOptions` that apply to this file."""
    sheets: list[str] = []
    sheet: str | None = None
    columns: list[str] = []
    rows: list[list[str]] = []
    count: int = 0
    assumed: str | None = None
    problem: str | None = None


@contextmanager
def opened(
    store: JobStore, uploads: Uploads, source: Source, earlier: Job | None, preview: Preview
) -> Iterator[tuple[Path, Table]]:
    """Yield the source's path and table.

    The facts about the file go into `preview`, even if its table then can't be read. Errors from
    the block call the file and the options by the names that the page shows.
    """
    try:
        reading = source.read_options
        if earlier:
            yield Path(source.name), _table_of(store, earlier)
            return
        with uploads.reading(source.upload, source.name) as path:
            preview.options = list(options_for(path))
            if path.suffix in WORKBOOKS and is_zipfile(path):
                from makeway.tables.read_xlsx import sheets_with_rows  # Slow to import.

                preview.sheets, best = sheets_with_rows(path, wanted_names(source.prompt))
                preview.sheet = reading.sheet or best
            yield path, read_rows(path, source.prompt, replace(reading, sheet=preview.sheet))
    except RequestError as error:
        raise RequestError(in_pages_words(error), error.param) from None


def preview_of(store: JobStore, uploads: Uploads, source: Source, earlier: Job | None) -> Preview:
    preview = Preview()
    try:
        with opened(store, uploads, source, earlier, preview) as (path, table):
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
    layout = table_task_of(job).layout
    hidden = HiddenPositions(layout.hidden_rows)

    def rows() -> Iterator[Row]:
        for row in Answers(store, job).rows():
            yield row.position + 1, hidden.marked(row.position, row.content)

    return Table(
        layout.columns,
        rows,
        Assumptions(),
        unit="row",
        delimited=layout.delimited,
        has_documents=layout.has_documents,
        has_pictures=layout.has_documents and layout.image_column is not None,
        arrow_schema=layout.arrow_schema,
        hidden_columns=layout.hidden_columns,
    )


def shown(cells: list[Cell]) -> list[str]:
    return [
        text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
        for text in map(as_text, cells)
    ]
