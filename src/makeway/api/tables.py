"""Provide `batch`, `extract`, `embed`, `match` and `themes`: durable jobs over a data frame.

Each call checks the table, runs it as a job on a server, and adds the results as columns.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, Unpack

import numpy as np
from pydantic import BaseModel
from tqdm import tqdm

from makeway.api.evaluation import truth_list
from makeway.api.frames import Frame, is_table, with_index_as_columns
from makeway.api.keywords import (
    BatchKeywords,
    EmbedKeywords,
    ExtractKeywords,
    MatchKeywords,
    ThemesKeywords,
)
from makeway.api.options import ModelArgument, say
from makeway.client.jobs import Display, Progress, RemoteJob
from makeway.client.shared_server import connect_for_job
from makeway.errors import RequestError
from makeway.jobs.answer_form import MATCH_CONFIDENCE
from makeway.jobs.inputs.files import read_batch_options, read_extract_options
from makeway.jobs.inputs.master import read_match_options
from makeway.jobs.inputs.table import ExampleSource, TableInput, prompt_for, with_needed_columns
from makeway.jobs.options import EmbedOptions, TableJobOptions, ThemesOptions
from makeway.jobs.output import THEME_COLUMNS, TableOutput, ThemesOutput
from makeway.jobs.rows import Answered, CorrectionsByField
from makeway.jobs.where import Where
from makeway.protocol import Json
from makeway.protocol.validation import validated
from makeway.tables.cells import from_value, label_text, plain_name
from makeway.tables.history import own_error_column
from makeway.tables.output import OutputFile, report_file
from makeway.tables.template import RowTemplate

AnyTable = TypeVar("AnyTable")
File = str | os.PathLike[str]


def batch(
    table: AnyTable,
    prompt: str | None = None,
    *,
    model: ModelArgument = None,
    server: str | None = None,
    overwrite: bool = False,
    prompt_file: File | None = None,
    choice: Sequence[str] | None = None,
    report: File | None = None,
    **options: Unpack[BatchKeywords],
) -> AnyTable:
    """Ask a model about every row of a table, and return the table with the answers added.

        makeway.batch(df, "Classify: {text}", choice=["good", "bad"], confidence=True)

    `table` is a pandas, polars or pyarrow table, or a list of dicts, and the same kind is returned.
    In `prompt`, each `{column}` is filled from the row. The answers go in the column `output`, or
    with a `schema`, in a column for each field. A row that fails has its reason in `error`.

    The rows run as a durable job. After an interruption, the same call continues where the job
    stopped, and retries failed rows.

        model        The model, as for `Engine`.
        server       The URL of a server. By default the shared server is used, and is started if
                     need be.
        prompt_file  A file that holds the prompt.
        choice       The allowed answers.
        report       A .json file to write the counts and checks to.
        overwrite    Replace `report` even if makeway didn't write it, or it was edited since.

    The other keywords are the options of the command `makeway batch`, such as `system`, `truth` and
    `limit`, apart from those for reading a file. `schema` may be a dict or a pydantic model,
    `choices` a dict of each label's description, and `examples` a table of labelled rows.
    """
    frame = Frame(table, "table")
    given = {"prompt": prompt, "prompt_file": prompt_file, "choice": choice, **options}
    wanted, examples = read_batch_options(_as_plain_values(given), say)
    file = report_file(report, overwrite=overwrite)
    answered: AnyTable = _run(frame, wanted, examples, model, server, file)
    return answered


def extract(
    table: AnyTable,
    schema: Json | type[BaseModel] | File,
    *,
    model: ModelArgument = None,
    server: str | None = None,
    overwrite: bool = False,
    report: File | None = None,
    **options: Unpack[ExtractKeywords],
) -> AnyTable:
    """Extract values from each row's text, and return the table with the values added.

    `schema` lists the values, as a JSON schema, a pydantic model or the path of a schema file. Each
    value comes with the quote that it was taken from, and the quote's offsets in the text. The
    keyword `column` names the column of texts, which is "text" by default.

    The other keywords are the options of the command `makeway extract`. The table, `model`,
    `server`, `report`, `overwrite` and continuing after an interruption are as in `batch`.
    """
    frame = Frame(table, "table")
    wanted, examples = read_extract_options(_as_plain_values({"schema": schema, **options}), say)
    file = report_file(report, overwrite=overwrite)
    answered: AnyTable = _run(frame, wanted, examples, model, server, file)
    return answered


def embed(
    table: AnyTable,
    *,
    model: ModelArgument = None,
    server: str | None = None,
    **options: Unpack[EmbedKeywords],
) -> AnyTable:
    """Embed each row's text, and return the table with the column `embedding` added.

    The keyword `column` names the column of texts, which is "text" by default. With a similarity
    such as `group=0.9`, each row gets its group of near-duplicates instead. `model` is an embedding
    model.

    The other keywords are the options of the command `makeway embed`. The table, `server` and
    continuing after an interruption are as in `batch`.
    """
    wanted = validated(EmbedOptions, _as_plain_values(dict(options)))
    answered: AnyTable = _run(Frame(table, "table"), wanted, None, model, server)
    return answered


def match(
    table: AnyTable,
    master: Any,
    on: str | Sequence[str] | Mapping[str, str],
    *,
    model: ModelArgument = None,
    server: str | None = None,
    **options: Unpack[MatchKeywords],
) -> AnyTable:
    """Join each row to the row of `master` that it means, even if the two are written differently.

        makeway.match(orders, catalogue, on={"item": "name"})

    `on` names the columns to compare: a name or a list of names that both tables have, or a dict
    from the table's columns to the master's. Each row gets `match_COLUMN` for each column of the
    master, and `match_confidence`. They are empty where no match reaches `min_confidence`, which is
    0.5 by default. `model` is an embedding model.

    The other keywords are the options of the command `makeway match`. The tables, `server` and
    continuing after an interruption are as in `batch`.
    """
    given = _as_plain_values({"on": on, **options})
    wanted, rows = read_match_options(
        given, "master", Frame(with_index_as_columns(master), "master").table()
    )
    answered: AnyTable = _run(Frame(table, "table"), wanted, rows, model, server)
    return answered


def themes(
    table: AnyTable,
    column: str = "text",
    *,
    model: ModelArgument = None,
    server: str | None = None,
    **options: Unpack[ThemesKeywords],
) -> AnyTable:
    """Find what the texts in `column` are about, and return a new table with a row for each theme.

    A theme has a `label`, a `description`, its number of `rows`, and examples. To label every row
    with its theme, pass the result to `batch` as `choices`. `count` sets the number of themes.
    `embedder` is the embedding model that groups the rows, and `model` names the groups.

    The other keywords are the options of the command `makeway themes`. The table, `server` and
    continuing after an interruption are as in `batch`.
    """
    frame = Frame(table, "table")
    wanted = validated(ThemesOptions, _as_plain_values({"column": column, **options}))
    with _finished(_input(frame, wanted, None), model, server, None) as (results, _):
        rows = ThemesOutput().themes(results)
    columns = {name: [row[index] for row in rows] for index, name in enumerate(THEME_COLUMNS)}
    found: AnyTable = frame.like(columns)
    return found


def _run(
    frame: Frame,
    wanted: TableJobOptions,
    examples: ExampleSource | None,
    model: ModelArgument,
    server: str | None,
    report: OutputFile | None = None,
) -> Any:
    """Run a job over the frame, and return the caller's table with the job's columns added."""
    rows = _input(frame, wanted, examples)
    form = rows.task.form
    positions = []
    with _finished(rows, model, server, report) as (results, corrections):
        output = TableOutput(rows.task, corrections)
        added: dict[str, list[Any]] = {name: [] for name in output.added}
        for position, _, cells in output.rows(results):
            positions.append(rows.sample[position] if rows.sample else position)
            for column, cell in zip(added.values(), cells, strict=True):
                column.append(cell)
    types: dict[str, type] = {}
    for name, title in zip(form.names, output.answers, strict=True):
        is_boolean = {type(label) for label in form.labels_of(name) if label is not None} == {bool}
        if is_boolean or name == MATCH_CONFIDENCE:
            types[title] = bool if is_boolean else float
    return frame.extended(positions, added, types)


def _input(frame: Frame, wanted: TableJobOptions, examples: ExampleSource | None) -> TableInput:
    errors = own_error_column(frame.columns, frame.cells)
    table = frame.table(_needed(frame, wanted, errors)) if frame.columns else frame.table()
    table = with_needed_columns(table, wanted)
    return TableInput("The table", table, wanted, examples=examples, error_column=errors)


@contextmanager
def _finished(
    rows: TableInput, model: ModelArgument, server: str | None, report: OutputFile | None
) -> Iterator[tuple[Iterable[Answered], CorrectionsByField]]:
    """Run the job to its end, and yield its results and the corrections made on the web page."""
    job = RemoteJob(rows, Display(say, _progress, "call"), report)
    reach = partial(connect_for_job, server, model, say, rows.task)
    with job.finished(reach, f"Python table {rows.digest_of_all[:12]}") as results:
        yield results, job.corrections


def _as_plain_values(given: dict[str, Any]) -> dict[str, Any]:
    """Convert Python's richer arguments, such as pydantic models and arrays, to a job's options."""
    if isinstance(shape := given.get("schema"), type) and issubclass(shape, BaseModel):
        given["schema"] = shape.model_json_schema()
    if is_table(given.get("choices")):
        given["choices"] = Frame(given["choices"], "choices").table()
    for name in ("choice", "choices"):
        if hasattr(given.get(name), "__array__"):  # Such as the array that `unique()` returns.
            given[name] = np.asarray(given[name]).tolist()
        elif isinstance(given.get(name), Mapping):
            given[name] = dict(given[name])
    if isinstance(given.get("embedder"), os.PathLike):
        given["embedder"] = os.fspath(given["embedder"])
    if not isinstance(given.get("examples"), str | os.PathLike | None):
        given["examples"] = Frame(given["examples"], "examples").table()
    if isinstance(conditions := given.get("where"), Mapping):
        given["where"] = [f"{name}={_as_condition(value)}" for name, value in conditions.items()]
    lists = {"truth", "where", "on"} & given.keys()
    return given | {name: truth_list(given[name], name) or None for name in lists}


def _as_condition(value: Any) -> str:
    cell = from_value(value)
    if isinstance(cell, list):
        raise RequestError('For several values, give where=["COLUMN=a", "COLUMN=b"].', "where")
    return "" if cell is None else label_text(cell)


def _needed(frame: Frame, options: TableJobOptions, errors: int | None) -> set[int] | None:
    """Return the indexes of the columns that the job reads, or `None` for all columns.

    The other columns are neither sent nor stored. `errors` is the index of an earlier job's column
    of errors.
    """
    if (prompt := prompt_for(options.prompt, frame.columns)) is None:
        return None
    truths = getattr(options, "truth", None) or ()
    names = [name for truth in truths for name in (truth, truth.partition("=")[2])]
    image = options.image if options.kind == "batch" else None
    plain = set(map(plain_name, [*names, image] if image else names))
    named = {at for at, name in enumerate(frame.columns) if plain_name(name) in plain}
    named.update(Where(options.where or [], frame.columns).columns)
    if errors is not None:
        named.add(errors)
    return named.union(RowTemplate(prompt, frame.columns, has_image=bool(image)).used)


class _Bar:
    def __init__(self, bar: "tqdm[Any]") -> None:
        self._bar = bar

    def show(self, finished: int, failed: int, stage: str | None) -> None:
        remarks = filter(None, [f"{failed:,} failed" if failed else None, stage])
        self._bar.set_postfix_str(", ".join(remarks), refresh=bool(stage))
        self._bar.update(finished - self._bar.n)


@contextmanager
def _progress(finished: int, total: int) -> Iterator[Progress]:
    """Show a progress bar in plain text, which every notebook can display without widgets."""
    with tqdm(initial=finished, total=total, unit="row", smoothing=0.05) as bar:
        yield _Bar(bar)
