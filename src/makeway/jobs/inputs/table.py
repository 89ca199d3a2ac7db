"""Check a job's options and the whole of its table, before any model loads.

The table is read again for its rows, and a change between the two readings is an error.
"""

import hashlib
import heapq
import json
import random
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from makeway.errors import OptionError, RequestError
from makeway.jobs.checks.checker import Checker
from makeway.jobs.inputs.images import ImageFiles, ImageSource
from makeway.jobs.options import (
    BatchOptions,
    EmbedOptions,
    Example,
    TableJobOptions,
    summary_of,
    text_columns,
)
from makeway.jobs.rows import Images, Layout
from makeway.jobs.tasks.base import ChatTask, TableTask
from makeway.jobs.tasks.choose import task_for
from makeway.jobs.tasks.generate import GenerateTask, check_form
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import MAX_ROW_BYTES, Cell, Table, no_rows, plain_name, too_many_rows
from makeway.tables.hidden import HiddenRow, packed
from makeway.tables.read import read_table
from makeway.tables.template import check_spelling, column_named, names_in

MAX_ROWS = 2_000_000
MOST_GROUPED = 500_000
"""The most rows that are grouped, since the time grows with the rows times the groups."""
_GROUP_ROWS = 2000
_GROUP_BYTES = 2 * 2**20

ExampleSource = Callable[[Any], list[Example]]
"""A function that reads the examples for a task. The task's answer form says how to read them."""


def read_rows(
    path: Path, prompt: str | None, options: ReadOptions, others: Iterable[str] = ()
) -> Table:
    """Open a table. The columns that the prompt and `others` name show which row is the header."""
    return read_table(path, wanted_names(prompt) | set(map(plain_name, others)), options)


def wanted_names(prompt: str | None) -> set[str]:
    return names_in(prompt) if prompt else {"text", "prompt"}


def other_columns(options: TableJobOptions) -> list[str]:
    """Return the columns that the job reads, apart from those of its prompt and its truths."""
    image = getattr(options, "image", None)
    return [condition.partition("=")[0] for condition in options.where or ()] + (
        [image] if image else []
    )


def with_needed_columns(table: Table, options: TableJobOptions) -> Table:
    """Give an empty list of records, which has no columns, the columns that the job would read."""
    if table.columns or any(table.rows()):
        return table
    names = [*sorted(names_in(options.prompt or "{text}")), *other_columns(options)]
    names += [truth.rpartition("=")[2] for truth in getattr(options, "truth", None) or ()]
    return replace(table, columns=list(dict.fromkeys(names)))


def prompt_for(prompt: str | None, columns: list[str]) -> str | None:
    """Return the prompt or its default. The lines of an OpenAI batch file have no prompt."""
    if prompt is not None or {"custom_id", "body"} <= set(columns):
        return prompt
    for name in ("prompt", "text"):
        if name in map(plain_name, columns):
            return f"{{{name}}}"
    names = ", ".join(f"{{{column}}}" for column in columns if column)
    raise OptionError("Say what to ask with {prompt}. It can use {names}.", names=names)


