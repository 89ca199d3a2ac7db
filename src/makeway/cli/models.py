"""The `pull`, `models` and `rm` commands, which manage the models on this machine."""

import json
from contextlib import suppress
from typing import Annotated

import typer

from makeway.cli.options import AsJson
from makeway.cli.output import say
from makeway.errors import ModelError
from makeway.machine import readable_size
from makeway.models.names import ModelName
from makeway.models.starter import model_or_starter


def pull(
    model: Annotated[str | None, typer.Argument(help="org/repo[:QUANT], or a folder.")] = None,
) -> None:
    """Download or update a model, and print its GGUF file's path."""
    from makeway.models.resolve import resolve

    print(resolve(model_or_starter(model), refresh=True))


def models(as_json: AsJson = False) -> None:
    """List the models that were pulled."""
    from makeway.models import store

    records = {f"{record.source}:{record.quant}": record for record in store.records()}
    if as_json:
        rows = [{"name": name, "bytes": r.size, "path": str(r.path)} for name, r in records.items()]
        print(json.dumps(rows, indent=2))
        return
    if not records:
        say("No models yet. Get one with `makeway pull org/repo`.")
    for name, record in records.items():
        print(f"{name:{max(map(len, records))}}  {readable_size(record.size):>8}")


def rm(model: Annotated[str, typer.Argument(help="Without :QUANT, every quantization.")]) -> None:
    """Delete a model that was pulled."""
    from makeway.models import store

    names = {model}
    # A folder that was converted may be gone by now, so try the name as it is listed too.
    with suppress(ModelError):
        names.add(str(ModelName.parse(model)))
    records = [r for r in store.records() if names & {r.source, f"{r.source}:{r.quant}"}]
    if not records:
        raise ModelError(f"{model} was not pulled. `makeway models` lists what was.")
    for record in records:
        freed = readable_size(record.size)
        store.remove(record)
        say(f"Removed {record.source}:{record.quant} ({freed}).")
    source = records[0].source
    if any(record.converted for record in records) and not ModelName(source).path:
        say(f"Other tools share its download. To delete that too: hf cache rm model/{source}")
