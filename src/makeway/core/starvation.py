"""Notice when chats follow each other so closely that batch work never completes a step."""

_LEAST_SHARE = 0.1
_ABORT_SECONDS = 0.05
"""An abort counts for at least this, so that even the shortest gaps add up."""


class Starvation:
    def __init__(self, batch_share: float) -> None:
        self._share = batch_share
        self.reset()

    def reset(self) -> None:
        """Batch work has advanced, or there is none."""
        self._chats, self._seconds = 0, 0.0

    def note_chat(self) -> None:
        self._chats += 1

    def note_chat_step(self, seconds: float) -> None:
        if self._share:
            self._seconds += seconds

    def note_abort(self, seconds: float) -> None:
        self._seconds += max(seconds, _ABORT_SECONDS)

    def is_owed(self, turn_seconds: float) -> bool:
        """One chat ends by itself, however long it is. Only a series can go on for ever."""
        return self._chats > 1 and self._seconds * max(self._share, _LEAST_SHARE) >= turn_seconds
