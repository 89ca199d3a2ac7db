"""The commands that run a job over every row of a file: `batch`, `extract`, `match` and more.

The input and the output's path are checked before any model loads. Most imports wait until a
command runs, so that `makeway --help` is quick.
"""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.flags import with_option_flags
from makeway.cli.output import say
from makeway.errors import RequestError
from makeway.jobs.options import (
    BatchOptions,
    EmbedOptions,
    ExtractOptions,
    MatchOptions,
    TableJobOptions,
    ThemesOptions,
)
from makeway.tables.assumptions import ReadOptions

if TYPE_CHECKING:
    from makeway.jobs.inputs.table import ExampleSource

Source = Annotated[
    Path,
    typer.Argument(
        metavar="INPUT",
        help="CSV, TSV, xlsx, JSON, JSONL, Parquet, lines, a folder of documents or images, "
        "or - for a pipe.",
    ),
]
ReportPath = Annotated[
    Path | None, typer.Option(metavar="FILE.json", help="Write the counts and checks here.")
]


@with_option_flags(BatchOptions, ReadOptions)
def batch(
    source: Source,
    output: options.OutputPath,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
    prompt_file: Annotated[Path | None, typer.Option(help="Read the prompt from here.")] = None,
    choice: options.Choice = None,
    report: ReportPath = None,
    **given: Any,
) -> None:
    """Ask about every row of a file.

    Ctrl-C pauses. The same command goes on where it stopped, and retries failed rows.
    """
    from makeway.jobs.inputs.files import read_batch_options

    reading = _pop_read_options(given)
    given |= {"prompt_file": prompt_file, "choice": choice or None}
    wanted, examples = read_batch_options(given, say)
    _run(source, reading, wanted, output, overwrite, model, server, examples, report)


@with_option_flags(ExtractOptions, ReadOptions)
def extract(
    source: Source,
    output: options.OutputPath,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
    report: ReportPath = None,
    **given: Any,
) -> None:
    """Extract values from texts or documents of any length, each with its quote and its place.

    Ctrl-C pauses. The same command goes on where it stopped, and retries failed rows.
    """
    from makeway.jobs.inputs.files import read_extract_options

    reading = _pop_read_options(given)
    wanted, examples = read_extract_options(given, say)
    if source.suffix.lower() in (".txt", ".md", ".rst") and source.is_file():
        say(f"{source} is read as a table. To read it as one document, give its folder.")
    _run(source, reading, wanted, output, overwrite, model, server, examples, report)


@with_option_flags(EmbedOptions, ReadOptions)
def embed(
    source: Source,
    output: options.OutputPath,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
    **given: Any,
) -> None:
    """Add an embedding to every row of a file, or group its near-duplicates.

    Ctrl-C pauses. The same command goes on where it stopped.
    """
    from makeway.protocol.validation import validated

    reading = _pop_read_options(given)
    _run(source, reading, validated(EmbedOptions, given), output, overwrite, model, server)


@with_option_flags(MatchOptions, ReadOptions)
def match(
    source: Source,
    master: Annotated[
        Path, typer.Argument(metavar="MASTER", help="The table in which matches are looked for.")
    ],
    output: options.OutputPath,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
    **given: Any,
) -> None:
    """Join every row to the row of a master list that it means, though it is spelled differently.

    -m names an embedding model. The options for reading a file apply to INPUT.
    """
    from makeway.jobs.inputs.master import master_names, read_match_options
    from makeway.tables.cells import plain_name
    from makeway.tables.pipes import PIPE, input_file
    from makeway.tables.read import read_table

    if source == master == PIPE:
        raise RequestError("Only one of the two tables can come from a pipe.")
    if not overwrite and output != PIPE and output.resolve() == master.resolve():
        raise RequestError(f"{output} is the master. Choose another output, or add --overwrite.")
    reading = _pop_read_options(given)
    with input_file(master) as path:
        table = read_table(path, set(map(plain_name, master_names(given["on"]))), ReadOptions())
        wanted, rows = read_match_options(given, path, table)
    if assumed := table.assumptions.sentence(with_options=False):
        say(f"{master}: {assumed}")
    _run(source, reading, wanted, output, overwrite, model, server, rows)


@with_option_flags(ThemesOptions, ReadOptions)
def themes(
    source: Source,
    output: options.OutputPath,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    server: options.Server = None,
    **given: Any,
) -> None:
    """Find what the rows of a file are about, and how often. `batch --choices` takes the result.

    Ctrl-C pauses. The same command goes on where it stopped.
    """
    from makeway.protocol.validation import validated

    reading = _pop_read_options(given)
    _run(source, reading, validated(ThemesOptions, given), output, overwrite, model, server)


def _pop_read_options(given: dict[str, Any]) -> ReadOptions:
    return ReadOptions(**{each.name: given.pop(each.name) for each in fields(ReadOptions)})


def _run(
    source: Path,
    reading: ReadOptions,
    wanted: TableJobOptions,
    output: Path,
    overwrite: bool,
    model: str | None,
    server: str | None,
    examples: "ExampleSource | None" = None,
    report: Path | None = None,
) -> None:
    """Read and check the input, run the job on a server, and write the output."""
    from makeway.cli.progress import JobProgress
    from makeway.client.jobs import Display, RemoteJob
    from makeway.client.shared_server import connect_for_job
    from makeway.jobs.inputs.table import (
        TableInput,
        other_columns,
        read_rows,
        wanted_names,
        with_needed_columns,
    )
    from makeway.jobs.output import output_of
    from makeway.tables.cells import plain_name
    from makeway.tables.history import own_error_column
    from makeway.tables.output import report_file
    from makeway.tables.pipes import PIPE, input_file, output_file
    from makeway.tables.write import check_output

    with input_file(source, wanted_names(wanted.prompt)) as path:
        file = output_file(output, overwrite=overwrite, source=path)
        rows = read_rows(path, wanted.prompt, reading, other_columns(wanted))
        rows = with_needed_columns(rows, wanted)
        errors = own_error_column(rows.columns, lambda at: (row[at] for _, row in rows.rows()))
        table = TableInput(path, rows, wanted, examples=examples, error_column=errors)
        if source == PIPE and not (path.suffix or rows.delimited):
            say("Assumed: each line of the piped input is a text, and there is no header.")
        if assumed := table.assumptions.sentence(with_options=True):
            say(assumed)
        if file.path:
            check_output(output, table.count, len(output_of(table.task).columns))
        display = Display(say, JobProgress, "command")
        job = RemoteJob(table, display, report_file(report, overwrite=overwrite, source=path))
        name = f"Piped table {table.digest_of_all[:12]}" if source == PIPE else str(path.resolve())
        name += f" [{plain_name(reading.sheet)}]" if reading.sheet else ""

        reach = partial(connect_for_job, server, model, say, table.task)
        with (
            file.reserved(),
            job.finished(reach, name, str(file.path) if file.path else None) as results,
            file.writing() as draft,
        ):
            output_of(table.task, job.corrections).write(draft, file.kind, results)
            job.note_as_author_of(draft)
    if job.failed:
        raise typer.Exit(options.SOME_ROWS_FAILED)
