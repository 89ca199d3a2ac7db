"""What a job's card shows besides its progress: settings, first answers, and cures for failures."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from makeway.jobs.store import Job, JobStore
from makeway.jobs.table import TableSpec
from makeway.jobs.table_output import TableOutput
from makeway.protocol import Json
from makeway.server.web.form import MOST_TRIED, form_of
from makeway.server.web.jobs import is_trial
from makeway.server.web.sources import shown
from makeway.tables.cells import as_text

_FIRST_ROWS = 3
_CUT_OFF = re.compile(r"The answer was cut off after (\d+) tokens\.")
_TOO_LONG = "maximum context length"
_MORE_TOKENS = 4


def details_of(store: JobStore, job: Job) -> Json:
    if job.kind == "batch":
        return {"settings": [("Model", job.model_name), ("Route", job.spec["endpoint"])]}
    spec = TableSpec(**job.spec)
    failure = store.first_failure(job) if job.failed else None
    first = list(islice(store.results(job), MOST_TRIED if is_trial(job) else _FIRST_ROWS))
    if failure and all(position != failure[0] for position, *_ in first):
        first.append(failure)
    used = spec.used_columns
    output, positions = TableOutput(spec), job.spec.get("page", {}).get("sample")
    rows = [
        {
            "number": (positions[position] if positions else position) + 1,
            "cells": shown([*(cells[i] for i in used), *output.cells(result)[:-1]]),
            "error": result.get("error"),
        }
        for position, cells, result in first
    ]
    inputs = [spec.columns[i] for i in used]
    return {
        "settings": [(name, text) for name, text in _settings(job, spec) if text],
        "form": form_of(job),
        "columns": [column for column in spec.columns if column and column not in inputs],
        "labelled": list(output.labelled),
        "sample": {"inputs": inputs, "answers": output.added[:-1], "rows": rows},
        "failures": _failures(store, job, spec, used),
    }


def _failures(store: JobStore, job: Job, spec: TableSpec, used: list[int]) -> Json:
    causes, longest = Counter[str](), None
    for error, count in store.errors(job).items() if job.failed else ():
        if cut := _CUT_OFF.fullmatch(error):  # Short of its own limit, it met the context's.
            cause = "cut_off" if int(cut[1]) >= spec.max_tokens else "too_long"
        else:
            cause = "too_long" if _TOO_LONG in error else "other"
        causes[cause] += count
        if (
            cause == "too_long"
            and used
            and not longest
            and (row := store.first_failure(job, error))
        ):
            longest = spec.columns[max((len(as_text(row[1][i])), i) for i in used)[1]]
    return {
        **causes,
        "max_tokens": spec.max_tokens,
        "more_tokens": _MORE_TOKENS * spec.max_tokens,
        "shorten": None if spec.embed or longest == spec.truncate else longest,
        "shortened": spec.truncate,
    }


def _settings(job: Job, spec: TableSpec) -> Iterator[tuple[str, str | None]]:
    notes = job.spec.get("page", {})
    yield from {"Model": job.model_name, "Sheet": notes.get("sheet"), "Output": job.target}.items()
    given = [(name, value) for name, value in notes.get("reading", {}).items() if value is not None]
    yield from ((name.replace("_", " ").capitalize(), repr(value)) for name, value in given)
    yield from {"File": notes.get("assumed"), "Prompt": spec.template}.items()
    yield "System prompt", spec.system
    choices = spec.fields.get("choice", ())
    lines = [f"{c}: {spec.meanings[c]}" if c in spec.meanings else c for c in choices]
    yield f"Choices for {spec.column or 'output'}", "\n".join(lines)
    fields = spec.schema_.get("properties", {}) if spec.schema_fields else {}
    yield from ((f"Field {name}", _in_words(schema)) for name, schema in fields.items())
    yield "Schema", None if fields or not spec.schema_ else _as_json(spec.schema_)
    yield "Examples", "\n".join(" → ".join(shown(list(example))) for example in spec.examples)
    if spec.embed:
        yield "Answer", "An embedding" if spec.group is None else f"Groups at {spec.group}"
        return
    yield "Image column", None if spec.image is None else spec.columns[spec.image]
    yield "Max tokens a row", str(spec.max_tokens)
    yield "If a row is too long", f"Shorten {spec.truncate}" if spec.truncate else "It fails"
    if spec.labels:
        yield "Confidence", "Yes" if spec.confidence else "No"
        yield "Votes", str(spec.votes)
    for name in ("temperature", "seed", "reasoning_effort"):
        if name in spec.fields:
            yield name.replace("_", " ").capitalize(), str(spec.fields[name])
    yield "A row for each of", spec.explode


def _in_words(schema: object) -> str:
    """For what the form makes. Any other schema is shown whole."""
    if not isinstance(schema, dict) or schema.keys() - {"type", "enum", "description"}:
        return _as_json(schema)
    kind = ", ".join(map(as_text, schema.get("enum", ()))) or as_text(schema.get("type"))
    return "\n".join(filter(None, [kind, as_text(schema.get("description"))]))


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
