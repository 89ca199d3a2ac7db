"""Create, cancel and finalize jobs, for the commands and the web page alike."""

from makeway.errors import RequestError
from makeway.jobs.batch_output import store_results
from makeway.jobs.store import Job, JobStore, Status
from makeway.jobs.table import TableSpec
from makeway.protocol.backend import ModelInfo, check_vision


def as_table_job(job: Job) -> Job:
    if job.kind != "job":
        raise RequestError(f"{job.id} is a batch. Use /v1/batches.")
    return job


def for_model(spec: TableSpec, model: ModelInfo) -> TableSpec:
    """With what else decides this model's answers. Refuses what it can't do."""
    if spec.needs_scores and model.device == "vllm":
        raise RequestError(
            "--confidence and --votes need the local engine, and this model is on vLLM."
        )
    if spec.needs_vision:
        check_vision(model)
    projector = None if spec.image is None else model.projector
    ctx = model.ctx if spec.truncate else None
    return spec.model_copy(update={"projector": projector, "truncated_for": ctx})


def find_or_create(
    store: JobStore,
    spec: TableSpec,
    model: ModelInfo,
    *,
    source: str,
    name: str,
    rows_digest: str,
    target: str | None = None,
) -> Job:
    """A job whose status is `uploading` wants its rows."""
    spec = for_model(spec, model)
    key = spec.key(model.fingerprint, source)
    job = store.with_key(key)
    earlier = job and TableSpec(**job.spec)
    stored = spec.model_dump(mode="json")
    if job and earlier:
        if not spec.fresh:  # Its answers are kept, so its instruction must be too.
            stored["instruction"] = earlier.instruction
        # A fresh job that was interrupted goes on, and one that is complete begins again.
        is_open = not (spec.fresh and job.status == "completed")
        is_same = job.input == rows_digest and earlier.model_dump(mode="json") | job.spec == stored
        if is_open and is_same:
            return job
    names = {"name": name, "model": model.fingerprint, "model_name": model.name}
    return store.create("job", stored, key=key, input=rows_digest, target=target, **names)


def start_job(store: JobStore, job: Job, target: str | None = None) -> Job:
    spec, sources = TableSpec(**job.spec), []
    if spec.reuses_answers:
        for other in store.listed():
            if other.kind == "job" and other.model == job.model:
                asked = TableSpec(**other.spec)
                if asked.question == spec.question and asked.needs_scores >= spec.needs_scores:
                    sources.append(other)
        sources.append(job)
    return store.start(job, target, sources)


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
