"""Start a vLLM or attach to a running one, under a supervisor that keeps it available."""

import logging
import os
from dataclasses import replace

from makeway.backends.vllm.connection import Connection
from makeway.backends.vllm.launch import Launch
from makeway.backends.vllm.server import Server
from makeway.errors import RequestError
from makeway.models.names import ModelName
from makeway.protocol.backend import ModelInfo
from makeway.protocol.settings import EngineSettings
from makeway.workers.supervisor import Supervisor

log = logging.getLogger("makeway.engine")


def open_vllm(name: str, model: ModelName, settings: EngineSettings) -> Supervisor[Connection]:
    """Return the back end once vLLM is ready.

    With a vLLM that is already running, an empty `name` and `model` mean its first model.
    """
    url = settings.backend_url
    if ignored := settings.without_effect():
        whose = "a vLLM that is already running" if url else "vLLM"
        log.warning("These settings have no effect on %s: %s.", whose, ", ".join(ignored))
    if model.quant and not url:
        raise RequestError(f"vLLM takes a repo or a folder as it is. Leave out :{model.quant}.")
    if url and not settings.max_seqs:
        log.info("vLLM gets %d batch requests at once. See --max-seqs.", settings.seqs_in_step)
    launch = None if url else Launch(model, settings)

    def note_weights(digest: str) -> None:
        backend.info = replace(backend.info, weights=digest)

    def start() -> Connection:
        server = launch.start() if launch else Server(str(url), os.environ.get("VLLM_API_KEY"))
        return Connection(server, name, model, settings, launch, note_weights)

    unloaded = ModelInfo(name or "vLLM", "vllm", 0, settings.seqs_in_step, "")
    backend: Supervisor[Connection] = Supervisor(unloaded, start)
    try:
        backend.load()
    except BaseException:
        backend.close()
        raise
    return backend
