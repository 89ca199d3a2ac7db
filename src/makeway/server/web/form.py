"""Turn the values of the page's form into a job's options, and fill the form from a stored job.

The form shows a schema or choices as a list of fields, and examples as cells. An earlier job's
option that has no control in the form is "carried": the new job gets it unchanged.
"""

from dataclasses import asdict, replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.checks.checker import truth_columns
from makeway.jobs.options import BatchOptions, ChatOptions, ExtractOptions
from makeway.jobs.review.reviewing import can_be_reviewed
from makeway.jobs.store.job import Job
from makeway.jobs.tasks.choose import chat_task_of
from makeway.jobs.tasks.generate import check_form
from makeway.protocol import Json
from makeway.protocol.validation import Items, validated
from makeway.server.web.fields import MOST_FIELDS, WantedField, fields_of, options_of
from makeway.server.web.sources import Source
from makeway.server.web.uploads import UploadedFile

MOST_TRIED, MOST_LISTED_EXAMPLES = 200, 2000
_CONTROLS = {
    "batch": ("prompt", "system", "max_tokens", "truncate", "confidence", "votes"),
    "extract": ("column", "locale", "confidence"),
}
_NOT_CARRIED = ("kind", "limit", "sample", "fresh")
"""A new job takes the rows that the earlier job chose, and reuses what answers it can.

So the options that choose rows or forbid reuse are not carried.
"""


class FormExample(BaseModel):
    cells: Annotated[dict[str, str], Field(fail_fast=True)] = {}
    text: str | None = None
    """This text stands for all the prompt's columns, in place of `cells`."""
    answer: Json


class Form(Source):
    """The values of the form. Extra fields are the task's options. A `sample` makes a trial."""

    task: Literal["batch", "extract"] = "batch"
    fields: Items[WantedField] = Field([], max_length=MOST_FIELDS)
    examples: Items[FormExample] = Field([], max_length=MOST_LISTED_EXAMPLES)
    example_file: UploadedFile | None = None
    carried: Json = Field({})
    renames: dict[str, str | None] = Field({}, fail_fast=True)
    model: str | None = None
    sample: int | None = Field(None, le=MOST_TRIED)

    def options(self, *, scores_labels: bool) -> ChatOptions:
        """Return the job's options. Confidence and votes are dropped if labels can't be scored."""
        of_fields = options_of(self.fields, are_extracted=self.task == "extract")
        if both := sorted(of_fields.keys() & self.carried.keys()):
            raise RequestError(f"Remove the fields, or the earlier job's {both[0]}.")
        values = (
            self.carried | self.job_options | of_fields | {"sample": self.sample, "examples": None}
        )
        if self.task == "extract":
            if "schema" not in values:
                raise RequestError("Add a field for each value that you want from the text.")
            extracting = validated(ExtractOptions, values)
            check_form(extracting)
            return extracting
        options = validated(BatchOptions, values | {"prompt": self.prompt})
        check_form(options)
        if scores_labels and AnswerForm(options).labels:
            return options
        return replace(options, confidence=False, votes=1)

    @property
    def carried_examples(self) -> int:
        """How many of the earlier job's examples, from the first on, the new job takes over."""
        count = self.carried.get("examples", 0)
        return count if isinstance(count, int) else 0


class ThemesForm(Source):
    """A request to find themes. Extra fields are those of `ThemesOptions`."""

    model: str | None = None


def form_of(job: Job) -> Json | None:
    """Return the form values that would repeat a job.

    Return `None` for a job that the form can't start, such as a job that embeds its rows.
    """
    if not (isinstance(options := job.options, ChatOptions) and can_be_reviewed(job)):
        return None
    examples, wanted = job.notes.get("examples", []), job.notes.get("fields", [])
    if isinstance(options, BatchOptions) and not wanted:
        wanted = fields_of(options, truth_columns(chat_task_of(job)))
    fields = [WantedField(**each) for each in wanted]
    of_fields = options_of(fields, are_extracted=options.kind == "extract")
    shown = {*_CONTROLS[options.kind], *_NOT_CARRIED, *of_fields}
    values = asdict(options)
    values["examples"] = options.example_count - job.lesson_count - len(examples) or None
    if values.get("method") == "auto":
        del values["method"]
    carried = {
        name: value for name, value in values.items() if name not in shown and value is not None
    }
    controls = {name: values[name] for name in _CONTROLS[options.kind]} | {"task": options.kind}
    return controls | {"fields": wanted, "examples": examples, "carried": carried}
