import json
import socket
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from makeway.backends.vllm.backend import open_vllm
from makeway.machine.processes import free_port
from makeway.models.names import ModelName
from makeway.protocol.settings import EngineSettings
from tests.support import vllm_stand_in
from tests.support.processes import eventually


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    log, stall, program = tmp_path / "log", tmp_path / "stall", vllm_stand_in.install(tmp_path)
    log.touch()
    monkeypatch.setenv("MAKEWAY_VLLM", program)
    monkeypatch.setenv("STAND_IN_LOG", str(log))
    monkeypatch.setenv("STAND_IN_STALLS_ON", str(stall))

    def noted(key):
        entries = map(json.loads, log.read_text().split("\n")[:-1])
        return [entry[key] for entry in entries if key in entry]

    return SimpleNamespace(program=program, noted=noted, stall=stall)


@pytest.fixture
def running(stand_in):
    """Yield the URL of the stand-in for vLLM, and a function that starts the stand-in."""
    port, started = free_port(), []

    def start():
        started.append(subprocess.Popen([stand_in.program, "serve", "--port", str(port)]))
        with socket.socket() as probe:
            eventually(lambda: not probe.connect_ex(("127.0.0.1", port)))
        return started[-1]

    yield f"http://127.0.0.1:{port}/v1", start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def attached(running):
    """Yield a function that attaches a back end to the stand-in, which the first call starts."""
    (url, start), processes = running, []

    def attach():
        processes[:] = processes or [start()]
        backend = open_vllm("", ModelName(""), EngineSettings(backend_url=url))
        return stack.enter_context(closing(backend))

    with ExitStack() as stack:
        yield attach
