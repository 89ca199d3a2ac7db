"""When to gather the cells of sequences that grow side by side.

A step puts its tokens into neighbouring cells, so a sequence's own lie far apart, and a CPU waits
for memory at each. The runner moves them by saving and loading, which the scheduler never notices.
"""

from makeway.core.plan import Copy, Cut, Load, Move, Span

RUN = 16
"""Steps between two packings, and so the length of a run."""
_FEWEST_SEQUENCES, _LONGEST_SPAN = 4, 8


class Packing:
    def __init__(self) -> None:
        self._loose: dict[int, tuple[int, int]] = {}
        """For a slot, the positions that are scattered. No other slot shares them."""
        self._steps = 0

    def note_move(self, move: Move) -> None:
        match move:
            case Cut(slot, length) if slot in self._loose:
                self._loose[slot] = self._loose[slot][0], min(self._loose[slot][1], length)
                if length <= self._loose[slot][0]:
                    del self._loose[slot]
            case Copy(source, _, length) if source in self._loose:
                if length > self._loose[source][0]:
                    del self._loose[source]
            case Load(_, slot):
                self._loose.pop(slot, None)

    def note_step(self, spans: list[Span]) -> None:
        crowded = len(spans) >= _FEWEST_SEQUENCES
        self._steps += crowded
        for span in spans:
            if crowded and len(span.tokens) <= _LONGEST_SPAN:
                start = self._loose.get(span.slot, (span.start,))[0]
                self._loose[span.slot] = start, span.start + len(span.tokens)
            else:
                self._loose.pop(span.slot, None)

    def take_due(self) -> dict[int, tuple[int, int]]:
        if self._steps < RUN:
            return {}
        due, self._loose, self._steps = self._loose, {}, 0
        return due
