"""Let the commands find the server that runs with this `MAKEWAY_HOME`.

The server writes a record to `server.json`, and holds a lock for as long as it lives. The system
drops that lock however the process ends. So a record whose lock is free is stale, even if another
process now has the same process id or port.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from makeway.home import home, write_private
from makeway.machine.waiting import locked


@dataclass(frozen=True)
class ServerRecord:
    pid: int
    url: str
    api_key: str | None
    owner_token: str
    model: str
    """The server's first model, in the form of a MODEL argument."""
    is_background: bool = False
    """Whether a command started the server in the background, rather than `makeway serve`."""
    named: list[str] = field(default_factory=list)
    """The models that the server was started with."""
    variables: dict[str, list[str | None]] = field(default_factory=dict)
    """For each flag's environment variable, the values that agree with the server's setting."""
    folders: list[str] = field(default_factory=list)
    """The server also offers the models in these folders."""


def log_path() -> Path:
    return home() / "server.log"


def running_server() -> ServerRecord | None:
    with _record_lock():
        if lock := _try_server_lock():
            lock.release()
            return None
        return ServerRecord(**json.loads((home() / "server.json").read_text(encoding="utf-8")))


@contextmanager
def announced(record: ServerRecord) -> Iterator[bool]:
    """Publish the record during the block, unless another server runs.

    Yield whether the record was published.
    """
    path = home() / "server.json"
    with _record_lock():
        if lock := _try_server_lock():
            write_private(path, json.dumps(asdict(record)))
    try:
        yield lock is not None
    finally:
        if lock:
            with _record_lock():
                path.unlink(missing_ok=True)
                lock.release()


def _record_lock() -> AbstractContextManager[None]:
    """Serialize the checks for a server.

    A check takes the server's lock for a moment, which another check would mistake for a server.
    """
    return locked(home() / "record.lock", "looking for the server")


def _try_server_lock() -> FileLock | None:
    lock = FileLock(home() / "server.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return None
    return lock
