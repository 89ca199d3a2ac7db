"""The `batch` and `embed` commands: ask about, or embed, every row of a file.

The input and the output's path are checked before any model loads.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.output import say
from makeway.errors import RequestError

MOST_GROUPED = 500_000
"""Rows. The time for `--group` grows with the rows times the groups."""

Source = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="CSV, TSV, xlsx, JSON, JSONL, Parquet, lines, or a folder of documents or images.",
    ),
]
Sheet = Annotated[str | None, typer.Option(help="Which sheet of a workbook.")]
Encoding = Annotated[str | None, typer.Option(help="Of the input, such as cp1252.")]
Separator = Annotated[
    str | None, typer.Option(help="Between the input's cells: one character, or tab.")
]
HeaderRow = Annotated[
    int | None,
    typer.Option(min=0, help="The input's line or row with the names. 0: column_1 and so on."),
]
Limit = Annotated[int | None, typer.Option(min=1, help="Try only the first rows.")]
Sample = Annotated[int | None, typer.Option(min=1, help="Try only so many random rows.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Run every row, and reuse no answer.")]


def batch(
    source: Source,
    output: options.OutputPath,
    prompt: Annotated[str | None, typer.Option(help="What to ask, with {column} in it.")] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="Read the prompt from here.")] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    separator: Separator = None,
    header_row: HeaderRow = None,
    limit: Limit = None,
    sample: Sample = None,
    fresh: Fresh = False,
    truncate: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Shorten it in rows that don't fit.")
    ] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
    system: options.System = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    seed: options.Seed = None,
    schema: options.Schema = None,
    choice: options.Choice = None,
    choices: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The allowed answers, with descriptions.")
    ] = None,
    examples: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Labelled rows to show the model first.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="It has the path of each row's image.")
    ] = None,
    votes: Annotated[
        int, typer.Option(min=1, help="Ask with the labels in so many orders, and average.")
    ] = 1,
    reasoning_effort: options.ReasoningEffort = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The answer's column, instead of output.")
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add each label's probability, and the runner-up.")
    ] = False,
    truth: Annotated[
        list[str] | None,
        typer.Option(metavar="[FIELD=]COLUMN", help="Check the answers against this column."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Write the counts and checks here.")
    ] = None,
    explode: Annotated[
        str | None, typer.Option(metavar="FIELD", help="A row for each item of this list.")
    ] = None,
) -> None:
    """Ask about every row of a file.

    Ctrl-C pauses. The same command goes on where it stopped, and retries failed rows.
    """
    given = dict(locals())
    from makeway.cli.batch_files import Files, read_options
    from makeway.client.shared_server import connect
    from makeway.jobs.order import Order
    from makeway.jobs.table_input import read_rows
    from makeway.protocol.validation import validated
    from makeway.tables.write import check_output

    names = [field.alias or name for name, field in Order.model_fields.items()]
    order = validated(Order, {name: given[name] for name in names if given[name] != []})
    template = order.template(say)
    check_output(output)
    table = read_rows(source, template, read_options(sheet, encoding, separator, header_row), image)
    rows, checker = order.prepare(source, table, template, say)
    files = Files(source, sheet, output, overwrite, report)
    files.run(rows, checker, lambda: connect(server, model, say))


def embed(
    source: Source,
    output: options.OutputPath,
    column: Annotated[str, typer.Option(metavar="NAME", help="The column to embed.")] = "text",
    group: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, metavar="SIMILARITY", help="Group near-duplicates instead, as with 0.9."
        ),
    ] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    separator: Separator = None,
    header_row: HeaderRow = None,
    limit: Limit = None,
    sample: Sample = None,
    fresh: Fresh = False,
    truncate: Annotated[
        bool, typer.Option("--truncate", help="Embed the beginning of texts that are too long.")
    ] = False,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
) -> None:
    """Add an embedding to every row of a file, or group its near-duplicates.

    Ctrl-C pauses. The same command goes on where it stopped.
    """
    from makeway.cli.batch_files import Files, read_options
    from makeway.client.shared_server import connect
    from makeway.jobs.table_input import TableInput, read_rows
    from makeway.tables.template import find_column, no_such_column
    from makeway.tables.write import check_output

    check_output(output)
    if {"{", "}"} & set(column):
        raise RequestError(f"--column takes a name without braces, unlike {column!r}.")
    template = f"{{{column}}}"
    table = read_rows(source, template, read_options(sheet, encoding, separator, header_row))
    if find_column(column, table.columns) is None:
        raise no_such_column(column, table.columns)
    spec: dict[str, Any] = {"embed": True, "group": group, "fresh": fresh}
    fields = {"truncate": True} if truncate else {}
    rows = TableInput(source, table, template, limit=limit, sample=sample, fields=fields, **spec)
    if group is not None and rows.count > MOST_GROUPED:
        raise RequestError(f"--group takes up to {MOST_GROUPED:,} rows, not {rows.count:,}.")
    if assumed := rows.assumptions.sentence(with_options=True):
        say(assumed)
    files = Files(source, sheet, output, overwrite)
    files.run(rows, None, lambda: connect(server, model, say, kind="embedding"))
