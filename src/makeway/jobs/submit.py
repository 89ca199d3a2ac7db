"""Hand a table job to the store, for the command, Python and the page alike.

The command and Python reach the `Intake` through the server's private routes.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Protocol, TypeVar

from pydantic import BaseModel, Field

from makeway.errors import MakewayError, OptionError, RequestError
from makeway.jobs.answer_form import wants_embedder
from makeway.jobs.inputs.table import TableInput
from makeway.jobs.options import Example, TableJobOptions
from makeway.jobs.rows import Images, Layout
from makeway.jobs.store.answers import Answers
from makeway.jobs.store.job import Job, Origin
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.tasks.choose import table_task_of, task_for
from makeway.jobs.tasks.generate import check_form
from makeway.jobs.wording import todays_wording
from makeway.models.starter import EMBEDDING_STARTER
from makeway.models.weights import exact_model
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.tables.cells import Cell

_AN_EMBEDDER = f"an embedding model. Run `makeway pull {EMBEDDING_STARTER}`."

NewRows = Iterable[tuple[list[Cell], Images]]
FindEmbedder = Callable[[str | None], ModelInfo | None]
"""A function that returns the named or the default embedding model, or `None` if there is none."""
Started = TypeVar("Started", covariant=True)


class Submission(BaseModel):
    """Everything about a table job except its rows and examples."""

    name: str
    options: Annotated[TableJobOptions, Field(discriminator="kind")]
    layout: Layout
    rows_digest: str
    target: str | None = None


class Receiver(Protocol[Started]):
    def open(self, submission: Submission) -> tuple[str, bool]:
        """Find an identical job or create the job. Return its id, and whether it needs its rows."""

    def add_examples(self, job_id: str, examples: list[Example]) -> None: ...

    def add_rows(self, job_id: str, rows: NewRows) -> None: ...

    def start(self, job_id: str, target: str | None) -> Started: ...

    def pause(self, job_id: str) -> object:
        """Pause a job. A job that is still uploading can't be resumed, so it is deleted."""


def submit(
    receiver: Receiver[Started], table: TableInput, name: str, target: str | None = None
) -> Started:
    """Store the job and start it. If the store has an identical job, that job is resumed."""
    task = table.task
    submission = Submission(
        name=name, options=task.options, layout=task.layout, rows_digest=table.digest, target=target
    )
    job_id, wants_rows = receiver.open(submission)
    try:
        if wants_rows:
            for examples in table.example_groups():
                receiver.add_examples(job_id, examples)
            for rows in table.groups():
                receiver.add_rows(job_id, rows)
        return receiver.start(job_id, target)
    except BaseException:
        if wants_rows:
            with suppress(MakewayError):
                receiver.pause(job_id)
        raise


@dataclass(frozen=True)
class Intake:
    """The `Receiver` that writes a submitted job to the store."""

    store: JobStore
    origin: Origin
    owner: str
    model: ModelInfo | None = None
    """The model for the job. Only `open` needs it."""
    notes: Json = field(default_factory=dict)
    find_embedder: FindEmbedder = lambda _: None

    def open(self, submission: Submission) -> tuple[str, bool]:
        new = self._job_for(submission)
        jobs = self.store.listed()
        if same := next((job for job in jobs if job.continues_as(new)), None):
            self.store.amend(replace(same, options=new.options, notes=same.notes | new.notes))
            return same.id, False
        if not new.options.fresh and (earlier := next(filter(new.replaces, jobs), None)):
            new = replace(new, wording=earlier.wording)  # Its answers are kept too.
        return self.store.create(new).id, True

    def _job_for(self, submission: Submission) -> Job:
        options, layout, model = submission.options, submission.layout, self.model
        assert model
        check_form(options)
        task = task_for(options, layout)
        task.check()
        task.check_model(model)
        model, embedder = self.store.identify(model), None
        if options.kind == "match":
            embedder = self.model
        elif wants_embedder(options, layout):
            embedder = self.find_embedder(getattr(options, "embedder", None))
            if options.kind == "themes" and not embedder:
                raise RequestError(f"Themes need {_AN_EMBEDDER}")
            if options.kind == "batch" and options.method == "classifier" and not embedder:
                raise OptionError("{method} classifier needs {advice}", advice=_AN_EMBEDDER)
        return Job(
            name=submission.name,
            origin=self.origin,
            owner=self.owner,
            options=options,
            layout=layout,
            wording=todays_wording(options, layout),
            notes=self.notes,
            model=model.fingerprint,
            model_name=model.name,
            embedder=exact_model(embedder).fingerprint if embedder else None,
            embedder_name=embedder.name if embedder else None,
            projector=None if layout.image_column is None else model.projector,
            truncated_for=model.ctx if options.kind == "batch" and options.truncate else None,
            input=submission.rows_digest,
            target=submission.target,
        )

    def add_examples(self, job_id: str, examples: list[Example]) -> None:
        self.store.add_examples(self.store.get(job_id), examples)

    def add_rows(self, job_id: str, rows: NewRows) -> None:
        job = self.store.get(job_id)
        task = table_task_of(job)
        stored = []
        for cells, images in rows:
            if len(cells) != len(job.layout.columns):
                raise RequestError("Each row needs one cell for each column.")
            stored.append((task.digest(cells, images), cells, images))
        self.store.add_rows(job, stored)

    def start(self, job_id: str, target: str | None) -> Job:
        return self.store.start(self.store.get(job_id), target)

    def pause(self, job_id: str) -> Job:
        job = self.store.change(self.store.get(job_id), "paused", only_from=["in_progress"])
        if job.status == "uploading":
            self.store.delete(job)
        return job


def wording_remark(store: JobStore, job: Job) -> str | None:
    """Return a remark for the user if the job's rows were not all asked in the current wording."""
    counts = {} if "lessons" in job.notes else Answers(store, job).provenances()
    if earlier := sum(n for given, n in counts.items() if given != job.provenance_of(given.author)):
        return (
            f"An earlier makeway asked {earlier:,} of this job's rows in other words. "
            "Their answers are kept, and the open rows get today's wording."
        )
    if job.wording != todays_wording(job.options, job.layout):
        return (
            "An earlier makeway began this job, and the job keeps the wording that it began with."
        )
    return None
