"""Connect to Ray and deploy the replicas that `--replicas` asks for.

When the server ends, its replicas are removed, and so is a Ray that it started.
"""

import hashlib
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from makeway.backends.ray.connect import connected
from makeway.backends.ray.router import Router
from makeway.machine import usable_cores
from makeway.models.model_file import read_template
from makeway.models.names import ModelName
from makeway.models.resolve import resolve
from makeway.protocol.settings import EngineSettings


@contextmanager
def open_cluster(
    name: str, model: ModelName, settings: EngineSettings, count: int, address: str | None, url: str
) -> Iterator[Router]:
    """Deploy `count` replicas, and yield their router.

    `url` is this server's URL. It identifies the replicas, since no other running server has it.
    """
    template = read_template(settings.chat_template)
    if address in (None, "local"):  # To Ray, "local" means a new cluster that is open to the LAN.
        address = None
        # Download the model in this process, where the user sees the progress.
        model = ModelName(str(resolve(model)))
    app = "makeway-" + hashlib.sha256(f"{socket.gethostname()} {url}".encode()).hexdigest()[:8]
    with connected(address, max(usable_cores(), count * (settings.threads or 1))):
        from makeway.backends.ray.deploy import deploy
        from makeway.backends.ray.replica import NodeOpener

        opener = partial(NodeOpener, name, model, settings, template, address is not None)
        with closing(deploy(app, name, count, settings, opener)) as router:
            yield router
