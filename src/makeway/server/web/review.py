"""Describe a job's rows for the page's review, and store the corrections that are made there."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, Field

from makeway.jobs.review.outcome import author_of
from makeway.jobs.review.reviewing import Listing, Review
from makeway.jobs.rows import Correction, has_answer
from makeway.jobs.store.corrections import StaleCorrectionError
from makeway.protocol import Json
from makeway.protocol.validation import Items
from makeway.server.web.sources import MAX_ROWS, shown

_PAGE_ROWS = 25
_LONGEST_VALUE = 100_000

Position = Annotated[int, Field(ge=0, lt=MAX_ROWS * 2)]


class WantedRows(BaseModel):
    field: str
    listing: Listing = "doubtful"
    shown: Items[Position] = []


class Change(BaseModel):
    field: str
    position: Position
    text: str | None = Field(None, max_length=_LONGEST_VALUE)
    """The value as the user chose or typed it. `None` takes the correction back."""
    start: int | None = Field(None, ge=0)
    in_sample: bool = False
    seen: float = 0
    """The `time` of the answer that the page showed, which reveals a change by another tab."""


def review_page(review: Review, wanted: WantedRows) -> Json:
    job, names = review.job, review.task.form.names
    positions = review.next_positions(wanted.listing, wanted.field, set(wanted.shown), _PAGE_ROWS)
    return {
        "inputs": [job.layout.columns[index] for index in review.task.used_columns],
        "labels": [list(review.task.form.labels_by_text(name)) for name in names],
        "rows": _rows(review, positions),
        "is_last": len(positions) < _PAGE_ROWS,
        "is_running": job.status == "in_progress",
    }


def apply_change(review: Review, change: Change) -> Json:
    """Return whether the change was saved, and the answer as the store now has it."""
    field, position = change.field, change.position
    stored = review.corrections.own().get(field, {}).get(position)
    correction = None
    is_saved = True
    review.check_field(field)
    review.answers.row(position)  # This raises if the job has no such row.
    if change.text is not None:
        in_sample = stored.in_sample if stored else change.in_sample
        correction = review.correction_for(field, position, change.text, change.start)
        correction = correction._replace(in_sample=in_sample)
    try:
        review.corrections.set(field, position, correction, change.seen)
    except StaleCorrectionError:
        is_saved = stored == correction  # The page sends a change again if the reply was lost.
    (row,) = _rows(review, [position])
    return {"is_saved": is_saved, "answer": row["answers"][review.task.form.names.index(field)]}


def _rows(review: Review, positions: list[int]) -> list[Json]:
    task, corrections = review.task, review.corrections.all()
    records = review.corrections.records()
    times = {(field, position): time for field, position, _, time in records}
    earlier_rows = review.finished(review.answers.earlier_at(positions))
    earlier = {position: result for position, _, result in earlier_rows}

    def answer(position: int, result: Json, name: str) -> Json:
        given = task.as_correction(result, name)
        correction = corrections.get(name, {}).get(position)
        before = task.form.values(earlier.get(position, result))[name]
        score = result.get("scores", {}).get(task.form.labelled.get(name, name))
        score = score or result.get("scores", {}).get(name)
        return {
            "given": review.text_of(name, given.value) if has_answer(result) else None,
            "author": author_of(result, name),
            "confidence": score[0] if isinstance(score, list) else score,
            "before": None if before == given.value else review.text_of(name, before),
            "correction": review.text_of(name, correction.value) if correction else None,
            "in_sample": bool(correction and correction.in_sample),
            "time": times.get((name, position), 0),
            "quotes": _quotes(correction or given),
        }

    return [
        {
            "position": position,
            "cells": shown([cells[index] for index in task.used_columns]),
            "answers": [answer(position, result, name) for name in task.form.names],
        }
        for position, cells, result in review.rows_at(positions)
    ]


def _quotes(correction: Correction) -> list[Json]:
    """Return each quote of an extracted value with its offset. A list or an object has several."""
    place = correction.place or {}
    pairs = zip(_leaves(place.get("quote")), _leaves(place.get("start")), strict=True)
    return [{"text": quote, "start": start} for quote, start in pairs if quote]


def _leaves(value: Any) -> Iterator[Any]:
    if not isinstance(value, dict | list):
        yield value
        return
    for each in value.values() if isinstance(value, dict) else value:
        yield from _leaves(each)
