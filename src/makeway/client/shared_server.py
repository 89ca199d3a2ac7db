"""Find the server that all commands share, or start it in the background.

Commands that start at the same moment get one server between them.
"""

import os
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import httpx2

from makeway.client.http import Client
from makeway.errors import MakewayError, ModelError
from makeway.home import home
from makeway.machine.processes import WITHOUT_CONSOLE, how_it_ended
from makeway.machine.waiting import MAY_BE_SUSPENDED, locked, remark_if_slow
from makeway.models.names import ModelName
from makeway.models.starter import (
    EMBEDDING_STARTER,
    RERANKING_STARTER,
    folders_or_default,
    model_or_starter,
)
from makeway.server.record import ServerRecord, log_path, running_server

if TYPE_CHECKING:
    from makeway.jobs.options import TableJobOptions
    from makeway.jobs.tasks.base import TableTask
    from makeway.protocol.backend import ModelKind

IDLE_SECONDS = 300
_POLL_SECONDS = 0.02
_LOGGED_WARNING = re.compile(r"[\d :-]*(Warning: .*)")

_STARTERS: dict[str | None, str] = {"embedding": EMBEDDING_STARTER, "reranking": RERANKING_STARTER}

Say = Callable[[str], None]


def connect(
    url: str | None,
    model: str | os.PathLike[str] | None,
    say: Say,
    fallback: str | None = None,
    *,
    kind: "ModelKind | None" = "chat",
    for_job: bool = False,
) -> Client:
    """Return a client for the server at `url`, or else for the shared server.

    The shared server is started if need be, and `model` is added to it. If no model is named, a new
    server starts with `fallback`. The model must be of this `kind`, or of any kind if that is
    `None`. With `for_job`, the default model never depends on what other commands have loaded.
    `say` tells the user what happens.
    """
    model = os.fspath(model) if model else None
    if url:
        return Client(url, os.environ.get("MAKEWAY_API_KEY"), model)
    # The lock makes commands that start at the same moment share one server.
    with locked(home() / "start.lock", "starting the server"):
        record = _ready_server()
        started_with_model = False
        log_offset = _log_size()
        if record and _gives_way(record, say):
            fallback = fallback or (None if for_job else record.model)
            record = None
        if not record:
            attached = bool(os.environ.get("MAKEWAY_BACKEND_URL"))
            wanted = model_or_starter(model or _STARTERS.get(kind, fallback), attached=attached)
            record = _start(wanted, say)
            log_offset = 0
            # The user may have started a server with another model meanwhile.
            started_with_model = record.model == str(wanted)
    client = _client_of(record)
    if not started_with_model:
        client.model = _served_name(client, record, model, kind, for_job=for_job)
    if record.is_background:
        _pass_on_warnings(log_offset, say)
    return client


def connect_for_job(
    url: str | None,
    model: str | os.PathLike[str] | None,
    say: Say,
    task: "TableTask[TableJobOptions]",
) -> Client:
    """Connect for a job, and add the embedding model to the shared server if the job needs one.

    If the default embedding model can't be loaded, the job goes on without it. If the user named
    one, that is an error.
    """
    from makeway.jobs.answer_form import wants_embedder
    from makeway.jobs.options import model_kind_for

    options = task.options
    client = connect(url, model, say, kind=model_kind_for(options), for_job=True)
    named = getattr(options, "embedder", None)
    if not wants_embedder(options, task.layout):
        if named:
            say("The embedder has no effect, because no classifier takes part in this job.")
    elif not url and (record := running_server()):
        try:
            client.embedder = _served_name(client, record, named, "embedding", for_job=True)
        except ModelError as error:
            if named:
                client.close()
                raise
            say(str(error))
    return client


def model_folders() -> list[Path]:
    """Return the folders of models that the environment and the running server name."""
    record = running_server()
    return [*folders_or_default(()), *map(Path, record.folders if record else ())]


def _log_size() -> int:
    return log_path().stat().st_size if log_path().exists() else 0


def _pass_on_warnings(offset: int, say: Say) -> None:
    """Repeat what a background server has logged about a faulty model file since `offset`."""
    with suppress(OSError), log_path().open(errors="replace") as log:
        log.seek(offset)
        for line in log:
            if warning := _LOGGED_WARNING.match(line):
                say(warning[1])


def running_client(url: str | None) -> Client | None:
    """Return a client for `url` or the running shared server, or `None`. No server is started."""
    if url:
        return Client(url, os.environ.get("MAKEWAY_API_KEY"), None)
    return _client_of(record) if (record := _ready_server()) else None


def _client_of(record: ServerRecord) -> Client:
    client = Client(record.url, record.api_key, None, record.owner_token)
    client.first_model = record.model
    return client


