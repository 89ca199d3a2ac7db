"""Find the server that the commands share, or start it."""

import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx2
from filelock import FileLock

from makeway.cli.client import Client
from makeway.cli.output import say
from makeway.errors import MakewayError, ModelError
from makeway.home import home
from makeway.models.names import ModelName, model_or_starter, named_model
from makeway.models.resolve import resolve
from makeway.server.record import ServerRecord, running_server

IDLE_SECONDS = 300
_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 3


def connect(url: str | None, model: str | None) -> Client:
    if url:
        return Client(url, os.environ.get("MAKEWAY_API_KEY"), model)
    lock = FileLock(home() / "start.lock")  # Commands that start together get one server.
    with _remark_if_slow("Waiting for another command that is starting the server."):
        held = lock.acquire()
    with held:
        with _remark_if_slow("Waiting for the server to be ready. `makeway stop` ends it."):
            running = _ready_server()
        record = running or _start(model_or_starter(model))
    client = Client(record.url, record.api_key, record.model)
    wanted = None if model in client.model_names() else named_model(model)
    if wanted and record.model not in wanted.spellings:
        raise ModelError(
            f"The running server has {record.model}, not {wanted}. End it with `makeway stop`."
        )
    return client


@contextmanager
def _remark_if_slow(message: str) -> Iterator[None]:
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
                if http.get(f"{record.url}/health").is_success:
                    return record
            time.sleep(_POLL_SECONDS)
    return None


def _start(model: ModelName) -> ServerRecord:
    resolve(model)  # Here, where the user sees its progress and its errors.
    say(f"Starting a server for {model.label}. It ends after {IDLE_SECONDS // 60} idle minutes.")
    command = [sys.executable, "-P", "-m", "makeway", "serve", str(model)]
    command += ["--host", "127.0.0.1", "--port", "0"]
    environment = {"MAKEWAY_EXIT_WHEN_IDLE": str(IDLE_SECONDS), **os.environ}
    environment["MAKEWAY_API_KEY"] = secrets.token_urlsafe(32)  # Arguments are public.
    log_path = home() / "server.log"
    with log_path.open("wb") as log:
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
    last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
    raise MakewayError(
        last_line.removeprefix("makeway: ") or f"The server ended with status {server.returncode}."
    )
