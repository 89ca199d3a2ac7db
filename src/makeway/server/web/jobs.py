"""Start the web page's jobs and trials, and clear away what has expired."""

import time
from dataclasses import asdict, dataclass, replace
from functools import partial

from makeway.errors import RequestError
from makeway.jobs.inputs.table import TableInput
from makeway.jobs.store.corrections import Corrections
from makeway.jobs.store.files import FileStore
from makeway.jobs.store.job import Job, Origin
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import FindEmbedder, Intake, submit
from makeway.jobs.tasks.choose import chat_task_of, task_for
from makeway.protocol.backend import ModelInfo
from makeway.protocol.owners import SERVER_USER
from makeway.server.web.form import Form
from makeway.server.web.sources import MAX_ROWS, Preview, Source, StoredImages, opened, preview_of
from makeway.server.web.uploads import Uploads, sweep
from makeway.tables.cells import no_rows

TRIAL_SECONDS = 24 * 3600


def clear_expired(store: JobStore) -> None:
    sweep(store.database.folder)
    if store.database.path.exists():
        FileStore(store).expire()
        for job in store.listed():
            if job.origin == "trial" and job.times["created"] < time.time() - TRIAL_SECONDS:
                store.delete(job)


@dataclass(frozen=True)
class PageJobs:
    store: JobStore
    """The part of the store that the visitor can reach."""
    owner: str

    @property
    def uploads(self) -> Uploads:
        return Uploads(self.store.database.folder, self.owner)

    def get(self, job_id: str) -> Job:
        return self.store.get(job_id)

    def own(self, job_id: str) -> Job:
        """The command replaces its jobs when their files change, and knows only their settings."""
        if (job := self.get(job_id)).origin not in ("page", "trial"):
            raise RequestError("Only a job that was started on this page can be changed here.")
        return job

    def listed(self) -> list[Job]:
        return [job for job in self.store.listed() if job.origin != "trial"]

    def preview(self, source: Source) -> Preview:
        return preview_of(
            self.store, self.uploads, source, self.get(source.job) if source.job else None
        )

    def start(
        self, form: Form, model: ModelInfo, find_embedder: FindEmbedder = lambda _: None
    ) -> Job:
        earlier, preview = self.get(form.job) if form.job else None, Preview()
        with opened(self.store, self.uploads, form, earlier, preview) as (path, rows):
            options = form.options(scores_labels=model.scores_labels)
            # Paths in a visitor's table must never open the server's files.
            if options.image not in (None, earlier and getattr(earlier.options, "image", None)):
                raise RequestError("Only the command can take images from a column of paths.")
            carried = self.store.examples(earlier)[: form.carried_examples] if earlier else []
            table = TableInput(
                path,
                rows,
                options,
                examples=partial(form.examples_for, carried) if carried or form.examples else None,
                images=StoredImages(self.store, earlier) if earlier else None,
                max_rows=MAX_ROWS,
            )
            if not table.count:
                raise no_rows(path)
            notes = form.model_dump(include={"fields", "examples"})
            notes |= {"upload": form.job or form.upload, "sample": table.sample}
            if not earlier:
                notes["sheet"], notes["reading"] = preview.sheet, asdict(form.read_options)
                notes["assumed"] = table.assumptions.sentence(with_options=False)
            # A copy of a private job stays private, also on a server with a key.
            owner = SERVER_USER if earlier and earlier.owner == SERVER_USER else self.owner
            origin: Origin = "trial" if form.sample else "page"
            intake = Intake(self.store, origin, owner, model, notes, find_embedder)
            job = submit(intake, table, form.name)
        if earlier and earlier.id != job.id and not form.sample:
            Corrections(self.store, job).copy_from(earlier)
        for other in self.store.listed():
            if (
                other.origin == "trial"
                and other.id != job.id
                and other.notes["upload"] == notes["upload"]
            ):
                self.store.delete(other)
        if not (form.sample or earlier):
            self.uploads.remove(form.upload)  # The job has its own copy of the rows.
        return job

    def amend(self, job: Job, ctx: int, truncate: str | None, max_tokens: int | None) -> Job:
        """Change a job only in ways that leave its finished answers true."""
        options = chat_task_of(job).options
        if truncate and truncate != options.truncate:
            if options.truncate:
                raise RequestError(f"This job already shortens {options.truncate!r}.")
            options, job = replace(options, truncate=truncate), replace(job, truncated_for=ctx)
        if max_tokens:
            options = replace(options, max_tokens=max(max_tokens, options.token_limit))
        task_for(options, job.layout).check()
        return self.store.amend(replace(job, options=options))
