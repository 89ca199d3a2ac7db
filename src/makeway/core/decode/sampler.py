"""Choose the next token, with one request's settings and random generator.

The order is transformers': penalties, temperature, top_k, top_p, min_p. No step sorts the whole
vocabulary, and none approximates.
"""

import math
import random
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from makeway.core.plan import Logits
from makeway.errors import ModelError
from makeway.protocol.request import Sampling

Tokens = NDArray[np.intp]

_BLOCK = 256
_COLDEST = 1e-5
"""Below this temperature the choice is greedy in effect, and dividing would overflow."""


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
        self._counts: Counter[int] = Counter()
        self._seen = set(prompt) if self._repetition != 1 else set()

    def accept(self, token: int) -> None:
        self._counts[token] += 1
        self._seen.add(token)

    def choose(self, logits: Logits) -> int:
        """Overwrites `logits`."""
        self._penalize(logits)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError("The model gave scores that are not numbers. Its file may be damaged.")
        if self._temperature < _COLDEST:
            return best
        tokens, weights = self.candidates(logits, float(logits[best]))
        index = _draw(weights, self._random.random())
        return index if tokens is None else int(tokens[index])

    def candidates(self, logits: Logits, highest: float) -> tuple[Tokens | None, Logits]:
        """The tokens that may be drawn (`None` for all), and their weights, of which 1 is best."""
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
    """The fewest indexes whose weights make up `top_p` of the whole."""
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


def _draw(weights: Logits, fraction: float) -> int:
    """A running sum is slow, so find the block first, and then the index within it."""
    start = 0
    if len(weights) > 4 * _BLOCK:
        blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
        block, fraction = _locate(blocks, fraction)
        start = block * _BLOCK
        weights = weights[start : start + _BLOCK]
    return start + _locate(weights, fraction)[0]


def _locate(weights: Logits, fraction: float) -> tuple[int, float]:
    """The index that lies `fraction` of the way through the weights, and how far into it."""
    running = weights.cumsum(dtype=np.float64)
    target = min(fraction, 1 - 1e-12) * running[-1]
    index = int(running.searchsorted(target, side="right"))
    before = running[index - 1] if index else 0.0
    return index, float((target - before) / (running[index] - before))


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
