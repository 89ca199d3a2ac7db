"""Gather what a job's card shows besides its progress: settings, first answers and failures."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from makeway.errors import ContextLengthError
from makeway.jobs.options import ApiBatchOptions, BatchOptions, TableJobOptions
from makeway.jobs.output import TableOutput
from makeway.jobs.review.reviewing import ROWS_THAT_SETTLE_DATES, can_be_reviewed
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import wording_remark
from makeway.jobs.tasks.base import TableTask
from makeway.jobs.tasks.choose import table_task_of
from makeway.jobs.tasks.generate import MAX_TOKENS_REACHED
from makeway.protocol import Json
from makeway.server.web.form import MOST_TRIED, form_of
from makeway.server.web.jobs import shortened_columns
from makeway.server.web.option_names import label_of
from makeway.server.web.sources import shown
from makeway.tables.cells import as_text

_FIRST_ROWS = 3
_MORE_TOKENS = 4
_LONG_BESIDE_THE_LONGEST = 0.1


def details_of(store: JobStore, job: Job) -> Json:
    settings = [("Model", job.model_name), ("Embedding model", job.embedder_name)]
    settings.append(("Wording", wording_remark(store, job)))
    if isinstance(job.options, ApiBatchOptions):
        return {
            "settings": [each for each in [*settings, ("Route", job.options.endpoint)] if each[1]]
        }
    task, answers = table_task_of(job), Answers(store, job)
    failures = answers.failures()
    used = task.used_columns
    positions = job.notes.get("sample")
    first = list(islice(answers, MOST_TRIED if job.origin == "trial" else _FIRST_ROWS))
    first_failed = min((position for _, position in failures.values()), default=None)
    if first_failed is not None and all(position != first_failed for position, *_ in first):
        first.append(answers.at(first_failed))
    later = islice(answers, _FIRST_ROWS, ROWS_THAT_SETTLE_DATES) if task.form.schema else ()
    rows = [
        {
            "number": (positions[position] if positions else position) + 1,
            "cells": shown([*(cells[index] for index in used), *task.added_cells(result)]),
            "error": result.get("error"),
        }
        for position, cells, result in islice(task.finished([*first, *later]), len(first))
    ]
    inputs = [job.layout.columns[index] for index in used]
    return {
        "settings": [(name, text) for name, text in [*settings, *_settings(job, task)] if text],
        "form": form_of(job),
        "columns": [column for column in job.layout.columns if column and column not in inputs],
        "labelled": list(task.form.labelled),
        "reviewable": task.form.names if can_be_reviewed(job) else [],
        "sample": {"inputs": inputs, "answers": TableOutput(task).added[:-1], "rows": rows},
        "failures": _causes(job, task, answers, failures),
    }


def _causes(
    job: Job,
    task: TableTask[TableJobOptions],
    answers: Answers,
    failures: dict[str | None, tuple[int, int]],
) -> Json:
    """Count the failures by cause, and suggest a column to shorten and a higher token limit."""
    too_long, position = failures.get(ContextLengthError.code, (0, 0))
    cut_off, _ = failures.get(MAX_TOKENS_REACHED, (0, 0))
    other = sum(count for count, _ in failures.values()) - too_long - cut_off
    causes: Json = {"too_long": too_long, "cut_off": cut_off, "other": other}
    if not isinstance(options := task.options, BatchOptions):
        return causes
    cells = answers.at(position)[1] if too_long else []
    shortened = shortened_columns(job)
    lengths = {
        job.layout.columns[index]: len(as_text(cells[index]))
        for index in task.used_columns
        if cells
    }
    least = _LONG_BESIDE_THE_LONGEST * max(lengths.values(), default=0)
    untried = [name for name in lengths if name not in shortened and lengths[name] >= least]
    return causes | {
        "max_tokens": options.token_limit,
        "more_tokens": _MORE_TOKENS * options.token_limit,
        "shorten": max(untried, key=lengths.__getitem__, default=None),
    }


def _settings(job: Job, task: TableTask[TableJobOptions]) -> Iterator[tuple[str, str | None]]:
    """List every option that the job has, so that a new option needs no code here."""
    notes, options = job.notes, asdict(task.options)
    yield from {"Output": job.target, "File": notes.get("assumed")}.items()
    yield "File of examples", " ".join(notes.get("remarks", ()))
    if task.form.fields:
        options.pop("schema")
    reading = notes.get("reading", {}) | {"sheet": notes.get("sheet")}
    for name, value in (reading | options).items():
        is_default = value is None or value is False or (name, value) == ("method", "auto")
        if not is_default and name != "kind":
            yield label_of(name), _in_words(name, value)
    yield from ((f"Field {name}", _field_in_words(each)) for name, each in task.form.fields.items())


def _in_words(name: str, value: Any) -> str:
    match name:
        case "choices":
            return "\n".join(f"{label}: {text}" if text else label for label, text in value.items())
        case "examples" | "master":
            return f"{value[0]:,}"
        case "truth" | "where" | "on" | "master_columns":
            return "\n".join(value)
        case "truncate" if value is not True:
            return f"Shorten {value}"
        case "separator":
            return repr(value)
    return "Yes" if value is True else as_text(value)


def _field_in_words(schema: Json) -> str:
    """Describe a field's schema in words, or as JSON if it says more than the form can."""
    if not schema or schema.keys() - {"type", "enum", "description", "title"}:
        return json.dumps(schema, ensure_ascii=False)
    kind = ", ".join(map(as_text, schema.get("enum", ()))) or as_text(schema.get("type"))
    return "\n".join(filter(None, [kind, as_text(schema.get("description"))]))
