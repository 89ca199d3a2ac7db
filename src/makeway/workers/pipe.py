"""Send messages between the server and a model's process, each preceded by its length."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

_LENGTH_BYTES = 8


class Pipe:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._writing = threading.Lock()

    def write(self, frame: bytes) -> None:
        """Send a frame. If the other end is gone, do nothing, since the reader will notice that."""
        with self._writing, suppress(OSError, ValueError):
            self._outgoing.write(len(frame).to_bytes(_LENGTH_BYTES) + frame)
            self._outgoing.flush()

    def __iter__(self) -> Iterator[bytes]:
        """Yield frames until the other process ends, which may be in the middle of a frame."""
        while length := int.from_bytes(self._incoming.read(_LENGTH_BYTES)):
            data = self._incoming.read(length)
            if len(data) < length:
                return
            yield data
