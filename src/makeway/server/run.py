"""Run a server from start to end: take the port, load the first model, serve, and shut down.

Importing the routes takes as long as loading a small model, so the two happen in parallel.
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
    # Uvicorn raises SIGTERM again after its shutdown. This handler turns that into a clean exit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    allow_many_connections()
    # Switch threads often, because streams wait for the GIL while a large body is parsed.
    sys.setswitchinterval(0.001)
    with ExitStack() as stack:
        listener = stack.enter_context(closing(Listener(settings.host, settings.port)))
        token = secrets.token_urlsafe(32)
        record = ServerRecord(
            pid=os.getpid(),
            url=listener.local_url,
            api_key=settings.access.api_key,
            owner_token=token,
            model=str(next(iter(models.values())).source),
            is_background=settings.only_if_first,
            named=list(models),
            variables=settings.variables,
            folders=list(map(str, settings.folders)),
        )
        if not stack.enter_context(announced(record)):
            log.warning("Another server was here first; `run` and `chat` will use that one.")
            if settings.only_if_first:
                return
        jobs = JobStore(home())
        pool = ModelPool(engine, settings.idle_unload, settings.folders)
        # Callbacks on this inner stack run only after the models have been closed.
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
        names = ", ".join(served.name for served in catalog.models)
        info = catalog.models[0].backend.info
        device = f"{info.device}, {info.kernels} kernels" if info.kernels else info.device
        drafts = f", drafts from {info.draft_model}" if info.draft_model else ""
        log.info(
            "Serving %s on %s (%s, context %d%s)", names, listener.url, device, info.ctx, drafts
        )
        if count := len(catalog.library_names()):
            log.info("Requests can load %d more by name. /v1/models lists them.", count)
        catalog.add_models_of_jobs()
        # A full garbage collection over the imported objects would hold up every stream.
        gc.freeze()
        server.run([listener.socket])


def _server(settings: ServerSettings, jobs: JobStore, pool: ModelPool, token: str) -> "Server":
    gc.disable()  # Imports leave no garbage, and collecting would take a tenth of their time.
    try:
        from makeway.server.serving import Server
    finally:
        gc.freeze()
        gc.enable()
    return Server(settings, jobs, pool, token)
