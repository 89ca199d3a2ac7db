"""Keep the KV state of long prefixes in files, so that it outlasts the model's process.

A file holds the positions from a start to an end. Its name has a digest of the model, its adapter,
the cache salt, the KV settings and every token up to that end. So a file is found only by a request
that would compute the same state. The digest of all the weights is not known at once, so it goes
into the file's checksum instead of its name.
"""

import hashlib
import logging
import os
import re
import time
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from makeway.core.cache_key import CacheKey
from makeway.errors import ModelError, RequestError

_NAME = re.compile(r"[0-9a-f]{32}-(\d+)-(\d+)\.kv")

log = logging.getLogger("makeway.engine")


class Entry(NamedTuple):
    name: str
    start: int
    end: int


class DiskCache:
    """Several processes may share the folder, so any file may go at any time."""

    def __init__(
        self, folder: Path, identity: str, limit: int, weights: Callable[[], str] = str
    ) -> None:
        """`weights` returns the weights' digest. It may block, so only reads and writes call it."""
        self._weights = weights
        self._folder, self._identity, self.limit = folder.expanduser() / "kv", identity, limit
        self._known: dict[str, Entry] = {}
        self._used = 0
        try:
            self._open()
        except OSError as error:
            raise RequestError(f"Can't use --cache-dir {folder}: {error.strerror}.") from None

    def _open(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.chmod(0o700)
        self._prune()

    def __contains__(self, entry: Entry) -> bool:
        return entry.name in self._known

    def entries(self, key: CacheKey, spans: Iterable[tuple[int, int]]) -> Iterator[Entry]:
        """Yield an entry for each span. Spans must be sorted by end, and precede any image."""
        extras = b" ".join(sorted(digest for _, end, digest in key.extras if not end))
        digest, done = hashlib.blake2b(self._identity.encode() + extras, digest_size=16), 0
        for start, end in spans:
            digest.update(array("i", key.tokens[done:end]))
            done = end
            yield Entry(f"{digest.hexdigest()}-{start}-{end}.kv", start, end)

    def longest(self, key: CacheKey) -> list[Entry]:
        """Return consecutive entries from position 0 that reach as far into `key` as possible."""
        spans = {
            (end, start) for _, start, end in list(self._known.values()) if end <= len(key.tokens)
        }
        chains: dict[int, list[Entry]] = {0: []}
        for entry in self.entries(key, ((start, end) for end, start in sorted(spans))):
            if entry in self and entry.start in chains:
                chains[entry.end] = [*chains[entry.start], entry]
        return chains[max(chains)]

    def read(self, entry: Entry) -> bytearray | None:
        """Return an entry's state, or `None` if it can't be read. A damaged file is deleted."""
        path = self._folder / entry.name
        with suppress(OSError, ModelError), path.open("rb") as file:
            checksum = file.read(4)
            state = bytearray(max(0, os.fstat(file.fileno()).st_size - 4))
            file.readinto(state)
            if state and checksum == self._checksum(entry, state):
                return state
            log.warning("Dropped the damaged cache file %s.", entry.name)
        self._drop(entry.name)
        return None

    def write(self, entry: Entry, state: memoryview, chain: list[Entry]) -> None:
        """Write an entry's file. It needs no sync, since a half-written file fails its checksum."""
        checksum = self._checksum(entry, state)
        try:
            if not self._folder.is_dir():  # People empty a cache by deleting it.
                self._open()
            descriptor = os.open(
                self._folder / entry.name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600
            )
            with open(descriptor, "wb") as file:
                file.write(checksum)
                file.write(state)
        except OSError:
            self._drop(entry.name)
            raise
        self._known[entry.name] = entry
        self._used += state.nbytes + 4
        if self._used > self.limit or entry == chain[-1]:
            self.touch(chain)
            self._prune()

    def touch(self, chain: list[Entry]) -> None:
        """Mark a chain as just used.

        All its files get the same time, so pruning takes a prefix's end first, and its beginning
        stays usable.
        """
        now = time.time()
        for entry in chain:
            with suppress(OSError):
                os.utime(self._folder / entry.name, (now, now))

    def _prune(self) -> None:
        found = []
        for path in self._folder.iterdir():
            with suppress(OSError):
                if match := _NAME.fullmatch(path.name):
                    stat, entry = path.stat(), Entry(path.name, int(match[1]), int(match[2]))
                    found.append((stat.st_mtime_ns, -entry.end, stat.st_size, entry))
        self._known = {entry.name: entry for *_, entry in found}
        self._used = sum(size for _, _, size, _ in found)
        for _, _, size, entry in sorted(found):
            if self._used > self.limit:
                self._drop(entry.name)
                self._used -= size

    def _drop(self, name: str) -> None:
        self._known.pop(name, None)
        with suppress(OSError):
            (self._folder / name).unlink()

    def _checksum(self, entry: Entry, state: bytearray | memoryview) -> bytes:
        seed = zlib.crc32(f"{entry.name} {self._weights()}".encode())
        return zlib.crc32(state, seed).to_bytes(4, "little")
