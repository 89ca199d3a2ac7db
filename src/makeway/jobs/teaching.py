"""Read what teaches the model a job: labels with their descriptions, and labelled examples."""

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

from makeway.errors import RequestError
from makeway.jobs.labels import MOST_LABELS, resolved
from makeway.jobs.table import TableSpec
from makeway.protocol.constraint import WHOLE_ANSWER
from makeway.report.tally import LabelNames, label_text
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import ABSENT, Cell, Table, as_text, as_value, is_blank, plain_name
from makeway.tables.encoding import detect_encoding, lines_of
from makeway.tables.read import read_table
from makeway.tables.template import RowTemplate, find_column

MOST_EXAMPLES = 200
_LARGEST_JSON, _TITLE_ROWS = 2**20, 10
_LABEL = re.compile(r"(label|choice|categor|class|name|intent|topic|tag|option)(s|es|y|ies)?")
_MAY_BE_A_LABEL = {"name", "topic", "tag", "option", "class"}
_DESCRIPTION = re.compile(r"(descri|meaning|definition|explanation|beschreibung|detail|note)\w*")


def read_choices(path: Path) -> tuple[dict[str, str], str]:
    """Labels with their descriptions, and a sentence on how the file was read."""
    rows, assumed = _choice_rows(path)
    choices: dict[str, str] = {}
    for row in rows:
        label, meaning, *more = (" ".join(as_text(cell).split()) for cell in [*row, ""])
        if any(more):
            raise RequestError(f"{path}: {label!r} has more cells than a label and a description.")
        if not label or label in choices:
            fault = f"has the label {label!r} twice" if label else "has a row without a label"
            raise RequestError(f"{path} {fault}.")
        choices[label] = meaning
    if not 0 < len(choices) <= MOST_LABELS:
        raise RequestError(f"{path} must have from 1 to {MOST_LABELS:,} labels.")
    described = sum(map(bool, choices.values()))
    read = f"{path} has {len(choices)} labels, {described} with a description"
    return choices, f"{read}. The first is {next(iter(choices))!r}. {assumed}".rstrip()


def _choice_rows(path: Path) -> tuple[list[list[Cell]], str]:
    kind = path.suffix.lower()
    if kind == ".json" and path.is_file() and path.stat().st_size < _LARGEST_JSON:
        try:
            whole = json.loads("".join(lines_of(path, detect_encoding(path))))
        except (ValueError, RecursionError) as error:
            raise RequestError(f"{path} is not valid JSON: {error}.") from None
        if isinstance(whole, dict) and all(isinstance(v, str | None) for v in whole.values()):
            return list(map(list, whole.items())), ""
    is_grid = kind in (".csv", ".tsv", ".xlsx", ".xlsm")
    is_keyed = kind in (".json", ".jsonl", ".ndjson", ".parquet")
    if not (is_grid or is_keyed) and path.is_file():
        lines = (line.strip() for line in lines_of(path, detect_encoding(path)))
        wanted = islice(filter(None, lines), MOST_LABELS + 1)
        return [re.split(r":\s|\t", line, maxsplit=1) for line in wanted], ""
    table = read_table(path, set(), ReadOptions(header_row=0 if is_grid else None))
    rows = [cells for _, cells in islice(table.rows(), _TITLE_ROWS + MOST_LABELS + 1)]
    rows = _below_header(path, rows if is_grid else [table.columns, *rows], table, must=is_keyed)
    return rows, table.assumptions.sentence(with_options=False) or ""


def _below_header(
    path: Path, rows: list[list[Cell]], table: Table, *, must: bool
) -> list[list[Cell]]:
    """A header is known by its words, since a first label looks just like one."""
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        names = [plain_name(as_text(cell)) for cell in row]
        meanings = [i for i, name in enumerate(names) if _DESCRIPTION.fullmatch(name)]
        labels = [i for i, name in enumerate(names) if _LABEL.fullmatch(name)]
        is_described = len(names) == 2 and " " in names[1] and not (must and not at)
        if meanings and len(names) > 1 and not (meanings == [0] and is_described):
            label = [*labels, int(meanings[0] == 0)][0]
            if at or len(names) > 2:
                header = f"{row[label]!r} and {row[meanings[0]]!r}"
                table.assumptions.add(f"that only the cells below {header} count")
            return [[each[label], each[meanings[0]]] for each in rows[at + 1 :]]
        if not at and is_described and names[0] in _MAY_BE_A_LABEL:
            raise RequestError(
                f"{path}: {row[0]!r} may be a label or a header. Begin with label,description."
            )
        if not at and (must or labels[:1] == [0]):
            return rows[1:]
    return rows


