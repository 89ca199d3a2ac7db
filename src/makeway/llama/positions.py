"""Translate the scheduler's counts of tokens into llama.cpp's positions, for each slot.

Counts and positions are equal until an image takes fewer positions than it has tokens, as in
Qwen-VL. Such an image is never cut, so the position of a token within it is never asked for.
"""

from typing import NamedTuple

from makeway.core.plan import Span


class Shift(NamedTuple):
    start: int
    end: int
    saved: int
    """The image from `start` to `end` takes this many fewer positions than it has tokens."""


class Positions:
    def __init__(self, slots: int) -> None:
        self.length = [0] * slots
        self._shifts: list[set[Shift]] = [set() for _ in range(slots)]

    def of(self, slot: int, index: int) -> int:
        shifts = self._shifts[slot]
        return (
            index - sum(shift.saved for shift in shifts if shift.end <= index) if shifts else index
        )

    def bound(self, slot: int, index: int) -> int:
        """Return the position that ends a range at `index`, or -1 at the slot's end.

        Some kinds of memory abort on any end but -1, even on their actual end.
        """
        return -1 if index == self.length[slot] else self.of(slot, index)

    def shifts(self, slot: int, end: int) -> set[Shift]:
        return {shift for shift in self._shifts[slot] if shift.start < end}

    def put(self, slot: int, length: int, shifts: set[Shift]) -> None:
        self.length[slot], self._shifts[slot] = length, shifts

    def extend(self, span: Span) -> None:
        self.length[span.slot] += len(span.tokens)
        image = span.image
        saved = image.source.length - image.source.extent if image else 0
        if image and saved:
            shift = Shift(image.start, image.end, saved)
            self._shifts[span.slot] = self._shifts[span.slot] | {shift}
