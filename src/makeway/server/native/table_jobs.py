"""The routes behind `makeway batch`. They are private, and may change with any release."""

import json
from typing import Annotated

from fastapi import Request, Response
from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs import control
from makeway.jobs.store import Job
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.validation import Items, validated
from makeway.server.http.encoding import json_response
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.tables.cells import MAX_ROW_CHARACTERS

router = json_router(prefix="/internal/jobs", include_in_schema=False)


class NewJob(BaseModel):
    spec: TableSpec
    source: str
    target: str | None = None
    input: str
    model: str | None = None


class Rows(BaseModel):
    rows: Items[Annotated[str, Field(max_length=6 * MAX_ROW_CHARACTERS)]]
    """Each as JSON text, so that the limits on a body's lists don't apply to its cells."""


class Start(BaseModel):
    target: str | None = None


@router.post("")
def find_or_create(body: NewJob, http: Request) -> Json:
    """A job whose status is `uploading` wants its rows. Any other has them already."""
    model = (
        state_of(http)
        .catalog.find(body.model, "embedding" if body.spec.embed else "chat")
        .backend.info
    )
    job = control.find_or_create(
        state_of(http).jobs,
        body.spec,
        model,
        source=body.source,
        name=body.source,
        rows_digest=body.input,
        target=body.target,
    )
    spec = TableSpec(**job.spec)
    is_older = spec.is_instructed and spec.instruction < body.spec.instruction
    return progress_of(job, http) | {"has_older_instruction": is_older}


@router.post("/{job_id}/rows")
def add_rows(job_id: str, body: Rows, http: Request) -> Json:
    job = _job(job_id, http)
    spec = validated(TableSpec, job.spec)
    try:
        rows = list(map(json.loads, body.rows))
    except ValueError:
        raise RequestError("Each row must be JSON text.") from None
    width = len(spec.columns) + (spec.image is not None)
    if any(not isinstance(cells, list) or len(cells) != width for cells in rows):
        raise RequestError("Each row needs one cell for each column.")
    state_of(http).jobs.add_rows(job, [(spec.digest(cells), cells) for cells in rows])
    return {}


@router.post("/{job_id}/start")
def start(job_id: str, body: Start, http: Request) -> Json:
    job = control.start_job(state_of(http).jobs, _job(job_id, http), body.target)
    state_of(http).catalog.wake_runners()
    return progress_of(job, http)


@router.post("/{job_id}/pause")
def pause(job_id: str, http: Request) -> Json:
    """An upload can't go on later, so it is dropped."""
    job = state_of(http).jobs.change(_job(job_id, http), "paused", only_from=["in_progress"])
    if job.status == "uploading":
        state_of(http).jobs.delete(job)
    state_of(http).catalog.wake_runners()
    return progress_of(job, http)


@router.get("/{job_id}")
def progress(job_id: str, http: Request) -> Json:
    return progress_of(_job(job_id, http), http)


@router.get("/{job_id}/results")
def results(job_id: str, after: int, http: Request) -> Response:
    return json_response({"results": state_of(http).jobs.results_page(_job(job_id, http), after)})


def _job(job_id: str, http: Request) -> Job:
    return control.as_table_job(state_of(http).jobs.get(job_id))


def progress_of(job: Job, http: Request) -> Json:
    counts = {"total": job.total, "done": job.done, "failed": job.failed, "skipped": job.skipped}
    models = [m for m in state_of(http).catalog.models if m.backend.info.fingerprint == job.model]
    missing = f"This server doesn't have {job.model_name}, or its file changed since the job began."
    problem = models[0].runner.problem if models else missing
    return {"id": job.id, "status": job.status, "problem": problem, **counts}
