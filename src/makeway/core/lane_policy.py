"""Decide when batch work gets a step beside chats, within one model or among several.

A batch step is a step of batch work between two steps of chats. Batch work earns credit while chats
run, and spends the credit on batch steps. If chats follow each other so closely that batch work
never completes a step, a batch step is owed whatever the credit.
"""

from collections.abc import Callable

LONGEST_STALL = 0.07
"""The seconds for which a live stream may be held up at a time. A reader doesn't notice that."""
_MOST_CREDIT = 1.0
_LEAST_SHARE = 0.1
_ABORT_SECONDS = 0.05
"""An abort counts for at least this, so that even the shortest gaps add up."""


class LanePolicy:
    def __init__(
        self, batch_share: float, batch_step_seconds: Callable[[], float] = lambda: LONGEST_STALL
    ) -> None:
        self._share, self._batch_step_seconds = batch_share, batch_step_seconds
        self.indivisible_seconds = 0.0
        """The seconds of a batch step that can't be split. A longer step is owed later."""
        self._credit, self._just_had_batch_step = 0.0, False
        self._chats_ahead, self._seconds_starved = 0, 0.0

    @property
    def batch_step_is_owed(self) -> bool:
        """Whether batch work starves. Its step then comes before any chat, and is not aborted.

        One chat ends by itself, however long it is. Only a series of chats can go on for ever.
        """
        earned = self._seconds_starved * max(self._share, _LEAST_SHARE)
        if self._chats_ahead <= 1:
            return False
        return earned >= max(self._batch_step_seconds(), self.indivisible_seconds)

    def gives_batch_step(self, *, all_chats_stream: bool) -> bool:
        """Say whether a batch step comes next.

        Unless batch work starves, it gets nothing while a chat waits for its first token.
        """
        is_due = self._credit >= self._batch_step_seconds() and not self._just_had_batch_step
        return self.batch_step_is_owed or (all_chats_stream and is_due)

    def note_chat(self) -> None:
        self._chats_ahead += 1

    def note_step(self, seconds: float, *, chats: bool, batch: bool, contended: bool) -> None:
        """Note a step of chats, batch work or both. `contended` means that both lanes had work."""
        if batch or not contended:
            self._chats_ahead, self._seconds_starved = 0, 0.0
        elif self._share:
            self._seconds_starved += seconds
        if not chats:
            self.note_batch_step(seconds, contended=contended)
            return
        most = max(_MOST_CREDIT, self._batch_step_seconds())
        earned = 0 if batch else seconds * self._share
        self._credit = min(self._credit + earned, most) if contended else 0.0
        self._just_had_batch_step = False

    def note_abort(self, seconds: float, *, contended: bool) -> None:
        """Charge an aborted batch step too, or streams would be held up twice in a row."""
        self._seconds_starved += max(seconds, _ABORT_SECONDS)
        self.note_batch_step(seconds, contended=contended)

    def note_batch_step(self, seconds: float, *, contended: bool) -> None:
        """Charge batch work for a step, whether or not the step achieved anything."""
        credit = max(self._credit - seconds * (1 - self._share), -_MOST_CREDIT)
        self._credit = credit if contended else 0.0
        self._just_had_batch_step = True
