"""`batch` and `extract`: durable jobs over a data frame."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, Unpack

import numpy as np
from pydantic import BaseModel
from tqdm import tqdm

from makeway.api.evaluation import truth_list
from makeway.api.frames import Frame
from makeway.api.keywords import BatchKeywords, ExtractKeywords
from makeway.api.options import ModelArgument, say
from makeway.client.jobs import Display, Progress, RemoteJob
from makeway.client.shared_server import connect_for_job
from makeway.jobs.inputs.files import read_batch_options, read_extract_options
from makeway.jobs.inputs.table import ExampleSource, TableInput, prompt_for
from makeway.jobs.options import ChatOptions
from makeway.jobs.output import TableOutput
from makeway.protocol import Json
from makeway.tables.cells import no_rows, plain_name
from makeway.tables.output import report_file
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
    answered: AnyTable = _run(frame, wanted, examples, model, server, overwrite, report)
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
    answered: AnyTable = _run(frame, wanted, examples, model, server, overwrite, report)
    return answered


def _run(
    frame: Frame,
    wanted: ChatOptions,
    examples: ExampleSource | None,
    model: ModelArgument,
    server: str | None,
    overwrite: bool,
    report: File | None,
) -> Any:
    if not frame.columns:
        raise no_rows("The table")
    rows = TableInput("The table", frame.table(_needed(frame, wanted)), wanted, examples=examples)
    output, positions = TableOutput(rows.task), []
    added: dict[str, list[Any]] = {name: [] for name in output.added}
    job = RemoteJob(
        rows,
        Display(say, _progress, "call"),
        report_file(report and str(report), overwrite=overwrite),
    )
    name = f"Python table {rows.digest_of_all[:12]}"
    with job.finished(partial(connect_for_job, server, model, say, rows.task), name) as results:
        for position, _, cells in output.rows(results):
            positions.append(rows.sample[position] if rows.sample else position)
            for column, cell in zip(added.values(), cells, strict=True):
                column.append(cell)
    return frame.extended(positions, added)


def _as_plain_values(given: dict[str, Any]) -> dict[str, Any]:
    if isinstance(shape := given.get("schema"), type) and issubclass(shape, BaseModel):
        given["schema"] = shape.model_json_schema()
    for name in ("choice", "choices"):
        if hasattr(given.get(name), "__array__"):  # As from `unique()`.
            given[name] = np.asarray(given[name]).tolist()
        elif isinstance(given.get(name), Mapping):
            given[name] = dict(given[name])
    if isinstance(given.get("embedder"), os.PathLike):
        given["embedder"] = os.fspath(given["embedder"])
    if not isinstance(given.get("examples"), str | os.PathLike | None):
        given["examples"] = Frame(given["examples"], "examples").table()
    return given | {"truth": truth_list(given.get("truth")) or None}


def _needed(frame: Frame, options: ChatOptions) -> set[int] | None:
    """Return the columns that the job reads. The others are neither sent nor stored."""
    if (prompt := prompt_for(options.prompt, frame.columns)) is None:
        return None
    names = [name for truth in options.truth or () for name in (truth, truth.partition("=")[2])]
    image = options.image if options.kind == "batch" else None
    plain = set(map(plain_name, [*names, image] if image else names))
    named = {at for at, name in enumerate(frame.columns) if plain_name(name) in plain}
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
