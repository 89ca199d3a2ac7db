"""The routes behind `makeway batch`. They are private, and may change with any release."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import Request, Response
from pydantic import BaseModel, Field

from makeway.errors import ModelError, RequestError
from makeway.jobs.options import model_kind_for
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import NoSuchJob
from makeway.jobs.submit import Intake, Submission, wording_remark
from makeway.models.weights import exact_model, is_known, sampled
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.owners import SERVER_USER
from makeway.protocol.validation import Items
from makeway.server.http.caller import caller_of, jobs_of
from makeway.server.http.encoding import json_response
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.tables.cells import MAX_ROW_CHARACTERS

router = json_router(prefix="/internal/jobs", include_in_schema=False)


class NewJob(Submission):
    model: str | None = None
    embedder: str | None = None
    """The server's name for the embedding model that the command has found."""


class Examples(BaseModel):
    examples: Items[tuple[str, str]]


class Rows(BaseModel):
    rows: Items[Annotated[str, Field(max_length=6 * MAX_ROW_CHARACTERS)]]
    """Each row's cells and images, as JSON text, which the limits on lists don't count."""


class Start(BaseModel):
    target: str | None = None


@router.post("")
def open_job(body: NewJob, http: Request) -> Json:
    model = state_of(http).catalog.find(body.model, model_kind_for(body.options)).backend.info
    find = state_of(http).catalog.embedder_for_job
    intake = replace(_intake(http, model), find_embedder=lambda name: find(body.embedder or name))
    job_id, wants_rows = intake.open(body)
    return {"id": job_id, "wants_rows": wants_rows}


@router.post("/{job_id}/examples")
def add_examples(job_id: str, body: Examples, http: Request) -> Json:
    _intake(http).add_examples(_job(job_id, http).id, body.examples)
    return {}


@router.post("/{job_id}/rows")
def add_rows(job_id: str, body: Rows, http: Request) -> Json:
    rows = []
    for text in body.rows:
        with suppress(ValueError):
            match json.loads(text):
                case [list(cells), dict() | None as images]:
                    rows.append((cells, images))
                    continue
        raise RequestError("Each row must be the JSON text of its cells and its images.")
    _intake(http).add_rows(_job(job_id, http).id, rows)
    return {}


@router.post("/{job_id}/start")
def start(job_id: str, body: Start, http: Request) -> Json:
    job = _intake(http).start(_job(job_id, http).id, body.target)
    state_of(http).catalog.wake_runners()
    return progress_of(job, http) | {"wording": wording_remark(jobs_of(http), job)}


@router.post("/{job_id}/pause")
def pause(job_id: str, http: Request) -> Json:
    job = _intake(http).pause(_job(job_id, http).id)
    state_of(http).catalog.wake_runners()
    return progress_of(job, http)


@router.get("/{job_id}")
def progress(job_id: str, http: Request) -> Json:
    return progress_of(_job(job_id, http), http)


@router.get("/{job_id}/results")
def results(job_id: str, after: int, http: Request) -> Response:
    return json_response({"results": Answers(jobs_of(http), _job(job_id, http)).page(after)})


@router.get("/{job_id}/corrections")
def corrections(job_id: str, http: Request) -> Response:
    """Return the job's corrections, and the similar jobs whose corrections it can't inherit."""
    store, job = jobs_of(http), _job(job_id, http)
    by_field = Corrections(store, job).all()
    listed = [
        [name, position, *correction]
        for name, by_position in by_field.items()
        for position, correction in by_position.items()
    ]
    others = filter(job.has_same_prompt_and_file, store.listed())
    unfit = (other for other in others if not job.inherits_corrections_of(other))
    elsewhere = [other.id for other in unfit if Corrections(store, other).own()]
    return json_response({"corrections": listed, "elsewhere": elsewhere})


def _intake(http: Request, model: ModelInfo | None = None) -> Intake:
    """Return the intake for the caller's jobs.

    The jobs of the server's user hold local files. They belong to that user even if the server has
    a key, so that other holders of the key don't see them.
    """
    caller = caller_of(http)
    owner = SERVER_USER if caller.is_servers_user else caller.owner
    return Intake(jobs_of(http), "command", owner, model)


def _job(job_id: str, http: Request) -> Job:
    if (job := jobs_of(http).get(job_id)).origin != "command":
        raise NoSuchJob(job_id)
    return job


def progress_of(job: Job, http: Request) -> Json:
    counts = {"total": job.total, "done": job.done, "failed": job.failed, "skipped": job.skipped}
    about: Json = {"id": job.id, "status": job.status, "model": job.model_name} | counts
    about |= {"embedder": job.embedder_name, "findings": job.findings, "stage": None}
    about["lineage"] = job.lineage
    catalog = state_of(http).catalog
    for served in catalog.current_and_retired:
        info = served.backend.info
        if info.fingerprint == sampled(job.model) and _may_be_for(job, info):
            runner = served.runner
            about |= {"problem": runner.problem, "waiting_for": runner.waiting_for}
            if work := runner.preparation_of(job):
                about |= {"stage": work.stage, "problem": runner.problem or work.problem}
            return about
    missing = f"This server doesn't have {job.model_name}, or its file changed since the job began."
    return about | {"problem": missing, "waiting_for": None}


def _may_be_for(job: Job, model: ModelInfo) -> bool:
    """Return whether a model whose sampled fingerprint matches may be the job's model.

    The exact fingerprint needs the model's files to be read whole. So it is compared only for a
    running job, and only once it is known.
    """
    if job.status != "in_progress" or job.model == model.fingerprint or not is_known(model):
        return True
    with suppress(ModelError):
        return job.model == exact_model(model).fingerprint
    return False
