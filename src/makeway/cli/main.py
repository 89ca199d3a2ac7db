"""The `makeway` program: its commands, and their exit statuses.

An expected error is one line on stderr, and never a traceback.
"""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from makeway import __version__
from makeway.cli import batch, chat, compare, fit, jobs, library, log, models, serve
from makeway.cli.options import FAILED, INTERRUPTED, USAGE
from makeway.errors import ContextLengthError, MakewayError, RequestError


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated -m. Otherwise the last would silently win."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        if [each.name for each in given].count("model") > 1 and not ctx.resilient_parsing:
            raise RequestError("-m is given twice, and a command has one model. Leave one out.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    add_completion=True,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.serve,
    chat.run,
    chat.chat,
    batch.batch,
    batch.extract,
    batch.embed,
    batch.match,
    batch.themes,
    compare.compare,
    models.pull,
    models.models,
    library.add,
    library.show,
    models.rm,
    library.ps,
    library.load,
    library.unload,
    fit.fit,
    log.logs,
    serve.stop,
):
    app.command(cls=_Command)(command)
for ollamas_name in ("list", "ls"):
    app.command(ollamas_name, cls=_Command, hidden=True)(models.models)
app.add_typer(jobs.app, name="jobs")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"makeway {__version__}")
        raise typer.Exit


@app.callback()
def _makeway(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run a language model for people and for bulk jobs at once."""


def main() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would use its code page.
    try:
        app(prog_name="makeway")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except (MakewayError, OSError) as error:
        print(f"makeway: {_explained(error)}", file=sys.stderr)
        misuse = isinstance(error, RequestError) and not isinstance(error, ContextLengthError)
        sys.exit(USAGE if misuse else FAILED)


def _explained(error: MakewayError | OSError) -> str:
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return str(error)
    with suppress(OSError):
        sys.stdout.close()  # Otherwise Python fails again when it flushes stdout at exit.
    what = error.filename or "the output, or in makeway's folder"
    return f"The disk is full: can't write {what}."
