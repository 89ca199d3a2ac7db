"""Read the master list of a `match` job."""

import json
from pathlib import Path

from makeway.errors import OptionError, RequestError
from makeway.jobs.inputs.table import ExampleSource
from makeway.jobs.options import MOST_MATCHED_CHARACTERS, Example, MatchOptions, summary_of
from makeway.protocol import Json
from makeway.protocol.validation import validated
from makeway.tables.cells import ABSENT, Table, as_text, no_rows, plain_name, too_many_rows
from makeway.tables.template import column_named

MOST_MASTER_ROWS = 500_000
_MOST_MASTER_BYTES = 256 * 2**20


def master_names(on: list[str] | None) -> list[str]:
    """Return the master's side of each `COLUMN[=COLUMN]`."""
    if not on:
        raise OptionError("Say which columns to compare with {on}.")
    return [pair.partition("=")[2] or pair.removesuffix("=") for pair in on]


def read_match_options(
    given: Json, name: Path | str, master: Table
) -> tuple[MatchOptions, ExampleSource]:
    """Return the options of a `match` job, and a source of the master's rows.

    The rows are stored as the job's examples: each is its text to compare and its cells as JSON.
    """
    values = {option: value for option, value in given.items() if value is not None}
    wanted = master_names(validated(MatchOptions, values).on)
    if not master.columns:
        raise no_rows(name)
    try:
        compared = [column_named(column, master.columns) for column in wanted]
    except RequestError as error:
        raise RequestError(f"{name}: {error}") from None
    # A column without a name is left out. A separator at the end of each line makes such a column.
    named = {index: title.strip() for index, title in enumerate(master.columns) if title.strip()}
    rows, characters, size = list[Example](), 0, 0
    for _, cells in master.rows():
        if text := plain_name(" ".join(as_text(cells[index]) for index in compared)):
            kept = [None if cells[index] == ABSENT else cells[index] for index in named]
            rows.append((text, json.dumps(kept)))
            characters = characters + len(text)
            size = size + len(rows[-1][1])
        if len(rows) > MOST_MASTER_ROWS:
            raise too_many_rows(name, MOST_MASTER_ROWS)
        if characters > MOST_MATCHED_CHARACTERS or size > _MOST_MASTER_BYTES:
            raise RequestError(
                f"{name} may have {MOST_MATCHED_CHARACTERS:,} characters to compare, "
                f"and {_MOST_MASTER_BYTES >> 20} MiB in all. Leave out some rows or columns."
            )
    if not rows:
        raise RequestError(f"{name} has no row with text in {' or '.join(map(repr, wanted))}.")
    values |= {"master": summary_of(rows), "master_columns": list(named.values())}
    return validated(MatchOptions, values), lambda _: rows