def _gives_way(record: ServerRecord, say: Say) -> bool:
    """Stop an idle background server whose settings differ from the environment's.

    Return whether the server was stopped.
    """
    differing = [
        name
        for name, server_values in record.variables.items()
        if os.environ.get(name, "") not in ("", *server_values)
    ]
    if not (names := ", ".join(differing)):
        return False
    with closing(_client_of(record)) as client:
        stops = record.is_background and client.post("/internal/models/stop-if-idle", {})["stops"]
    if not stops:
        why = "is at work" if record.is_background else "was started with `makeway serve`"
        say(f"{names} has no effect, because the running server {why}. `makeway stop` ends it.")
        return False
    say(f"Restarting the background server for {names}.")
    with remark_if_slow(f"Waiting for the server, process {record.pid}, to end."):
        while running_server() == record:
            time.sleep(_POLL_SECONDS)
    return True


def _served_name(
    client: Client,
    record: ServerRecord,
    model: str | None,
    wanted_kind: "ModelKind | None",
    *,
    for_job: bool,
) -> str | None:
    """Return the server's name for the model, after adding the model to the server if need be.

    `None` leaves the choice of a model to the server.
    """
    served = client.get("/v1/models")["data"]
    starter = _STARTERS.get(wanted_kind)
    model = model or (None if starter else os.environ.get("MAKEWAY_MODEL") or None)
    outside_library = [each for each in served if each["owned_by"] == "makeway"]
    fitting = [each["id"] for each in outside_library if each["kind"] == (wanted_kind or "chat")]
    if model is None and fitting and not for_job:
        return None
    if model is None and not record.is_background:
        # An attached vLLM gives its model a name of its own.
        chosen = {*record.named, served[0]["id"]}
        if name := next((each for each in fitting if each in chosen), None):
            return str(name)
    from makeway.models import library  # These are slow to import, and a plain `run` needs none.
    from makeway.models.resolve import resolve
    from makeway.protocol.backend import wrong_kind

    listed = {each["id"]: each for each in served}
    folders = model_folders() if model else []
    attached = not (model or starter) and bool(os.environ.get("MAKEWAY_BACKEND_URL"))
    if found := next((listed[s] for s in library.spellings(model or "") if s in listed), None):
        name, kind = found["id"], found["kind"]
        if found not in outside_library and wanted_kind in (None, kind):
            # Load the library's model now: only this route tells the owner why a load fails.
            client.post("/internal/models/load", {"name": name}, waiting=f"Loading {name}.")
    else:
        wanted = model_or_starter(model or starter, attached=attached, folders=folders)
        if str(wanted) == record.model:
            # Don't resolve the server's first model, which may be on vLLM and have no GGUF file.
            name, kind = served[0]["id"], served[0]["kind"]
        else:
            body = {"name": wanted.label, "path": str(resolve(wanted))}
            added = client.post("/internal/models", body, waiting=f"Loading {wanted.label}.")
            name, kind = added["name"], added["kind"]
    if wanted_kind not in (None, kind):
        raise ModelError(wrong_kind(name, kind, str(wanted_kind)))
    return str(name)


def _ready_server(*, is_ours: bool = False) -> ServerRecord | None:
    """Return the running server's record, or `None`. Wait while a server is loading or ending."""
    if not (record := running_server()):
        return None
    waiting = f"Waiting for the server, process {record.pid}, to be ready. `makeway stop` ends it."
    with (
        httpx2.Client(trust_env=False, verify=False) as http,
        remark_if_slow(waiting if is_ours else f"{waiting} {MAY_BE_SUSPENDED}"),
    ):
        while record:
            with suppress(httpx2.TransportError):
                http.get(f"{record.url}/health")
                break
            time.sleep(_POLL_SECONDS)
            record = running_server()
    return record


def _start(model: ModelName, say: Say) -> ServerRecord:
    """Start a server in the background, and return its record once it is ready."""
    from makeway.models.resolve import resolve

    if not (os.environ.get("MAKEWAY_BACKEND") == "vllm" or os.environ.get("MAKEWAY_BACKEND_URL")):
        resolve(model)  # Download in this process, where the user sees progress and errors.
    label = model.label or "vLLM's model"
    say(f"Starting a server for {label}. It ends after {IDLE_SECONDS // 60} idle minutes.")
    command = [sys.executable, "-P", "-m", "makeway", "serve", str(model)]
    command += ["--host", "127.0.0.1", "--port", "0", "--only-if-first"]
    environment = {"MAKEWAY_EXIT_WHEN_IDLE": str(IDLE_SECONDS), **os.environ}
    # The key goes in the environment, because other users can read a process's arguments.
    environment["MAKEWAY_API_KEY"] = secrets.token_urlsafe(32)
    # A full disk fails here. The server would fail too, but could not log the reason.
    log_path().write_text("\n")
    with log_path().open("ab") as log:
        server = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Keep this terminal's Ctrl-C from reaching the server.
            start_new_session=True,
            creationflags=WITHOUT_CONSOLE,
        )
    while server.poll() is None:
        if record := _ready_server(is_ours=True):
            return record
        time.sleep(_POLL_SECONDS)
    if not server.returncode:  # Another server started first, and may have ended since.
        return _ready_server() or _start(model, say)
    last_line = log_path().read_text(errors="replace").strip().rpartition("\n")[2]
    if server.returncode < 0 or not last_line:
        raise MakewayError(f"The server {how_it_ended(server.returncode)} while it started.")
    raise MakewayError(last_line.removeprefix("makeway: "))
