"""Write a batch's results as the output and error files of OpenAI's Batch API."""

import json
from collections.abc import Iterator

from makeway.jobs.files import FileStore
from makeway.jobs.store import Job, JobStore


def output_lines(store: JobStore, job: Job, *, failed: bool | None = None) -> Iterator[bytes]:
    for position, row, response in store.results(job):
        if failed is None or failed == (response["status_code"] != 200):
            line_id = f"batch_req_{job.id.partition('_')[2]}_{position}"
            line = {"id": line_id, "custom_id": row["custom_id"], "error": None}
            yield (
                json.dumps(line | {"response": response | {"request_id": line_id}}).encode() + b"\n"
            )


def result_file_id(job: Job, kind: str) -> str | None:
    has_lines = job.failed if kind == "error" else job.done
    ended = job.status in ("completed", "cancelled")
    return _file_id(job, kind) if has_lines and ended else None


def store_results(store: JobStore, job: Job) -> None:
    for kind, count in (("output", job.done), ("error", job.failed)):
        if count:
            FileStore(store.database).add(
                output_lines(store, job, failed=kind == "error"),
                f"{job.id}_{kind}.jsonl",
                "batch_output",
                job.spec.get("output_lifetime"),
                _file_id(job, kind),
            )


def _file_id(job: Job, kind: str) -> str:
    return f"file-{job.id.partition('_')[2]}{kind}"
