"""Define the interface of the sources of drafts, and learn the odds that they are right.

A proposal's tokens are the characters of a string, so that comparing and searching run at C speed.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from makeway.core.sequence import Sequence

_FIRST_WEIGHT, _OTHERS_WEIGHT = 10, 4
_OWN_MEMORY, _OTHERS_MEMORY = 0.98, 0.995


class GuessKind(NamedTuple):
    """Guesses of one kind have the same source and about the same chance of being right."""

    source: str
    first_chance: float
    """This chance is assumed until guesses of this kind have been checked."""


class Proposal(NamedTuple):
    tokens: str
    kinds: tuple[GuessKind, ...]
    """This has the kind of each token."""


class Proposer(Protocol):
    def propose(self, sequence: Sequence, length: int) -> Proposal | None:
        """Return up to `length` tokens that may follow the sequence's known tokens."""

    def forget(self, sequence: Sequence) -> None:
        """Drop what is kept for a sequence that has ended, or whose tokens are replaced."""


def as_text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


class AcceptanceRates:
    """Learn how often each kind of guess is right, given that the guesses before it were."""

    def __init__(self, others: "AcceptanceRates | None" = None) -> None:
        """`others` are all sequences' rates, which count until this sequence has enough tries."""
        self._others = others
        self._hits_and_tries: dict[GuessKind, tuple[float, float]] = {}

    def chance(self, kind: GuessKind) -> float:
        prior, weight = kind.first_chance, _FIRST_WEIGHT
        if self._others:
            prior, weight = self._others.chance(kind), _OTHERS_WEIGHT
        hits, tries = self._hits_and_tries.get(kind, (0, 0))
        return (hits + prior * weight) / (tries + weight)

    def note(self, kind: GuessKind, hit: bool) -> None:
        decay = _OWN_MEMORY if self._others else _OTHERS_MEMORY
        hits, tries = self._hits_and_tries.get(kind, (0, 0))
        self._hits_and_tries[kind] = hits * decay + hit, tries * decay + 1
        if self._others:
            self._others.note(kind, hit)
