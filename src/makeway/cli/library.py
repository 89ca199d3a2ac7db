"""The `add`, `show`, `ps`, `load` and `unload` commands: the library, and what is loaded."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from makeway.cli import options
from makeway.cli.output import print_table, printable, say
from makeway.errors import MakewayError
from makeway.machine import readable_size
from makeway.models.starter import model_or_starter

if TYPE_CHECKING:
    from makeway.client.http import Client

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A name, a file, a folder or a repo.")]


def add(
    name: Annotated[str, typer.Argument(help="What requests will call it.")], model: Model
) -> None:
    """Put a model into the library under a name. A file is not copied."""
    from makeway.models import library, store
    from makeway.models.model_file import ModelFile
    from makeway.models.names import ModelName
    from makeway.models.resolve import resolve
    from makeway.protocol.settings import EngineSettings

    library.check_name(name)
    source = model_or_starter(model)
    path = resolve(source)
    ModelFile(name, path, EngineSettings())  # This raises if the file is not a usable model.
    previous = library.added().get(name)
    library.set_name(
        name, source if store.find(source.source, source.quant) else ModelName(str(path))
    )
    say(f"{name} is {path}" + (f", and no longer {previous.source}." if previous else "."))


def show(model: Model, as_json: options.AsJson = False, server: options.Server = None) -> None:
    """Show what a model can do."""
    from makeway.models.library import spellings

    client = _running(server)
    listed = {each["id"] for each in client.get("/v1/models")["data"]} if client else set()
    if client and (server or listed.intersection(spellings(model))):
        facts = client.post("/internal/models/show", {"name": model})
    else:
        facts = _facts_on_this_machine(model)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    facts.pop("template", None)
    obstacle = facts.pop("unrepeatable_because")
    verdicts = {True: "true", False: f"false, because {obstacle}", None: "known once it is loaded"}
    facts["repeatable"] = verdicts[facts["repeatable"]]
    for key, value in facts.items():
        if key == "bytes":
            text = readable_size(value)
        elif isinstance(value, int):
            text = f"{value:,}"
        elif isinstance(value, list):
            text = ", ".join(value)
        else:
            text = value or "none"
        print(printable(f"{key.replace('_', ' ').replace('bytes', 'size'):16} {text}"))


def _facts_on_this_machine(model: str) -> dict[str, Any]:
    from makeway.client.shared_server import model_folders
    from makeway.engine.description import describe
    from makeway.engine.local import fit_here
    from makeway.machine import available_memory
    from makeway.models.model_file import ModelFile
    from makeway.models.resolve import resolve
    from makeway.protocol.settings import EngineSettings

    name = model_or_starter(model, folders=model_folders())
    file = ModelFile(name.label, resolve(name), EngineSettings())
    return describe(file, file.info_as_loaded(fit_here(file, available_memory())))


def ps(as_json: options.AsJson = False, server: options.Server = None) -> None:
    """List the models that are loaded."""
    client = _running(server)
    loaded = client.get("/internal/models")["loaded"] if client else []
    if as_json:
        print(json.dumps(loaded, indent=2))
        return
    if not client:
        say("No server is running.")
        return
    if not loaded:
        say(f"No model is loaded in the server at {client.url}.")
        return
    header = ["NAME", "STATE", "MEMORY", "DEVICE", "CONTEXT", "REQUESTS", "UNLOADS IN", "ADDRESS"]
    print_table([header, *([*_status_cells(each), client.url] for each in loaded)])


def _status_cells(model: dict[str, Any]) -> list[str]:
    seconds = model["unloads_in"]
    return [
        model["name"],
        model["state"],
        readable_size(model["memory_bytes"]),
        model["device"],
        f"{model['context']:,}",
        str(model["requests"]),
        "-" if seconds is None else f"{seconds:.0f} s",
    ]


def load(model: Model, server: options.Server = None) -> None:
    """Load a model now, so that its first request doesn't wait."""
    from makeway.client.shared_server import connect

    client = connect(server, model, say, kind=None)
    say(f"Loaded {client.post('/internal/models/load', {'name': client.model})['name']}.")


def unload(model: Model, server: options.Server = None) -> None:
    """Free a model's memory. Its next request loads it again."""
    if not (client := _running(server)):
        raise MakewayError("No server is running.")
    say(f"Unloaded {client.post('/internal/models/unload', {'name': model})['name']}.")


def _running(url: str | None) -> "Client | None":
    from makeway.client.shared_server import running_client

    return running_client(url)
