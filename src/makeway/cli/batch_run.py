"""Hand a job to the server, follow its progress, and write its output.

However this command ends, the finished rows stay in the server's store.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from makeway.cli.batch_input import BatchInput
from makeway.cli.output import say
from makeway.cli.progress import JobProgress
from makeway.client.http import Client
from makeway.errors import MakewayError
from makeway.protocol import Json
from makeway.tables.output import OutputFile

_JOBS = "/internal/jobs"
_POLL_SECONDS, _LAST_POLL_SECONDS, _LAST_ROWS = 1.0, 0.2, 16
"""Each poll takes a core from the model, so they are frequent only near the end."""
_GO_ON = "Finished rows are kept: run the same command to go on."


def run_job(client: Client, rows: BatchInput, output: OutputFile) -> int:
    """Returns how many rows failed."""
    target = {"target": str(output.path)}
    about = {"spec": rows.spec.model_dump(), "source": rows.source, "input": rows.digest, **target}
    job = client.post(_JOBS, about | {"model": client.model})
    path = f"{_JOBS}/{job['id']}"
    first_error: list[str] = []
    try:
        if job["status"] == "uploading":
            _upload(client, path, rows)
        job = _follow(client, path, client.post(f"{path}/start", target))
        with output.writing() as draft:
            rows.spec.write(draft, output.kind, _results(client, path, job["total"], first_error))
    except KeyboardInterrupt:
        with suppress(MakewayError):
            job = client.post(f"{path}/pause", {})
        say(f"Paused at {job['done']:,} of {rows.count:,} rows. Run the same command to go on.")
        raise
    skipped = f", {job['skipped']:,} skipped as empty" if job.get("skipped") else ""
    done = job["done"] - job.get("skipped", 0)
    say(f"Wrote {output.path}: {done:,} rows done, {job['failed']:,} failed{skipped}.")
    if first_error:
        say(f"The first failure is in row {first_error[0]}")
        say("The same command retries only these. See also --truncate and --max-tokens.")
    return int(job["failed"])


def _upload(client: Client, path: str, rows: BatchInput) -> None:
    try:
        for chunk in rows.chunks():
            client.post(f"{path}/rows", chunk)
    except (MakewayError, OSError):
        with suppress(MakewayError):
            client.post(f"{path}/pause", {})  # It drops an upload.
        raise


def _follow(client: Client, path: str, job: Json) -> Json:
    if job["done"]:
        say(f"{job['done']:,} of {job['total']:,} rows are already done.")
    troubled_since = None
    with JobProgress(job["done"], job["total"]) as progress:
        while job["status"] == "in_progress":
            left = job["total"] - job["done"] - job["failed"]
            time.sleep(_POLL_SECONDS if left > _LAST_ROWS else _LAST_POLL_SECONDS)
            try:
                job = client.get(path)
            except MakewayError as error:
                raise MakewayError(f"{str(error).rstrip('.')}. {_GO_ON}") from None
            progress.show(job["done"] + job["failed"], job["failed"])
            troubled_since = (troubled_since or time.monotonic()) if job["problem"] else None
            if troubled_since and time.monotonic() - troubled_since > 2:
                raise MakewayError(f"{job['problem']} {_GO_ON}")
    if job["status"] != "completed":
        raise MakewayError(f"Job {job['id']} is now {job['status']}. {_GO_ON}")
    return job


def _results(client: Client, path: str, total: int, first_error: list[str]) -> Iterator[Any]:
    expected = 0
    while expected < total:
        page = client.get(f"{path}/results?after={expected - 1}")["results"]
        if not page or page[-1][0] != expected + len(page) - 1:
            raise MakewayError(f"Another command has restarted this job. {_GO_ON}")
        for position, _, result in page:
            if "error" in result and not first_error:
                first_error.append(f"{position + 1}: {result['error']}")
        yield from page
        expected += len(page)
