"""Save and read tables as users do."""

import json

from makeway.jobs.table_input import TableInput, read_rows
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import as_text
from makeway.tables.read import read_table
from makeway.tables.template import names_in


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def table_input(path, template, spec=None, **options):
    table = read_rows(path, template, ReadOptions(**options))
    return TableInput(path, table, template, **spec or {})


def prompts(path, template, spec=None, **options):
    rows = table_input(path, template, spec, **options)
    stored = (json.loads(json.dumps(group)) for group in rows.groups())
    return [rows.spec.prompt.fill(row) for group in stored for row in group]


def read(path, prompt="", **options):
    """The header and the rows as text, and what was assumed."""
    table = read_table(path, names_in(prompt), ReadOptions(**options))
    rows = [list(map(as_text, cells)) for _, cells in table.rows()]
    return [table.columns, *rows], table.assumptions.sentence(with_options=True) or ""


def pdf(text):
    """One page. Readers rebuild the missing index of objects."""
    stream = f"BT /F 12 Tf 20 50 Td ({text}) Tj ET"
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 100]/Contents 4 0 R{font}>>",
        f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()
