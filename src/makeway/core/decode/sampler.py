"""Choose the next token, with one request's settings and random generator.

The order is transformers': penalties, temperature, top_k, top_p, min_p. No step sorts the whole
vocabulary, and none approximates.

A draw is a race. Tokens are dealt into columns, each column gets an exponentially distributed
handicap, and the column with the most weight for its handicap wins. That gives each column its
exact probability. Under the same handicaps, similar weights mostly have the same winner, and so a
draft model can guess a sampled token nearly as well as a greedy one.
"""

import math
import random
from collections import Counter, deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from makeway.core.plan import Logits
from makeway.errors import ModelError
from makeway.protocol.request import Sampling

Tokens = NDArray[np.intp]

_COLUMNS = 256
_COLDEST = 1e-5
"""Below this temperature the choice is greedy in effect, and dividing would overflow."""


class _Luck(NamedTuple):
    """The random numbers of one draw."""

    handicaps: NDArray[np.float64]
    fraction: float
    """This picks the token within the winning column."""


class Sampler:
    def __init__(self, sampling: Sampling, prompt: list[int]) -> None:
        self._temperature = sampling.temperature or 0.0
        self._top_k = max(0, sampling.top_k or 0)
        self._top_p = 1.0 if sampling.top_p is None else sampling.top_p
        self._min_p = sampling.min_p or 0.0
        self._frequency = sampling.frequency_penalty or 0.0
        self._presence = sampling.presence_penalty or 0.0
        self._repetition = sampling.repetition_penalty or 1.0
        bias = sampling.logit_bias or {}
        self._biased = np.fromiter(bias, np.intp)
        self._bias = np.fromiter(bias.values(), np.float32)
        self._random = random.Random(None if sampling.seed is None else sampling.seed % 2**64)
        self._coming_luck: deque[_Luck] = deque()
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt) if self._repetition != 1 else set()

    def accept(self, token: int) -> None:
        self._counts[token] += 1
        self._seen.add(token)

    def choose(self, logits: Logits) -> int:
        """Return the next token. This overwrites `logits`."""
        self._penalize(logits)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError("The model gave scores that are not numbers. Its file may be damaged.")
        if self._temperature < _COLDEST:
            return best
        token, _ = self._race(logits, float(logits[best]), self._luck(0))
        self._coming_luck.popleft()
        return token

    def guess(self, logits: Logits, ahead: int) -> tuple[int, float]:
        """Predict the choice that follows `ahead` others, without changing any choice.

        Return the token, and its lead over the runner-up as a difference of logarithms. This
        overwrites `logits`.
        """
        self._penalize(logits)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            return best, 0.0
        if self._temperature < _COLDEST:
            highest, second = _best_two(logits)
            return best, highest - second
        token, scores = self._race(logits, float(logits[best]), self._luck(ahead))
        highest, second = _best_two(scores)
        return token, math.log(highest / second) if second > 0 else math.inf

    def candidates(self, logits: Logits, highest: float) -> tuple[Tokens | None, Logits]:
        """Return the tokens that may be drawn (`None` for all), and weights of at most 1."""
        tokens = None
        if 0 < self._top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
            logits = logits[tokens]
        logits -= highest
        logits *= 1 / self._temperature
        weights = np.exp(logits, out=logits)
        if self._top_p < 1:
            tokens, weights = _narrowed(tokens, weights, _nucleus(weights, self._top_p))
        if self._min_p > 0:
            tokens, weights = _narrowed(tokens, weights, np.flatnonzero(weights >= self._min_p))
        return tokens, weights

    def _race(self, logits: Logits, highest: float, luck: _Luck) -> tuple[int, NDArray[np.float64]]:
        """Return the winning token, and the columns' scores."""
        tokens, weights = self.candidates(logits, highest)
        scores = _column_weights(tokens, weights) / luck.handicaps
        return _draw_in_column(tokens, weights, int(scores.argmax()), luck.fraction), scores

    def _luck(self, ahead: int) -> _Luck:
        """Return the random numbers for the draw that follows `ahead` others.

        Python's generator gives the same numbers in every version, which numpy's does not.
        """
        while len(self._coming_luck) <= ahead:
            integers = np.frombuffer(self._random.randbytes(4 * (_COLUMNS + 1)), "<u4")
            uniform = (integers + 0.5) / 2**32
            self._coming_luck.append(_Luck(-np.log(uniform[1:]), uniform[0]))
        return self._coming_luck[ahead]

    def _penalize(self, logits: Logits) -> None:
        if len(self._biased):
            logits[self._biased] += self._bias
        if self._repetition != 1:
            seen = np.fromiter(self._seen, np.intp, len(self._seen))
            scores = logits[seen]
            logits[seen] = np.where(
                scores > 0, scores / self._repetition, scores * self._repetition
            )
        if self._frequency or self._presence:
            counts = np.fromiter(self._counts.values(), np.float32)
            logits[np.fromiter(self._counts, np.intp)] -= counts * self._frequency + self._presence


def _narrowed(tokens: Tokens | None, weights: Logits, kept: Tokens) -> tuple[Tokens, Logits]:
    return (kept if tokens is None else tokens[kept]), weights[kept]


def _nucleus(weights: Logits, top_p: float) -> Tokens:
    """Return the fewest indexes whose weights make up `top_p` of the whole."""
    total = float(weights.sum())
    # All weights below this bound together are too light to reach into the nucleus.
    indexes = np.flatnonzero(weights >= min(1.0, (1 - top_p) * total / len(weights)))
    heavy = weights[indexes]
    descending = np.sort(heavy)[::-1]
    reached = int(descending.cumsum(dtype=np.float64).searchsorted(top_p * total))
    size = min(reached + 1, len(heavy))
    lightest = descending[size - 1]
    above = indexes[heavy > lightest]
    return np.concatenate([above, indexes[heavy == lightest][: size - len(above)]])


def _column_weights(tokens: Tokens | None, weights: Logits) -> NDArray[np.floating]:
    if tokens is not None:
        return np.asarray(np.bincount(tokens % _COLUMNS, weights, _COLUMNS), np.float64)
    whole = len(weights) - len(weights) % _COLUMNS
    totals: Logits = weights[:whole].reshape(-1, _COLUMNS).sum(axis=0)
    totals[: len(weights) - whole] += weights[whole:]
    return totals


def _draw_in_column(tokens: Tokens | None, weights: Logits, column: int, fraction: float) -> int:
    """Return the token that lies `fraction` of the way through a column's weights."""
    if tokens is None:
        indexes = np.arange(column, len(weights), _COLUMNS)
    else:
        indexes = np.flatnonzero(tokens % _COLUMNS == column)
    running = weights[indexes].cumsum(dtype=np.float64)
    index = indexes[running.searchsorted(fraction * running[-1], side="right")]
    return int(index if tokens is None else tokens[index])


def _best_two(scores: NDArray[np.floating]) -> tuple[float, float]:
    """Return the two highest scores. The highest is overwritten."""
    best = scores.argmax()
    highest, scores[best] = float(scores[best]), -np.inf
    return highest, float(scores[scores.argmax()])


def log_probabilities(logits: Logits) -> Logits:
    shifted: Logits = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def most_likely(scores: Logits, count: int) -> list[int]:
    count = min(count, len(scores))
    if not count:
        return []
    best = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return [int(token) for token in best[np.argsort(-scores[best], kind="stable")[:count]]]
