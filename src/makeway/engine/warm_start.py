"""Move long chats between the prefix cache and the disk, without holding up another chat.

Files are read on the caller's thread and written on a writer thread. The engine's thread only
copies state out of the pool, a block at a time, and only while no chat runs.
"""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from makeway.core.cache_key import CacheKey
from makeway.core.kv.manager import KVCacheManager
from makeway.core.plan import Capabilities, Outcome
from makeway.core.sequence import Sequence
from makeway.engine.disk_cache import DiskCache, Entry
from makeway.errors import ModelError

SHORTEST, BLOCK = 512, 128
"""A prefix of at least `SHORTEST` tokens is stored, in blocks of `BLOCK` tokens.

Blocks let all conversations and turns with one prefix share its files.
"""
_MOST_WRITES, _MOST_CHATS, _READERS = 4, 16, 8
_PATIENCE_SECONDS = 10

log = logging.getLogger("makeway.engine")

Parts = list[tuple[int, int, bytearray]]
"""Each part has a start, an end, and the state of the positions between them."""


Post = Callable[[Callable[[], None], bool], None]
"""This runs an action on the engine's thread. If the flag is set, batch work is aborted for it."""


@dataclass
class _Chat:
    key: CacheKey
    chain: list[Entry]
    missing: deque[Entry]


class WarmStart:
    def __init__(
        self, disk: DiskCache, capabilities: Capabilities, kv: KVCacheManager, post: Post
    ) -> None:
        self._disk, self._capabilities, self._kv, self._post = disk, capabilities, kv, post
        self.settling: list[Future[int]] = []
        """These futures belong to callers who wait until everything is written."""
        self._chats: deque[_Chat] = deque(maxlen=_MOST_CHATS)
        self._copying: tuple[Entry, list[Entry]] | None = None
        self._writer = ThreadPoolExecutor(1, "makeway-cache")
        self._writes: deque[Future[None]] = deque()
        self._problem = ""

    def read(self, sequence: Sequence) -> Parts:
        """On the caller's thread: return a chat's prefix, if the disk has more than the memory."""
        length = _before_images(sequence, sequence.first_output)
        if sequence.lane == "batch" or length < SHORTEST:
            return []
        chain = self._disk.longest(sequence.key.prefix(length))
        self._disk.touch(chain)

        def tell_cached(answer: Future[int]) -> None:
            answer.set_result(self._kv.find_hit(sequence).length)

        if not chain or self._ask(tell_cached, urgent=True) + BLOCK >= chain[-1].end:
            return []
        with ThreadPoolExecutor(_READERS) as readers:  # A disk is faster with several at once.
            states = takewhile(bool, readers.map(self._disk.read, chain))
            pairs = zip(chain, states, strict=False)
            return [(entry.start, entry.end, state) for entry, state in pairs if state]

    def settle(self) -> None:
        """On the caller's thread: wait a while until all that belongs on the disk is there."""
        with suppress(ModelError):
            self._ask(self.settling.append, urgent=False)

    def _ask(self, question: Callable[[Future[int]], None], *, urgent: bool) -> int:
        """Run `question` on the engine's thread. Return its answer, or 0 if that takes too long."""
        answer: Future[int] = Future()
        self._post(lambda: question(answer), urgent)
        with suppress(TimeoutError):
            return answer.result(_PATIENCE_SECONDS)
        return 0

    def adopt(self, sequence: Sequence, stored: Parts) -> None:
        sequence.saved = self._kv.host.adopt(sequence.key, stored)

    def note(self, sequence: Sequence) -> None:
        """Queue an ended chat for writing. If its memory can't be cut, only snapshots are kept."""
        length = _before_images(sequence, min(sequence.computed, sequence.output.prompt_tokens))
        if sequence.lane == "batch" or length < SHORTEST:
            return
        capabilities = self._capabilities
        ends = sorted(end for end in sequence.checkpoints if SHORTEST <= end <= length)
        chains = [[(0, end)] for end in ends]
        if capabilities.can_share and sequence.computed <= capabilities.cut_limit:
            ends = sorted({*ends, *range(BLOCK, length + 1, BLOCK)})
            chains = [[((end - 1) // BLOCK * BLOCK, end) for end in ends]]
        for spans in chains:
            chain = list(self._disk.entries(sequence.key, spans))
            fitting = (e for e in chain if capabilities.saved_bytes(e.end) <= self._disk.limit)
            self._chats.append(_Chat(sequence.key, chain, deque(fitting)))

    @property
    def _is_busy(self) -> bool:
        while self._writes and self._writes[0].done():
            self._writes.popleft()
        return bool(self._chats or self._copying or self._writes)

    def plan(self, *, may_copy: bool) -> bool:
        """Have the next plan copy one entry, if the disk keeps up. Return whether work is left."""
        while (
            may_copy
            and self._is_busy
            and self._chats
            and not self._copying
            and len(self._writes) < _MOST_WRITES
        ):
            chat = self._chats[0]
            if not chat.missing:
                self._chats.popleft()
            elif (entry := chat.missing.popleft()) in self._disk:
                continue
            elif self._kv.export(chat.key, entry.start, entry.end):
                self._copying = entry, chat.chain
            else:  # The chat has left the prefix cache.
                self._chats.popleft()
        is_busy = self._is_busy
        while self.settling and not is_busy:
            self.settling.pop().set_result(0)
        return is_busy

    def commit(self, outcome: Outcome | None) -> None:
        copying, self._copying = self._copying, None
        if copying and outcome and outcome.exported:
            self._writes.append(self._writer.submit(self._write, *copying, outcome.exported))

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, entry: Entry, chain: list[Entry], state: memoryview) -> None:
        try:
            self._disk.write(entry, state, chain)
        except OSError as error:
            if (problem := str(error.strerror)) != self._problem:
                log.warning("Can't write in --cache-dir: %s.", problem)
            self._problem = problem


def _before_images(sequence: Sequence, length: int) -> int:
    """Limit `length` to the text before any image, since files don't store an image's positions."""
    return min(length, sequence.images[0].start) if sequence.images else length
