"""Extract a schema's values from each row's text, as quotes.

A stored result has only `findings`, which are places in the row's text. The quotes are converted
when the output is written, because one row can show how another row's date is meant.
"""

from collections.abc import Iterable
from dataclasses import replace

from makeway.errors import RequestError
from makeway.extraction.fields import fields_of
from makeway.extraction.readings import Conventions
from makeway.extraction.record import PAGE_BREAK, Record
from makeway.extraction.reply import Finding, unstated
from makeway.jobs.options import ExtractOptions
from makeway.jobs.rows import Answered, Correction, Layout, Row
from makeway.jobs.tasks.base import Attempt, ChatTask
from makeway.jobs.tasks.extracting.examples import ExampleChooser
from makeway.jobs.tasks.extracting.judging import Judge
from makeway.jobs.tasks.extracting.prompts import Prompts
from makeway.jobs.tasks.extracting.reading import RowReading
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.jobs.tasks.two_passes import after_a_first_pass
from makeway.protocol import Json
from makeway.tables.cells import Cell, as_text

_PLACE = ("quote", "start", "page")


class ExtractTask(ChatTask[ExtractOptions]):
    def __init__(self, options: ExtractOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self.fields = fields_of(self.form.schema)
        self._chooser = ExampleChooser()
        self._judges: list[Judge] = []

    def check(self) -> None:
        if not self.form.fields:
            raise RequestError(
                "The schema must list all its fields: without additionalProperties, "
                "patternProperties, or alternatives for the whole answer."
            )
        Conventions(self.options.locale)

    def note_row(self, cells: list[Cell]) -> None:
        if not self.layout.has_pages and self._is_paged(cells):
            self.layout = replace(self.layout, has_pages=True)

    def _is_paged(self, cells: list[Cell]) -> bool:
        return self._is_pdf(cells) or PAGE_BREAK in self.asked(cells)

    def _is_pdf(self, cells: list[Cell]) -> bool:
        return self.layout.has_documents and as_text(cells[0]).lower().endswith(".pdf")

    def asked(self, cells: list[Cell]) -> str:
        """Return the row's text. Its line ends stay as they are, since offsets count them."""
        return as_text(cells[self.used_columns[0]])

    def prefix(self, row: Row) -> str:
        """Sort rows by their rough length, so that short rows don't wait behind long rows."""
        return f"{len(self.asked(row.content)).bit_length():02}"

    def has_stages(self, run: Run) -> bool:
        return bool(self.options.examples or run.job.wording.apart)

    def prepare(self, work: Preparation) -> None:
        self._chooser.prepare(work, lambda row: self.asked(row.content))
        self._judges = [Judge(f, work) for f in self.fields if f.name in work.run.job.wording.apart]

    def _attempt(self, row: Row, run: Run) -> Attempt:
        text = self.asked(row.content)
        prompts = Prompts(self._chooser.examples_for(text), run)
        return RowReading(self.fields, text, prompts, self._judges, run).next_attempt()

    def finished(self, answered: Iterable[Answered]) -> Iterable[Answered]:
        conventions = Conventions(self.options.locale)

        def note(cells: list[Cell], result: Json) -> None:
            record = Record(self.asked(cells), conventions)
            for field in self.fields if "findings" in result else ():
                for reading in record.readings(field, result["findings"][field.name]):
                    conventions.note(reading)

        for position, cells, result in after_a_first_pass(answered, note):
            if "findings" in result:
                yield position, cells, self._converted(cells, result, conventions)
            else:
                yield position, cells, result
        self.assumed = conventions.assumptions()

    def _converted(self, cells: list[Cell], result: Json, conventions: Conventions) -> Json:
        record = Record(self.asked(cells), conventions, is_paged=self._is_paged(cells))
        parts = {f.name: record.parts(f, result["findings"][f.name], f.name) for f in self.fields}
        if self._is_pdf(cells):
            record.note_unread_pages()
        elif self.layout.has_documents:
            record.note_unread_attachments()
        confidences = {name: value["confidence"] for name, value in parts.items()}
        return {
            "data": {name: value["value"] for name, value in parts.items()},
            "scores": {
                name: value for name, value in confidences.items() if isinstance(value, float)
            },
            "parts": parts,
            "notes": record.notes,
        }

    def result_quoting(self, name: str, start: int, end: int) -> Json:
        """Return a result in its stored form, in which only this field has a quote."""
        findings = {field.name: unstated(field, 1) for field in self.fields}
        return {"findings": findings | {name: [Finding(start, end, 1)]}}

    def notes_on(self, result: Json, name: str) -> list[str]:
        openings = tuple(name + mark for mark in ":.[")
        return [note for note in result.get("notes", ()) if note.startswith(openings)]

    def as_correction(self, result: Json, name: str) -> Correction:
        parts = result.get("parts", {}).get(name, {})
        return Correction(parts.get("value"), {part: parts.get(part) for part in _PLACE})

    def corrected(self, result: Json, name: str, correction: Correction) -> Json:
        parts = (correction.place or {}) | {"value": correction.value, "confidence": 1.0}
        outdated = self.notes_on(result, name)
        notes = [note for note in result.get("notes", ()) if note not in outdated]
        return result | {"parts": result.get("parts", {}) | {name: parts}, "notes": notes}

    @property
    def _parts(self) -> list[str]:
        """The parts, such as the quote, that follow each field's value in separate columns."""
        wanted = {"page": self.layout.has_pages, "confidence": self.options.confidence}
        return ["quote", "start", *(part for part, is_wanted in wanted.items() if is_wanted)]

    @property
    def added_columns(self) -> list[str]:
        suffixes = ["", *(f"_{part}" for part in self._parts)]
        return [*(name + suffix for name in self.form.names for suffix in suffixes), "notes"]

    def added_cells(self, result: Json) -> list[Cell]:
        of_fields = (result.get("parts", {}).get(name, {}) for name in self.form.names)
        cells = [parts.get(part) for parts in of_fields for part in ("value", *self._parts)]
        return [*cells, " ".join(result.get("notes", ())) or None]
