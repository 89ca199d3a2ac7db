"""Check an input file of OpenAI's Batch API, and store its lines as a job's rows.

One faulty line fails the whole batch, before any row runs.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from makeway.jobs.rows import Images
from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.api_batch import line_fault

MAX_REQUESTS = 100_000
_MOST_ERRORS = 100
_CHUNK_ROWS = 2000
_CHUNK_BYTES = 8 * 2**20


def first_model(path: Path, routes: tuple[str, ...]) -> str | None:
    for _, line in _lines(path):
        request = _parsed(line)
        return None if line_fault(request, routes) else request["body"].get("model")
    return None


def load(
    store: JobStore, job: Job, path: Path, route: str, has_model: Callable[[str | None], bool]
) -> Job:
    """Start the batch, or fail it as a whole if any line is at fault."""
    errors: list[dict[str, Any]] = []
    rows: list[tuple[bytes, Any, Images]] = []
    seen: set[str] = set()
    size = 0
    for number, line in _lines(path):
        request = _parsed(line)
        fault = line_fault(request, (route,))
        if not fault and request["custom_id"] in seen:
            fault = "duplicate_custom_id", f"custom_id {request['custom_id']!r} is used twice."
        if not fault and not has_model(request["body"].get("model")):
            fault = (
                "mismatched_model",
                f"A batch has one model, and this one's is {job.model_name}.",
            )
        if len(seen) == MAX_REQUESTS:
            fault = "too_many_requests", f"A batch may have at most {MAX_REQUESTS:,} requests."
        if fault:
            errors.append({"code": fault[0], "message": fault[1], "line": number, "param": None})
            if len(errors) == _MOST_ERRORS or len(seen) == MAX_REQUESTS:
                break
            continue
        seen.add(request["custom_id"])
        rows.append((b"", {"custom_id": request["custom_id"], "body": request["body"]}, None))
        size += len(line)
        if len(rows) == _CHUNK_ROWS or size > _CHUNK_BYTES:
            store.add_rows(job, [] if errors else rows)
            rows, size = [], 0
    if not (seen or errors):
        errors.append({"code": "empty_file", "message": "The file has no requests.", "line": None})
    if errors:
        return store.reject(store.amend(replace(job, notes={"errors": errors})))
    store.add_rows(job, rows)
    return store.start(job)


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    with path.open(encoding=encoding, errors=errors) as text:
        yield from ((number, line) for number, line in enumerate(text, 1) if line.strip())
