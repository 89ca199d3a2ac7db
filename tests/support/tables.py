"""Save and read tables as users do."""

import json

from makeway.cli.batch_input import BatchInput
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import as_text
from makeway.tables.read import read_table
from makeway.tables.template import names_in


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def prompts(path, template, **options):
    rows = BatchInput(path, template, ReadOptions(**options), None)
    chunks = (json.loads(chunk)["rows"] for chunk in rows.chunks())
    return [rows.spec.prompt.fill(json.loads(row)) for chunk in chunks for row in chunk]


def read(path, prompt="", **options):
    """The header and the rows as text, and what was assumed."""
    table = read_table(path, names_in(prompt), ReadOptions(**options))
    rows = [list(map(as_text, cells)) for _, cells in table.rows()]
    return [table.columns, *rows], table.assumptions.sentence(with_options=True) or ""
