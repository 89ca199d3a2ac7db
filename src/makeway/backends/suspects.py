"""Find the request that keeps crashing a model, so that a client's retries can't hurt others."""

import hashlib
import time
from collections import Counter
from collections.abc import Collection

from makeway.errors import RequestError
from makeway.protocol.request import Request

CRASHES = 3
_REFUSED_SECONDS = 600
_MOST_REMEMBERED = 20_000


class Suspects:
    def __init__(self) -> None:
        self._crashes: Counter[bytes] = Counter()
        self._refused_until: dict[bytes, float] = {}

    def blame(self, in_flight: Collection[Request]) -> None:
        if len(self._crashes) > _MOST_REMEMBERED:
            self._crashes.clear()
        lanes = {_digest(request): request.lane for request in in_flight}
        self._crashes.update(lanes.keys())
        counts = sorted(self._crashes[digest] for digest in lanes)
        for digest, lane in lanes.items():
            # Batch requests are retried together, so the innocent are there every time too.
            stands_out = len(counts) == 1 or self._crashes[digest] > counts[-2]
            if self._crashes[digest] >= CRASHES and (stands_out or lane == "interactive"):
                self._refused_until[digest] = time.monotonic() + _REFUSED_SECONDS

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
