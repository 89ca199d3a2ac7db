"""Manage the KV cache: find cache hits, and give sequences slots, park them and restore them.

Every change is recorded as a move, so the runner's memory always matches this picture of it.
`admission` decides which request yields to which.
"""

from dataclasses import dataclass, field

from makeway.core.cache_key import CacheKey, common_prefix
from makeway.core.kv.host import HostCache
from makeway.core.kv.pool import KVPool
from makeway.core.plan import Capabilities, Copy, Cut, Load, Move, Save
from makeway.core.sequence import NO_SLOT, Saved, Sequence
from makeway.protocol.request import Lane

WORTH_SHARING = 8
"""A prefix needs this many tokens to be worth a wait or a snapshot."""
_SHORT_BATCH_REQUEST = 128
_LONG_CHAT = 1024
"""A chat with this many unshared cells is saved to host memory when it is evicted.

An agent comes back to its conversation after side requests have pushed it out of the pool.
"""
_LOAD_SPEEDUP = 50
"""This is a modest guess at how much faster loading a token is than computing it."""


@dataclass
class CacheHit:
    """Says where a sequence's first `length` tokens can be had without computing them."""

    source: int = NO_SLOT
    shared: int = 0
    """The number of cells to share with the slot `source`. The parts of `saved` follow them."""
    length: int = 0
    saved: Saved = field(default_factory=list)

    @property
    def parts(self) -> Saved:
        return [part for part in self.saved if self.shared <= part.start < self.length]

    @property
    def peak(self) -> int:
        """The most cells held while loading. The last part is loaded whole, and cut afterwards."""
        return max([self.length, *(part.end for part in self.parts)])


