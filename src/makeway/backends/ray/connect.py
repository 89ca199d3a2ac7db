"""Join the user's Ray cluster, or start a private cluster on this machine.

A private cluster listens on loopback, needs a token, and contacts nothing outside the machine.
"""

import importlib.util
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from makeway.errors import ModelError
from makeway.home import home
from makeway.machine.processes import free_port, start_watched, stop_watched

_START_SECONDS = 120


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """Stay connected to the cluster at `address`, or to a new private cluster.

    Ray reads some settings on import, so nothing may have imported Ray before this call.
    """
    if importlib.util.find_spec("ray") is None:
        raise ModelError("Replicas need Ray. In makeway's folder, run: pip install '.[cluster]'")
    if address and address.startswith("ray://"):
        raise ModelError("Ray Client can't stream. Run on a node, with --ray-address HOST:PORT.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with ExitStack() as stack:
        address = address or _start_private(cpus, stack)
        import ray

        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise ModelError(
                f"Can't join Ray at {address}: {cause}. makeway must run on one of its nodes, "
                "with the same RAY_AUTH_MODE and token."
            ) from None
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
        stack.callback(ray.shutdown)
        yield


def private_environment(folder: Path) -> dict[str, str]:
    """Return the environment for a private cluster whose files are in `folder`."""
    from huggingface_hub.constants import HF_HOME

    # Without this file, Ray asks the cloud providers' metadata addresses where it is running.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "HF_HOME": HF_HOME,
        "MAKEWAY_HOME": str(home()),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray reports that reporting is off.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this means loopback only.
    }


def _start_private(cpus: int, stack: ExitStack) -> str:
    # The folder is not under MAKEWAY_HOME, because the paths of Ray's sockets must be short.
    temporary = tempfile.TemporaryDirectory(prefix="mw", ignore_cleanup_errors=True)
    folder, port = Path(stack.enter_context(temporary)), free_port()
    private, log = private_environment(folder), folder / "start.log"
    os.environ.update({name: value for name, value in private.items() if name.startswith("RAY_")})
    options = {
        "node-ip-address": "127.0.0.1",
        "port": port,
        "num-cpus": cpus,
        "temp-dir": folder,
        "include-dashboard": "false",
        "object-store-memory": 2**28,
        # Free ports let this cluster run beside another.
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
        "ray-client-server-port": free_port(),
    }
    command = [
        sys.executable,
        "-P",
        "-u",
        "-m",
        "ray.scripts.scripts",
        "start",
        "--head",
        "--block",
    ]
    command += [f"--{name}={value}" for name, value in options.items()]
    with log.open("wb") as output:
        head = start_watched(command, os.environ | private, output)
    stack.callback(stop_watched, head)
    deadline = time.monotonic() + _START_SECONDS
    while "Ray runtime started" not in (printed := log.read_text(errors="replace")):
        if head.poll() is not None or time.monotonic() > deadline:
            raise ModelError("Ray did not start: " + printed.strip().rpartition("\n")[2])
        time.sleep(0.1)
    return f"127.0.0.1:{port}"
