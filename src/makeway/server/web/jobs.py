"""Start the web page's jobs and trials, and say which jobs a visitor may see.

The page's jobs have no key, so none ever replaces another. A new one copies what answers it can.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from makeway.errors import RequestError
from makeway.jobs.control import as_table_job, for_model, start_job
from makeway.jobs.corrections import Corrections
from makeway.jobs.store import Job, JobStore, NoSuchJob
from makeway.jobs.table import TableSpec
from makeway.jobs.table_input import TableInput
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.server.web.form import Order
from makeway.server.web.sources import Preview, Source, opened, preview_of
from makeway.server.web.uploads import Uploads

TRIAL_SECONDS = 24 * 3600


@dataclass(frozen=True)
class PageJobs:
    store: JobStore
    is_owner: Callable[[], bool]
    """The command's jobs hold their owner's local files, so only the owner sees those."""

    @property
    def uploads(self) -> Uploads:
        return Uploads(self.store.database.folder)

    def get(self, job_id: str) -> Job:
        job = self.store.get(job_id)
        if origin_of(job) == "command" and not self.is_owner():
            raise NoSuchJob(job_id)
        return job

    def own(self, job_id: str) -> Job:
        """The command replaces its jobs when their files change, and knows only their settings."""
        if origin_of(job := self.get(job_id)) != "page":
            raise RequestError("Only a job that was started on this page can be changed here.")
        return job

    def listed(self) -> list[Job]:
        """Also clears away old uploads and trials, since an open page asks this regularly."""
        self.uploads.sweep()
        jobs = []
        for job in self.store.listed():
            if not is_trial(job):
                jobs.append(job)
            elif job.times["created"] < time.time() - TRIAL_SECONDS:
                self.store.delete(job)
        public = [job for job in jobs if origin_of(job) != "command"]
        return jobs if len(public) < len(jobs) and self.is_owner() else public

    def preview(self, source: Source) -> Preview:
        self._earlier(source)
        return preview_of(self.store, source)

    def start(self, order: Order, model: ModelInfo) -> Job:
        earlier, preview, origin = self._earlier(order), Preview(), order.job or order.upload
        with opened(self.store, order, preview) as (path, table):
            rows = order.prepare(path, table, can_score=model.device != "vllm")
            notes = order.model_dump(include={"fields", "examples"}) | {
                "upload": origin,
                "sheet": preview.sheet,
                "assumed": rows.assumptions.sentence(with_options=False),
                "reading": order.model_dump(include={"encoding", "separator", "header_row"}),
                "trial": bool(order.sample),
                "sample": rows.sample,
            }
            job = self._with_rows(order.name, rows, model, notes)
        if earlier and earlier.id != job.id and not order.sample:
            Corrections(self.store, earlier).copy_to(job)
        job = start_job(self.store, job)
        for trial in filter(is_trial, self.store.listed()):
            if trial.id != job.id and trial.spec["page"]["upload"] == origin:
                self.store.delete(trial)
        if not (order.sample or earlier):
            self.uploads.remove(order.upload)  # The job has its own copy of the rows.
        return job

    def amend(self, job: Job, ctx: int, truncate: str | None, max_tokens: int | None) -> Job:
        """Only in ways that leave its finished answers true."""
        spec = TableSpec(**job.spec)
        if truncate and truncate != spec.truncate:
            if spec.truncate:
                raise RequestError(f"This job already shortens {spec.truncate!r}.")
            spec = TableSpec(**job.spec | {"truncate": truncate, "truncated_for": ctx})
            _ = spec.truncated_column
        if max_tokens:
            spec.fields = spec.fields | {"max_tokens": max(max_tokens, spec.max_tokens)}
        return self.store.amend(job, job.spec | spec.model_dump(mode="json"))

    def _earlier(self, source: Source) -> Job | None:
        return as_table_job(self.get(source.job)) if source.job else None

    def _with_rows(self, name: str, rows: TableInput, model: ModelInfo, notes: Json) -> Job:
        """The very same job goes on. Any difference makes a new one."""
        spec = for_model(rows.spec, model).model_dump(mode="json")
        for job in self.store.listed():
            if (
                origin_of(job) == "page"
                and (job.name, job.input, job.model) == (name, rows.digest, model.fingerprint)
                and is_trial(job) == notes["trial"]
                and TableSpec(**job.spec).model_dump(mode="json") == spec
            ):
                more = notes if is_trial(job) else job.spec["page"] | {"fields": notes["fields"]}
                return self.store.amend(job, spec | {"page": more})
        names = {"name": name, "model": model.fingerprint, "model_name": model.name}
        job = self.store.create("job", spec | {"page": notes}, input=rows.digest, **names)
        try:
            for group in rows.groups():
                self.store.add_rows(job, [(rows.spec.digest(cells), cells) for cells in group])
        except Exception:
            self.store.delete(job)
            raise
        return job


def origin_of(job: Job) -> str:
    return "api" if job.kind == "batch" else "page" if "page" in job.spec else "command"


def is_trial(job: Job) -> bool:
    return origin_of(job) == "page" and bool(job.spec["page"]["trial"])
