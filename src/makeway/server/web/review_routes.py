"""The routes behind the web page's review. They are private, and may change with any release."""

from typing import Annotated

from fastapi import Query, Request, Response

from makeway.jobs.review.outcome import outcome_of
from makeway.jobs.review.relabelling import relabel
from makeway.jobs.review.reviewing import Review
from makeway.server.http.caller import jobs_of
from makeway.server.http.encoding import json_response
from makeway.server.http.reading import json_router
from makeway.server.http.state import state_of
from makeway.server.web.review import Change, WantedRows, apply_change, review_page

router = json_router(prefix="/internal/page/jobs", include_in_schema=False)


@router.post("/{job_id}/review")
def rows(job_id: str, wanted: WantedRows, http: Request) -> Response:
    return json_response(review_page(_review(job_id, http), wanted))


@router.get("/{job_id}/text")
def whole_text(
    job_id: str, http: Request, position: Annotated[int, Query(ge=0, lt=2**31)] = 0
) -> Response:
    review = _review(job_id, http)
    return json_response({"text": review.task.asked(review.answers.row(position).content)})


@router.post("/{job_id}/corrections")
def correct(job_id: str, change: Change, http: Request) -> Response:
    return json_response(apply_change(_review(job_id, http), change))


@router.get("/{job_id}/outcome")
def outcome(job_id: str, http: Request) -> Response:
    return json_response(outcome_of(_review(job_id, http)))


@router.post("/{job_id}/relabel")
def relabel_job(job_id: str, http: Request) -> Response:
    review, catalog = _review(job_id, http), state_of(http).catalog
    ctx = catalog.find(review.job.model_name, "chat").backend.info.ctx
    relabel(review, ctx, catalog.embedder_for_job)
    catalog.add_models_of_jobs()
    catalog.wake_runners()
    return json_response({})


def _review(job_id: str, http: Request) -> Review:
    store = jobs_of(http)
    return Review(store, store.get(job_id))
