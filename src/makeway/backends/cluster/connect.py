"""Join the user's Ray cluster, or start a private one on this machine."""

import importlib.util
import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from makeway.errors import ModelError
from makeway.home import home

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """Ray reads some settings on import, so nothing may have imported it before."""
    if importlib.util.find_spec("ray") is None:
        raise ModelError("Replicas need Ray. In makeway's folder, run: pip install '.[cluster]'")
    if address and address.startswith("ray://"):
        raise ModelError("Ray Client can't stream. Run on a node, with --ray-address HOST:PORT.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with ExitStack() as stack:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            if address:
                _join(address)
            else:
                # Not under MAKEWAY_HOME: the paths of Ray's sockets must be short.
                folder = tempfile.TemporaryDirectory(prefix="mw", ignore_cleanup_errors=True)
                _start_private(Path(stack.enter_context(folder)), cpus)
        finally:
            signal.signal(signal.SIGTERM, on_sigterm)
        stack.callback(sys.modules["ray"].shutdown)
        yield


def private_environment(folder: Path) -> dict[str, str]:
    """For a Ray that listens on loopback, wants a token, and contacts nothing outside."""
    from huggingface_hub.constants import HF_HOME

    # Without this file, Ray asks the metadata addresses of clouds where it runs.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        "HOME": str(folder),
        "USERPROFILE": str(folder),
        "HF_HOME": HF_HOME,
        "MAKEWAY_HOME": str(home()),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this means loopback only.
    }


def _start_private(folder: Path, cpus: int) -> None:
    private = private_environment(folder)
    before = {name: os.environ.get(name) for name in ("HOME", "USERPROFILE")}
    os.environ.update(private)  # Ray's processes inherit it.
    try:
        import ray

        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=256 * 2**20,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(folder),
            **_QUIET,
        )
    except Exception as error:
        raise ModelError(f"Ray did not start: {_first_line(error)}") from None
    finally:
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({name: value} if value else {})


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, **_QUIET)
    except Exception as error:
        raise ModelError(
            f"Can't join Ray at {address}: {_first_line(error)} makeway must run on one of its "
            "nodes, with the same RAY_AUTH_MODE and token."
        ) from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") + "."
