"""Count the cells of the KV pool that are in use.

The count is exact, with shared cells counted once, so a planned step never runs out of cells.
"""

import numpy as np


class KVPool:
    """Slots only ever share a prefix, so one number for each pair describes all sharing."""

    def __init__(self, slots: int) -> None:
        self.used = 0
        self.length = [0] * slots
        self._shared = np.zeros((slots, slots), dtype=np.int32)

    def extend(self, slot: int, count: int) -> None:
        self.length[slot] += count
        self.used += count

    def copy(self, source: int, target: int, length: int) -> None:
        shared = np.minimum(self._shared[source], length)
        shared[source] = length
        self._shared[target] = self._shared[:, target] = shared
        self.length[target] = length

    def cut(self, slot: int, length: int) -> None:
        self.used -= self.length[slot] - max(length, int(self._shared[slot].max()))
        self._shared[slot] = self._shared[:, slot] = np.minimum(self._shared[slot], length)
        self.length[slot] = length

    def forks(self, slot: int) -> list[int]:
        """Return the positions at which other slots part from this slot, in order."""
        return sorted(set(self._shared[slot].tolist()) - {0})

    def overlap(self, slot: int, others: list[int]) -> int:
        """Return how many of a slot's cells stay in use as long as the slots `others` do."""
        if slot in others:
            return self.length[slot]
        return int(self._shared[slot, others].max(initial=0))

    def footprint(self, slots: list[int]) -> int:
        """Return the number of cells that these slots hold, counting shared cells once."""
        with_earlier = np.tril(self._shared[np.ix_(slots, slots)]).max(axis=1, initial=0)
        return sum(self.length[slot] for slot in slots) - int(with_earlier.sum())
