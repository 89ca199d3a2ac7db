"""The `jobs` commands. They open the store directly, so they need no server and load no model."""

import json
import re
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.output import printable, say

if TYPE_CHECKING:
    from makeway.jobs.store.job import Job
    from makeway.jobs.store.jobs import JobStore

_SHOWN_PROMPT = 40

JobId = Annotated[str, typer.Argument(metavar="ID", help="As `makeway jobs list` shows it.")]

app = typer.Typer(no_args_is_help=True, help="List, show, cancel, export and delete jobs.")


@app.command("list")
def list_jobs(as_json: options.AsJson = False) -> None:
    """List the jobs, newest first."""
    jobs = [_summary(job) for job in _store().all()]
    if as_json:
        print(json.dumps(jobs, indent=2))
        return
    if not jobs:
        say("No jobs yet.")
    for job in jobs:
        rows = f"{job['done']:,}/{job['total']:,} done, {job['failed']:,} failed"
        if job["skipped"]:
            rows += f", {job['skipped']:,} skipped"
        line = f"{job['id']:23}  {job['status']:11}  {job['created']}  {rows}  {job['name']}"
        if job["output"]:
            line += f" -> {job['output']}"
        if job["prompt"]:
            line += f"  {_beginning(job['prompt'])!r}"
        print(printable(line))


def _beginning(prompt: str) -> str:
    text = " ".join(prompt.split())
    return text if len(text) <= _SHOWN_PROMPT else f"{text[:_SHOWN_PROMPT]}..."


@app.command()
def show(job_id: JobId, as_json: options.AsJson = False) -> None:
    """Show a job's progress and settings."""
    from makeway.jobs.store.answers import Answers
    from makeway.jobs.submit import wording_remark

    store = _store()
    job = store.get(job_id)
    provenances = Answers(store, job).provenances().items()
    details = _summary(job) | {"owner": job.owner, "columns": job.layout.columns}
    details |= asdict(job.options) | {
        "examples": getattr(job.options, "example_count", None) or None,
        "embedder": job.embedder_name,
        "findings": job.findings,
        "errors": job.notes.get("errors"),
        "instructions": job.wording.instructions,
        "answers": [given._asdict() | {"rows": count} for given, count in provenances],
        "note": wording_remark(store, job),
    }
    if as_json:
        print(json.dumps(details, indent=2))
        return
    for key, value in details.items():
        if value not in (None, [], {}) and value is not False:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(printable(f"{key}: {text}"))


@app.command()
def cancel(job_id: JobId) -> None:
    """Stop a job. Its finished rows stay."""
    from makeway.jobs.export import cancel as cancel_job

    store = _store()
    job = cancel_job(store, store.get(job_id))
    say(f"Cancelled {job.id} at {job.done:,} of {job.total:,} rows.")


@app.command()
def export(job_id: JobId, output: options.OutputPath, overwrite: options.Overwrite = False) -> None:
    """Write the rows that are finished so far."""
    from makeway.jobs.export import export as write
    from makeway.tables.history import note_job
    from makeway.tables.output import OutputFile
    from makeway.tables.write import check_output

    store = _store()
    job = store.get(job_id)
    check_output(output, job.done + job.failed)
    # A job's name is its input's path, and perhaps " [sheet]". A sheet's name holds no bracket.
    without_sheet = re.sub(r" \[[^][]*\]$", "", job.name)
    destination = OutputFile(output, overwrite=overwrite, source=Path(without_sheet))
    with destination.reserved(), destination.writing() as draft:
        write(store, job, draft, destination.kind)
        note_job(draft, job.id, job.lineage)
    say(f"Wrote the finished rows of {job.id} to {output}.")


@app.command()
def rm(job_id: JobId) -> None:
    """Delete a job and its answers. Files that it wrote stay."""
    store = _store()
    found = [job for job in store.all() if job.id == job_id]  # This finds a half-deleted job.
    store.delete(found[0] if found else store.get(job_id))
    say(f"Deleted {job_id}.")


def _store() -> "JobStore":
    """Open the job store, and tell the user if another process keeps it locked for long."""
    from makeway.home import home
    from makeway.jobs.store.jobs import JobStore
    from makeway.machine.waiting import MAY_BE_SUSPENDED, remark_if_slow

    store = JobStore(home())
    with remark_if_slow(
        f"Waiting for the job store, which another process may have. {MAY_BE_SUSPENDED}"
    ):
        store.database.query("SELECT 1 FROM jobs LIMIT 1")
    return store


def _summary(job: "Job") -> dict[str, Any]:
    return {
        "id": job.id,
        "status": job.status,
        "name": job.name,
        "output": job.target,
        "prompt": job.options.prompt,
        "model": job.model_name,
        "created": datetime.fromtimestamp(job.times["created"]).isoformat(" ", "minutes"),
        "total": job.total,
        "done": job.done - job.skipped,
        "failed": job.failed,
        "skipped": job.skipped,
    }