class KVCacheManager:
    def __init__(self, capabilities: Capabilities, host_budget: int) -> None:
        self._capabilities, self._host_budget = capabilities, host_budget
        self.clear()

    def clear(self) -> None:
        capabilities = self._capabilities
        self.moves: list[Move] = []
        self.pool = KVPool(capabilities.slots)
        self.host = HostCache(capabilities, self._host_budget, self.moves)
        self.free_slots = list(reversed(range(capabilities.slots)))
        self._keys: dict[int, CacheKey] = {}
        self._cache: dict[int, Lane] = {}
        """The prefix cache: slots that no request owns, least recently used first."""

    @property
    def cached_slots(self) -> int:
        return len(self._cache)

    @property
    def bytes_to_save(self) -> int:
        """The moves that are yet to run will copy this much to host memory."""
        saves = (move for move in self.moves if isinstance(move, Save))
        return sum(self._capabilities.saved_bytes(save.end - save.start) for save in saves)

    def take_moves(self) -> list[Move]:
        moves = self.moves[:]
        self.moves.clear()
        return moves

    def find_hit(self, sequence: Sequence) -> CacheHit:
        """Find the sequence's longest reusable prefix, in the pool or in host memory.

        This may add a checkpoint to the sequence.
        """
        best, fork = CacheHit(), 0
        for slot, key in self._keys.items():
            common, usable = self._match(sequence, key, self.pool.length[slot])
            fork = max(fork, common)
            if usable > best.length and self._capabilities.can_share:
                best = CacheHit(slot, usable, usable)
        in_pool = best
        for saved in [sequence.saved] if sequence.saved else self.host.cache:
            common, usable = self._match(sequence, saved[-1].prefix, saved[-1].end)
            # Only a sequence that was parked within an image can go on from within that image.
            if saved is sequence.saved and sequence.key.boundary(saved[-1].end) < saved[-1].end:
                usable = saved[-1].end
            if not self._capabilities.can_share:
                fork = max(fork, common)
            # Parts are loaded whole, so a short match with a long chat isn't worth loading.
            gain = usable - best.length
            if gain > 0 and (saved is sequence.saved or gain * _LOAD_SPEEDUP >= saved[-1].end):
                best = CacheHit(in_pool.source, self._joint(in_pool, saved), usable, saved)
        # The memory can't be cut at the fork. A snapshot there lets later requests share it.
        if fork - best.length >= WORTH_SHARING:
            sequence.checkpoints.add(fork)
        return best

    def enter(self, sequence: Sequence, hit: CacheHit) -> None:
        """Give a sequence a slot with the shared cells of its cache hit. That takes no room."""
        sequence.slot = self._share(hit.source, hit.shared, sequence.key)
        sequence.computed = hit.shared
        if hit.shared and hit.source in self._cache:
            self._cache[hit.source] = self._cache.pop(hit.source)
        if hit.saved and not sequence.saved:
            keep = hit.length < hit.saved[-1].end or not self._capabilities.can_share
            sequence.saved = self.host.borrow(hit.saved, keep=keep)

    def restore(self, sequence: Sequence, hit: CacheHit) -> None:
        """Load the parts of the hit that are in host memory, once there is room for it."""
        for part in hit.parts:
            self.moves.append(Load(part.id, sequence.slot))
            self.pool.extend(sequence.slot, part.end - part.start)
        if hit.peak > hit.length:
            self._cut(sequence.slot, hit.length)
        sequence.computed = hit.length
        self.host.release(sequence.saved)
        sequence.saved = []

    def park(self, sequence: Sequence) -> None:
        sequence.saved = self._save(sequence.slot)
        self._drop(sequence.slot)
        sequence.slot, sequence.computed = NO_SLOT, 0

    def retire(self, sequence: Sequence) -> None:
        """Keep an ended sequence's cells as prefix cache, if they may be used again."""
        self.host.release(sequence.saved)
        if not self._capabilities.can_share and sequence.computed and sequence.lane != "batch":
            self.snapshot(sequence)
        if (
            sequence.computed
            and self._capabilities.can_share
            and not self._is_spent_batch_request(sequence)
        ):
            self._cache[sequence.slot] = sequence.lane
        elif sequence.slot != NO_SLOT:
            self._drop(sequence.slot)
        sequence.slot, sequence.saved = NO_SLOT, []

    def take_back(self, sequence: Sequence, tokens: int) -> None:
        """Remove the sequence's last `tokens` computed tokens from its slot."""
        sequence.computed -= tokens
        self._cut(sequence.slot, sequence.computed)

    def branch(self, sequence: Sequence, tokens: list[int]) -> None:
        kept = common_prefix(sequence.tokens, tokens, min(sequence.computed, len(tokens) - 1))
        self.take_back(sequence, sequence.computed - kept)
        sequence.tokens = tokens  # A new list, because snapshots have the old one in their keys.
        self._keys[sequence.slot] = sequence.key

    def snapshot(self, sequence: Sequence) -> None:
        if self._capabilities.can_share:
            self._cache[self._share(sequence.slot, sequence.computed, sequence.key)] = sequence.lane
        elif saved := self._save(sequence.slot):
            self.host.keep(saved)

    def export(self, key: CacheKey, start: int, end: int) -> bool:
        """Have the runner hand out these positions. Return whether the cache still has them."""
        for slot, held in self._keys.items():
            length = self.pool.length[slot]
            can_give = (start, end) == (0, length) or end <= length <= self._capabilities.cut_limit
            if can_give and key.common(held, end) == end:
                self.host.export(slot, start, end)
                return True
        return self.host.export_saved(key.prefix(end), start)

    def evict(self, *, keep_chats: bool, for_slot: bool = False) -> bool:
        """Drop the oldest cached slot that frees cells or a needed slot. Return whether any did.

        A chat is first saved to host memory if it is long, or if `keep_chats` is set.
        """
        owned = [slot for slot in self._keys if slot not in self._cache]
        for_slot = for_slot or not self.free_slots
        for slot, lane in self._cache.items():
            if for_slot or self.pool.overlap(slot, owned) < self.pool.length[slot]:
                is_worth_saving = keep_chats or self._unshared_cells(slot) >= _LONG_CHAT
                if is_worth_saving and lane == "interactive" and (saved := self._save(slot)):
                    self.host.keep(saved)
                del self._cache[slot]
                self._drop(slot)
                return True
        return False

    def _unshared_cells(self, slot: int) -> int:
        return self.pool.length[slot] - max(self.pool.forks(slot), default=0)

    def _is_spent_batch_request(self, sequence: Sequence) -> bool:
        """Say whether this is a short batch request whose longer prefix stays in the pool.

        Such a request is hardly ever repeated. Caching it would slow a job, because a step's mask
        reaches to the last cell in use.
        """
        if sequence.lane != "batch":
            return False
        shared = max(self.pool.forks(sequence.slot), default=0)
        return sequence.computed - shared < min(_SHORT_BATCH_REQUEST, shared)

    def _match(self, sequence: Sequence, held: CacheKey, length: int) -> tuple[int, int]:
        """Count the positions shared with the first `length` of `held`, and the reusable ones."""
        common = sequence.key.common(held, min(length, sequence.first_output))
        is_reusable = common == length or length <= self._capabilities.cut_limit
        return common, common if is_reusable else 0

    def _joint(self, in_pool: CacheHit, saved: Saved) -> int:
        """Return the last position at which saved parts can continue what the pool has."""
        if not in_pool.length or self.pool.length[in_pool.source] > self._capabilities.cut_limit:
            return 0
        return max(part.start for part in saved if part.start <= in_pool.length)

    def _share(self, source: int, length: int, key: CacheKey) -> int:
        slot = self.free_slots.pop()
        self._keys[slot] = key
        if length:
            self.moves.append(Copy(source, slot, length))
            self.pool.copy(source, slot, length)
        return slot

    def _save(self, slot: int) -> Saved:
        length = self.pool.length[slot]
        if not (length and self._capabilities.can_save):
            return []
        forks = self.pool.forks(slot) if length <= self._capabilities.cut_limit else []
        return self.host.save(slot, self._keys[slot].prefix(length), forks)

    def _cut(self, slot: int, length: int) -> None:
        self.moves.append(Cut(slot, length))
        self.pool.cut(slot, length)

    def _drop(self, slot: int) -> None:
        self._cut(slot, 0)
        del self._keys[slot]
        self.free_slots.append(slot)
