"""The options and exit statuses that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from makeway.errors import RequestError
from makeway.protocol import ReasoningEffort

FAILED = 1
USAGE = 2
SOME_ROWS_FAILED = 3
INTERRUPTED = 130

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OutputPath = Annotated[
    Path,
    typer.Option(
        "--output", "-o", help="A .csv, .tsv, .xlsx, .jsonl or .parquet, or - for a pipe."
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output, whatever it is.")]
Model = Annotated[
    str | None,
    typer.Option("--model", "-m", help="A .gguf file, a folder, or org/repo[:QUANT] on the hub."),
]
Server = Annotated[str | None, typer.Option(metavar="URL", help="Use this server.")]
System = Annotated[str | None, typer.Option(help="The system message.")]
MaxTokens = Annotated[int | None, typer.Option(min=1, help="Longest answer.")]
Temperature = Annotated[float | None, typer.Option(min=0, max=2, help="0 is greedy.")]
Seed = Annotated[int | None, typer.Option(help="Repeat a sampled answer.")]
Schema = Annotated[Path | None, typer.Option(metavar="FILE", help="Answer in this JSON schema.")]
Choice = Annotated[list[str] | None, typer.Option(help="An allowed answer. Repeat it.")]
Effort = Annotated[
    ReasoningEffort | None,
    typer.Option(metavar="EFFORT", help="none, minimal, low, medium, high, xhigh or max."),
]


def request_fields(given: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a chat request that a command's arguments stand for."""
    names = ("max_tokens", "temperature", "seed", "choice", "reasoning_effort")
    fields = {name: given[name] for name in names if given[name] not in (None, [])}
    if given["schema"]:
        if given["choice"]:
            raise RequestError("Give --schema or --choice, not both.")
        from makeway.protocol.constraint import read_schema, schema_format

        fields["response_format"] = schema_format(read_schema(given["schema"]))
    return fields
