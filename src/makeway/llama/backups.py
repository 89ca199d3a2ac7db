"""Undo a recurrent model's step, whose states can't go back by themselves.

Before the step, a spare sequence id is made to share a slot's state and cells, which copies
nothing. llama.cpp then writes the slot's new state elsewhere, and the spare id keeps the old state.
"""

from typing import Any, NamedTuple

from makeway.core.plan import Span
from makeway.llama.library import api


class _Backup(NamedTuple):
    spare_id: int
    length: int


class Backups:
    def __init__(self, memory: Any, spare_ids: range) -> None:
        self._memory, self._spare_ids = memory, spare_ids
        self._by_slot: dict[int, _Backup] = {}

    def take(self, spans: list[Span]) -> None:
        """Keep the spans' slots as they are now, in place of all earlier backups."""
        self.drop_all()
        for number, span in enumerate(spans):
            self._by_slot[span.slot] = _Backup(self._spare_ids[number], span.start)
            api.llama_memory_seq_cp(self._memory, span.slot, self._spare_ids[number], -1, -1)

    def restore(self, slot: int, length: int) -> bool:
        """Take a slot back to `length` if its backup is of that length. The backup is used up."""
        if not (backup := self._by_slot.pop(slot, None)):
            return False
        if backup.length == length:
            api.llama_memory_seq_rm(self._memory, slot, -1, -1)
            api.llama_memory_seq_cp(self._memory, backup.spare_id, slot, -1, -1)
        api.llama_memory_seq_rm(self._memory, backup.spare_id, -1, -1)
        return backup.length == length

    def drop_all(self) -> None:
        while self._by_slot:
            api.llama_memory_seq_rm(self._memory, self._by_slot.popitem()[1].spare_id, -1, -1)
