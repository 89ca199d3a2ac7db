"""Preview an uploaded file, and start its trial or its full job, for the web page.

The page never sees the command line's jobs.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import is_zipfile

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.control import find_or_create, start_job
from makeway.jobs.store import Job, JobStore, NoSuchJob
from makeway.jobs.table import TableSpec
from makeway.jobs.table_input import TableInput, check_fields, read_rows
from makeway.jobs.table_output import TableOutput
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.validation import Items
from makeway.server.web.fields import WantedField, response_format
from makeway.server.web.uploads import Uploads
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import Cell, as_text, no_rows, too_many_rows
from makeway.tables.read import WORKBOOKS, read_table
from makeway.tables.template import names_in

MAX_ROWS = 1_000_000
"""So that every job can be downloaded as a sheet."""
TRIAL_ROWS = 3
TRIAL_SECONDS = 24 * 3600
_SHOWN_CHARACTERS = 2000


class Source(BaseModel):
    upload: str
    name: str = Field(min_length=1, max_length=255)
    sheet: str | None = None
    prompt: str = ""


class Order(Source):
    fields: Items[WantedField] = Field([], max_length=100)
    system: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    truncate: str | None = None
    model: str | None = None
    trial: bool = False

    def request_fields(self) -> Json:
        form = {"response_format": response_format(self.fields)} if self.fields else {}
        return form | ({"max_tokens": self.max_tokens} if self.max_tokens else {})


class Preview(BaseModel):
    """As much as could be read. With a problem, another sheet or prompt may still work."""

    sheets: list[str] = []
    sheet: str | None = None
    columns: list[str] = []
    rows: list[list[str]] = []
    count: int = 0
    assumed: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class PageJobs:
    """The command line's jobs hold their owner's local files, so the page never sees those."""

    store: JobStore

    @property
    def uploads(self) -> Uploads:
        return Uploads(self.store.database.folder)

    def preview(self, source: Source) -> Preview:
        preview = Preview()
        try:
            with self.uploads.reading(source.upload, source.name) as path:
                _read_into(preview, path, source)
        except RequestError as error:
            if error.param == "upload":
                raise
            preview.problem = str(error)
        return preview

    def start(self, order: Order, model: ModelInfo) -> Job:
        """A full run has the key of its trial, and so takes over its answers."""
        fields = order.request_fields()
        check_fields(fields)
        with self.uploads.reading(order.upload, order.name) as path:
            rows = TableInput(
                path,
                read_rows(path, order.prompt, ReadOptions(order.sheet)),
                order.prompt,
                limit=TRIAL_ROWS if order.trial else None,
                max_rows=MAX_ROWS,
                system=order.system or None,
                fields=fields,
                truncate=order.truncate or None,
            )
            # By content, so that another file of the same name never replaces a finished job.
            source = f"{order.upload} [{order.sheet}]"
            earlier = self.store.with_key(rows.spec.key(model.fingerprint, source))
            if order.trial and earlier and not is_trial(earlier):
                return earlier  # A trial would replace it with three rows.
            notes = {"upload": order.upload, "sheet": order.sheet, "trial": order.trial}
            job = find_or_create(
                self.store,
                rows.spec,
                model,
                source=source,
                name=order.name,
                rows_digest=rows.digest,
                notes={"page": notes},
            )
            if job.status == "uploading":
                self._fill(job, rows)
        job = start_job(self.store, job)
        for trial in filter(is_trial, self._all()):
            if trial.id != job.id and trial.spec["page"]["upload"] == order.upload:
                self.store.delete(trial)
        if not order.trial:
            self.uploads.remove(order.upload)  # The job has its own copy of the rows.
        return job

    def get(self, job_id: str) -> Job:
        job = self.store.get(job_id)
        if "page" not in job.spec:
            raise NoSuchJob(job_id)
        return job

    def listed(self) -> list[Job]:
        return [job for job in self._all() if not is_trial(job)]

    def sweep(self) -> None:
        self.uploads.sweep()
        for trial in filter(is_trial, self._all()):
            if trial.times["created"] < time.time() - TRIAL_SECONDS:
                self.store.delete(trial)

    def sample(self, job: Job) -> Json:
        """The first finished rows and the first that failed, with the columns of the prompt."""
        spec = TableSpec(**job.spec)
        used = spec.prompt.used if spec.prompt else []
        output = TableOutput(spec)
        *answers, _ = output.added
        rows = [
            {
                "number": position + 1,
                "cells": _shown([*(cells[i] for i in used), *output.cells(result)[:-1]]),
                "error": result.get("error"),
            }
            for position, cells, result in self._first_results(job)
        ]
        return {"inputs": [spec.columns[i] for i in used], "answers": answers, "rows": rows}

    def _first_results(self, job: Job) -> Iterator[tuple[int, list[Cell], Json]]:
        wants_failure = job.failed > 0
        for count, (position, cells, result) in enumerate(self.store.results(job)):
            if count >= TRIAL_ROWS and not wants_failure:
                return
            if count < TRIAL_ROWS or "error" in result:
                wants_failure = wants_failure and "error" not in result
                yield position, cells, result

    def _fill(self, job: Job, rows: TableInput) -> None:
        try:
            for group in rows.groups():
                self.store.add_rows(job, [(rows.spec.digest(cells), cells) for cells in group])
        except Exception:
            self.store.delete(job)
            raise

    def _all(self) -> list[Job]:
        return [job for job in self.store.listed() if "page" in job.spec]


def is_trial(job: Job) -> bool:
    return bool(job.spec["page"]["trial"])


def _read_into(preview: Preview, path: Path, source: Source) -> None:
    if path.suffix in WORKBOOKS and is_zipfile(path):
        from makeway.tables.read_xlsx import sheets_with_rows  # Slow to import.

        preview.sheets = sheets_with_rows(path)
        preview.sheet = source.sheet or next(iter(preview.sheets), None)
    table = read_table(path, names_in(source.prompt), ReadOptions(preview.sheet))
    preview.columns = table.columns
    count = 0
    for count, (_, cells) in enumerate(table.rows(), 1):
        if count <= TRIAL_ROWS:
            preview.rows.append(_shown(cells))
        elif count > MAX_ROWS:
            raise too_many_rows(path, MAX_ROWS)
    if not count:
        raise no_rows(path)
    preview.count, preview.assumed = count, table.assumptions.sentence(with_options=False)


def _shown(cells: list[Cell]) -> list[str]:
    return [
        text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
        for text in map(as_text, cells)
    ]
