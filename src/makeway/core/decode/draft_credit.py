"""Bound the time that a draft model can lose, however wrong the predictions of its gain are.

The draft model's steps are paid from a credit. The credit grows by the time that right guesses
really saved, and by a small share of the chats' own time.
"""

_SHARE = 0.01
_FIRST_STEPS, _MOST_STEPS = 10, 40


class DraftCredit:
    def __init__(self, step_seconds: float) -> None:
        """`step_seconds` is the time of one plain step of the chat model."""
        self._credit, self._most = _FIRST_STEPS * step_seconds, _MOST_STEPS * step_seconds
        self._seconds_unused = 0.0

    def covers(self, seconds: float) -> bool:
        return seconds <= self._credit

    def is_trial_due(self, seconds: float) -> bool:
        """Say whether a draft model that seems useless gets these seconds to prove otherwise."""
        return seconds <= _SHARE * self._seconds_unused

    def note_draft_step(self, seconds: float, *, has_guessed: bool) -> None:
        self._credit -= seconds
        if has_guessed:
            self._seconds_unused = 0.0

    def note_chat_step(self, seconds: float, seconds_saved: float) -> None:
        self._credit = min(self._most, self._credit + _SHARE * seconds + seconds_saved)
        self._seconds_unused += seconds
