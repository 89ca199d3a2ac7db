"""Find stop strings in streamed text.

Text is held back while it may be the start of one, so no part of a stop string is ever sent.
"""

from collections import deque
from collections.abc import Sequence

from makeway.protocol.events import Logprob, Text


def find_first(text: str, markers: Sequence[str]) -> tuple[int, str | None]:
    """The marker that is complete first, and where it starts.

    Without one: where an unfinished marker may start, or else the end of the text.
    """
    found = [(at + len(marker), at, marker) for marker in markers if (at := text.find(marker)) >= 0]
    if found:
        return min(found)[1:]
    safe = len(text)
    for marker in markers:
        at = text.find(marker[0], max(0, len(text) - len(marker) + 1), safe)
        while at >= 0 and not marker.startswith(text[at:]):
            at = text.find(marker[0], at + 1, safe)
        if at >= 0:
            safe = at
    return safe, None


class StopStringFilter:
    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self._held = ""
        self._sent = 0
        self._logprobs: deque[tuple[int, Logprob]] = deque()
        """With the offsets of their tokens, so that they are held back along with the text."""
        self.stopped_by: str | None = None

    def note(self, logprob: Logprob) -> None:
        """For the token whose text comes next."""
        self._logprobs.append((self._sent + len(self._held), logprob))

    def push(self, text: str) -> Text:
        self._held += text
        safe, self.stopped_by = find_first(self._held, self._stop)
        return self._release(safe)

    def flush(self) -> Text:
        """What was held back, when no more is coming."""
        return Text("") if self.stopped_by else self._release(len(self._held) + 1)

    def _release(self, length: int) -> Text:
        text, self._held = self._held[:length], self._held[length:]
        self._sent += length
        logprobs = []
        while self._logprobs and self._logprobs[0][0] < self._sent:
            logprobs.append(self._logprobs.popleft()[1])
        return Text(text, tuple(logprobs))
