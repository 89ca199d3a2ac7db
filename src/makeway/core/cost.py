"""What a step costs, learnt from the steps so far.

On a CPU a second token costs most of what the first did. On a GPU dozens ride almost free.
"""

from typing import NamedTuple

TILE = 4
"""The kernels multiply this many tokens at a time, so three cost as much as four."""
LARGE_TILE = 16
"""Some AVX-512 kernels take this many at a time, and then 16 tokens cost less than 12."""
WIDE = 64
"""From this many tokens on, llama.cpp's attention takes a much faster path on a CPU."""

_LEARNING_RATE = 0.3
_LARGEST_SURPRISE = 4.0
_SHAPE_RATE = 0.1
_FIRST_LARGE_TILE_FACTOR = 0.75
"""Hopeful, because a shape's cost is learnt only if it is tried."""


class Work(NamedTuple):
    tokens: int
    outputs: int
    cells: float
    """Scanned by attention, summed over the tokens."""
    wide: bool


class CostModel:
    """A step costs a fixed time, and one for each token, output and cell that it attends to.

    Each figure is a multiple of the one before, so what one kind of step shows about the
    machine carries over to the kinds that have not been seen.
    """

    def __init__(self) -> None:
        self.fixed = 0.01
        self._token = 0.003
        self._cell_in_tokens = 1 / 1500
        self._narrow_factor = 4.0
        self._output_in_tokens = 0.2
        self._shapes = [1.0] * (2 * TILE) + [_FIRST_LARGE_TILE_FACTOR]
        """Narrow steps fit no line, so each `_shape_of` them has a factor."""

    @property
    def shortest_step(self) -> float:
        return self.fixed + self._token * (1 + self._output_in_tokens)

    def predict(self, work: Work) -> float:
        return (self.fixed + sum(self._terms(work))) * self._shapes[_shape_of(work.tokens)]

    def wide_token(self, depth: float) -> float:
        return self._token * (1 + self._cell_in_tokens * depth)

    def tokens_within(self, seconds: float, depth: float) -> int:
        """How many more tokens, each `depth` into its sequence, lengthen a step by `seconds`."""
        attention = self._cell_in_tokens * depth
        wide = int(seconds / self.wide_token(depth))
        # A narrow step is mostly one of streams, so its tokens need logits.
        each = 1 + self._output_in_tokens + attention * self._narrow_factor
        narrow = int(seconds / self._token / each)
        return wide if wide >= WIDE else min(WIDE - 1, narrow)

    def learn(self, work: Work, seconds: float) -> None:
        """Share the error out among the figures by their part in the prediction.

        Unlike least squares this keeps them positive, and a thousand one-token steps don't
        unlearn what a large step costs.
        """
        tokens, outputs, wide, narrow = terms = self._terms(work)
        surprise = min(max(seconds / self.predict(work), 1 / _LARGEST_SURPRISE), _LARGEST_SURPRISE)
        if shape := _shape_of(work.tokens):
            self._shapes[shape] *= min(max(surprise, 0.75), 1.33) ** _SHAPE_RATE
        rate = _LEARNING_RATE / (self.fixed + sum(terms))
        self.fixed *= surprise ** (rate * self.fixed)
        self._token *= surprise ** (rate * (tokens + outputs + wide + narrow))
        self._output_in_tokens *= surprise ** (rate * outputs)
        self._cell_in_tokens *= surprise ** (rate * (wide + narrow))
        self._narrow_factor *= surprise ** (rate * narrow)

    def _terms(self, work: Work) -> tuple[float, float, float, float]:
        """Seconds for the tokens, their logits, and attention in a wide or else a narrow step."""
        outputs = work.outputs * self._output_in_tokens * self._token
        attention = work.cells * self._cell_in_tokens * self._token
        wide, narrow = (attention, 0.0) if work.wide else (0.0, attention * self._narrow_factor)
        return work.tokens * self._token, outputs, wide, narrow


def _shape_of(tokens: int) -> int:
    """Sizes that fill their last tile alike share one, or a size never tried would seem dear."""
    if not 1 < tokens < WIDE:
        return 0
    if not tokens % LARGE_TILE:
        return 2 * TILE
    return tokens if tokens < TILE else TILE + tokens % TILE
