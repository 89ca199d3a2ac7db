"""OpenAI's Batch API. A batch is a job in the same store as those of `makeway batch`."""

from contextlib import suppress
from functools import cache
from typing import Annotated

from fastapi import Query, Request
from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.export import result_file_id
from makeway.jobs.inputs import api_batch
from makeway.jobs.options import ApiBatchOptions
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import NoSuchJob
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.server.catalog import ModelNotFound
from makeway.server.http.caller import caller_of, jobs_of
from makeway.server.http.errors import Refusal
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.server.openai.batch_lines import ROUTES
from makeway.server.openai.files import LONGEST_LIFETIME, files_of, find_file, page_of

Metadata = Annotated[dict[str, Annotated[str, Field(max_length=512)]], Field(fail_fast=True)]

router = json_router()


class Expiry(BaseModel):
    seconds: int = Field(ge=1, le=LONGEST_LIFETIME)


class NewBatch(BaseModel):
    input_file_id: str = Field(pattern=r"^[\w-]{1,64}$")
    endpoint: str
    completion_window: str = Field("24h", pattern=r"^\w{1,16}$")
    """The window is reported back but never enforced, so that a slow machine's work is kept."""
    metadata: Metadata | None = Field(None, max_length=16)
    output_expires_after: Expiry | None = None


@router.post("/batches")
def create(body: NewBatch, http: Request) -> Json:
    if body.endpoint not in ROUTES:
        raise RequestError(f"endpoint must be {' or '.join(ROUTES)}.", "endpoint")
    file = find_file(body.input_file_id, http)
    if file["purpose"] != "batch":
        raise RequestError("The input file must be uploaded with purpose 'batch'.", "input_file_id")
    store = jobs_of(http)
    path, expiry = files_of(http).path(file), body.output_expires_after

    def model_of(name: str | None) -> ModelInfo:
        return state_of(http).catalog.find(name, ROUTES[body.endpoint].model_kind).backend.info

    @cache  # Finding a name may search the library.
    def has_model(name: str | None) -> bool:
        with suppress(ModelNotFound):
            return not name or model_of(name).name == model.name
        return False

    model = model_of(api_batch.first_model(path, tuple(ROUTES)))
    given = body.model_dump(exclude={"output_expires_after"})
    options = ApiBatchOptions(**given, output_lifetime=expiry.seconds if expiry else None)
    job = Job(
        name=file["filename"],
        origin="api",
        owner=caller_of(http).owner,
        options=options,
        model=store.identify(model).fingerprint,
        model_name=model.name,
    )
    job = api_batch.load(store, store.create(job), path, body.endpoint, has_model)
    state_of(http).catalog.wake_runners()
    return _describe(job)


@router.get("/batches")
def list_batches(
    http: Request, after: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 20
) -> Json:
    listed = [_describe(job) for job in jobs_of(http).listed() if job.origin == "api"]
    return page_of(listed, after, limit, newest_first=True)


@router.get("/batches/{batch_id}")
def retrieve(batch_id: str, http: Request) -> Json:
    return _describe(_batch(batch_id, http))


@router.post("/batches/{batch_id}/cancel")
def cancel(batch_id: str, http: Request) -> Json:
    job = jobs_of(http).change(_batch(batch_id, http), "cancelling", only_from=["in_progress"])
    if job.status not in ("cancelling", "cancelled"):
        raise Refusal(400, f"The batch is {job.status}, so it can't be cancelled.")
    state_of(http).catalog.wake_runners()
    return _describe(job)


def _batch(batch_id: str, http: Request) -> Job:
    job = jobs_of(http).get(batch_id)
    if job.origin != "api":
        raise NoSuchJob(batch_id)
    return job


def _describe(job: Job) -> Json:
    errors = job.notes.get("errors")
    batch = {
        "id": job.id,
        "object": "batch",
        "model": job.model_name,
        "status": job.status,
        **{
            key: getattr(job.options, key)
            for key in ("input_file_id", "endpoint", "completion_window", "metadata")
        },
        **{f"{status}_at": when for status, when in job.times.items()},
        "request_counts": {"total": job.total, "completed": job.done, "failed": job.failed},
        "output_file_id": result_file_id(job, "output"),
        "error_file_id": result_file_id(job, "error"),
        "errors": errors and {"object": "list", "data": errors},
    }
    return {key: value for key, value in batch.items() if value is not None}
