"""Define the guards, which end an answer that would not end by itself. The text so far is kept."""

from typing import Literal

Guard = Literal["timeout", "whitespace"]
MOST_WHITESPACE = 400


class BlankRun:
    """Measures the run of whitespace at the end of an answer."""

    def __init__(self) -> None:
        self._length = 0

    def is_too_long(self, more: str) -> bool:
        """Take the next piece of output, and return whether the run has reached the limit."""
        visible = len(more.rstrip())
        self._length = len(more) - visible + (0 if visible else self._length)
        return self._length >= MOST_WHITESPACE
