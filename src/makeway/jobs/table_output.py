"""Turn a table job's stored results into the columns that it adds to its rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from makeway.errors import RequestError
from makeway.jobs.labels import resolved
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.tables.cells import SHEET_CELL, Cell
from makeway.tables.write import distinct, write_table

Results = Iterable[tuple[int, list[Cell], Json]]
"""Positions, rows and results."""
UserLabels = dict[str, dict[int, Cell]]
"""By field and position."""


class TableOutput:
    def __init__(self, spec: TableSpec, corrections: UserLabels | None = None) -> None:
        self._spec, self._corrections = spec, corrections or {}
        self.answers = spec.answer_fields
        """The answer's fields, by the names that they have unless those are taken."""
        if spec.embed:
            self.answers = ["embedding"] if spec.group is None else ["group", "similarity"]
        self.labelled = {self.answers[0] if f == WHOLE_ANSWER else f: f for f in spec.labels}
        """Those of `answers` that have labels, each with its name in the spec and in scores."""
        added = self.answers + [
            name if field == WHOLE_ANSWER else f"{field}_{name}"
            for field in (spec.labels if spec.confidence else ())
            for name in ("confidence", "runner_up")
        ]
        added += ["logprobs"] * spec.has_logprobs + ["truncated"] * bool(spec.truncate)
        added += [f"{field}_{name}" for field in self._corrections for name in ("by", "model")]
        self.columns = distinct(spec.columns, [*added, "error"])
        self.added = self.columns[len(spec.columns) :]
        self._exploded = None if spec.explode is None else self._list_field(spec.explode)

    def _list_field(self, name: str) -> int:
        spec, root = self._spec, resolved(self._spec.schema_, self._spec.schema_)
        schemas = [root["properties"][field] for field in spec.schema_fields] or [root]
        lists = [
            field
            for field, schema in zip(self.answers, schemas, strict=False)
            for own in [resolved(schema, spec.schema_)]
            if any("items" in s or "array" in s.get("type", "") for s in _branches(own, spec))
        ]
        if name not in lists:
            others = f"Those are: {', '.join(lists)}." if lists else "This job has none."
            raise RequestError(
                f"--explode takes a list field of the schema, not {name!r}. {others}"
            )
        return self.answers.index(name)

    def values(self, result: Json) -> list[Cell]:
        """One for each of `answers`."""
        data = result.get("data")
        if self._spec.embed:
            return [result.get(name) for name in self.answers]
        if not self._spec.schema_fields:
            return [result.get("data", result.get("text"))]
        return [data.get(name) if isinstance(data, dict) else None for name in self.answers]

    def cells(self, result: Json) -> list[Cell]:
        """One for each of `added`, but for those of corrections."""
        spec, cells = self._spec, self.values(result)
        for field in spec.labels if spec.confidence else ():
            cells += result.get("scores", {}).get(field, [None, None])
        cells += [result.get("logprobs")] * spec.has_logprobs
        cells += [result.get("truncated", False)] * bool(spec.truncate)
        return [*cells, result.get("error")]

    def rows(self, finished: Results) -> Iterator[tuple[int, list[Cell], list[Cell]]]:
        """Positions, rows and added cells. A row whose list is empty stays, without an item."""
        if self._spec.embed:
            from makeway.jobs.vectors import decoded, grouped  # numpy is slow to import.

            group = self._spec.group
            finished = decoded(finished) if group is None else grouped(finished, group)
        for position, row, result in finished:
            cells, at = self.cells(result), self._exploded
            for field, labels in self._corrections.items():
                given = cells[column := self.answers.index(field)]
                by = None if {"error", "skipped"} & result.keys() else "model"
                cells[column] = labels.get(position, given)
                cells[-1:-1] = ["user" if position in labels else by, given]
            if at is None or not isinstance(cells[at], list):
                yield position, row, cells
                continue
            for item in cells[at] or [None]:
                yield position, row, [*cells[:at], item, *cells[at + 1 :]]

    def write(self, draft: Path, kind: str, finished: Results) -> None:
        spec = self._spec
        clips = spec.from_documents and kind == ".xlsx"
        rows = ((_clipped(row) if clips else row) + added for _, row, added in self.rows(finished))
        own, from_csv, schema = len(spec.columns), spec.from_csv, spec.arrow_schema
        write_table(
            draft, kind, self.columns, rows, own=own, from_csv=from_csv, arrow_schema=schema
        )


def _branches(schema: Json, spec: TableSpec) -> list[Json]:
    return [resolved(each, spec.schema_) for each in schema.get("anyOf") or [schema]]


def _clipped(row: list[Cell]) -> list[Cell]:
    """A sheet's cell can't hold a long document, and the file still has it. Escapes take room."""
    name, text = row
    is_long = isinstance(text, str) and len(text) > SHEET_CELL // 2
    return [name, f"{text[: SHEET_CELL // 2]}…" if is_long else text]
