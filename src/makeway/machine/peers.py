"""Find out whether a connection on this machine comes from a program of this process's user."""

import threading
from contextlib import suppress

import psutil

Address = tuple[str, int]
_MOST_REMEMBERED = 256


class OwnPeers:
    """Searching all processes is slow, so the last one found is asked first."""

    def __init__(self) -> None:
        self._last: psutil.Process | None = None
        self._strangers: set[Address] = set()
        self._lock = threading.Lock()

    def has(self, client: Address, server: Address) -> bool:
        with self._lock:
            if client in self._strangers:
                return False
            if self._last and _holds(self._last, client, server):
                return True
            user = psutil.Process().username()
            for process in reversed(list(psutil.process_iter(["username"]))):
                if process.info["username"] == user and _holds(process, client, server):
                    self._last = process
                    return True
            if len(self._strangers) == _MOST_REMEMBERED:
                self._strangers.clear()
            self._strangers.add(client)
            return False


def _holds(process: psutil.Process, client: Address, server: Address) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and any(
            (each.laddr, each.raddr) == (client, server) for each in process.net_connections("tcp")
        )
    return False
