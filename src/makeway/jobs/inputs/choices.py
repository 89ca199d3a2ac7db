"""Read a file of labels with their descriptions, in the forms that people write."""

import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from makeway.errors import RequestError
from makeway.jobs.checks.lists import as_list
from makeway.jobs.options import MOST_LABELS
from makeway.jobs.output import THEME_COLUMNS
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import Cell, Table, as_text, is_blank, plain_name
from makeway.tables.encoding import detect_encoding, lines_of
from makeway.tables.read import read_table

_LARGEST_JSON = 2**20
_TITLE_ROWS = 10
_LABEL = re.compile(r"(label|choice|categor|class|name|intent|topic|tag|option)(s|es|y|ies)?")
_AS_A_TABLE = "Save the list as a .csv file, with any descriptions in a second column."
_CODE_FENCE = re.compile(r"```\w*")
"""A list that was copied from a chat often has such a line before it and after it."""
_MAY_BE_A_LABEL = {"name", "topic", "tag", "option", "class"}
_DESCRIPTION = re.compile(r"(descri|meaning|definition|explanation|beschreibung|detail|note)\w*")


class Choices(NamedTuple):
    described: dict[str, str]
    """Each label's description, which may be empty."""
    examples: dict[str, str]
    """The label of each example text, if the file is a table of themes."""
    how: str
    """A sentence that tells the user how the file was read."""


def read_choices(source: Path | Table) -> Choices:
    if isinstance(source, Table):
        path: Path | str = "choices"
        rows, assumed = _rows_of_table(path, source, has_names=True)
    else:
        path = source
        rows, assumed = _choice_rows(source)
    choices: dict[str, str] = {}
    examples: dict[str, str] = {}
    for row in rows:
        cells, texts = (row.cells, row.examples) if isinstance(row, _WithExamples) else (row, [])
        label, meaning, *more = (" ".join(as_text(cell).split()) for cell in [*cells, ""])
        if _CODE_FENCE.fullmatch(label):
            continue
        examples |= dict.fromkeys(texts, label)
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
    if examples:
        read += f", and {len(examples):,} examples"
    how = f"{read}. The first is {next(iter(choices))!r}. {assumed}".rstrip()
    return Choices(choices, examples, how)


class _WithExamples(NamedTuple):
    cells: list[Cell]
    examples: list[str]


_Rows = Sequence[list[Cell] | _WithExamples]


def _choice_rows(path: Path) -> tuple[_Rows, str]:
    """Return the file's rows, and a sentence on what was assumed in reading them."""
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
        listed = (line for line in lines if line and not _CODE_FENCE.fullmatch(line))
        return _rows_of_lines(path, list(islice(listed, MOST_LABELS + 1)))
    table = read_table(path, set(), ReadOptions(header_row=0 if is_grid else None))
    return _rows_of_table(path, table, has_names=not is_grid)


def _rows_of_lines(path: Path, lines: list[str]) -> tuple[_Rows, str]:
    """Split lines into labels and descriptions: at a tab, or at a colon if every line has one."""
    if any("\t" in line for line in lines):
        return [line.split("\t", maxsplit=1) for line in lines], ""
    rows = [re.split(r":\s", line, maxsplit=1) for line in lines]
    if not (split := [line for line, row in zip(lines, rows, strict=True) if len(row) > 1]):
        return rows, ""
    if len(split) < len(rows) or len({row[0] for row in rows}) < len(rows):
        raise RequestError(
            f"{path}: {split[0]!r} may be one label, or a label and its description. {_AS_A_TABLE}"
        )
    return rows, f"Each line was split at its first colon. If that is wrong: {_AS_A_TABLE}"


def _rows_of_table(path: Path | str, table: Table, *, has_names: bool) -> tuple[_Rows, str]:
    rows = [cells for _, cells in islice(table.rows(), _TITLE_ROWS + MOST_LABELS + 1)]
    rows = [table.columns, *rows] if has_names else rows
    below = _below_header(path, rows, table, must=has_names)
    return below, table.assumptions.sentence(with_options=False) or ""


def _below_header(path: Path | str, rows: list[list[Cell]], table: Table, *, must: bool) -> _Rows:
    """Return the rows below the header. With `must`, the first row is known to hold names.

    A header is recognized by its words, since nothing else tells it from a first label.
    """
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        names = [plain_name(as_text(cell)) for cell in row]
        meanings = [i for i, name in enumerate(names) if _DESCRIPTION.fullmatch(name)]
        labels = [i for i, name in enumerate(names) if _LABEL.fullmatch(name)]
        is_described = len(names) == 2 and " " in names[1] and not (must and index == 0)
        if meanings and len(names) > 1 and not (meanings == [0] and is_described):
            beside_meanings = 1 if meanings[0] == 0 else 0
            label = labels[0] if labels else beside_meanings
            if set(names) >= set(THEME_COLUMNS):
                return [
                    _theme(path, dict(zip(names, theme, strict=True)))
                    for theme in rows[index + 1 :]
                ]
            if index or len(names) > 2:
                header = f"{row[label]!r} and {row[meanings[0]]!r}"
                table.assumptions.add(f"that only the cells below {header} count")
            return [[cells[label], cells[meanings[0]]] for cells in rows[index + 1 :]]
        if index == 0 and is_described and names[0] in _MAY_BE_A_LABEL:
            raise RequestError(
                f"{path}: {row[0]!r} may be a label or a header. Begin with label,description."
            )
        if index == 0 and (must or 0 in labels):
            return rows[1:]
    return rows


def _theme(path: Path | str, row: dict[str, Cell]) -> _WithExamples:
    texts = [] if is_blank(row["examples"]) else as_list(row["examples"])
    if texts is None:
        raise RequestError(f"{path}: the examples of {row['label']!r} must be a list in JSON.")
    examples = [as_text(text) for text in texts if not is_blank(text)]
    return _WithExamples([row["label"], row["description"]], examples)
