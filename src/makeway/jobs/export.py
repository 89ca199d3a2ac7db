"""Write a stored job's results: as a table, or as the output files of OpenAI's Batch API."""

import json
from collections.abc import Iterator
from pathlib import Path

from makeway.errors import RequestError
from makeway.jobs.options import ApiBatchOptions
from makeway.jobs.output import output_of
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.files import FileStore
from makeway.jobs.store.job import Job, Status
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.choose import table_task_of


def export(store: JobStore, job: Job, draft: Path, kind: str) -> None:
    """Write the rows that are finished so far to `draft`, in the format of the suffix `kind`."""
    if not isinstance(job.options, ApiBatchOptions):
        task = table_task_of(job)
        output = output_of(task, Corrections(store, job).all())
        output.write(draft, kind, task.finished(Answers(store, job).latest()))
    elif kind == ".jsonl":
        with draft.open("wb") as file:
            file.writelines(_api_lines(store, job))
    else:
        raise RequestError("A batch of the API is exported in OpenAI's format. Name a .jsonl file.")


def finalize(store: JobStore, job: Job) -> Job:
    """End a job that is finalizing or cancelling, and write the output files of an API batch.

    Any process may call this, any number of times.
    """
    for kind, count in (("output", job.done), ("error", job.failed)):
        if count and isinstance(job.options, ApiBatchOptions):
            FileStore(store).add(
                _api_lines(store, job, failed=kind == "error"),
                f"{job.id}_{kind}.jsonl",
                "batch_output",
                job.owner,
                job.options.output_lifetime,
                _file_id(job, kind),
            )
    ending: Status = "cancelled" if job.status == "cancelling" else "completed"
    return store.change(job, ending, only_from=[job.status])


def cancel(store: JobStore, job: Job) -> Job:
    job = store.change(job, "cancelling", only_from=["in_progress", "paused"])
    if job.status == "cancelling":
        job = finalize(store, job)
    if job.status != "cancelled":
        raise RequestError(f"{job.id} is {job.status}, so it can't be cancelled.")
    return job


def result_file_id(job: Job, kind: str) -> str | None:
    has_lines = job.failed if kind == "error" else job.done
    return _file_id(job, kind) if has_lines and job.status in ("completed", "cancelled") else None


def _file_id(job: Job, kind: str) -> str:
    return f"file-{job.id.partition('_')[2]}{kind}"


def _api_lines(store: JobStore, job: Job, *, failed: bool | None = None) -> Iterator[bytes]:
    """Yield the output lines: of failed rows, of successful rows, or by default of all rows."""
    for position, row, response in Answers(store, job):
        if failed in (None, response["status_code"] != 200):
            line_id = f"batch_req_{job.id.partition('_')[2]}_{position}"
            line = {"id": line_id, "custom_id": row["custom_id"], "error": None}
            line["response"] = response | {"request_id": line_id}
            yield json.dumps(line).encode() + b"\n"
