"""The `batch` command: ask a model about every row of a file.

The input and the output's path are checked before any model loads.
"""

from pathlib import Path
from typing import Annotated

import typer

from makeway.cli import options
from makeway.cli.output import say
from makeway.errors import RequestError


def batch(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="CSV, TSV, xlsx, JSON, JSONL or plain lines.")
    ],
    output: options.OutputPath,
    prompt: Annotated[str | None, typer.Option(help="What to ask, with {column} in it.")] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="Read the prompt from here.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Which sheet of a workbook.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of the input, such as cp1252.")] = None,
    separator: Annotated[
        str | None, typer.Option(help="Between the input's cells: one character, or tab.")
    ] = None,
    header_row: Annotated[
        int | None,
        typer.Option(min=0, help="The input's line or row with the names. 0: column_1 and so on."),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Try only the first rows.")] = None,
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
    reasoning_effort: options.ReasoningEffort = None,
) -> None:
    """Ask about every row of a file.

    Ctrl-C pauses. The same command goes on where it stopped, and retries failed rows.
    """
    fields = options.request_fields(locals())
    from makeway.cli.batch_input import BatchInput
    from makeway.cli.batch_run import run_job
    from makeway.client.shared_server import connect
    from makeway.jobs.table_input import check_fields
    from makeway.tables.assumptions import ReadOptions
    from makeway.tables.output import OutputFile
    from makeway.tables.write import check_output

    template = _template(prompt, prompt_file)
    check_output(output)
    check_fields(fields)
    reading = ReadOptions(sheet, encoding, _separator(separator), header_row)
    rows = BatchInput(
        source, template, reading, limit, system=system, fields=fields, truncate=truncate
    )
    if assumed := rows.assumptions.sentence(with_options=True):
        say(assumed)
    check_output(output, rows.count, len(rows.spec.output_columns))
    destination = OutputFile(output, overwrite=overwrite, source=source)
    with destination.reserved():
        failed = run_job(connect(server, model, say), rows, destination)
    if failed:
        raise typer.Exit(options.SOME_ROWS_FAILED)


def _separator(given: str | None) -> str | None:
    separator = "\t" if given in ("tab", "\\t") else given
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise RequestError(
            f"--separator is one character other than a quote, or tab, not {given!r}."
        )
    return separator


def _template(prompt: str | None, file: Path | None) -> str | None:
    if file is None:
        return prompt
    if prompt is not None:
        raise RequestError("Give --prompt or --prompt-file, not both.")
    if not file.is_file():
        raise RequestError(f"The prompt file {file} does not exist.")

    from makeway.tables.encoding import detect_encoding, lines_of

    encoding = detect_encoding(file)
    if not encoding.startswith("utf"):
        say(f"Assumed: the encoding {encoding} for {file}. To be sure, save it as UTF-8.")
    return "".join(lines_of(file, encoding)).removesuffix("\n")
