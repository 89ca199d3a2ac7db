"""The `jobs` commands. They open the store directly, so they need no server and load no model."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.output import printable, say

if TYPE_CHECKING:
    from makeway.jobs.store import Job, JobStore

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
        rows += f", {job['skipped']:,} skipped" if job["skipped"] else ""
        print(
            printable(
                f"{job['id']:23}  {job['status']:11}  {job['created']}  {rows}  {job['name']}"
            )
            + (printable(f" -> {job['output']}") if job["output"] else "")
            + (printable(f"  {_beginning(job['prompt'])!r}") if job["prompt"] else "")
        )


def _beginning(prompt: str) -> str:
    text = " ".join(prompt.split())
    return text if len(text) <= _SHOWN_PROMPT else f"{text[:_SHOWN_PROMPT]}..."


@app.command()
def show(job_id: JobId, as_json: options.AsJson = False) -> None:
    """Show a job's progress and settings."""
    job = _store().get(job_id)
    details = _summary(job) | job.spec
    details.pop("arrow_schema", None)
    if as_json:
        print(json.dumps(details, indent=2))
        return
    for key, value in details.items():
        if value not in (None, [], {}) and value is not False and key != "template":
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            print(printable(f"{key}: {text}"))


@app.command()
def cancel(job_id: JobId) -> None:
    """Stop a job. Its finished rows stay."""
    from makeway.jobs.control import cancel_job

    store = _store()
    job = cancel_job(store, store.get(job_id))
    say(f"Cancelled {job.id} at {job.done:,} of {job.total:,} rows.")


@app.command()
def export(job_id: JobId, output: options.OutputPath, overwrite: options.Overwrite = False) -> None:
    """Write the rows that are finished so far."""
    from makeway.cli.batch_files import input_path
    from makeway.jobs.export import export as write
    from makeway.tables.output import OutputFile
    from makeway.tables.write import check_output

    store = _store()
    job = store.get(job_id)
    check_output(output, job.done + job.failed)
    destination = OutputFile(output, overwrite=overwrite, source=input_path(job.name))
    with destination.reserved(), destination.writing() as draft:
        write(store, job, draft, destination.kind)
    say(f"Wrote the finished rows of {job.id} to {output}.")


@app.command()
def rm(job_id: JobId) -> None:
    """Delete a job and its answers. Files that it wrote stay."""
    store = _store()
    found = [job for job in store.all() if job.id == job_id]  # It may be half deleted.
    store.delete(found[0] if found else store.get(job_id))
    say(f"Deleted {job_id}.")


def _store() -> "JobStore":
    from makeway.home import home
    from makeway.jobs.store import JobStore

    return JobStore(home())


def _summary(job: "Job") -> dict[str, Any]:
    return {
        "id": job.id,
        "status": job.status,
        "name": job.name,
        "output": job.target,
        "prompt": job.spec.get("template"),
        "model": job.model_name,
        "created": datetime.fromtimestamp(job.times["created"]).isoformat(" ", "minutes"),
        "total": job.total,
        "done": job.done - job.skipped,
        "failed": job.failed,
        "skipped": job.skipped,
    }
