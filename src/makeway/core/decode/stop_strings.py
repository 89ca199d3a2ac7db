"""Find stop strings in streamed text.

Text is held back while it may be the start of one, so no part of a stop string is ever sent.
"""

from collections import deque
from collections.abc import Sequence

from makeway.protocol.events import Logprob, Text


def find_first(text: str, markers: Sequence[str]) -> tuple[int, str | None]:
    """Return the start of the marker that is complete first in `text`, and that marker.

    If no marker is complete, return where an unfinished marker may start, or else the end of the
    text, and `None`.
    """
    found = []
    for marker in markers:
        if (start := text.find(marker)) >= 0:
            found.append((start + len(marker), start, marker))
    if found:
        return min(found)[1:]
    safe = len(text)
    for marker in markers:
        start = text.find(marker[0], max(0, len(text) - len(marker) + 1), safe)
        while start >= 0 and not marker.startswith(text[start:]):
            start = text.find(marker[0], start + 1, safe)
        if start >= 0:
            safe = start
    return safe, None


class StopStringFilter:
    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self._held = ""
        self._sent = 0
        self._logprobs: deque[tuple[int, Logprob]] = deque()
        """Each entry has its token's offset, so that it is held back along with the text."""
        self.stopped_by: str | None = None

    def note(self, logprob: Logprob) -> None:
        """Keep the log probability of the token whose text comes next."""
        self._logprobs.append((self._sent + len(self._held), logprob))

    def push(self, text: str) -> Text:
        self._held += text
        safe, self.stopped_by = find_first(self._held, self._stop)
        return self._release(safe)

    def flush(self) -> Text:
        """Return the text that was held back. Call this when no more text is coming."""
        return Text("") if self.stopped_by else self._release(len(self._held) + 1)

    def _release(self, length: int) -> Text:
        text, self._held = self._held[:length], self._held[length:]
        self._sent += length
        logprobs = []
        while self._logprobs and self._logprobs[0][0] < self._sent:
            logprobs.append(self._logprobs.popleft()[1])
        return Text(text, tuple(logprobs))
