"""Find and refuse the request that keeps crashing a model, so that retries can't hurt others."""

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Collection

from makeway.errors import OverloadedError, RequestError
from makeway.protocol.request import Request

CRASHES = 3
_REFUSED_SECONDS = 600
_MOST_REMEMBERED = 20_000


class CrashQuarantine:
    def __init__(self) -> None:
        self._crashes: Counter[bytes] = Counter()
        self._refused_until: dict[bytes, float] = {}
        self._isolation = threading.Lock()

    def blame(self, in_flight: Collection[Request]) -> None:
        """Count a crash against the running requests, and refuse one that is the likely cause."""
        if len(self._crashes) > _MOST_REMEMBERED:
            self._crashes.clear()
        digests = set(map(_digest, in_flight))
        self._crashes.update(digests)
        counts = sorted(self._crashes[digest] for digest in digests)
        for digest in digests:
            # Clients retry together, so a harmless request may have been in every crash too.
            stands_out = len(counts) == 1 or self._crashes[digest] > counts[-2]
            if self._crashes[digest] >= CRASHES and stands_out:
                self._refused_until[digest] = time.monotonic() + _REFUSED_SECONDS

    def isolate(self, request: Request) -> bool:
        """Make suspected chats run one at a time, and return whether this request is such a chat.

        If it is, the caller must call `release` afterwards. Jobs isolate their suspected batch
        requests themselves.
        """
        suspected = self._crashes and self._crashes[_digest(request)] >= CRASHES - 1
        if not (suspected and request.lane == "interactive"):
            return False
        if not self._isolation.acquire(blocking=False):  # Waiting would take a chat's thread.
            raise OverloadedError(
                "This request was in several crashes of the model's process, so it must run apart "
                "from another such one. Try again in a moment."
            )
        return True

    def release(self) -> None:
        self._isolation.release()

    def clear(self, request: Request) -> None:
        if self._crashes:
            self._crashes.pop(_digest(request), None)

    def check(self, request: Request) -> None:
        if self._refused_until and self._refused_until.get(_digest(request), 0) > time.monotonic():
            raise RequestError(
                f"This request crashed the model's process {CRASHES} times, so it is refused for "
                f"{_REFUSED_SECONDS // 60} minutes. See the server's log."
            )


def _digest(request: Request) -> bytes:
    return hashlib.sha256(ascii((request.prompt, request.constraint)).encode()).digest()
