"""Work out how likely each allowed label of an answer was, as a whole label.

A label's probability is the chance that sampling at temperature 1, within the grammar, writes it.
That is found by multiplying the chances at the forks, the tokens at which labels part. The forks
along the written answer cost nothing. Any other fork is computed as a branch of the same sequence,
and only if it can change the result.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from makeway.core.plan import Logits
from makeway.protocol.constraint import WHOLE_ANSWER, Labels
from makeway.protocol.events import LabelScores

LEAST_MASS = 0.05
"""A branch with less probability is shared evenly among its labels, unless it may be second."""
MOST_BRANCHES = 8
"""At most this many branches are computed for one field."""
_FREE_TEXT = 4096
"""A grammar that allows more tokens than this is not choosing a label."""
_BEFORE_A_VALUE = len('": ')
_PUNCTUATION = re.compile(r"\s*[{:,]\s*")


class GrammarMatcher(Protocol):
    """Tracks an answer's place in a grammar. Its methods raise if the grammar can't go on."""

    @property
    def complete(self) -> bool:
        """Whether nothing but the end may follow."""

    def restrict(self, logits: Logits) -> None: ...

    def accept(self, token: int) -> None: ...

    def allows(self, tokens: list[int]) -> bool: ...

    def forced(self) -> list[int]:
        """Return the tokens that must come next."""

    def copy(self) -> Self: ...


class _Fork(NamedTuple):
    tokens: list[int]
    logits: Logits

    @staticmethod
    def of(restricted: Logits) -> "_Fork | None":
        tokens = np.flatnonzero(restricted > -np.inf)
        return _Fork(tokens.tolist(), restricted[tokens]) if len(tokens) <= _FREE_TEXT else None


@dataclass
class _Branch:
    """A branch stands for all answers that begin with these tokens."""

    tokens: list[int]
    text: bytes
    mass: float
    labels: range


class _Field:
    """Keeps a field's labels sorted by their bytes, so labels with one prefix form a range."""

    def __init__(self, name: str, head: bytes, spellings: list[bytes], chosen: bytes) -> None:
        self.name, self.head = name, head
        self._order = sorted(range(len(spellings)), key=spellings.__getitem__)
        self._spellings = [spellings[index] for index in self._order]
        self.chosen = self._spellings.index(chosen)
        self.mass = np.zeros(len(spellings))
        self.open: list[_Branch] = []
        self.branches = 0

    def labels(self, text: bytes, *, ended: bool) -> range:
        """Return the labels that are still possible for an answer that begins with `text`."""
        if not (text.startswith(self.head) or (self.head.startswith(text) and not ended)):
            return range(0)
        value = text[len(self.head) :]
        first = bisect_left(self._spellings, value)
        going_on = range(first, bisect_left(self._spellings, value + b"\xff", first))
        if going_on and not ended:
            return going_on
        for length in range(len(value), 0, -1):
            index = bisect_left(self._spellings, value[:length])
            if index < len(self._spellings) and self._spellings[index] == value[:length]:
                return range(index, index + 1)
        return range(0)

    def add(self, branch: _Branch) -> None:
        if len(branch.labels) == 1:
            self.mass[branch.labels[0]] += branch.mass
        else:
            self.open.append(branch)

    def next_branch(self) -> _Branch | None:
        if not self.open or self.branches == MOST_BRANCHES:
            return None
        best = max(self.open, key=lambda branch: branch.mass)
        if best.mass < min(LEAST_MASS, np.delete(self.mass, self.chosen).max()):
            return None
        self.branches += 1
        self.open.remove(best)
        return best

    def probabilities(self) -> list[float]:
        mass, in_order = self.mass.copy(), np.empty_like(self.mass)
        for branch in self.open:
            mass[branch.labels] += branch.mass / len(branch.labels)
        in_order[self._order] = mass
        return [float(probability) for probability in in_order]


