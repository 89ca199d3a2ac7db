"""Read a file of labels with their descriptions, in the forms that people write."""

import json
import re
from itertools import islice
from pathlib import Path

from makeway.errors import RequestError
from makeway.jobs.options import MOST_LABELS
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import Cell, Table, as_text, plain_name
from makeway.tables.encoding import detect_encoding, lines_of
from makeway.tables.read import read_table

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
