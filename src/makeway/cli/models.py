"""The `pull`, `models` and `rm` commands, which manage the models on this machine."""

import json
from contextlib import suppress
from typing import Annotated, Any

import typer

from makeway.cli.options import AsJson
from makeway.cli.output import say
from makeway.errors import ModelError
from makeway.machine import readable_size
from makeway.models.gguf_files import part_paths
from makeway.models.names import ModelName
from makeway.models.starter import model_or_starter


def pull(
    model: Annotated[str | None, typer.Argument(help="org/repo[:QUANT], or a folder.")] = None,
) -> None:
    """Download or update a model, and print its GGUF file's path."""
    from makeway.models.resolve import resolve

    print(resolve(model_or_starter(model), refresh=True))


def models(as_json: AsJson = False) -> None:
    """List the models that were pulled or added, and those in the server's --models-dir."""
    from makeway.client.shared_server import model_folders
    from makeway.models import library, store
    from makeway.models.header import read_header
    from makeway.models.ollama_files import check_not_ollamas_own

    rows: list[dict[str, Any]] = [
        {"name": f"{record.source}:{record.quant}", "bytes": record.size, "path": str(record.path)}
        for record in store.records()
    ]
    added = library.added()
    left_out = []
    entries = [entry for entry in library.entries() if entry.name in added]
    in_folders = {entry.name: entry for entry in reversed(library.in_folders(model_folders()))}
    entries += [in_folders[name] for name in sorted(in_folders) if name not in added]
    for entry in entries:
        try:
            check_not_ollamas_own(entry.name, read_header(entry.path))
        except ModelError as error:
            left_out.append(str(error))
            continue
        size = sum(part.stat().st_size for part in part_paths(entry.path))
        rows.append({"name": entry.name, "bytes": size, "path": str(entry.path)})
    for reason in left_out:
        say(f"Left out: {reason}")
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    if not rows:
        say("No models yet. Get one with `makeway pull org/repo`.")
    width = max((len(row["name"]) for row in rows), default=0)
    for row in rows:
        print(f"{row['name']:{width}}  {readable_size(row['bytes']):>8}")


def rm(model: Annotated[str, typer.Argument(help="Without :QUANT, every quantization.")]) -> None:
    """Delete a model that was pulled, or a name that was added."""
    from makeway.models import library, store

    if named := library.added().get(model):
        library.set_name(model, None)
        say(f"Removed the name {model}. {named.source} stays.")
        return
    names = {model}
    # A folder that was converted may be gone by now, so try the name as it is listed too.
    with suppress(ModelError):
        names.add(str(ModelName.parse(model)))
    records = [r for r in store.records() if names & {r.source, f"{r.source}:{r.quant}"}]
    if not records:
        raise ModelError(f"{model} was not pulled. `makeway models` lists what was.")
    for record in records:
        freed = readable_size(store.remove(record))
        say(f"Removed {record.source}:{record.quant}, which freed {freed}.")
    source = records[0].source
    if any(record.converted for record in records) and not ModelName(source).path:
        say(f"Other tools share its download. To delete that too: hf cache rm model/{source}")
