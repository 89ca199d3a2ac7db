"""What a step costs, learnt from the steps so far.

On a CPU a second token costs most of what the first did. On a GPU dozens ride almost free.
"""

from makeway.core.plan import Span

WIDE = 64
"""From this many tokens on, llama.cpp's attention takes a much faster path on a CPU."""

_LEARNING_RATE = 0.4
_LARGEST_SURPRISE = 4.0


class CostModel:
    def __init__(self) -> None:
        # Seconds for: a step, a token, and a cell attended to in a narrow and in a wide step.
        self._weights = [1e-2, 3e-3, 1e-5, 2e-6]

    @property
    def fixed(self) -> float:
        return self._weights[0]

    @property
    def shortest_step(self) -> float:
        return self._weights[0] + self._weights[1]

    def predict(self, spans: list[Span]) -> float:
        return sum(self._terms(spans))

    def tokens_within(self, seconds: float, depth: float) -> int:
        """How many more tokens, each `depth` into its sequence, lengthen a step by `seconds`."""
        _, token, narrow_cell, wide_cell = self._weights
        wide = int(seconds / (token + wide_cell * depth))
        return wide if wide >= WIDE else min(WIDE - 1, int(seconds / (token + narrow_cell * depth)))

    def learn(self, spans: list[Span], seconds: float) -> None:
        """Share the error out among the weights by their part in the prediction.

        Unlike least squares this keeps them positive, and a thousand one-token steps don't
        unlearn what a large step costs.
        """
        terms = self._terms(spans)
        predicted = sum(terms)
        surprise = min(max(seconds / predicted, 1 / _LARGEST_SURPRISE), _LARGEST_SURPRISE)
        self._weights = [
            weight * surprise ** (_LEARNING_RATE * term / predicted)
            for weight, term in zip(self._weights, terms, strict=True)
        ]

    def _terms(self, spans: list[Span]) -> tuple[float, float, float, float]:
        tokens, cells = 0, 0.0
        for span in spans:
            count = len(span.tokens)
            tokens += count
            cells += count * (span.start + count / 2)
        step, token, narrow_cell, wide_cell = self._weights
        if tokens >= WIDE:
            return step, token * tokens, 0.0, wide_cell * cells
        return step, token * tokens, narrow_cell * cells, 0.0
