"""Guess an answer's next tokens: what followed when its last few were seen before.

Tokens are kept as the characters of a string. Searching that runs at C speed, and needs no index.
"""

from collections.abc import Iterable
from typing import NamedTuple

SHORTEST_MATCH, LONGEST_MATCH = 2, 48
HISTORY = 16_384
"""Tokens of earlier rows that are kept."""

_CLASS_OF = [sum(length >= least for least in (3, 4, 6, 8, 12, 16, 24, 48)) for length in range(49)]
_FIRST_CHANCES = (0.2, 0.35, 0.5, 0.65, 0.75, 0.85, 0.9, 0.95, 0.97)
_FIRST_WEIGHT, _OTHERS_WEIGHT = 10, 6
_OWN_MEMORY, _OTHERS_MEMORY = 0.98, 0.995
_END_OF_ROW = chr(0x10FFFF)


class Guess(NamedTuple):
    tokens: str
    match: int
    """How many tokens before it are the same here as where it was found."""
    from_rows: bool


def as_text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


class Odds:
    """How often a guessed token was right, by its source and the length of the match before it."""

    def __init__(self, others: "Odds | None" = None) -> None:
        """`others` stands in until a sequence has a record of its own."""
        self._others = others
        self._hits = [0.0] * (2 * len(_FIRST_CHANCES))
        self._tries = self._hits[:]

    def chance(self, guess: Guess, position: int) -> float:
        return self._chance(_class_of(guess, position))

    def note(self, guess: Guess, position: int, hit: bool) -> None:
        kind, memory = _class_of(guess, position), _OWN_MEMORY if self._others else _OTHERS_MEMORY
        self._hits[kind] = self._hits[kind] * memory + hit
        self._tries[kind] = self._tries[kind] * memory + 1
        if self._others:
            self._others.note(guess, position, hit)

    def _chance(self, kind: int) -> float:
        prior, weight = _FIRST_CHANCES[kind // 2], _FIRST_WEIGHT
        if self._others:
            prior, weight = self._others._chance(kind), _OTHERS_WEIGHT
        return (self._hits[kind] + prior * weight) / (self._tries[kind] + weight)


def _class_of(guess: Guess, position: int) -> int:
    return 2 * _CLASS_OF[min(guess.match + position, LONGEST_MATCH)] + guess.from_rows


def guess_next(own: str, rows: str, length: int) -> Guess | None:
    """`own` is a prompt and its answer so far. It wins over earlier `rows` that match as well."""
    match, end = _longest_match(own, own, SHORTEST_MATCH)
    longer, row_end = _longest_match(own, rows, max(SHORTEST_MATCH, match + 1))
    if longer and (tokens := rows[row_end : row_end + length].partition(_END_OF_ROW)[0]):
        return Guess(tokens, longer, from_rows=True)
    if not match:
        return None
    tokens = own[end : end + length]  # If that reaches the present, it is a loop, and goes on.
    return Guess((tokens * (length // len(tokens) + 1))[:length], match, from_rows=False)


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
