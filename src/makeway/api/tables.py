"""`batch` and `evaluate`: durable jobs over data frames, and how right their labels are."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import compress
from typing import Any, TypedDict, TypeVar, Unpack

import numpy as np
from pydantic import BaseModel
from tqdm import tqdm

from makeway.api.frames import Frame
from makeway.api.options import ModelArgument, say
from makeway.client.jobs import Front, Progress, RemoteJob
from makeway.client.shared_server import connect
from makeway.errors import RequestError
from makeway.jobs.order import Order
from makeway.jobs.table_input import template_for
from makeway.jobs.table_output import TableOutput
from makeway.protocol.constraint import Schema
from makeway.protocol.conversation import ReasoningEffort
from makeway.protocol.validation import validated
from makeway.report.summary import Report
from makeway.report.tally import LabelNames, Tally
from makeway.tables.cells import is_blank, no_rows, plain_name
from makeway.tables.output import OutputFile
from makeway.tables.template import RowTemplate, find_column, no_such_column

AnyTable = TypeVar("AnyTable")
File = str | os.PathLike[str]
Truth = str | Sequence[str] | Mapping[str, str]


class BatchOptions(TypedDict, total=False):
    prompt_file: File | None
    system: str | None
    max_tokens: int | None
    temperature: float | None
    seed: int | None
    reasoning_effort: ReasoningEffort | None
    schema: Schema | type[BaseModel] | File | None
    choice: Sequence[str] | None
    choices: Mapping[str, str | None] | Sequence[str] | File | None
    examples: Any
    image: str | None
    votes: int
    limit: int | None
    sample: int | None
    fresh: bool
    truncate: str | None
    column: str | None
    confidence: bool
    truth: Truth | None
    report: File | None
    explode: str | None


def batch(
    table: AnyTable,
    prompt: str | None = None,
    *,
    model: ModelArgument = None,
    server: str | None = None,
    overwrite: bool = False,
    **options: Unpack[BatchOptions],
) -> AnyTable:
    """The table with its answers. The same call goes on where an interrupted one stopped."""
    frame, order = Frame(table, "table"), _order(prompt, dict(options))
    if not frame.columns:
        raise no_rows("The table")
    template = template_for(order.template(say), frame.columns)
    wanted = None
    if template is not None:
        names = {plain_name(n) for t in order.truth or () for n in (t, t.partition("=")[2])}
        names |= {plain_name(order.image)} if order.image else set()
        wanted = {at for at, name in enumerate(frame.columns) if plain_name(name) in names}
        wanted.update(RowTemplate(template, frame.columns, has_image=bool(order.image)).used)
    rows, checker = order.prepare("The table", frame.table(wanted), template, say)
    output, positions = TableOutput(rows.spec), []
    added: dict[str, list[Any]] = {name: [] for name in output.added}
    with ExitStack() as stack:
        report = order.report and OutputFile(order.report, overwrite=overwrite)
        if report:
            stack.enter_context(report.reserved())
        client = stack.enter_context(closing(connect(server, model, say)))
        source = f"Python table {rows.digest_of_all[:12]}"
        job = RemoteJob(client, rows, Front(say, _progress, "call"), source, None)
        with job.finished() as results:
            for position, _, cells in output.rows(checker.counted(results)):
                positions.append(rows.sample[position] if rows.sample else position)
                for column, cell in zip(added.values(), cells, strict=True):
                    column.append(cell)
        job.sum_up("", checker)
        if report:
            checker.write_report(report)
    answered: AnyTable = frame.extended(positions, added)
    return answered


def _order(prompt: str | None, options: dict[str, Any]) -> Order:
    if isinstance(shape := options.get("schema"), type) and issubclass(shape, BaseModel):
        options["schema"] = shape.model_json_schema()
    for name in ("choice", "choices"):
        if hasattr(options.get(name), "__array__"):  # As from `unique()`.
            options[name] = np.asarray(options[name]).tolist()
    if isinstance(options.get("choice"), Mapping) and "choices" not in options:
        options["choices"] = options.pop("choice")
    if isinstance(options.get("choices"), list | tuple):
        options["choices"] = dict.fromkeys(options["choices"])
    if not isinstance(options.get("examples"), str | os.PathLike | None):
        options["examples"] = Frame(options["examples"], "examples").table()
    return validated(Order, options | {"prompt": prompt, "truth": _truths(options.get("truth"))})


def _truths(truth: Truth | None) -> list[str]:
    if isinstance(truth, Mapping):
        return [f"{field}={column}" for field, column in truth.items()]
    if isinstance(truth, list | tuple | None):
        return list(map(str, truth or ()))
    if not isinstance(truth, str | int):
        raise RequestError(f"truth is a column's name, not a {type(truth).__name__}.", "truth")
    return [str(truth)]


class _Bar:
    def __init__(self, bar: "tqdm[Any]") -> None:
        self._bar = bar

    def show(self, finished: int, failed: int) -> None:
        self._bar.set_postfix_str(f"{failed:,} failed" * bool(failed), refresh=False)
        self._bar.update(finished - self._bar.n)


@contextmanager
def _progress(finished: int, total: int) -> Iterator[Progress]:
    """Plain text, which every notebook shows without widgets."""
    with tqdm(initial=finished, total=total, unit="row", smoothing=0.05) as bar:
        yield _Bar(bar)


def evaluate(table: Any, truth: Truth, *, column: str | None = None) -> Report:
    """Compare the answers in `column` with `truth`, or several as `{answers: truth}`."""
    frame, fields, rows = Frame(table, "table"), {}, 0

    def cells(name: str) -> list[Any]:
        if (at := find_column(name, frame.columns)) is None:
            raise no_such_column(name, frame.columns)
        return list(frame.cells(at))

    for each in _truths(truth):
        name, _, true = each.partition("=")
        if each in frame.columns or not true:
            name, true = column or _answers_to(each, cells(each), frame), each
        answers, rows = cells(name), len(cells(true))
        names = LabelNames({repr(a): a for a in answers if not is_blank(a)}.values())
        tally = Tally(names, has_truth=True, is_closed=False)
        scored = _confidence_column(name, frame.columns)
        confidences: list[Any] = cells(scored) if scored else [None] * rows
        given = _answered(name, answers, confidences if scored else None, frame)
        for answer, right, confidence in compress(
            zip(answers, cells(true), confidences, strict=True), given
        ):
            tally.add(answer, right, None if is_blank(confidence) else float(confidence))
        fields[name] = tally.report()
    return Report(rows, fields)


def _answered(
    name: str, answers: list[Any], confidences: list[Any] | None, frame: Frame
) -> list[bool]:
    """A field may be null by the model's own choice, and that can be wrong too."""
    errors = [at for at, each in enumerate(frame.columns) if re.fullmatch(r"error(_\d+)?", each)]
    if confidences:
        may_be_null = [not is_blank(each) for each in confidences]
    elif errors and name != "output":
        may_be_null = list(map(is_blank, frame.cells(errors[-1])))
    else:
        may_be_null = [False] * len(answers)
    return [may or not is_blank(each) for each, may in zip(answers, may_be_null, strict=True)]


def _answers_to(truth: str, true_cells: list[Any], frame: Frame) -> str:
    names = LabelNames({repr(cell): cell for cell in true_cells if not is_blank(cell)}.values())
    likely = [
        name
        for at, name in enumerate(frame.columns)
        if plain_name(name) != plain_name(truth)
        and "runner_up" not in name
        and any(not is_blank(cell) and names.find(cell) for cell in frame.cells(at))
    ]
    if "output" in likely and "output_2" not in frame.columns:
        return "output"
    if len(likely) != 1:
        raise RequestError(
            f"Say which column has the answers for {truth!r}, with column=. "
            f"It may be one of: {', '.join(likely or frame.columns)}.",
            "column",
        )
    return likely[0]


def _confidence_column(name: str, columns: list[str]) -> str | None:
    """A choice's follows its answer. A field that met a column of its name has a number."""
    following = columns[columns.index(name) + 1 :][:1] if name in columns else []
    own = [f"{name}_confidence", f"{name.removesuffix('_2')}_confidence"]
    likely = [*own, *(each for each in following if each.startswith("confidence"))]
    return next((each for each in likely if each in columns), None)
