"""Translate the scheduler's counts of tokens into llama.cpp's positions, for each slot.

They are the same until an image has positions of its own, as in Qwen-VL, where it takes fewer than
it has tokens. Such an image is never cut, so the place of a token within one is never asked for.
"""

from typing import NamedTuple

from makeway.core.plan import Span


class Shift(NamedTuple):
    start: int
    end: int
    saved: int
    """How many fewer positions than tokens it takes."""


class Positions:
    def __init__(self, slots: int) -> None:
        self.length = [0] * slots
        self._shifts: list[set[Shift]] = [set() for _ in range(slots)]

    def of(self, slot: int, index: int) -> int:
        shifts = self._shifts[slot]
        return index - sum(each.saved for each in shifts if each.end <= index) if shifts else index

    def bound(self, slot: int, index: int) -> int:
        """As the end of a range. Some kinds of memory abort on any but -1, even their own end."""
        return -1 if index == self.length[slot] else self.of(slot, index)

    def shifts(self, slot: int, end: int) -> set[Shift]:
        return {each for each in self._shifts[slot] if each.start < end}

    def put(self, slot: int, length: int, shifts: set[Shift]) -> None:
        self.length[slot], self._shifts[slot] = length, shifts

    def extend(self, span: Span) -> None:
        self.length[span.slot] += len(span.tokens)
        if (image := span.image) and (saved := image.source.length - image.source.extent):
            shift = Shift(image.start, image.end, saved)
            self._shifts[span.slot] = self._shifts[span.slot] | {shift}
