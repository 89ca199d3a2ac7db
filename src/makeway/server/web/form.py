"""Turn what the page's form says into a job's rows, and get it back from a job."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from makeway.errors import RequestError
from makeway.jobs.checking import Checker
from makeway.jobs.labels import MOST_VOTES
from makeway.jobs.store import Job
from makeway.jobs.table import TableSpec
from makeway.jobs.table_input import TableInput, check_fields
from makeway.jobs.teaching import MOST_EXAMPLES, answer_text
from makeway.protocol import Json
from makeway.protocol.validation import Items
from makeway.server.web.fields import WantedField, constraint_of, fields_of
from makeway.server.web.sources import MAX_ROWS, Source
from makeway.tables.cells import Table
from makeway.tables.template import RowTemplate

MOST_TRIED = 200


class Example(BaseModel):
    cells: Annotated[dict[str, str], Field(fail_fast=True)]
    answer: Json


class Order(Source):
    fields: Items[WantedField] = Field([], max_length=100)
    examples: Items[Example] = Field([], max_length=MOST_EXAMPLES)
    system: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    truncate: str | None = None
    confidence: bool = False
    votes: int = Field(1, ge=1, le=MOST_VOTES)
    model: str | None = None
    sample: int | None = Field(None, ge=1, le=MOST_TRIED)
    """With it, the job is a trial."""

    @property
    def truths(self) -> dict[str, str]:
        return {field.name.strip(): field.truth for field in self.fields if field.truth}

    def prepare(self, path: Path, table: Table, *, can_score: bool) -> TableInput:
        constraint = constraint_of(self.fields)
        constraint["fields"] |= {"max_tokens": self.max_tokens} if self.max_tokens else {}
        check_fields(constraint["fields"])
        scores = can_score and any(field.kind in ("choice", "boolean") for field in self.fields)
        rows = TableInput(
            path,
            table,
            self.prompt,
            sample=self.sample,
            max_rows=MAX_ROWS,
            system=self.system or None,
            truncate=self.truncate or None,
            confidence=self.confidence and scores,
            votes=self.votes if scores else 1,
            **constraint,
        )
        if self.examples and rows.spec.needs_vision:
            raise RequestError("Examples can't show images. Describe the choices instead.")
        rows.spec.examples = [
            _taught(rows.spec, number, example) for number, example in enumerate(self.examples, 1)
        ]
        Checker(rows.spec, self.truths).check_truths(rows)
        return rows


def _taught(spec: TableSpec, number: int, example: Example) -> tuple[str, str]:
    fields = spec.answer_fields
    try:
        if missing := [name for name in fields if name not in example.answer]:
            raise RequestError(f"It has no answer for {missing[0]!r}.")
        prompt = RowTemplate(spec.template or "", list(example.cells))
        answer = answer_text(spec, {name: example.answer[name] for name in fields})
    except RequestError as error:
        raise RequestError(f"Example {number} doesn't fit the form. Remove it. {error}") from None
    return prompt.fill(list(example.cells.values())), answer


def form_of(job: Job) -> Json | None:
    """`None` for a job that asks what the form can't."""
    spec, notes = TableSpec(**job.spec), job.spec.get("page", {})
    unusual = spec.fields.keys() - {"max_tokens", "choice", "response_format"}
    has_own_examples = spec.examples and "examples" not in notes
    if unusual or has_own_examples or spec.embed or spec.image is not None or not spec.template:
        return None
    if "fields" in notes:
        fields = notes["fields"]
    elif (derived := fields_of(spec)) is not None:
        fields = [field.model_dump() for field in derived]
    else:
        return None
    return spec.model_dump(include={"system", "truncate", "confidence", "votes"}) | {
        "prompt": spec.template,
        "fields": fields,
        "examples": notes.get("examples", []),
        "max_tokens": spec.fields.get("max_tokens"),
    }
