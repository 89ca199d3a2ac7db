"""Create, cancel and finalize jobs, for the commands and the web page alike."""

from makeway.errors import RequestError
from makeway.jobs.batch_output import store_results
from makeway.jobs.store import Job, JobStore, Status
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo


def find_or_create(
    store: JobStore,
    spec: TableSpec,
    model: ModelInfo,
    *,
    source: str,
    name: str,
    rows_digest: str,
    target: str | None = None,
    notes: Json | None = None,
) -> Job:
    """A job whose status is `uploading` wants its rows. `notes` are stored beside the spec."""
    stored = spec.model_dump() | (notes or {})
    stored["truncated_for"] = model.ctx if spec.truncate else None
    key = spec.key(model.fingerprint, source)
    job = store.with_key(key)
    if job and job.input == rows_digest and job.spec == stored:
        return job
    names = {"name": name, "model": model.fingerprint, "model_name": model.name}
    return store.create("job", stored, key=key, input=rows_digest, target=target, **names)


def cancel_job(store: JobStore, job: Job) -> Job:
    job = store.change(job, "cancelling", only_from=["in_progress", "paused"])
    if job.status == "cancelling":
        job = finalize(store, job)
    if job.status != "cancelled":
        raise RequestError(f"{job.id} is {job.status}, so it can't be cancelled.")
    return job


def finalize(store: JobStore, job: Job) -> Job:
    """End a job that is finalizing or cancelling. Any process may, any number of times."""
    if job.kind == "batch":
        store_results(store, job)
    ending: Status = "cancelled" if job.status == "cancelling" else "completed"
    return store.change(job, ending, only_from=[job.status])
