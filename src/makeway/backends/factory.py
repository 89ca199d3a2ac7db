"""Open the back end that the settings ask for. Servers, commands and Python all use this.

Each back end is imported only when it is chosen, since vLLM and Ray may not be installed, and a
server's own process must not load llama.cpp.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from makeway.machine import available_memory
from makeway.models.draft_models import with_draft_model
from makeway.models.model_file import ModelFile
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.backend import Backend
from makeway.protocol.settings import EngineSettings
from makeway.workers.model_pool import ModelPool


@dataclass(frozen=True)
class Replicas:
    count: int
    ray_address: str | None
    server_url: str
    """The server's URL, which tells its replicas from others in the same cluster."""


@contextmanager
def open_backend(
    name: str,
    model: ModelName,
    settings: EngineSettings,
    *,
    pool: ModelPool | None = None,
    replicas: Replicas | None = None,
) -> Iterator[Backend]:
    """Yield the loaded back end, and close it afterwards.

    A local model runs in a worker of `pool`, or in this process if there is no pool.
    """
    if settings.uses_vllm:
        from makeway.backends.vllm.backend import open_vllm

        with closing(open_vllm(name, model, settings)) as vllm:
            yield vllm
    elif replicas:
        from makeway.backends.ray.backend import open_cluster

        count, address, url = replicas.count, replicas.ray_address, replicas.server_url
        with open_cluster(name, model, settings, count, address, url) as cluster:
            yield cluster
    elif pool:
        with closing(pool.add(name, resolve(model), settings)) as supervised:
            supervised.load()
            yield supervised
    else:
        from makeway.engine.local import LocalBackend

        file = with_draft_model(ModelFile(name, resolve(model), settings))
        with closing(LocalBackend(file, available_memory())) as local:
            yield local