class TableInput:
    """A job's task and its checked rows. `--limit` is applied first, and then `--sample`."""

    def __init__(
        self,
        name: Path | str,
        table: Table,
        options: TableJobOptions,
        *,
        examples: ExampleSource | None = None,
        images: ImageSource | None = None,
        max_rows: int = MAX_ROWS,
        error_column: int | None = None,
    ) -> None:
        """Without `images`, a row's images are read from the files that the row names."""
        self._name = name
        self._table = table
        self._max_rows = max_rows
        self.assumptions = table.assumptions
        if not table.columns:
            raise no_rows(name)
        options, layout = _fitted_to(table, options)
        layout = replace(layout, error_column=error_column)
        check_form(options)
        self.task = _with_examples(task_for(options, layout), examples)
        self.task.check()
        self._images = None
        self.checker = None
        if isinstance(self.task, GenerateTask):
            self._images = (images or ImageFiles(name, self.task)) if self._has_images else None
        if isinstance(self.task, ChatTask):
            self.checker = Checker(self.task)
        self.sample: list[int] | None = None
        """The positions of the sample's rows in the table."""
        self._hidden = bytearray()
        """Whether each row within the limit is hidden."""
        self._admitted = array("I")
        """The positions of the rows within the limit that meet `--where`."""
        self.count, self.digest_of_all = self._check_rows()
        if options.sample and options.sample < len(self._admitted):
            self._draw_sample(options.sample)
        self.digest = (
            self._digest_of_chosen() if self.sample or self._images else self.digest_of_all
        )
        self.task.layout = replace(self.task.layout, hidden_rows=packed(self._hidden))
        if (
            isinstance(options, EmbedOptions)
            and options.group is not None
            and self.count > MOST_GROUPED
        ):
            message = "{group} takes up to {most:,} rows, not {count:,}."
            raise OptionError(message, most=MOST_GROUPED, count=self.count)
        if options.kind == "themes" and self.count > MOST_GROUPED:
            message = "Themes take up to {most:,} rows, not {count:,}. Use {sample}."
            raise OptionError(message, most=MOST_GROUPED, count=self.count)
        if self.checker and self._admitted:
            self.checker.check_truths(self.rows)

    @property
    def has_nothing_to_do(self) -> bool:
        return not self._admitted

    @property
    def _has_images(self) -> bool:
        return self.task.layout.image_column is not None

    def rows(self) -> Iterator[list[Cell]]:
        return (cells for _, cells in self._chosen())

    def example_groups(self) -> Iterator[list[Example]]:
        """Yield the examples in groups that each suit one request or transaction."""
        group, size = list[Example](), 0
        for example in self.task.examples:
            group.append(example)
            size += sum(map(len, example))
            if len(group) == _GROUP_ROWS or size > _GROUP_BYTES:
                yield group
                group, size = [], 0
        if group:
            yield group

    def groups(self) -> Iterator[list[tuple[list[Cell], Images]]]:
        """Yield the rows with their images, in groups that each suit one request or transaction."""
        digest, size = hashlib.sha256(), 0
        group: list[tuple[list[Cell], Images]] = []
        for position, cells in self._chosen():
            digest.update(encoded := self._stamped(cells))
            images = self._images.read(position, cells) if self._images else None
            row_size = len(encoded) + (len(json.dumps(images)) if images else 0)
            if group and (len(group) == _GROUP_ROWS or size + row_size > _GROUP_BYTES):
                yield group
                group, size = [], 0
            group.append((cells, images))
            size += row_size
        if digest.hexdigest() != self.digest:
            raise RequestError(f"{self._name} changed while it was read. Run the command again.")
        yield group

    def _chosen(self) -> Iterator[tuple[int, list[Cell]]]:
        chosen = set(self.sample or ())
        for position, (_, cells) in enumerate(islice(self._table.rows(), self.task.options.limit)):
            if not chosen or position in chosen:
                yield position, cells

    def _draw_sample(self, size: int) -> None:
        """Draw rows by a random rank, so that a larger sample contains every smaller sample."""
        draw = random.Random(getattr(self.task.options, "seed", None) or 0).random
        self.sample = sorted(heapq.nsmallest(size, self._admitted, lambda _: draw()))
        self.count, self._hidden = size, bytearray(self._hidden[at] for at in self.sample)

    def _digest_of_chosen(self) -> str:
        digest = hashlib.sha256()
        for cells in self.rows():
            digest.update(self._stamped(cells))
        return digest.hexdigest()

    def _check_rows(self) -> tuple[int, str]:
        """Return the count and the digest of the rows within the limit, without their images."""
        digest = hashlib.sha256()
        count = 0
        limit = self.task.options.limit
        for count, (line, cells) in enumerate(self._table.rows(), 1):
            if count > self._max_rows:
                raise too_many_rows(self._name, self._max_rows)
            encoded = self._encoded(cells)
            too_long = "The row is too long." if len(encoded) > MAX_ROW_BYTES else None
            if fault := too_long or self.task.input_fault(cells):
                raise RequestError(f"{self._name}, {self._table.unit} {line}: {fault}")
            self.task.note_row(cells)
            if limit is None or count <= limit:
                digest.update(encoded)
                self._hidden.append(isinstance(cells, HiddenRow))
                if self.task.where.admits(cells):
                    self._admitted.append(count - 1)
        return min(count, limit or count), digest.hexdigest()

    def _stamped(self, cells: list[Cell]) -> bytes:
        """Encode a row with its images' stamp. Stamping reads files, so only chosen rows get it."""
        return self._encoded(cells, *(self._images.stamp(cells) if self._images else ()))

    def _encoded(self, cells: list[Cell], *stamp: object) -> bytes:
        """Encode a row for the input's digest.

        A skipped row is marked, so that a stored job which answered that row is replaced.
        """
        return json.dumps([*cells, *stamp]).encode() + (b"-" if self.task.skips(cells) else b"")


def _fitted_to(table: Table, options: TableJobOptions) -> tuple[TableJobOptions, Layout]:
    """Return the options with the table's default prompt, and the table's layout."""
    image_column = None
    if isinstance(options, BatchOptions):
        options = replace(options, prompt=prompt_for(options.prompt, table.columns))
        check_spelling(options.prompt or "", table.columns)
        image_column = 0 if table.has_pictures else None
        if options.image is not None:
            image_column = column_named(options.image, table.columns)
    else:
        for name in text_columns(options):
            if {"{", "}"} & set(name):
                raise RequestError(f"The column of text needs a name without braces, not {name!r}.")
            column_named(name, table.columns)
    return options, Layout(
        table.columns,
        image_column,
        table.delimited,
        table.has_documents,
        arrow_schema=table.arrow_schema,
        hidden_columns=list(table.hidden_columns),
    )


def _with_examples(
    task: TableTask[TableJobOptions], source: ExampleSource | None
) -> TableTask[TableJobOptions]:
    """Read the examples, and return the task for them, which may be of another class."""
    if not (source and isinstance(task, ChatTask)):
        task.examples = source(task) if source else []
        return task
    examples = source(task)
    taught = task_for(replace(task.options, examples=summary_of(examples)), task.layout)
    taught.examples = examples
    return taught
