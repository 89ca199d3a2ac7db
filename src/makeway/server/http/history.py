"""Keep the items of recent responses in memory, for `previous_response_id`."""

import json
import threading

from makeway.errors import RequestError
from makeway.protocol import Json

MOST_RESPONSES, MOST_BYTES = 1000, 64 * 2**20


class NoSuchResponse(RequestError):
    code = "previous_response_not_found"


class History:
    """A cache that drops the least recently used response first.

    The items are kept as JSON text, so that their size is known.
    """

    def __init__(self) -> None:
        self._items: dict[tuple[str, str], str] = {}
        self._size = 0
        self._lock = threading.Lock()

    def get(self, owner: str, response_id: str) -> list[Json]:
        with self._lock:
            if (text := self._items.pop((owner, response_id), None)) is None:
                raise NoSuchResponse(
                    f"Previous response with id {response_id[:80]!r} not found. Only recent ones "
                    "are kept, until the server ends. Send the whole conversation as input.",
                    "previous_response_id",
                )
            self._items[owner, response_id] = text
        return list(json.loads(text))

    def put(self, owner: str, response_id: str, items: list[Json]) -> None:
        if len(text := json.dumps(items)) > MOST_BYTES:
            return
        with self._lock:
            self._size += len(text) - len(self._items.pop((owner, response_id), ""))
            self._items[owner, response_id] = text
            while self._size > MOST_BYTES or len(self._items) > MOST_RESPONSES:
                self._size -= len(self._items.pop(next(iter(self._items))))
