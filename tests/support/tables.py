"""Save and read tables as users do."""

import json
import zlib

from makeway.jobs.inputs.table import MAX_ROWS, TableInput, read_rows
from makeway.jobs.options import BatchOptions
from makeway.jobs.output import TableOutput
from makeway.jobs.rows import Layout
from makeway.jobs.tasks.generate import GenerateTask
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import as_text
from makeway.tables.read import read_table
from makeway.tables.template import names_in


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def table_input(path, prompt, max_rows=MAX_ROWS, **options):
    table = read_rows(path, prompt, ReadOptions(**options))
    return TableInput(path, table, BatchOptions(prompt=prompt), max_rows=max_rows)


def prompts(path, prompt, **options):
    table = table_input(path, prompt, **options)
    stored = (json.loads(json.dumps(group)) for group in table.groups())
    return [table.task.asked(cells) for group in stored for cells, _ in group]


def output_for(columns, delimited=False, **options):
    layout = Layout(list(columns), delimited=delimited)
    return TableOutput(GenerateTask(BatchOptions(**options), layout))


def read(path, prompt="", **options):
    """Return a table's header and rows as text, and the sentence that says what was assumed."""
    table = read_table(path, names_in(prompt), ReadOptions(**options))
    rows = [list(map(as_text, cells)) for _, cells in table.rows()]
    return [table.columns, *rows], table.assumptions.sentence(with_options=True) or ""


def pdf(text, drawing=b""):
    """Return a PDF file of one page, which has this text and these drawing commands."""
    stream = zlib.compress(f"BT /F 12 Tf 20 50 Td ({text}) Tj ET\n".encode() + drawing)
    font = b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 100]/Contents 4 0 R%b>>" % font,
        b"<</Length %d/Filter/FlateDecode>>stream\n%b\nendstream" % (len(stream), stream),
    ]
    return pdf_of(objects)


def pdf_of(objects):
    """Return a PDF file of these objects, of which the first must be the catalog.

    The file has no index of its objects, since PDF readers rebuild a missing index.
    """
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % each for each in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF"


def written(source, template, output, result):
    """Write the table's rows to `output`, each with this result."""
    table = table_input(source, template)
    stored = json.loads(json.dumps(list(table.rows())))
    finished = [(position, row, result) for position, row in enumerate(stored)]
    TableOutput(table.task).write(output, output.suffix, finished)
    return output