class LabelScorer:
    """Scores the labels of one answer.

    Call `note_fork` and `note_token` while the answer is written, and then `finish`. After that,
    alternate `next_branch` and `read` until no branch is left.
    """

    def __init__(
        self,
        labels: Labels,
        matcher: GrammarMatcher,
        spell: Callable[[int], bytes],
        end_tokens: frozenset[int],
    ) -> None:
        self._labels, self._grammar = labels, matcher.copy()
        self._spell, self._end_tokens = spell, end_tokens
        self._tokens: list[int] = []
        self._forks: dict[int, _Fork | None] = {}
        self._fields: list[_Field] = []
        self._pending: tuple[_Field, _Branch, GrammarMatcher] | None = None

    def note_fork(self, restricted: Logits) -> None:
        self._forks[len(self._tokens)] = _Fork.of(restricted)

    def note_token(self, token: int) -> None:
        self._tokens.append(token)

    def finish(self, answer: str) -> None:
        """Find the labelled fields in `answer`. The noted tokens may have a thought before it."""
        pieces = list(map(self._bytes, self._tokens))
        text = b"".join(pieces)
        before = text[: max(0, text.rfind(answer.encode()))]
        for name, start, chosen, spellings in _values(answer, self._labels):
            field = _Field(name, before + answer[:start].encode(), spellings, chosen)
            self._follow_answer(field, pieces)
            # The last field is scored first, so that the sequence only gets shorter.
            self._fields.insert(0, field)

    def next_branch(self) -> list[int] | None:
        """Return the tokens after the prompt whose logits are wanted next, or `None` when done."""
        for field in self._fields:
            if branch := field.next_branch():
                matcher = self._grammar.copy()
                for token in branch.tokens:
                    matcher.accept(token)
                for token in matcher.forced():
                    matcher.accept(token)
                    branch.tokens.append(token)
                    branch.text += self._bytes(token)
                self._pending = field, branch, matcher
                return branch.tokens
        return None

    def read(self, logits: Logits) -> None:
        assert self._pending
        field, branch, matcher = self._pending
        matcher.restrict(logits)
        if not (children := self._children(field, branch, _Fork.of(logits))):
            field.mass[branch.labels] += branch.mass / len(branch.labels)
        for child in children:
            field.add(child)

    def scores(self) -> LabelScores:
        return LabelScores({field.name: field.probabilities() for field in self._fields})

    def _follow_answer(self, field: _Field, pieces: list[bytes]) -> None:
        mass, text = 1.0, b""
        for index, piece in enumerate(pieces):
            is_near = len(text) + max(len(piece) - 1, _BEFORE_A_VALUE) >= len(field.head)
            if is_near and len(labels := field.labels(text, ended=False)) < 2:
                break
            if is_near:
                here = _Branch(self._tokens[:index], text, mass, labels)
                for child in self._children(field, here, self._forks.get(index)):
                    if child.tokens[-1] == self._tokens[index]:
                        mass = child.mass
                    else:
                        field.add(child)
            text += piece
        field.mass[field.chosen] += mass

    def _children(self, field: _Field, branch: _Branch, fork: _Fork | None) -> list[_Branch]:
        children, logits = [], []
        for token, logit in zip(*fork, strict=True) if fork else ():
            piece = self._bytes(token)
            if labels := field.labels(branch.text + piece, ended=not piece):
                children.append(_Branch([*branch.tokens, token], branch.text + piece, 0, labels))
                logits.append(logit)
        weights = np.exp(np.array(logits, float) - max(logits, default=0))
        for child, share in zip(children, weights / weights.sum(), strict=True):
            child.mass = branch.mass * float(share)
        return children

    def _bytes(self, token: int) -> bytes:
        return b"" if token in self._end_tokens else self._spell(token)


def _values(answer: str, labels: Labels) -> Iterator[tuple[str, int, bytes, list[bytes]]]:
    """For each field whose value is a label, yield its name, start, value and all its labels."""
    if WHOLE_ANSWER in labels:
        yield WHOLE_ANSWER, 0, answer.encode(), [label.encode() for label in labels[WHOLE_ANSWER]]
        return
    for name, start, end in _members(answer):
        spellings = [
            json.dumps(label, ensure_ascii=False).encode() for label in labels.get(name, ())
        ]
        if (chosen := answer[start:end].encode()) in spellings:
            yield name, start, chosen, spellings


def _members(answer: str) -> Iterator[tuple[str, int, int]]:
    """Yield the keys of a JSON object, each with the start and end of its value."""
    decoder, end = json.JSONDecoder(), 0

    def value_after(position: int) -> tuple[Any, int, int]:
        start = _PUNCTUATION.match(answer, position).end()  # type: ignore[union-attr]
        value, end = decoder.raw_decode(answer, start)
        return value, start, end

    while answer[end:].strip("{} \n"):
        name, _, end = value_after(end)
        _, start, end = value_after(end)
        yield name, start, end
