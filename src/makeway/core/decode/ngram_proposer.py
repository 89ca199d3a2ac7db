"""Propose an answer's next tokens: what followed when its last few were seen before.

Tokens are kept as the characters of a string. Searching that runs at C speed, and needs no index.
"""

from collections.abc import Iterable
from typing import NamedTuple

SHORTEST_MATCH, LONGEST_MATCH = 2, 48
HISTORY = 16_384
"""Tokens of earlier rows that are kept."""

_CLASS_OF = [sum(length >= least for least in (3, 4, 6, 8, 12, 16, 24, 48)) for length in range(49)]
_FIRST_CHANCES = (0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.93, 0.96, 0.98)
_FIRST_WEIGHT, _OTHERS_WEIGHT = 10, 4
_OWN_MEMORY, _OTHERS_MEMORY = 0.98, 0.995
_END_OF_ROW = chr(0x10FFFF)
_COPYING = 8
"""A match this long shows where an answer is copying from."""
_LONGEST_EDIT, _EDIT_STEPS, _RESUMED = 4, 8, 4
"""A match near that place, soon after the copy broke off, counts as this much longer."""


class Proposal(NamedTuple):
    tokens: str
    match: int
    """How many tokens before it are the same here as where it was found."""
    from_rows: bool


def as_text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


class AcceptanceRates:
    """How often a guessed token was right, by its source and the length of the match before it."""

    def __init__(self, others: "AcceptanceRates | None" = None) -> None:
        """`others` are all sequences' rates, which count until this one has enough of its own."""
        self._others = others
        self._hits = [0.0] * (2 * len(_FIRST_CHANCES))
        self._tries = self._hits[:]

    def chance(self, proposal: Proposal, position: int) -> float:
        return self._chance(_class_of(proposal, position))

    def note(self, proposal: Proposal, position: int, hit: bool) -> None:
        kind, decay = _class_of(proposal, position), _OWN_MEMORY if self._others else _OTHERS_MEMORY
        self._hits[kind] = self._hits[kind] * decay + hit
        self._tries[kind] = self._tries[kind] * decay + 1
        if self._others:
            self._others.note(proposal, position, hit)

    def _chance(self, kind: int) -> float:
        prior, weight = _FIRST_CHANCES[kind // 2], _FIRST_WEIGHT
        if self._others:
            prior, weight = self._others._chance(kind), _OTHERS_WEIGHT
        return (self._hits[kind] + prior * weight) / (self._tries[kind] + weight)


def _class_of(proposal: Proposal, position: int) -> int:
    return 2 * _CLASS_OF[min(proposal.match + position, LONGEST_MATCH)] + proposal.from_rows


class NgramProposer:
    """Follows one sequence: its prompt, and its answer so far."""

    def __init__(self) -> None:
        self.text = ""
        self._lag = 0
        """How far back the text was that the latest copy came from."""
        self._steps_left = 0

    def propose(self, rows: str, length: int) -> Proposal | None:
        """The sequence's own text wins over earlier `rows` that match as well."""
        own = self.text
        match, end = self._own_match()
        longer, row_end = _longest_match(own, rows, max(SHORTEST_MATCH, match + 1))
        if longer and (tokens := rows[row_end : row_end + length].partition(_END_OF_ROW)[0]):
            return Proposal(tokens, longer, from_rows=True)
        if not match:
            return None
        tokens = own[end : end + length]  # If that reaches the present, it is a loop, and goes on.
        return Proposal((tokens * (length // len(tokens) + 1))[:length], match, from_rows=False)

    def _own_match(self) -> tuple[int, int]:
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
