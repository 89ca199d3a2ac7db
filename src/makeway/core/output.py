"""Define the base class of the output processors, for text and for vectors.

An output processor holds what a request has produced and not yet sent, and how the request ended.
"""

from abc import ABC, abstractmethod
from itertools import groupby
from typing import cast

from makeway.core.plan import Logits
from makeway.errors import MakewayError
from makeway.protocol.events import FinishReason, Piece, Text
from makeway.protocol.guards import Guard


class OutputProcessor(ABC):
    def __init__(self, prompt_tokens: int, timeout: float | None) -> None:
        self.prompt_tokens, self.timeout = prompt_tokens, timeout
        self.unscored = 0
        """The number of prompt tokens whose log probabilities are still to be reported."""
        self.count = self.reasoning_count = 0
        self.max_tokens, self.is_greedy = 0, True
        self.has_scores = False
        """Whether log probabilities are wanted for every token.

        They are sent as they come, since sending many at once would hold up a step.
        """
        self.finished: FinishReason | None = None
        self.branch: list[int] | None = None
        """While a written answer's labels are scored, the sequence computes these tokens."""
        self.error: MakewayError | None = None
        self._pieces: list[Piece] = []

    @abstractmethod
    def advance(self, rows: Logits) -> list[int]:
        """Take the rows of logits that were asked for, and return the tokens that follow."""

    def guess(self, logits: Logits, ahead: int) -> tuple[int, float]:
        """Predict from a draft model's logits the choice that comes after `ahead` others.

        Return the token, and its lead over the runner-up as a difference of logarithms.
        """
        raise NotImplementedError

    @abstractmethod
    def cut_off(self, guard: Guard) -> None:
        """End the request because it has hit a guard, such as its time limit."""

    @property
    def is_written(self) -> bool:
        return bool(self.finished or self.branch)

    @property
    def stop_reason(self) -> str | None:
        return None

    def take_pieces(self) -> list[Piece]:
        """Return the unsent pieces. Adjacent texts are joined, as each piece costs server time."""
        pieces: list[Piece] = []
        for is_text, run in groupby(self._pieces, lambda piece: isinstance(piece, Text)):
            alike = list(run)
            pieces += [_joined(cast(list[Text], alike))] if is_text else alike
        self._pieces = []
        return pieces

    def finish(self, reason: FinishReason) -> None:
        self.finished = reason

    def fail(self, error: MakewayError) -> None:
        self.error = error
        self.finished = "error"


def _joined(texts: list[Text]) -> Text:
    if len(texts) == 1:
        return texts[0]
    logprobs = tuple(logprob for text in texts for logprob in text.logprobs)
    return Text("".join(text.text for text in texts), logprobs)
