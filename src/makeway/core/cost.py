"""What a step costs, learnt from the steps so far.

On a CPU a second token costs most of what the first did. On a GPU dozens ride almost free.
"""

from typing import NamedTuple

WIDE = 64
"""From this many tokens on, llama.cpp's attention takes a much faster path on a CPU."""

_LEARNING_RATE = 0.3
_LARGEST_SURPRISE = 4.0


class Work(NamedTuple):
    tokens: int
    cells: float
    """Scanned by attention, summed over the tokens."""
    wide: bool


class CostModel:
    """A step costs a fixed time, a time for each token, and one for each cell it attends to.

    Each figure is a multiple of the one before, so what one kind of step shows about the
    machine carries over to the kinds that have not been seen.
    """

    def __init__(self) -> None:
        self.fixed = 0.01
        self._token = 0.003
        self._cell_in_tokens = 1 / 1500
        self._narrow_factor = 4.0

    @property
    def shortest_step(self) -> float:
        return self.fixed + self._token

    def predict(self, work: Work) -> float:
        return self.fixed + sum(self._terms(work))

    def wide_token(self, depth: float) -> float:
        return self._token * (1 + self._cell_in_tokens * depth)

    def tokens_within(self, seconds: float, depth: float) -> int:
        """How many more tokens, each `depth` into its sequence, lengthen a step by `seconds`."""
        attention = self._cell_in_tokens * depth
        wide = int(seconds / self.wide_token(depth))
        narrow = int(seconds / self._token / (1 + attention * self._narrow_factor))
        return wide if wide >= WIDE else min(WIDE - 1, narrow)

    def learn(self, work: Work, seconds: float) -> None:
        """Share the error out among the figures by their part in the prediction.

        Unlike least squares this keeps them positive, and a thousand one-token steps don't
        unlearn what a large step costs.
        """
        tokens, wide, narrow = self._terms(work)
        predicted = self.fixed + tokens + wide + narrow
        surprise = min(max(seconds / predicted, 1 / _LARGEST_SURPRISE), _LARGEST_SURPRISE)
        rate = _LEARNING_RATE / predicted
        self.fixed *= surprise ** (rate * self.fixed)
        self._token *= surprise ** (rate * (tokens + wide + narrow))
        self._cell_in_tokens *= surprise ** (rate * (wide + narrow))
        self._narrow_factor *= surprise ** (rate * narrow)

    def _terms(self, work: Work) -> tuple[float, float, float]:
        """Seconds for the tokens, and for attention in a wide or else a narrow step."""
        tokens = work.tokens * self._token
        attention = work.cells * self._cell_in_tokens * self._token
        return (tokens, attention, 0) if work.wide else (tokens, 0, attention * self._narrow_factor)
