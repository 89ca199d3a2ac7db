"""The `compare` command. It reads files and the job store, so it needs no server."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.flags import with_option_flags
from makeway.cli.output import printable, say
from makeway.errors import RequestError
from makeway.tables.assumptions import ReadOptions

_RUN = "A job's output file, or a job's id."


@with_option_flags(ReadOptions)
def compare(
    a: Annotated[Path, typer.Argument(metavar="A", help=_RUN)],
    b: Annotated[Path, typer.Argument(metavar="B", help=_RUN)],
    truth: Annotated[
        list[str] | None,
        typer.Option(metavar="[FIELD=]COLUMN", help="Check both runs against this column."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the rows that differ here.")
    ] = None,
    overwrite: options.Overwrite = False,
    **reading: Any,
) -> None:
    """Show what changed between two runs, and whether one is really more accurate."""
    from makeway.jobs.checks.runs import compare_runs
    from makeway.jobs.inputs.runs import read_run
    from makeway.tables.pipes import PIPE, input_file, output_file
    from makeway.tables.write import write_table

    if a == b == PIPE:
        raise RequestError("Only one of the two runs can come from a pipe.")
    is_protected = output != PIPE and not overwrite
    if output and is_protected and output.resolve() in (a.resolve(), b.resolve()):
        raise RequestError(f"{output} is an input. Choose another output, or add --overwrite.")
    with ExitStack() as stack:
        paths = [stack.enter_context(input_file(each)) for each in (a, b)]
        runs = [read_run(path, ReadOptions(**reading)) for path in paths]
    comparison = compare_runs(runs[0], runs[1], truth or [])
    tell = say if output == PIPE else print
    for line in str(comparison).splitlines():
        tell(printable(line))
    if output:
        file = output_file(output, overwrite=overwrite, source=paths[0])
        with file.reserved(), file.writing() as draft:
            rows = (list(row.values()) for row in comparison.differing)
            write_table(draft, file.kind, comparison.columns, rows, own=0, from_csv=False)
