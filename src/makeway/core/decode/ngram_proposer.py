"""Propose an answer's next tokens: what followed when its last few were seen before.

Tokens are kept as the characters of a string. Searching that runs at C speed, and needs no index.
"""

from bisect import bisect
from typing import NamedTuple

from makeway.core.decode.proposal import GuessKind, Proposal, as_text
from makeway.core.sequence import Sequence

SHORTEST_MATCH, LONGEST_MATCH = 2, 48
HISTORY = 16_384
"""So many tokens of earlier rows are kept."""

_MATCH_LENGTHS = (3, 4, 6, 8, 12, 16, 24, 48)
_FIRST_CHANCES = (0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.93, 0.96, 0.98)
_KINDS_BY_MATCH = {
    from_rows: tuple(
        GuessKind(source, _FIRST_CHANCES[bisect(_MATCH_LENGTHS, length)]) for length in range(256)
    )
    for from_rows, source in ((False, "own text"), (True, "earlier rows"))
}
_END_OF_ROW = chr(0x10FFFF)
_END_OF_PROMPT = 4
_MOST_SALTS = 64
_COPYING = 8
"""A match this long shows where an answer is copying from."""
_LONGEST_EDIT, _EDIT_STEPS, _RESUMED = 4, 8, 4
"""A match near that place, soon after the copy broke off, counts as this much longer."""


class Continuation(NamedTuple):
    tokens: str
    match: int
    """So many tokens before the continuation are the same here as where it was found."""
    from_rows: bool


class NgramProposer:
    def __init__(self) -> None:
        self._matchers: dict[Sequence, NgramMatcher] = {}
        self._rows: dict[str, str] = {}
        """The latest batch answers for each salt. The salt that was used last comes last."""

    def propose(self, sequence: Sequence, length: int) -> Proposal | None:
        if sequence not in self._matchers:
            self._matchers[sequence] = NgramMatcher()
        matcher = self._matchers[sequence]
        matcher.text += as_text(sequence.tokens[len(matcher.text) :])
        rows = self._rows.get(sequence.cache_salt, "") if sequence.lane == "batch" else ""
        if not (found := matcher.continuation(rows, length)):
            return None
        kinds = _KINDS_BY_MATCH[found.from_rows][found.match : found.match + len(found.tokens)]
        return Proposal(found.tokens, kinds)

    def forget(self, sequence: Sequence) -> None:
        self._matchers.pop(sequence, None)
        output = sequence.output
        if sequence.lane == "batch" and output.count and not sequence.has_branched:
            answer = sequence.tokens[max(0, output.prompt_tokens - _END_OF_PROMPT) :]
            salt = sequence.cache_salt
            self._rows[salt] = with_row(self._rows.pop(salt, ""), as_text(answer))
            if len(self._rows) > _MOST_SALTS:
                del self._rows[next(iter(self._rows))]


class NgramMatcher:
    """Follows one sequence: its prompt, and its answer so far."""

    def __init__(self) -> None:
        self.text = ""
        self._lag = 0
        """How far back the text was that the latest copy came from."""
        self._steps_left = 0
        self._searched, self._own_match = 0, (0, 0)
        """The text's length at the latest search, and the match and its end that were found."""

    def continuation(self, rows: str, length: int) -> Continuation | None:
        """The sequence's own text wins over earlier `rows` that match as well."""
        own = self.text
        if len(own) != self._searched:
            self._searched, self._own_match = len(own), self._search_own_text()
        match, end = self._own_match
        longer, row_end = _longest_match(own, rows, max(SHORTEST_MATCH, match + 1))
        if longer and (tokens := rows[row_end : row_end + length].partition(_END_OF_ROW)[0]):
            return Continuation(tokens, longer, from_rows=True)
        if not match:
            return None
        tokens = own[end : end + length]  # If that reaches the present, it is a loop, and goes on.
        return Continuation((tokens * (length // len(tokens) + 1))[:length], match, from_rows=False)

    def _search_own_text(self) -> tuple[int, int]:
        own = self.text
        match, end = _longest_match(own, own, SHORTEST_MATCH)
        if match >= _COPYING:
            self._lag, self._steps_left = len(own) - end, _EDIT_STEPS
        elif self._steps_left:
            self._steps_left -= 1
            expected = len(own) - self._lag
            start = max(0, expected - _LONGEST_EDIT - _COPYING)
            near, near_end = _longest_match(own, own[start : expected + _LONGEST_EDIT], 1)
            if near and near + _RESUMED > match:
                return near + _RESUMED, start + near_end
        return match, end


def with_row(rows: str, answer: str) -> str:
    return (rows + answer + _END_OF_ROW)[-HISTORY:]


def _longest_match(text: str, source: str, at_least: int) -> tuple[int, int]:
    """The longest ending of `text` that `source` has before its own end, and where that ends."""
    best, low, high = (0, 0), at_least, min(LONGEST_MATCH, len(text))
    length, before = low, len(source) - 1  # The shortest first: mostly there is none.
    while low <= high:
        at = source.rfind(text[-length:], 0, before)
        if at >= 0:
            best, low, before = (length, at + length), length + 1, at + length
        else:
            high = length - 1
        length = (low + high) // 2
    return best
