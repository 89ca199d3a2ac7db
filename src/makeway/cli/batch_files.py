"""Run a job from an input file to an output file, for `batch` and `embed`."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import typer

from makeway.cli.options import SOME_ROWS_FAILED
from makeway.cli.output import say
from makeway.cli.progress import JobProgress
from makeway.client.http import Client
from makeway.client.jobs import Front, RemoteJob
from makeway.errors import RequestError
from makeway.jobs.checking import Checker
from makeway.jobs.table_input import TableInput
from makeway.jobs.table_output import TableOutput
from makeway.tables.assumptions import ReadOptions
from makeway.tables.cells import plain_name
from makeway.tables.output import OutputFile
from makeway.tables.write import check_output


@dataclass(frozen=True)
class Files:
    source: Path
    sheet: str | None
    output: Path
    overwrite: bool
    report: Path | None = None

    def run(self, rows: TableInput, checker: Checker | None, reach: Callable[[], Client]) -> None:
        """The server is reached only once all else is in order."""
        table = TableOutput(rows.spec)
        check_output(self.output, rows.count, len(table.columns))
        output, *reports = files = [
            OutputFile(path, overwrite=self.overwrite, source=self.source)
            for path in filter(None, [self.output, self.report])
        ]
        name = str(self.source.resolve()) + (f" [{plain_name(self.sheet)}]" if self.sheet else "")
        with ExitStack() as stack:
            for file in files:
                stack.enter_context(file.reserved())
            job = RemoteJob(
                reach(), rows, Front(say, JobProgress, "command"), name, str(output.path)
            )
            with job.finished() as results, output.writing() as draft:
                table.write(draft, output.kind, checker.counted(results) if checker else results)
            job.sum_up(f"Wrote {output.path}: ", checker)
            if checker and reports:
                checker.write_report(reports[0])
        if job.failed:
            raise typer.Exit(SOME_ROWS_FAILED)


def input_path(source: str) -> Path:
    """Only a workbook's `source` names a sheet, and a sheet's name holds no bracket."""
    return Path(re.sub(r" \[[^][]*\]$", "", source))


def read_options(
    sheet: str | None, encoding: str | None, separator: str | None, header_row: int | None
) -> ReadOptions:
    character = "\t" if separator in ("tab", "\\t") else separator
    if character is not None and (len(character) != 1 or character in '"\r\n'):
        raise RequestError(
            f"--separator is one character other than a quote, or tab, not {separator!r}."
        )
    return ReadOptions(sheet, encoding, character, header_row)