def examples_from(
    name: str, table: Table, spec: TableSpec, truths: dict[str, str]
) -> list[tuple[str, str]]:
    """`truths` names the columns with the answers, where the user did."""
    if spec.template is None:
        raise RequestError(
            "Examples need a --prompt. A batch file's lines have their own messages."
        )
    try:
        prompt = RowTemplate(spec.template, table.columns)
    except RequestError as error:
        raise RequestError(f"{name}: {error}") from None
    rows = list(islice(table.rows(), MOST_EXAMPLES + 1))
    if not 0 < len(rows) <= MOST_EXAMPLES:
        raise RequestError(f"{name} must have from 1 to {MOST_EXAMPLES} examples.")
    free = [index for index in range(len(table.columns)) if index not in prompt.used]
    fields = spec.answer_fields
    columns = {field: find_column(truths.get(field, field), table.columns) for field in fields}
    if len(fields) == 1 and columns[fields[0]] not in free:
        columns[fields[0]] = _answer_column(name, table, spec, free, [row for _, row in rows])
    examples = []
    for line, row in rows:
        cells = {field: row[at] for field, at in columns.items() if at is not None}
        try:
            if prompt.has_nothing_to_ask(row):
                raise RequestError("it has no text.")
            examples.append((prompt.fill(row), answer_text(spec, cells)))
        except RequestError as error:
            raise RequestError(f"{name}, {table.unit} {line}: {error}") from None
    return examples


def _answer_column(
    name: str, table: Table, spec: TableSpec, free: list[int], rows: list[list[Cell]]
) -> int:
    names = LabelNames(next(iter(spec.labels.values()), ()))
    fitting = [index for index in free if any(names.find(row[index]) for row in rows)]
    if len(likely := fitting or free) != 1:
        wanted = spec.answer_fields[0]
        raise RequestError(f"Which column of {name} has the answers? Call it {wanted!r}.")
    return likely[0]


def answer_text(spec: TableSpec, cells: dict[str, Cell]) -> str:
    """Just as the model would have to write it."""
    first = next(iter(cells.values()), None)
    if not spec.schema_:
        if is_blank(first):
            raise RequestError("it has no answer.")
        labels = spec.labels.get(WHOLE_ANSWER)
        return as_text(_label(first, labels) if labels else first)

    from makeway.structure.schema import compiled

    root = resolved(spec.schema_, spec.schema_)
    answer: Any = {
        field: _typed(
            cell, resolved(root["properties"][field], spec.schema_), spec.labels.get(field)
        )
        for field, cell in (cells.items() if spec.schema_fields else ())
        if cell != ABSENT and (not is_blank(cell) or field in root.get("required", ()))
    }
    answer = answer if spec.schema_fields else _typed(first, root, None)
    if fault := compiled(spec.schema_).fault(text := json.dumps(answer, ensure_ascii=False)):
        raise RequestError(f"its answer doesn't fit the schema: {fault}.")
    return text


def _label(cell: Cell, labels: list[Any]) -> Any:
    names = LabelNames(labels)
    if (found := names.find(None if is_blank(cell) else cell)) is None:
        raise RequestError(f"{label_text(cell)!r} is none of the labels.")
    return labels[names.exact.index(found)]


def _typed(cell: Cell, schema: dict[str, Any], labels: list[Any] | None) -> Any:
    """In a CSV file, numbers and lists are text."""
    if labels:
        return _label(cell, labels)
    if schema.get("type") == "string":
        return as_text(cell)
    kinds = [each.get("type") for each in schema.get("anyOf") or [schema] if isinstance(each, dict)]
    if is_blank(cell) or not isinstance(cell, str) or "string" in str(kinds):
        return None if is_blank(cell) else as_value(cell)
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell
