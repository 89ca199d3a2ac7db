"""`serve` and `stop`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from makeway.cli.output import say
from makeway.errors import MakewayError, RequestError
from makeway.models.names import ModelName, model_or_starter

_STOP_SECONDS = 15


def _flag(name: str, text: str, **more: Any) -> Any:
    variable = f"MAKEWAY_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, show_envvar=False, help=text, **more)


def serve(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="[[NAME=]MODEL]",
            help="A .gguf file, a folder of safetensors, or org/repo[:QUANT] on the hub.",
        ),
    ] = None,
    ctx: Annotated[int | None, _flag("ctx", "Longest request, in tokens.")] = None,
    kv_tokens: Annotated[int | None, _flag("kv-tokens", "Pool shared by all requests.")] = None,
    max_seqs: Annotated[int, _flag("max-seqs", "Sequences in one step.")] = 16,
    threads: Annotated[int | None, _flag("threads", "Default: all usable cores.")] = None,
    gpu_layers: Annotated[int | None, _flag("gpu-layers", "Layers on the GPU.")] = None,
    no_mmap: Annotated[bool, _flag("no-mmap", "Read the weights instead of mapping them.")] = False,
    chat_template: Annotated[Path | None, _flag("chat-template", "A Jinja file.")] = None,
    batch_share: Annotated[float, _flag("batch-share", "Batch work's time beside chats.")] = 0.1,
    batch_wait: Annotated[float, _flag("batch-wait", "Seconds to gather batch requests.")] = 0,
    host: Annotated[str, _flag("host", "Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _flag("port", "0 takes a free one.", min=0, max=65535)] = 8000,
    api_key: Annotated[str | None, _flag("api-key", "Require this key.")] = None,
    no_auth: Annotated[bool, _flag("no-auth", "Serve the network without a key.")] = False,
    allow_host: Annotated[list[str] | None, _flag("allow-host", "Accept this Host.")] = None,
    allow_origin: Annotated[list[str] | None, _flag("allow-origin", "Accept this Origin.")] = None,
    exit_when_idle: Annotated[
        float | None, _flag("exit-when-idle", "End after this many idle seconds.", min=0)
    ] = None,
) -> None:
    """Serve a model over HTTP.

    Each flag is also MAKEWAY_<NAME> in the environment.
    """
    flags = dict(locals())
    import logging

    from makeway.protocol.settings import EngineSettings
    from makeway.protocol.validation import validated
    from makeway.server import run
    from makeway.server.access import Access, is_loopback

    engine = validated(EngineSettings, {name: flags[name] for name in EngineSettings.model_fields})
    if not (is_loopback(host) or api_key or no_auth):
        raise RequestError(f"--host {host} opens the model to others. Add --api-key or --no-auth.")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("makeway").setLevel(logging.INFO)
    access = Access(api_key, (host, *(allow_host or ())), tuple(allow_origin or ()))
    run.serve(*_named(model), engine, run.ServerSettings(host, port, access, exit_when_idle))


def _named(argument: str | None) -> tuple[str, ModelName]:
    alias = None
    if argument and not os.path.exists(argument) and re.match(r"[\w.:/-]+=.", argument):
        alias, argument = argument.split("=", 1)
    model = model_or_starter(argument)
    return alias or model.label, model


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
