"""Propose the tokens that followed an answer's last few tokens when those were seen before.

The search covers the sequence itself and, for a batch request, the history of earlier batch
answers. Tokens are kept as the characters of a string. Searching that runs at C speed, and needs no
index.
"""

from bisect import bisect
from typing import NamedTuple

from makeway.core.decode.proposal import GuessKind, Proposal, as_text
from makeway.core.sequence import Sequence

SHORTEST_MATCH, LONGEST_MATCH = 2, 48
HISTORY = 16_384
"""This many tokens of earlier batch answers are kept for each cache salt."""

_MATCH_LENGTHS = (3, 4, 6, 8, 12, 16, 24, 48)
_FIRST_CHANCES = (0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.93, 0.96, 0.98)
_KINDS_BY_MATCH = {
    from_history: tuple(
        GuessKind(source, _FIRST_CHANCES[bisect(_MATCH_LENGTHS, length)]) for length in range(256)
    )
    for from_history, source in ((False, "own text"), (True, "earlier rows"))
}
_END_OF_ANSWER = chr(0x10FFFF)
_END_OF_PROMPT = 4
_MOST_SALTS = 64
_COPYING = 8
"""A match this long shows where an answer is copying from."""
_LONGEST_EDIT, _EDIT_STEPS, _RESUMED = 4, 8, 4
"""A match near the copied text, soon after copying broke off, counts as `_RESUMED` longer."""


class Continuation(NamedTuple):
    tokens: str
    match: int
    """The number of tokens before the continuation that match the end of the sequence."""
    from_history: bool


class NgramProposer:
    def __init__(self) -> None:
        self._matchers: dict[Sequence, NgramMatcher] = {}
        self._histories: dict[str, str] = {}
        """The latest batch answers for each salt. The salt that was used last comes last."""

    def propose(self, sequence: Sequence, length: int) -> Proposal | None:
        if sequence not in self._matchers:
            self._matchers[sequence] = NgramMatcher()
        matcher = self._matchers[sequence]
        matcher.text += as_text(sequence.tokens[len(matcher.text) :])
        history = self._histories.get(sequence.cache_salt, "") if sequence.lane == "batch" else ""
        if not (found := matcher.continuation(history, length)):
            return None
        kinds = _KINDS_BY_MATCH[found.from_history][found.match : found.match + len(found.tokens)]
        return Proposal(found.tokens, kinds)

    def forget(self, sequence: Sequence) -> None:
        self._matchers.pop(sequence, None)
        output = sequence.output
        if sequence.lane == "batch" and output.count and not sequence.has_branched:
            answer = sequence.tokens[max(0, output.prompt_tokens - _END_OF_PROMPT) :]
            salt = sequence.cache_salt
            self._histories[salt] = with_row(self._histories.pop(salt, ""), as_text(answer))
            if len(self._histories) > _MOST_SALTS:
                del self._histories[next(iter(self._histories))]


class NgramMatcher:
    """Searches for continuations of one sequence: its prompt, and its answer so far."""

    def __init__(self) -> None:
        self.text = ""
        self._lag = 0
        """The distance in tokens from the text's end back to where it was last copying from."""
        self._steps_left = 0
        self._searched, self._own_match = 0, (0, 0)
        """These are the text's length at the latest search, and its match's length and end."""

    def continuation(self, history: str, length: int) -> Continuation | None:
        """Return up to `length` tokens, from `history` only if it has the longer match."""
        text = self.text
        if len(text) != self._searched:
            self._searched, self._own_match = len(text), self._search_own_text()
        match, end = self._own_match
        longer, history_end = _longest_match(text, history, max(SHORTEST_MATCH, match + 1))
        if longer and (
            tokens := history[history_end : history_end + length].partition(_END_OF_ANSWER)[0]
        ):
            return Continuation(tokens, longer, from_history=True)
        if not match:
            return None
        # If these tokens reach the end of the text, the text is looping, so they are repeated.
        tokens = text[end : end + length]
        return Continuation(
            (tokens * (length // len(tokens) + 1))[:length], match, from_history=False
        )

    def _search_own_text(self) -> tuple[int, int]:
        text = self.text
        match, end = _longest_match(text, text, SHORTEST_MATCH)
        if match >= _COPYING:
            self._lag, self._steps_left = len(text) - end, _EDIT_STEPS
        elif self._steps_left:
            self._steps_left -= 1
            expected = len(text) - self._lag
            start = max(0, expected - _LONGEST_EDIT - _COPYING)
            near, near_end = _longest_match(text, text[start : expected + _LONGEST_EDIT], 1)
            if near and near + _RESUMED > match:
                return near + _RESUMED, start + near_end
        return match, end


def with_row(history: str, answer: str) -> str:
    return (history + answer + _END_OF_ANSWER)[-HISTORY:]


def _longest_match(text: str, source: str, at_least: int) -> tuple[int, int]:
    """Find the longest suffix of `text` that `source` has before its last character.

    Return the suffix's length and its end in `source`, or zeros if there is none.
    """
    best, low, high = (0, 0), at_least, min(LONGEST_MATCH, len(text))
    # The shortest length is tried first, because mostly nothing matches.
    length, before = low, len(source) - 1
    while low <= high:
        start = source.rfind(text[-length:], 0, before)
        if start >= 0:
            best = length, start + length
            low, before = length + 1, start + length
        else:
            high = length - 1
        length = (low + high) // 2
    return best
