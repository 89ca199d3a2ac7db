"""The routes behind the web page's jobs. They are private, and may change with any release."""

from typing import Literal

from fastapi import Request, Response, UploadFile
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from makeway.jobs.control import cancel_job, start_job
from makeway.jobs.store import Job
from makeway.jobs.table import TableSpec
from makeway.jobs.table_output import TableOutput
from makeway.protocol import Json
from makeway.server.http.encoding import json_response
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.server.native.table_jobs import progress_of
from makeway.server.web.jobs import Order, PageJobs, Source, is_trial

router = json_router(prefix="/internal/page", include_in_schema=False)


@router.post("/uploads")
def upload(file: UploadFile, http: Request) -> Response:
    return json_response({"upload": _jobs(http).uploads.add(file.file, file.filename or "")})


@router.delete("/uploads/{upload_id}")
def remove_upload(upload_id: str, http: Request) -> Response:
    _jobs(http).uploads.remove(upload_id)
    return json_response({})


@router.post("/preview")
def preview(source: Source, http: Request) -> Response:
    return json_response(_jobs(http).preview(source).model_dump())


@router.post("/jobs")
def start(order: Order, http: Request) -> Response:
    catalog = state_of(http).catalog
    job = _jobs(http).start(order, catalog.find(order.model, "chat").backend.info)
    catalog.wake_runners()
    return json_response(_describe(job, http))


@router.get("/jobs")
def list_jobs(http: Request) -> Response:
    jobs = _jobs(http)
    jobs.sweep()
    return json_response({"jobs": [_describe(job, http) for job in jobs.listed()]})


@router.get("/jobs/{job_id}")
def show(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    job = jobs.get(job_id)
    return json_response(_describe(job, http) | {"sample": jobs.sample(job)})


@router.post("/jobs/{job_id}/cancel")
def cancel(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    return _changed(cancel_job(jobs.store, jobs.get(job_id)), http)


@router.post("/jobs/{job_id}/resume")
def resume(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    job = start_job(jobs.store, jobs.get(job_id))
    state_of(http).catalog.add_models_of_jobs()
    return _changed(job, http)


@router.delete("/jobs/{job_id}")
def delete(job_id: str, http: Request) -> Response:
    jobs = _jobs(http)
    jobs.store.delete(jobs.get(job_id))
    state_of(http).catalog.wake_runners()
    return json_response({})


@router.get("/jobs/{job_id}/download")
def download(job_id: str, kind: Literal["csv", "tsv", "xlsx", "jsonl"], http: Request) -> Response:
    """Written whole before it is sent, so that a fault is an error and not a short file."""
    jobs = _jobs(http)
    job = jobs.get(job_id)
    with jobs.uploads.draft("the download") as draft:
        TableOutput(TableSpec(**job.spec)).write(draft, f".{kind}", jobs.store.results(job))
    return FileResponse(
        draft,
        headers={"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"},
        media_type="application/octet-stream",
        filename=f"{job.id}.{kind}",
        background=BackgroundTask(draft.unlink, missing_ok=True),
    )


def _jobs(http: Request) -> PageJobs:
    return PageJobs(state_of(http).jobs)


def _changed(job: Job, http: Request) -> Response:
    state_of(http).catalog.wake_runners()
    return json_response(_describe(job, http))


def _describe(job: Job, http: Request) -> Json:
    return progress_of(job, http) | {
        "name": job.name,
        "sheet": job.spec["page"]["sheet"],
        "trial": is_trial(job),
        "prompt": job.spec["template"],
        "model": job.model_name,
        "created": job.times["created"],
    }
