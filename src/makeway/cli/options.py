"""The options and exit statuses that several commands share."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from makeway.errors import RequestError

if TYPE_CHECKING:
    pass

FAILED, USAGE, SOME_ROWS_FAILED, INTERRUPTED = 1, 2, 3, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OutputPath = Annotated[Path, typer.Option("--output", "-o", help="A .csv, .tsv, .xlsx or .jsonl.")]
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
ReasoningEffort = Annotated[
    Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None,
    typer.Option(metavar="EFFORT", help="none, minimal, low, medium, high, xhigh or max."),
]


def request_fields(given: dict[str, Any]) -> dict[str, Any]:
    """The fields of a chat request that a command's arguments stand for."""
    names = ("max_tokens", "temperature", "seed", "choice", "reasoning_effort")
    fields = {name: given[name] for name in names if given[name] not in (None, [])}
    if given["schema"]:
        if given["choice"]:
            raise RequestError("Give --schema or --choice, not both.")
        schema = {"schema": _read_schema(given["schema"])}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def _read_schema(path: Path) -> dict[str, Any]:
    from makeway.protocol.constraint import unwrapped

    try:
        schema = json.loads(path.read_bytes())  # Bytes, so that a BOM or UTF-16 is understood.
    except OSError as error:
        raise RequestError(f"Can't read the schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The schema {path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise RequestError(f"The schema {path} should be a JSON object.")
    return unwrapped(schema)
