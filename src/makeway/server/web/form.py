"""Turn what the page's form says into a job's options, and fill the form from any stored job.

The form shows a schema or choices as a list of fields, and examples as cells. An option that has no
control in the form is carried along as it is.
"""

from dataclasses import asdict, replace
from typing import Annotated

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.checks.checker import truth_columns
from makeway.jobs.inputs.examples import answer_text
from makeway.jobs.options import BatchOptions
from makeway.jobs.store.job import Job
from makeway.jobs.tasks.choose import chat_task_of
from makeway.jobs.tasks.generate import GenerateTask, check_form
from makeway.protocol import Json
from makeway.protocol.validation import Items, validated
from makeway.server.web.fields import MOST_FIELDS, WantedField, fields_of, options_of
from makeway.server.web.sources import Source
from makeway.tables.template import RowTemplate

MOST_TRIED, MOST_CORRECTIONS = 200, 2000
_CONTROLS = ("prompt", "system", "max_tokens", "truncate", "confidence", "votes")
_NOT_CARRIED = ("kind", "limit", "sample", "fresh")
"""A new job has the rows that the earlier job chose, and reuses what answers it can."""


class Example(BaseModel):
    cells: Annotated[dict[str, str], Field(fail_fast=True)]
    answer: Json


class Form(Source):
    """Its further fields are those of `BatchOptions`. With a `sample`, the job is a trial."""

    fields: Items[WantedField] = Field([], max_length=MOST_FIELDS)
    examples: Items[Example] = Field([], max_length=MOST_CORRECTIONS)
    carried: Json = Field({})
    model: str | None = None
    sample: int | None = Field(None, le=MOST_TRIED)

    def options(self, *, scores_labels: bool) -> BatchOptions:
        """The form asks for confidence and votes wherever they are possible."""
        own = options_of(self.fields)
        if both := sorted(own.keys() & self.carried.keys()):
            raise RequestError(f"Remove the fields, or the earlier job's {both[0]}.")
        values = (
            self.carried | self.job_options | own | {"prompt": self.prompt, "sample": self.sample}
        )
        check_form(options := validated(BatchOptions, values | {"examples": None}))
        if scores_labels and AnswerForm(options).labels:
            return options
        return replace(options, confidence=False, votes=1)

    @property
    def carried_examples(self) -> int:
        """How many of the earlier job's examples, from the first on, the new job takes over."""
        count = self.carried.get("examples", 0)
        return count if isinstance(count, int) else 0

    def examples_for(
        self, carried: list[tuple[str, str]], task: GenerateTask
    ) -> list[tuple[str, str]]:
        examples, names = carried[:], task.form.names
        try:
            for answer in {answer for _, answer in carried}:
                answer_text(task.form, task.form.values_of_example(answer))
        except (RequestError, ValueError, TypeError, KeyError):
            raise RequestError(
                "The earlier job's examples don't fit the form. Remove them."
            ) from None
        for number, example in enumerate(self.examples, 1):
            try:
                if missing := [name for name in names if name not in example.answer]:
                    raise RequestError(f"It has no answer for {missing[0]!r}.")
                prompt = RowTemplate(self.prompt, list(example.cells))
                answer = answer_text(task.form, {name: example.answer[name] for name in names})
            except RequestError as error:
                message = f"Example {number} doesn't fit the form. Remove it. {error}"
                raise RequestError(message) from None
            examples.append((prompt.fill(list(example.cells.values())), answer))
        return examples


def form_of(job: Job) -> Json | None:
    """Return `None` for a job without a prompt for a chat model, which the form can't start."""
    if not isinstance(job.options, BatchOptions) or job.options.prompt is None:
        return None
    task, examples = chat_task_of(job), job.notes.get("examples", [])
    wanted = job.notes.get("fields") or fields_of(task.options, truth_columns(task))
    shown = {*_CONTROLS, *_NOT_CARRIED, *options_of([WantedField(**each) for each in wanted])}
    values = asdict(task.options)
    values["examples"] = task.options.example_count - len(examples) or None
    values["method"] = None if task.options.method == "auto" else task.options.method
    carried = {
        name: value for name, value in values.items() if name not in shown and value is not None
    }
    controls = {name: values[name] for name in _CONTROLS}
    return controls | {"fields": wanted, "examples": examples, "carried": carried}
