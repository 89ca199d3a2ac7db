"""Start the web page's jobs and trials, and clear away what has expired."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial

from makeway.errors import RequestError
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.inputs.table import ExampleSource, TableInput
from makeway.jobs.options import ChatOptions, TableJobOptions, ThemesOptions
from makeway.jobs.store.corrections import Corrections, Record
from makeway.jobs.store.files import FileStore
from makeway.jobs.store.job import Job, Origin
from makeway.jobs.store.jobs import JobStore
from makeway.jobs.submit import FindEmbedder, Intake, submit
from makeway.jobs.tasks.choose import chat_task_of, table_task_of, task_for
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.owners import SERVER_USER
from makeway.protocol.validation import validated
from makeway.server.web.form import Form, ThemesForm
from makeway.server.web.form_examples import FormExamples
from makeway.server.web.option_names import in_pages_words
from makeway.server.web.renames import Renames
from makeway.server.web.sources import MAX_ROWS, Preview, Source, StoredImages, opened, preview_of
from makeway.server.web.uploads import Uploads, sweep
from makeway.tables.cells import no_rows

ROWS_FOR_THEMES = 5000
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

    def listed(self) -> list[Job]:
        return [job for job in self.store.listed() if job.origin != "trial"]

    def preview(self, source: Source) -> Preview:
        return preview_of(self.store, self.uploads, source, self._earlier_job(source))

    def start(
        self, form: Form, model: ModelInfo, find_embedder: FindEmbedder = lambda _: None
    ) -> Job:
        """Start a job or a trial from the form.

        Raise `OpenQuestions` if the form lacks names that corrections or examples have.
        """
        earlier = self._earlier_job(form)
        try:
            options = form.options(scores_labels=model.scores_labels)
        except RequestError as error:
            raise RequestError(in_pages_words(error), error.param) from None
        # Paths in a visitor's table must never open the server's files.
        earlier_image = getattr(earlier.options, "image", None) if earlier else None
        if getattr(options, "image", None) not in (None, earlier_image):
            raise RequestError("Only the command can take images from a column of paths.")
        renames = Renames(
            AnswerForm(options), table_task_of(earlier).form if earlier else None, form.renames
        )
        examples = FormExamples(form, renames, self.store, earlier)
        records = (
            list(self._carried(earlier, options, renames)) if earlier and not form.sample else []
        )
        renames.check()
        notes = form.model_dump(include={"fields"}) | {"remarks": examples.remarks}
        notes["examples"] = [each.model_dump() for each in examples.listed]
        origin: Origin = "trial" if form.sample else "page"
        intake = Intake(self.store, origin, self.owner, model, notes, find_embedder)
        job = self._submit(form, options, intake, partial(examples.read, self.uploads))
        if records:
            Corrections(self.store, job).add(records)
        return job

    def find_themes(self, form: ThemesForm, model: ModelInfo, find_embedder: FindEmbedder) -> Job:
        """Start a trial that finds the themes of a random sample of the rows."""
        options = validated(ThemesOptions, form.job_options | {"sample": ROWS_FOR_THEMES})
        return self._submit(
            form, options, Intake(self.store, "trial", self.owner, model, {}, find_embedder)
        )

    def _earlier_job(self, source: Source) -> Job | None:
        """Return the job whose rows take the place of an upload, if there is one."""
        return self.get(source.job) if source.job else None

    def _carried(self, earlier: Job, options: ChatOptions, renames: Renames) -> Iterator[Record]:
        """Yield the earlier job's corrections that the new job takes over, under the new names.

        A quote's offset holds only in the text that the quote came from, so a new prompt drops it.
        """
        has_same_text = options.prompt == earlier.options.prompt
        systems = {getattr(each, "system", None) for each in (options, earlier.options)}
        is_same_question = has_same_text and len(systems) == 1
        for name, position, correction, moment in Corrections(self.store, earlier).records():
            if correction is None:
                yield name, position, None, moment
            elif (is_same_question or renames.still_hold()) and (
                moved := renames.moved(name, correction.value)
            ):
                place = correction.place if has_same_text else None
                yield moved[0], position, correction._replace(value=moved[1], place=place), moment

    def _submit(
        self,
        source: Source,
        options: TableJobOptions,
        intake: Intake,
        examples: ExampleSource | None = None,
    ) -> Job:
        earlier = self._earlier_job(source)
        preview = Preview()
        with opened(self.store, self.uploads, source, earlier, preview) as (path, rows):
            images = StoredImages(self.store, earlier) if earlier else None
            table = TableInput(
                path, rows, options, examples=examples, images=images, max_rows=MAX_ROWS
            )
            if not table.count:
                raise no_rows(path)
            notes: Json = {"upload": source.job or source.upload, "sample": table.sample}
            if not earlier:
                notes["sheet"], notes["reading"] = preview.sheet, asdict(source.read_options)
                notes["assumed"] = table.assumptions.sentence(with_options=False)
            # A copy of a private job stays private, also on a server with a key.
            owner = SERVER_USER if earlier and earlier.owner == SERVER_USER else self.owner
            job = submit(
                replace(intake, owner=owner, notes=intake.notes | notes), table, source.name
            )
        # A trial may go on lending its rows to the form, until the full job starts.
        needed = (job.id, source.job) if job.origin == "trial" else ()
        for other in self.store.listed():
            is_tried_before = other.origin == "trial" and other.notes["upload"] == notes["upload"]
            if is_tried_before and other.id not in needed:
                self.store.delete(other)
        return job

    def amend(self, job: Job, ctx: int, truncate: str | None, max_tokens: int | None) -> Job:
        """Shorten a column or allow more tokens, so that failed rows can be tried again.

        These changes leave the job's finished answers valid.
        """
        options = chat_task_of(job).options
        if truncate and truncate != options.truncate:
            notes = job.notes | {"shortened": [*shortened_columns(job), truncate]}
            # A job that has shortened two columns lends no shortened row to any other job.
            job = replace(job, notes=notes, truncated_for=None if options.truncate else ctx)
            options = replace(options, truncate=truncate)
        if max_tokens:
            options = replace(options, max_tokens=max(max_tokens, options.token_limit))
        task_for(options, job.layout).check()
        return self.store.amend(replace(job, options=options))


def shortened_columns(job: Job) -> list[str]:
    """Name the columns that the job has shortened so far."""
    column = getattr(job.options, "truncate", None)
    columns: list[str] = job.notes.get("shortened", [column] if column else [])
    return columns
