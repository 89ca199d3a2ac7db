"""The rows of the page's review table, and the examples that its corrections make."""

from makeway.errors import RequestError
from makeway.jobs.corrections import Corrections
from makeway.jobs.store import Job, JobStore
from makeway.jobs.table import TableSpec
from makeway.jobs.table_output import TableOutput
from makeway.protocol import Json
from makeway.report.tally import label_text
from makeway.server.web.sources import shown
from makeway.tables.cells import as_text

MOST_EXAMPLES = 20
"""Every row's prompt has them all, and they must leave it room."""


def review_page(
    store: JobStore, job: Job, field: str, after: tuple[float, int], *, reviewed: bool
) -> Json:
    spec, corrections = TableSpec(**job.spec), Corrections(store, job)
    labels, own = corrections.labels(field), corrections.all().get(field, {})
    output, used = TableOutput(spec), spec.used_columns
    rows = []
    for position, confidence in corrections.least_confident(field, after, reviewed=reviewed):
        cells, result = store.result(job, position)
        scores = result.get("scores", {}).get(output.labelled[field])
        rows.append(
            {
                "position": position,
                "cells": shown([cells[i] for i in used]),
                "label": label_text(output.values(result)[output.answers.index(field)]),
                "confidence": scores and scores[0],
                "rank": confidence,
                "correction": label_text(own[position]) if position in own else None,
            }
        )
    inputs = [spec.columns[i] for i in used]
    return {"inputs": inputs, "labels": list(labels), "rows": rows, "reviewed": len(own)}


def examples_of(store: JobStore, job: Job) -> list[Json]:
    """Rows whose label the user changed come before those whose label they confirmed."""
    spec, corrections = TableSpec(**job.spec), Corrections(store, job).all()
    output, used = TableOutput(spec), spec.used_columns
    changed: dict[str, Json] = {}
    confirmed: dict[str, Json] = {}
    for position in sorted({position for labels in corrections.values() for position in labels}):
        try:
            row, result = store.result(job, position)
        except RequestError:  # Its label came from an earlier job, and the model isn't there yet.
            continue
        given = dict(zip(output.answers, output.values(result), strict=True))
        own = {field: each[position] for field, each in corrections.items() if position in each}
        cells = {spec.columns[i]: as_text(row[i]) for i in used}
        example = {"cells": cells, "answer": given | own}
        (confirmed if given | own == given else changed)[repr(cells)] = example
        if len(changed) == MOST_EXAMPLES:
            break
    unchanged = [example for key, example in confirmed.items() if key not in changed]
    return [*changed.values(), *unchanged][:MOST_EXAMPLES]
