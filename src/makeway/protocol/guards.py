"""The guards that end an answer which would not end by itself. Its text so far is kept."""

from typing import Literal

Guard = Literal["timeout", "whitespace"]
MOST_WHITESPACE = 400


class BlankRun:
    def __init__(self) -> None:
        self._length = 0

    def is_too_long(self, more: str) -> bool:
        """Takes the model's output, piece by piece."""
        visible = len(more.rstrip())
        self._length = len(more) - visible + (0 if visible else self._length)
        return self._length >= MOST_WHITESPACE
