"""The routes behind the web page's jobs. They are private, and may change with any release."""

from pathlib import Path
from typing import Annotated, Literal

from fastapi import Request, Response, UploadFile
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask

from makeway.errors import RequestError
from makeway.jobs import export
from makeway.jobs.store.job import Job
from makeway.jobs.tasks.choose import table_task_of
from makeway.protocol import Json
from makeway.server.http.caller import caller_of, jobs_of
from makeway.server.http.encoding import json_response
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.server.native.table_jobs import progress_of
from makeway.server.web.checks import checks_of
from makeway.server.web.details import details_of
from makeway.server.web.form import Form, ThemesForm
from makeway.server.web.jobs import PageJobs
from makeway.server.web.labels import labels_in_file, labels_of_themes
from makeway.server.web.renames import OpenQuestions
from makeway.server.web.sources import Source
from makeway.server.web.uploads import UploadedFile
from makeway.tables.write import check_output

_SHOWN_PROMPT = 300

router = json_router(prefix="/internal/page", include_in_schema=False)


class Retry(BaseModel):
    """What to change before the rows that failed are tried again."""

    truncate: str | None = None
    max_tokens: int | None = Field(None, ge=1)


class Truths(BaseModel):
    truths: Annotated[dict[str, str], Field(fail_fast=True)] = {}


@router.post("/uploads")
def upload(file: UploadFile, http: Request) -> Response:
    return json_response({"upload": _jobs(http).uploads.add(file.file, file.filename or "")})


@router.post("/labels")
def labels(file: UploadedFile, http: Request) -> Response:
    return json_response(labels_in_file(_jobs(http).uploads, file))


@router.post("/themes")
def find_themes(form: ThemesForm, http: Request) -> Response:
    catalog = state_of(http).catalog
    model = catalog.find(form.model, "chat").backend.info
    return _changed(_jobs(http).find_themes(form, model, catalog.embedder_for_job), http)


@router.get("/jobs/{job_id}/themes")
def themes(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    if (job := jobs.get(job_id)).options.kind != "themes":
        raise RequestError(f"{job.id} finds no themes.")
    return json_response(labels_of_themes(jobs.store, job))


@router.post("/preview")
def preview(source: Source, http: Request) -> Response:
    return json_response(_jobs(http).preview(source).model_dump())


@router.post("/jobs")
def start(form: Form, http: Request) -> Response:
    catalog = state_of(http).catalog
    model = catalog.find(form.model, "chat").backend.info
    try:
        return _changed(_jobs(http).start(form, model, catalog.embedder_for_job), http)
    except OpenQuestions as asked:
        return json_response({"questions": asked.questions})


@router.get("/jobs")
def list_jobs(http: Request) -> Response:
    return json_response({"jobs": [_describe(job, http) for job in _jobs(http).listed()]})


@router.get("/jobs/{job_id}")
def progress(job_id: str, http: Request) -> Response:
    return json_response(_describe(_jobs(http).get(job_id), http))


@router.get("/jobs/{job_id}/details")
def details(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    return json_response(details_of(jobs.store, jobs.get(job_id)))


@router.post("/jobs/{job_id}/checks")
def checks(job_id: str, body: Truths, http: Request) -> Response:
    jobs = _jobs(http)
    return json_response(checks_of(jobs.store, jobs.get(job_id), body.truths))


@router.post("/jobs/{job_id}/cancel")
def cancel(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    return _changed(export.cancel(jobs.store, jobs.get(job_id)), http)


@router.post("/jobs/{job_id}/resume")
def resume(job_id: str, retry: Retry, http: Request) -> Response:
    jobs, catalog = _jobs(http), state_of(http).catalog
    job = jobs.get(job_id)
    table_task_of(job)  # This raises for a job of the Batch API, which can't be resumed.
    if retry.truncate or retry.max_tokens:
        ctx = catalog.find(job.model_name, "chat").backend.info.ctx
        job = jobs.amend(job, ctx, retry.truncate, retry.max_tokens)
    job = jobs.store.start(job, job.target)
    catalog.add_models_of_jobs()
    return _changed(job, http)


@router.delete("/jobs/{job_id}")
def delete(job_id: str, http: Request, keep_rows: bool = False) -> Response:
    """Delete a job. With `keep_rows`, it only leaves the list, and the form can use its rows."""
    jobs = _jobs(http)
    job = jobs.get(job_id)
    if keep_rows:
        jobs.store.set_aside(job)
    else:
        jobs.store.delete(job)
    state_of(http).catalog.wake_runners()
    return json_response({})


@router.get("/jobs/{job_id}/download")
def download(job_id: str, kind: Literal["csv", "tsv", "xlsx", "jsonl"], http: Request) -> Response:
    """Send a job's output.

    It is written whole first, so a fault gives an error, not a short file.
    """
    jobs = _jobs(http)
    job = jobs.get(job_id)
    check_output(Path(f"download.{kind}"), job.done + job.failed)
    with jobs.uploads.draft("the download") as draft:
        export.export(jobs.store, job, draft, f".{kind}")
    return FileResponse(
        draft,
        headers={"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"},
        media_type="application/octet-stream",
        filename=f"{job.id}.{kind}",
        background=BackgroundTask(draft.unlink, missing_ok=True),
    )


def _jobs(http: Request) -> PageJobs:
    return PageJobs(jobs_of(http), caller_of(http).owner)


def _changed(job: Job, http: Request) -> Response:
    state_of(http).catalog.wake_runners()
    return json_response(_describe(job, http))


def _describe(job: Job, http: Request) -> Json:
    return progress_of(job, http) | {
        "name": job.name,
        "origin": job.origin,
        "task": job.options.kind,
        "sheet": job.notes.get("sheet"),
        "prompt": (job.options.prompt or "")[:_SHOWN_PROMPT],
        "created": job.times["created"],
        "run": job.run,
    }
