"""Predict a step's seconds, first from the runner's timings and then from the steps so far.

A step fetches the weights once, and computes while it does. So a few tokens cost about as much as
one, and many cost what their arithmetic does. A few is three on a CPU, and dozens on a GPU.
"""

from math import hypot, sqrt
from typing import NamedTuple

from makeway.core.plan import StepTimes

_LEARNING_RATE, _SIZE_RATE = 0.3, 0.1
_LARGEST_SURPRISE = 4.0
_MOST_FREE_TOKENS = 200
_SIZE_CLASSES = 6


class Work(NamedTuple):
    tokens: int
    outputs: int = 0
    cells: int = 0
    """The number of KV cells that attention fetches. Shared cells count once."""
    pairs: float = 0
    """The number of pairs of a token and a KV cell that the token attends to."""


class CostModel:
    """Keeps each cost as a multiple of the time for the weights or for one token.

    So what one kind of step shows about the machine carries over to kinds that have not been seen.
    """

    def __init__(self, times: StepTimes) -> None:
        token = sqrt(max(0, times.many**2 - times.one**2) / (times.many_tokens**2 - 1))
        self._token = min(max(token, times.one / _MOST_FREE_TOKENS), 0.9 * times.one)
        self.fixed = sqrt(times.one**2 - self._token**2)
        """The seconds that a step needs to fetch the weights."""
        self._cell_in_weights = 1 / 4000
        self._output_in_tokens = 0.2
        self._pair_in_tokens = 1 / 1500
        self._sizes = [1.0] * _SIZE_CLASSES
        """Small steps get these factors, as kernels overlap fetching and computing unevenly."""

    @property
    def shortest_step(self) -> float:
        return self.predict(Work(1, 1))

    def predict(self, work: Work) -> float:
        weights, cells, *arithmetic = self._terms(work)
        return hypot(weights + cells, sum(arithmetic)) * self._sizes[_size_class(work.tokens)]

    def token(self, depth: float) -> float:
        """Return the most seconds that a token adds to a step, `depth` tokens into its sequence."""
        return self._token * (1 + self._pair_in_tokens * depth)

    def tokens_within(self, seconds: float, depth: float) -> int:
        return int(sqrt(max(0, seconds**2 - self.fixed**2)) / self.token(depth))

    def learn(self, work: Work, seconds: float) -> None:
        """Divide the prediction's error among the costs, in proportion to their part in it.

        Unlike least squares, this keeps the costs positive, and a thousand one-token steps don't
        unlearn what a large step costs.
        """
        weights, cells, tokens, outputs, pairs = self._terms(work)
        fetching, computing = weights + cells, tokens + outputs + pairs
        surprise = min(max(seconds / self.predict(work), 1 / _LARGEST_SURPRISE), _LARGEST_SURPRISE)
        if size := _size_class(work.tokens):
            self._sizes[size] *= min(max(surprise, 0.75), 1.33) ** _SIZE_RATE
        rate = _LEARNING_RATE / (fetching**2 + computing**2)
        self.fixed *= surprise ** (rate * fetching * fetching)
        self._cell_in_weights *= surprise ** (rate * fetching * cells)
        self._token *= surprise ** (rate * computing * computing)
        self._output_in_tokens *= surprise ** (rate * computing * outputs)
        self._pair_in_tokens *= surprise ** (rate * computing * pairs)

    def _terms(self, work: Work) -> tuple[float, float, float, float, float]:
        """Return the seconds to fetch weights and cells, and for tokens, logits and attention."""
        return (
            self.fixed,
            self.fixed * self._cell_in_weights * work.cells,
            self._token * work.tokens,
            self._token * self._output_in_tokens * work.outputs,
            self._token * self._pair_in_tokens * work.pairs,
        )


def _size_class(tokens: int) -> int:
    """Return 1 for 2 tokens, 2 for up to 4, and so on. One token and large steps are in class 0."""
    size = max(0, tokens - 1).bit_length()
    return size if size < _SIZE_CLASSES else 0
