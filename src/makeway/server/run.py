"""Run a server from start to end: take the port, load the first model, serve, and shut down.

The routes take as long to import as a small model takes to load, so both happen at once.
"""

import gc
import logging
import os
import secrets
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from makeway.backends.factory import Replicas, open_backend
from makeway.home import home
from makeway.jobs.store.jobs import JobStore
from makeway.machine.processes import allow_many_connections
from makeway.models.resolve import resolve
from makeway.protocol.settings import EngineSettings
from makeway.server.config import ModelConfig
from makeway.server.http.listener import Listener
from makeway.server.record import ServerRecord, announced
from makeway.server.settings import ServerSettings
from makeway.workers.model_pool import ModelPool

if TYPE_CHECKING:
    from makeway.server.serving import Server

log = logging.getLogger("makeway.server")


def serve(models: dict[str, ModelConfig], engine: EngineSettings, settings: ServerSettings) -> None:
    # Uvicorn raises the signal again once it has drained. This makes that an orderly exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    allow_many_connections()
    sys.setswitchinterval(0.001)  # Streams wait for the GIL while a large body is read.
    with ExitStack() as stack:
        listener = stack.enter_context(closing(Listener(settings.host, settings.port)))
        token, first_name = secrets.token_urlsafe(32), str(next(iter(models.values())).source)
        record = ServerRecord(
            os.getpid(),
            listener.local_url,
            settings.access.api_key,
            token,
            first_name,
            settings.only_if_first,
            list(models),
            settings.variables,
            list(map(str, settings.folders)),
        )
        if not stack.enter_context(announced(record)):
            log.warning("Another server was here first; `run` and `chat` will use that one.")
            if settings.only_if_first:
                return
        jobs = JobStore(home())
        pool = ModelPool(engine, settings.idle_unload, settings.folders)
        after_models = stack.enter_context(ExitStack())
        stack.callback(pool.close)
        (name, model), *others = models.items()
        on_demand = [pool.add(name, resolve(each.source), each.settings) for name, each in others]
        count = settings.replicas
        replicas = Replicas(count, settings.ray_address, listener.url) if count else None
        with ThreadPoolExecutor(1) as meanwhile:
            building = meanwhile.submit(_server, settings, jobs, pool, token)
            first = open_backend(name, model.source, model.settings, pool=pool, replicas=replicas)
            backends = stack.enter_context(first), *on_demand
        server = building.result()
        catalog = server.catalog
        after_models.callback(catalog.stop_runners)
        for backend, config in zip(backends, models.values(), strict=True):
            served = catalog.add(backend, "named" if config.is_named else "added", config.defaults)
            if served.pooled and config.idle_unload is not None:
                served.pooled.idle_unload = config.idle_unload
        listener.listen()
        names, info = (
            ", ".join(each.name for each in catalog.models),
            catalog.models[0].backend.info,
        )
        device = f"{info.device}, {info.kernels} kernels" if info.kernels else info.device
        drafts = f", drafts from {info.draft_model}" if info.draft_model else ""
        log.info(
            "Serving %s on %s (%s, context %d%s)", names, listener.url, device, info.ctx, drafts
        )
        if count := len(catalog.library_names()):
            log.info("Requests can load %d more by name. /v1/models lists them.", count)
        catalog.add_models_of_jobs()
        gc.freeze()  # A full collection over the imports would hold up every stream.
        server.run([listener.socket])


def _server(settings: ServerSettings, jobs: JobStore, pool: ModelPool, token: str) -> "Server":
    gc.disable()  # Imports leave no garbage, and searching for it takes a tenth of their time.
    try:
        from makeway.server.serving import Server
    finally:
        gc.freeze()
        gc.enable()
    return Server(settings, jobs, pool, token)
