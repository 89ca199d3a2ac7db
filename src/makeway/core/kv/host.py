"""Keep track of the KV state that is saved in host memory, for parked requests and idle chats.

The state stays within a byte budget, and a prefix that several sequences share is saved once.
"""

from itertools import count

from makeway.core.cache_key import CacheKey
from makeway.core.plan import Capabilities, Export, Forget, Import, Move, Save
from makeway.core.sequence import Saved, SavedPart

_SHORT_CHAT, MOST_SHORT_CHATS = 256, 16


class HostCache:
    def __init__(self, capabilities: Capabilities, budget: int, moves: list[Move]) -> None:
        self._capabilities = capabilities
        self._budget = budget
        self._moves = moves
        self._ids = count()
        self._parts: list[SavedPart] = []
        self.used = 0
        self.cache: list[Saved] = []
        """The saved states of idle chats, oldest first. They are dropped when room is needed."""

    def save(self, slot: int, key: CacheKey, forks: list[int]) -> Saved:
        """Save a slot that holds all of `key`. Return no parts if the budget doesn't allow it."""
        length = len(key.tokens)
        saved = self._known_parts(key) if length <= self._capabilities.cut_limit else []
        start = saved[-1].end if saved else 0
        ends = sorted(end for end in {*forks, length} if end > start)
        fresh = [
            SavedPart(next(self._ids), begin, key.prefix(end))
            for begin, end in zip([start, *ends], ends, strict=False)
        ]
        size = sum(map(self._size, fresh))
        for part in saved:
            part.users += 1
        while self.cache and size <= self._budget < self.used + size:
            self.release(self.cache.pop(0))
        if self.used + size > self._budget:
            self.release(saved)
            return []
        for part in fresh:
            part.users = 1
            self._moves.append(Save(slot, part.start, part.end, part.id))
        self._parts += fresh
        self.used += size
        return saved + fresh

    def adopt(self, key: CacheKey, states: list[tuple[int, int, bytearray]]) -> Saved:
        """Import states from the disk cache, unless the budget is exceeded already.

        The states are for a sequence that is about to start, so they may briefly exceed the budget.
        """
        if self.used > self._budget:
            return []
        saved = [
            SavedPart(next(self._ids), start, key.prefix(end), users=1) for start, end, _ in states
        ]
        for part, (_, _, state) in zip(saved, states, strict=True):
            self._moves.append(Import(part.id, part.start, part.end, state))
            self.used += self._size(part)
        self._parts += saved
        return saved

    def export(self, slot: int, start: int, end: int) -> None:
        key = next(self._ids)
        self._moves += [Save(slot, start, end, key), Export(key), Forget(key)]

    def export_saved(self, prefix: CacheKey, start: int) -> bool:
        part = next((p for p in self._parts if p.start == start and p.prefix == prefix), None)
        if part:
            self._moves.append(Export(part.id))
        return part is not None

    def keep(self, chat: Saved) -> None:
        """Cache a chat. Short chats are cheap to compute again, so only the latest few are kept."""
        self.cache.append(chat)
        short = [saved for saved in self.cache if saved[-1].end < _SHORT_CHAT]
        if len(short) > MOST_SHORT_CHATS:
            self.cache.remove(short[0])
            self.release(short[0])

    def borrow(self, cached: Saved, *, keep: bool) -> Saved:
        """Take a chat from the cache. With `keep`, it also stays cached for its next turn."""
        self.cache.remove(cached)
        if keep:
            self.cache.append(cached)
            for part in cached:
                part.users += 1
        return cached

    def release(self, saved: Saved) -> None:
        for part in saved:
            part.users -= 1
            if not part.users:
                self._parts.remove(part)
                self.used -= self._size(part)
                self._moves.append(Forget(part.id))

    def _known_parts(self, key: CacheKey) -> Saved:
        """Return consecutive saved parts that already hold a prefix of `key`."""
        chain: Saved = []
        end = 0
        for part in sorted(self._parts, key=lambda part: (part.start, part.end)):
            can_join = part.start == end and key.boundary(part.end) == part.end
            if can_join and part.prefix == key.prefix(part.end):
                chain.append(part)
                end = part.end
        return chain

    def _size(self, part: SavedPart) -> int:
        return self._capabilities.saved_bytes(part.end - part.start)
