"""The `serve` and `stop` commands.

A server never listens beyond loopback without a key, unless the user says `--no-auth`.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from makeway.cli.config_file import apply_config, read_config
from makeway.cli.engine_flags import engine_settings, with_engine_flags
from makeway.cli.engine_flags import serve_flag as _flag
from makeway.cli.output import say
from makeway.errors import MakewayError, RequestError
from makeway.models.names import ModelName
from makeway.models.starter import model_or_starter
from makeway.protocol.settings import EngineSettings
from makeway.workers.launch import launched_ahead

if TYPE_CHECKING:
    from makeway.server.config import ModelConfig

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
            "Accept this Host header, besides addresses, localhost and the machine's name. "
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
    from makeway.server.http.access import Access, is_loopback

    if not (is_loopback(host) or api_key or no_auth):
        raise RequestError(f"--host {host} opens the model to others. Add --api-key or --no-auth.")
    start_log(log_file)
    access = Access(api_key, (host, *(allow_host or ())), tuple(allow_origin or ()))
    folders = [folder.expanduser().absolute() for folder in models_dir or ()]
    for folder in folders:
        if not folder.is_dir():
            raise RequestError(f"--models-dir {folder} is not a folder.")
    served = _configs(models, config, engine, folders)
    settings = run.ServerSettings(
        host,
        port,
        access,
        idle_unload,
        exit_when_idle,
        replicas,
        ray_address,
        only_if_first,
        (*folders, *_folders_among(served)),
        strict_names,
    )
    run.serve(served, engine, settings)


def _configs(
    arguments: list[str], file: Path | None, engine: EngineSettings, folders: list[Path]
) -> "dict[str, ModelConfig]":
    """Those of the command line come first. One that has a table in the file gets its settings."""
    from makeway.server.config import config_of, model_configs

    shared = engine.for_others

    tables = (
        model_configs(read_config(file).get("models", {}), file, shared, folders) if file else {}
    )
    first: list[str | None] = [*(arguments or list(tables)[:1])] or [None]
    configs: dict[str, ModelConfig] = {}
    for name, model in _named(first, tables, folders, attached=bool(engine.backend_url)).items():
        config = tables.get(name) or config_of(model, shared, folders)
        if not configs:
            own = config.settings
            own = replace(own, mmproj=engine.mmproj or own.mmproj, lora=engine.lora + own.lora)
            config = replace(config, settings=own)
        configs[name] = replace(config, source=model, is_named=True)
    return configs | {name: table for name, table in tables.items() if name not in configs}


def _folders_among(served: "dict[str, ModelConfig]") -> list[Path]:
    """A MODEL that is a folder of several models is a --models-dir too."""
    from makeway.models.gguf_files import families

    paths = filter(None, (config.source.path for config in served.values()))
    return [path for path in paths if path.is_dir() and len(families(os.listdir(path))) > 1]


def _named(
    arguments: Sequence[str | None],
    tables: "dict[str, ModelConfig]",
    folders: list[Path],
    *,
    attached: bool,
) -> dict[str, ModelName]:
    models: dict[str, ModelName] = {}
    for argument in arguments:
        alias = None
        if argument and not os.path.exists(argument) and re.match(r"[\w.:/-]+=.", argument):
            alias, argument = argument.split("=", 1)
        if argument in tables and not alias:
            alias, model = argument, tables[argument].source
        else:
            model = model_or_starter(argument, attached=attached and not models, folders=folders)
        if (name := alias or model.label) in models:
            raise RequestError(f"Two models are called {name}. Tell them apart with NAME=MODEL.")
        models[name] = model
    return models


def stop() -> None:
    """Stop the server that runs with this MAKEWAY_HOME."""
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
