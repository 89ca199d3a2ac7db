"""What a request has produced and how it ended, be it text or vectors."""

from abc import ABC, abstractmethod

from makeway.core.plan import Logits
from makeway.errors import MakewayError
from makeway.protocol.events import FinishReason, Piece
from makeway.protocol.guards import Guard


class Output(ABC):
    def __init__(self, prompt_tokens: int, timeout: float | None) -> None:
        self.prompt_tokens, self.timeout = prompt_tokens, timeout
        self.unscored = 0
        """Prompt tokens whose log probabilities are still to be reported."""
        self.count = self.reasoning_count = 0
        self.max_tokens, self.is_greedy = 0, True
        self.finished: FinishReason | None = None
        self.error: MakewayError | None = None
        self._pieces: list[Piece] = []

    @abstractmethod
    def advance(self, rows: Logits) -> list[int]:
        """Take the rows that were asked for, and return the tokens that follow."""

    @abstractmethod
    def cut_off(self, guard: Guard) -> None: ...

    @property
    def stop_reason(self) -> str | None:
        return None

    def take_pieces(self) -> list[Piece]:
        pieces, self._pieces = self._pieces, []
        return pieces

    def finish(self, reason: FinishReason) -> None:
        self.finished = reason

    def fail(self, error: MakewayError) -> None:
        self.error = error
        self.finished = "error"
