"""Find the server that all commands share, or start it in the background.

Commands that start at the same moment get one server between them.
"""

import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import httpx2
from filelock import FileLock

from makeway.client.http import Client
from makeway.errors import MakewayError, ModelError
from makeway.home import home
from makeway.machine.processes import how_it_ended
from makeway.models.names import ModelName
from makeway.models.starter import EMBEDDING_STARTER, RERANKING_STARTER, model_or_starter
from makeway.server.record import ServerRecord, running_server

if TYPE_CHECKING:
    from makeway.protocol.backend import ModelKind

IDLE_SECONDS = 300
_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 3

_STARTERS: dict[str | None, str] = {"embedding": EMBEDDING_STARTER, "reranking": RERANKING_STARTER}

Say = Callable[[str], None]


def connect(
    url: str | None,
    model: str | os.PathLike[str] | None,
    say: Say,
    fallback: str | None = None,
    *,
    kind: "ModelKind | None" = "chat",
) -> Client:
    """`say` tells the user of waits. A server starts with `fallback` if no model is named.

    Without a `kind`, a model that is named may be of either.
    """
    model = os.fspath(model) if model else None
    if url:
        return Client(url, os.environ.get("MAKEWAY_API_KEY"), model)
    fallback = _STARTERS.get(kind, fallback)
    lock = FileLock(home() / "start.lock")  # Commands that start together get one server.
    with _remark_if_slow(say, "Waiting for another command that is starting the server."):
        held = lock.acquire()
    with held:
        with _remark_if_slow(say, "Waiting for the server to be ready. `makeway stop` ends it."):
            record = _ready_server()
        has_it_first = False
        if not record:
            attached = bool(os.environ.get("MAKEWAY_BACKEND_URL"))
            wanted = model_or_starter(model or fallback, attached=attached)
            record = _start(wanted, say)
            has_it_first = record.model == str(wanted)  # The user may have started one meanwhile.
    client = Client(record.url, record.api_key, None)
    client.first_model = record.model
    client.model = None if has_it_first else _served_name(client, record, model, kind, say)
    return client


def running_client(url: str | None) -> Client | None:
    """Starts no server."""
    if url:
        return Client(url, os.environ.get("MAKEWAY_API_KEY"), None)
    record = _ready_server()
    return Client(record.url, record.api_key, None) if record else None


def _served_name(
    client: Client,
    record: ServerRecord,
    model: str | None,
    wanted_kind: "ModelKind | None",
    say: Say,
) -> str | None:
    """Adds the model to the server, if it isn't there yet."""
    served = client.get("/v1/models")["data"]
    starter = _STARTERS.get(wanted_kind)
    model = model or (None if starter else os.environ.get("MAKEWAY_MODEL") or None)
    own = [each for each in served if each["owned_by"] == "makeway"]
    if model is None and any(each["kind"] == (wanted_kind or "chat") for each in own):
        return None
    from makeway.models import library  # These are slow to import, and a plain `run` needs none.
    from makeway.models.resolve import resolve
    from makeway.protocol.backend import wrong_kind

    post = partial(client.post, headers={"Owner-Token": record.owner_token})
    listed = {each["id"]: each for each in served}
    if found := next((listed[s] for s in library.spellings(model or "") if s in listed), None):
        name, kind = found["id"], found["kind"]
        if found not in own and wanted_kind in (None, kind):  # Only its owner hears why it fails.
            with _remark_if_slow(say, f"Loading {name}."):
                post("/internal/models/load", {"name": name})
    elif str(wanted := model_or_starter(model or starter)) == record.model:
        name, kind = served[0]["id"], served[0]["kind"]  # It may be on vLLM, and have no GGUF file.
    else:
        body = {"name": wanted.label, "path": str(resolve(wanted))}
        with _remark_if_slow(say, f"Loading {wanted.label}."):
            added = post("/internal/models", body)
        name, kind = added["name"], added["kind"]
    if wanted_kind not in (None, kind):
        raise ModelError(wrong_kind(name, kind, str(wanted_kind)))
    return str(name)


@contextmanager
def _remark_if_slow(say: Say, message: str) -> Iterator[None]:
    timer = threading.Timer(_PATIENCE_SECONDS, say, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _ready_server() -> ServerRecord | None:
    """Waits while a server is loading or ending."""
    with httpx2.Client(trust_env=False, verify=False) as http:
        while record := running_server():
            with suppress(httpx2.TransportError):
                http.get(f"{record.url}/health")
                return record
            time.sleep(_POLL_SECONDS)
    return None


def _start(model: ModelName, say: Say) -> ServerRecord:
    from makeway.models.resolve import resolve

    if not (os.environ.get("MAKEWAY_BACKEND") == "vllm" or os.environ.get("MAKEWAY_BACKEND_URL")):
        resolve(model)  # Here, where the user sees its progress and its errors.
    label = model.label or "vLLM's model"
    say(f"Starting a server for {label}. It ends after {IDLE_SECONDS // 60} idle minutes.")
    command = [sys.executable, "-P", "-m", "makeway", "serve", str(model)]
    command += ["--host", "127.0.0.1", "--port", "0", "--only-if-first"]
    environment = {"MAKEWAY_EXIT_WHEN_IDLE": str(IDLE_SECONDS), **os.environ}
    environment["MAKEWAY_API_KEY"] = secrets.token_urlsafe(32)  # Arguments are public.
    log_path = home() / "server.log"
    log_path.write_text("\n")  # On a full disk this fails, and the server couldn't say why.
    with log_path.open("ab") as log:
        server = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Out of reach of this terminal's Ctrl-C.
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
    while server.poll() is None:
        if record := _ready_server():
            return record
        time.sleep(_POLL_SECONDS)
    if not server.returncode:  # Another was first, and may have ended since.
        return _ready_server() or _start(model, say)
    last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
    if server.returncode < 0 or not last_line:
        raise MakewayError(f"The server {how_it_ended(server.returncode)} while it started.")
    raise MakewayError(last_line.removeprefix("makeway: "))
