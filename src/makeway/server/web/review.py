"""The rows of the page's review table, and the examples that its corrections make."""

from makeway.errors import RequestError
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.choose import chat_task_of
from makeway.protocol import Json
from makeway.server.web.form import MOST_CORRECTIONS
from makeway.server.web.sources import shown
from makeway.tables.cells import as_text, label_text

_MOST_WITHOUT_CLASSIFIER = 20
"""The most examples of a job whose every prompt has them all. They must leave the row room."""


def review_page(
    store: JobStore, job: Job, field: str, after: tuple[float, int], *, reviewed: bool
) -> Json:
    task, corrections = chat_task_of(job), Corrections(store, job)
    labels, own = corrections.labels(field), corrections.all().get(field, {})
    answers, used = Answers(store, job), task.used_columns
    rows = []
    for position, confidence in corrections.least_confident(field, after, reviewed=reviewed):
        _, cells, result = answers.at(position)
        scores = result.get("scores", {}).get(task.form.labelled[field])
        rows.append(
            {
                "position": position,
                "cells": shown([cells[i] for i in used]),
                "label": label_text(task.form.values(result)[field]),
                "confidence": scores and scores[0],
                "rank": confidence,
                "correction": label_text(own[position]) if position in own else None,
            }
        )
    inputs = [job.layout.columns[i] for i in used]
    return {"inputs": inputs, "labels": list(labels), "rows": rows, "reviewed": len(own)}


def examples_of(store: JobStore, job: Job) -> list[Json]:
    """Rows whose label the user changed come before those whose label they confirmed."""
    task, corrections = chat_task_of(job), Corrections(store, job).all()
    answers, used = Answers(store, job), task.used_columns
    most = (
        MOST_CORRECTIONS
        if task.form.learnable and task.options.method != "model"
        else _MOST_WITHOUT_CLASSIFIER
    )
    changed: dict[str, Json] = {}
    confirmed: dict[str, Json] = {}
    for position in sorted({position for labels in corrections.values() for position in labels}):
        try:
            _, row, result = answers.at(position)
        except RequestError:  # Its label came from an earlier job, and the model isn't there yet.
            continue
        given = task.form.values(result)
        own = {field: each[position] for field, each in corrections.items() if position in each}
        cells = {job.layout.columns[i]: as_text(row[i]) for i in used}
        example = {"cells": cells, "answer": given | own}
        (confirmed if given | own == given else changed)[repr(cells)] = example
        if len(changed) == most:
            break
    unchanged = [example for key, example in confirmed.items() if key not in changed]
    return [*changed.values(), *unchanged][:most]
