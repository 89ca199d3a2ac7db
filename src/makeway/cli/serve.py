"""The `serve` and `stop` commands.

A server never listens beyond loopback without a key, unless the user says `--no-auth`.
"""

import os
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from makeway.cli.config_file import apply_config, read_config
from makeway.cli.flags import engine_settings, with_engine_flags
from makeway.cli.flags import serve_flag as _flag
from makeway.cli.library import unload
from makeway.cli.output import say
from makeway.errors import MakewayError, RequestError
from makeway.workers.launch import launched_ahead

_STOP_SECONDS = 15


@with_engine_flags()
def serve(
    context: typer.Context,
    models: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=]MODEL",
            help="A .gguf file, a folder of safetensors, or org/repo[:QUANT] on the hub.",
        ),
    ] = None,
    config: Annotated[
        Path | None,
        _flag(
            "config",
            "A TOML file with these flags, and a table for each model.",
            is_eager=True,
            callback=apply_config,
        ),
    ] = None,
    models_dir: Annotated[
        list[Path] | None,
        _flag("models-dir", "Also serve the GGUF files here, or Ollama's models. Repeat it."),
    ] = None,
    strict_names: Annotated[
        bool, _flag("strict-names", "Refuse a name that is no model's, instead of answering it.")
    ] = False,
    host: Annotated[str, _flag("host", "Address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, _flag("port", "Port to listen on; 0 takes a free one.", min=0, max=65535)
    ] = 8000,
    api_key: Annotated[
        str | None,
        _flag("api-key", "Require this key on every route but /health and the page's files."),
    ] = None,
    no_auth: Annotated[
        bool, _flag("no-auth", "Allow a --host beyond loopback without a key.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        _flag(
            "allow-host",
            "Accept this Host header, besides addresses, localhost, the machine's name and "
            "Docker's names for it. "
            "Repeat it, or give *.",
        ),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        _flag("allow-origin", "Let this web origin call the server. Repeat it, or give *."),
    ] = None,
    log_file: Annotated[Path | None, _flag("log-file", "Also log to this file.")] = None,
    idle_unload: Annotated[
        float | None,
        _flag(
            "idle-unload",
            "Unload a model after this many idle seconds. A request reloads it.",
            min=0,
        ),
    ] = None,
    exit_when_idle: Annotated[
        float | None,
        _flag("exit-when-idle", "End after this many seconds without a request or a job.", min=0),
    ] = None,
    replicas: Annotated[
        int | None, _flag("replicas", "Run the first model this many times, with Ray.", min=1)
    ] = None,
    ray_address: Annotated[str | None, _flag("ray-address", "Use this Ray cluster.")] = None,
    only_if_first: Annotated[bool, typer.Option("--only-if-first", hidden=True)] = False,
    **engine_flags: Any,
) -> None:
    """Serve models over HTTP.

    Each flag is also MAKEWAY_<NAME> in the environment. Arguments after -- go to vLLM.
    """
    given = models or []
    models = list(takewhile(lambda argument: not argument.startswith("-"), given))
    backend_args = given[len(models) :]
    engine = engine_settings(engine_flags | {"backend_args": backend_args})
    if engine.uses_vllm and (replicas or ray_address):
        raise RequestError("Replicas run the local engine. Leave out either them or vLLM.")
    if ray_address and not replicas:
        raise RequestError("Say how many replicas that cluster should run, with --replicas.")
    if not (engine.uses_vllm or replicas):
        context.with_resource(launched_ahead())
    from makeway.cli.log import start_log
    from makeway.server import run
    from makeway.server.config import folders_among, model_configs, served_models
    from makeway.server.settings import Access, ServerSettings, is_loopback

    if not (is_loopback(host) or api_key or no_auth):
        raise RequestError(f"--host {host} opens the model to others. Add --api-key or --no-auth.")
    start_log(log_file, is_background=only_if_first)
    access = Access(api_key, (host, *(allow_host or ())), tuple(allow_origin or ()))
    folders = [folder.expanduser().absolute() for folder in models_dir or ()]
    for folder in folders:
        if not folder.is_dir():
            raise RequestError(f"--models-dir {folder} is not a folder.")
    tables = read_config(config).get("models", {}) if config else {}
    in_file = model_configs(tables, config, engine.for_others, folders) if config else {}
    served = served_models(models, in_file, engine, folders)
    settings = ServerSettings(
        host,
        port,
        access,
        idle_unload,
        exit_when_idle,
        replicas,
        ray_address,
        only_if_first,
        (*folders, *folders_among(served)),
        strict_names,
        _variables(context),
    )
    run.serve(served, engine, settings)


def _variables(context: typer.Context) -> dict[str, list[str | None]]:
    """Return each flag's environment variable, with its value there and the value in effect.

    A later command compares its environment with these, to notice a variable that has no effect.
    """
    names = {str(each.envvar): each.name for each in context.command.params if each.envvar}
    del names["MAKEWAY_API_KEY"]  # For other commands, this is the key of the `--server` URL.
    return {
        name: [os.environ.get(name), str(context.params[str(flag)])] for name, flag in names.items()
    }


def stop(
    model: Annotated[
        str | None, typer.Argument(metavar="[MODEL]", help="Only unload this model.")
    ] = None,
) -> None:
    """Stop the server that runs with this MAKEWAY_HOME, or unload one of its models."""
    if model is not None:
        unload(model)
        return
    import time
    from contextlib import suppress

    import psutil

    from makeway.server.record import running_server

    record = running_server()
    if record is None:
        say("No server is running.")
        return
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(record.pid)
        for end in (process.terminate, process.kill):
            try:
                end()
            except psutil.AccessDenied:
                raise MakewayError(f"The server, process {record.pid}, isn't yours.") from None
            deadline = time.monotonic() + _STOP_SECONDS
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)
    say(f"Stopped the server at {record.url}.")
