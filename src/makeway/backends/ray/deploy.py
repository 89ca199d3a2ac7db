"""Have a connected Ray Serve run the replicas, and put a router before them.

All replicas must hold the same model file, so that any of them may answer a request.
"""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import ray
from ray import serve

from makeway.backends.ray.replica import Replica
from makeway.backends.ray.replica_client import ReplicaClient
from makeway.backends.ray.router import Router
from makeway.errors import ModelError
from makeway.protocol.backend import ModelInfo
from makeway.protocol.settings import EngineSettings
from makeway.workers.launch import WORKER_ENVIRONMENT
from makeway.workers.opener import Opener
from makeway.workers.supervisor import Supervisor

_LOGGING = {"log_level": "WARNING", "enable_access_log": False}
_RELEASE_SECONDS = 2
"""Ray needs this long to count the CPUs of a removed replica as free."""

log = logging.getLogger("makeway.engine")


def deploy(
    app: str, name: str, count: int, settings: EngineSettings, opener: Callable[[int], Opener]
) -> Router:
    """Start the replicas, and return their router once all are loaded.

    `opener` takes the number of a replica's CPUs. Each replica is a separate deployment, because
    the server must choose the replica, and find it again to cancel a request. Applications that a
    killed server left under the name `app` are removed.
    """
    logging.getLogger("ray.serve").disabled = True  # Serve would repeat our messages, at length.
    serve.start(proxy_location="Disabled", logging_config=_LOGGING)
    if _remove(app, wait=True):
        time.sleep(_RELEASE_SECONDS)
    resources = _resources(count, settings)
    deployment = serve.deployment(
        Replica,
        ray_actor_options={**resources, "runtime_env": {"env_vars": WORKER_ENVIRONMENT}},
        max_ongoing_requests=64,
        health_check_period_s=2,
        graceful_shutdown_timeout_s=0,
        graceful_shutdown_wait_loop_s=0,
        logging_config=_LOGGING,
    )
    with ExitStack() as stack:
        stack.callback(_remove, app)
        names = [f"{app}-{secrets.token_hex(4)}" for _ in range(count)]
        targets = [serve.RunTarget(deployment.bind(), each, None) for each in names]
        log.info("Waiting for Ray to place %d replicas of %d CPUs.", count, resources["num_cpus"])
        try:
            handles = serve.run_many(targets)
        except RuntimeError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise ModelError(
                f"Ray can't start a replica: {cause}. Each node needs this version of makeway."
            ) from None
        first: dict[str, str] = {}
        replicas: list[Supervisor[ReplicaClient]] = []

        def check(info: ModelInfo) -> None:
            fingerprint = f"{info.fingerprint} {info.weights}"
            if first.setdefault("fingerprint", fingerprint) != fingerprint:
                raise ModelError(f"The nodes hold different files for {name}. Give all the same.")

        for handle in handles:
            start = partial(ReplicaClient, handle, opener(resources["num_cpus"]), check)
            replicas.append(Supervisor(ModelInfo(name, "", 0, 0, ""), start, has_siblings=True))
            stack.callback(replicas[-1].close)
            replicas[-1].preload()
        for replica in replicas:
            replica.load()
        stack.pop_all()
    return Router(replicas, partial(_remove, app))


def _resources(count: int, settings: EngineSettings) -> dict[str, Any]:
    """Give each of `count` replicas as many CPUs as possible, and a GPU if there are enough."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    on_gpu = settings.gpu_layers != 0 and sum(node.get("GPU", 0) for node in nodes) >= count

    def places(cpus: int) -> float:
        return sum(
            min(n.get("CPU", 0) // cpus, n.get("GPU", 0) if on_gpu else count) for n in nodes
        )

    free = int(ray.available_resources().get("CPU", 0))
    choices = [settings.threads] if settings.threads else range(free, 0, -1)
    for cpus in choices:
        if places(cpus) >= count and cpus * count <= free:
            return {"num_cpus": cpus, "num_gpus": int(on_gpu)}
    raise ModelError(
        f"Ray has {free} free CPUs, and each of {count} replicas needs {settings.threads or 1}. "
        "Add nodes, or lower --replicas or --threads. `serve status` shows what else runs there."
    )


def _remove(app: str, *, wait: bool = False) -> list[str]:
    names = [name for name in serve.status().applications if name.startswith(f"{app}-")]
    for name in names:
        serve.delete(name, _blocking=wait)
    return names
