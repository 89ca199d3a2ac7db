"""`batch`, `extract`, `embed`, `match` and `themes`: durable jobs over a data frame."""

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
    """Return the table with its answers. The same call goes on where an interrupted one stopped."""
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
    """Return the table with the schema's values from each text, and their quotes and offsets."""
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
    """Return the table with each text's embedding, or with its group of near-duplicates."""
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
    """Return the table with the columns of each row's match in `master`, and its confidence."""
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
    """Return a new table with a row for each theme, which `batch` takes as its `choices`."""
    frame = Frame(table, "table")
    wanted = validated(ThemesOptions, _as_plain_values({"column": column, **options}))
    with _finished(_input(frame, wanted, None), model, server, None) as (results, _):
        rows = ThemesOutput().themes(results)
    found: AnyTable = frame.like({n: [r[at] for r in rows] for at, n in enumerate(THEME_COLUMNS)})
    return found


def _run(
    frame: Frame,
    wanted: TableJobOptions,
    examples: ExampleSource | None,
    model: ModelArgument,
    server: str | None,
    report: OutputFile | None = None,
) -> Any:
    rows = _input(frame, wanted, examples)
    form, positions = rows.task.form, []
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
    job = RemoteJob(rows, Display(say, _progress, "call"), report)
    reach = partial(connect_for_job, server, model, say, rows.task)
    with job.finished(reach, f"Python table {rows.digest_of_all[:12]}") as results:
        yield results, job.corrections


def _as_plain_values(given: dict[str, Any]) -> dict[str, Any]:
    if isinstance(shape := given.get("schema"), type) and issubclass(shape, BaseModel):
        given["schema"] = shape.model_json_schema()
    if is_table(given.get("choices")):
        given["choices"] = Frame(given["choices"], "choices").table()
    for name in ("choice", "choices"):
        if hasattr(given.get(name), "__array__"):  # As from `unique()`.
            given[name] = np.asarray(given[name]).tolist()
        elif isinstance(given.get(name), Mapping):
            given[name] = dict(given[name])
    if isinstance(given.get("embedder"), os.PathLike):
        given["embedder"] = os.fspath(given["embedder"])
    if not isinstance(given.get("examples"), str | os.PathLike | None):
        given["examples"] = Frame(given["examples"], "examples").table()
    if isinstance(conditions := given.get("where"), Mapping):
        given["where"] = [f"{name}={_as_condition(own)}" for name, own in conditions.items()]
    lists = {"truth", "where", "on"} & given.keys()
    return given | {name: truth_list(given[name], name) or None for name in lists}


def _as_condition(value: Any) -> str:
    cell = from_value(value)
    if isinstance(cell, list):
        raise RequestError('For several values, give where=["COLUMN=a", "COLUMN=b"].', "where")
    return "" if cell is None else label_text(cell)


def _needed(frame: Frame, options: TableJobOptions, errors: int | None) -> set[int] | None:
    """Return the columns that the job reads. The others are neither sent nor stored."""
    if (prompt := prompt_for(options.prompt, frame.columns)) is None:
        return None
    truths = getattr(options, "truth", None) or ()
    names = [name for truth in truths for name in (truth, truth.partition("=")[2])]
    image = options.image if options.kind == "batch" else None
    plain = set(map(plain_name, [*names, image] if image else names))
    named = {at for at, name in enumerate(frame.columns) if plain_name(name) in plain}
    named.update(Where(options.where or [], frame.columns).columns, [errors] if errors else [])
    return named.union(RowTemplate(prompt, frame.columns, has_image=bool(image)).used)


class _Bar:
    def __init__(self, bar: "tqdm[Any]") -> None:
        self._bar = bar

    def show(self, finished: int, failed: int, stage: str | None) -> None:
        remarks = filter(None, [f"{failed:,} failed" * bool(failed), stage])
        self._bar.set_postfix_str(", ".join(remarks), refresh=bool(stage))
        self._bar.update(finished - self._bar.n)


@contextmanager
def _progress(finished: int, total: int) -> Iterator[Progress]:
    """Plain text, which every notebook shows without widgets."""
    with tqdm(initial=finished, total=total, unit="row", smoothing=0.05) as bar:
        yield _Bar(bar)
