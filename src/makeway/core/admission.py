"""Decide which sequences are in the KV pool, and which are preempted when it is full.

Room is taken from the cache first, then from the newest batch request, then from the newest chat.
"""

from bisect import insort
from operator import attrgetter

from makeway.core.kv.manager import WORTH_SHARING, CacheHit, KVCacheManager
from makeway.core.plan import Capabilities
from makeway.core.sequence import NO_SLOT, Sequence
from makeway.protocol.request import LANES, Lane

HEADROOM = 16
"""A sequence is admitted only with this many spare cells, or it would be parked at once."""
_SLOW_SAVE_BYTES = 8 * 2**20
"""Saving this many bytes takes several milliseconds."""
_SLOTS_FOR_A_CHAT = 3
"""A chat takes a slot and a snapshot, and another slot is always kept free."""
_LEAST_CACHED = 2
"""This many cached slots stay, since they probably hold prefixes that batch requests share."""

Queues = dict[Lane, list[Sequence]]
by_arrival = attrgetter("arrival")


class Admission:
    def __init__(
        self,
        capabilities: Capabilities,
        max_seqs: int,
        kv: KVCacheManager,
        waiting: Queues,
        running: Queues,
    ) -> None:
        """`running` has all sequences in the pool, oldest first, even those outside this step."""
        self._capabilities, self._max_seqs, self.kv = capabilities, max_seqs, kv
        self.waiting, self.running = waiting, running

    def has_work(self, lane: Lane) -> bool:
        return bool(self.running[lane] or self.waiting[lane])

    @property
    def residents(self) -> list[Sequence]:
        """The sequences in the pool, highest rank first."""
        return self.running["interactive"] + self.running["batch"]

    def remove(self, sequence: Sequence) -> None:
        queues = self.waiting if sequence.slot == NO_SLOT else self.running
        queues[sequence.lane].remove(sequence)
        self.kv.retire(sequence)

    def branch(self, sequence: Sequence, tokens: list[int]) -> None:
        """Replace a running sequence's tokens, and keep the cells of the common prefix."""
        if sequence.computed <= self._capabilities.cut_limit:
            self.kv.branch(sequence, tokens)
        else:  # This memory can't go back, so the sequence starts again from the prefix cache.
            self.remove(sequence)
            sequence.tokens, sequence.computed = tokens, 0
            insort(self.waiting[sequence.lane], sequence, key=by_arrival)
        sequence.has_branched = True

    def admit(self, lane: Lane) -> Sequence | None:
        """Admit a lane's waiting sequences in order, and return the sequence that resumed, if any.

        Resuming ends the round, so that the caller can give that sequence the next step.
        """
        places = self._max_seqs - len(self.running[lane])
        for sequence in self.waiting[lane][:places]:
            ahead = self.residents if lane == "batch" else self.running[lane][:]
            hit = self.kv.find_hit(sequence)
            if self._waits_for_prefix(sequence, hit, ahead):
                continue
            if ahead and not self._fits(sequence, hit, ahead):
                break
            self._let_in(sequence, hit)
            if sequence.started:
                return sequence
            sequence.cached_tokens = hit.length
            if lane == "batch" and self.kv.bytes_to_save >= _SLOW_SAVE_BYTES:
                break  # Moves can't be aborted, so a chat would wait for all of them.
        return None

    def make_room(self, extra_cells: int = 0) -> None:
        """Free cells for every resident's gap, and a slot for the next sequence."""
        kv = self.kv
        while True:
            residents = self.residents
            needed = kv.pool.used + sum(sequence.gap for sequence in residents) + extra_cells
            if needed <= self._capabilities.cells and kv.free_slots:
                return
            if not kv.evict(keep_chats=self.has_work("batch")):
                self._park(residents[-1])

    def free_slot_for_chat(self) -> None:
        """Evict now what the next chat would otherwise wait for, since saving a state is slow."""
        is_slow = self._capabilities.state_bytes >= _SLOW_SAVE_BYTES
        if (
            is_slow
            and len(self.kv.free_slots) < _SLOTS_FOR_A_CHAT
            and self.kv.cached_slots > _LEAST_CACHED
        ):
            self.kv.evict(keep_chats=True, for_slot=True)

    def spare_cells(self, wanted: int) -> int:
        """Return how many of `wanted` cells can be spared, evicting only from the prefix cache."""
        gaps = sum(sequence.gap for sequence in self.residents)
        while (spare := self._capabilities.cells - self.kv.pool.used - gaps) < wanted:
            if not self.kv.evict(keep_chats=self.has_work("batch")):
                return max(0, spare)
        return wanted

    def start_over(self) -> None:
        """Queue all sequences to be computed again, because the runner has lost its memory."""
        self.kv.clear()
        for lane in LANES:
            self.waiting[lane] = sorted(self.running[lane] + self.waiting[lane], key=by_arrival)
            self.running[lane] = []
            for sequence in self.waiting[lane]:
                sequence.slot, sequence.computed, sequence.saved = NO_SLOT, 0, []

    def _waits_for_prefix(self, sequence: Sequence, hit: CacheHit, ahead: list[Sequence]) -> bool:
        """Say whether another sequence is about to compute a prefix that `sequence` needs.

        If so, the prefix's end becomes a checkpoint of that other sequence.
        """
        for leader in ahead:
            if leader.streaming or not (
                self._capabilities.can_share or self._capabilities.can_save
            ):
                continue
            common = sequence.key.common(leader.key, sequence.first_output)
            # Once a snapshot is planned there, it is worth waiting for the last few tokens too.
            least = 1 if common in leader.checkpoints else WORTH_SHARING
            if common > leader.computed and common - hit.length >= least:
                leader.checkpoints.add(common)
                return True
        return False

    def _fits(self, sequence: Sequence, hit: CacheHit, ahead: list[Sequence]) -> bool:
        """Say whether the pool has cells and a slot for `sequence` beside the sequences `ahead`."""
        pool, slots = self.kv.pool, [other.slot for other in ahead]
        taken = pool.footprint(slots) + sum(other.gap + HEADROOM for other in ahead)
        shared = min(hit.shared, pool.overlap(hit.source, slots)) if hit.shared else 0
        needed = max(len(sequence.tokens), hit.peak) - shared + HEADROOM
        return (
            taken + needed <= self._capabilities.cells and len(ahead) + 1 < self._capabilities.slots
        )

    def _let_in(self, sequence: Sequence, hit: CacheHit) -> None:
        self.waiting[sequence.lane].remove(sequence)
        insort(self.running[sequence.lane], sequence, key=by_arrival)
        self.kv.enter(sequence, hit)
        self.make_room(extra_cells=max(0, hit.peak - len(sequence.tokens)))
        self.kv.restore(sequence, hit)

    def _park(self, sequence: Sequence) -> None:
        self.running[sequence.lane].remove(sequence)
        insort(self.waiting[sequence.lane], sequence, key=by_arrival)
        self.kv.park(sequence)
        if sequence.started:
            sequence.pause()
