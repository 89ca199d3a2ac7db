"""What a request sends back: any number of pieces, then exactly one `Done`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from makeway.errors import MakewayError

FinishReason = Literal["stop", "length", "tool_calls", "cancelled", "error"]


@dataclass(frozen=True, slots=True)
class Logprob:
    utf8: bytes
    """A token may hold only part of a character."""
    logprob: float | None
    """`None` for a prompt's first token, which nothing predicts."""
    top: tuple["Logprob", ...] = ()

    @property
    def token(self) -> str:
        return self.utf8.decode(errors="backslashreplace")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Several times faster than a dataclass's own, and a step waits for it."""
        return Logprob, (self.utf8, self.logprob, self.top)


@dataclass(frozen=True, slots=True)
class Metrics:
    """Counts are in tokens and times in seconds."""

    queue_time: float = 0.0
    generation_time: float = 0.0
    tokens: int = 0
    tps: float = 0.0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    ttft: float = 0.0
    preemptions: int = 0
    peak_rss_bytes: int = 0

    @property
    def prompt_time(self) -> float:
        return max(0.0, self.ttft - self.queue_time)


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    logprobs: tuple[Logprob, ...] = ()


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call's first piece has its id and name. The others add to its arguments' JSON text."""

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Vectors:
    """A unit vector for each of the request's next texts, or from a reranker, one score."""

    rows: NDArray[np.float32]

    @staticmethod
    def of(rows: NDArray[np.float32]) -> "Vectors":
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return Vectors(rows / np.maximum(lengths, np.float32(1e-12)))


@dataclass(frozen=True, slots=True)
class LabelScores:
    """For each field of the request's `labels` that the answer has: each label's probability."""

    fields: dict[str, list[float]]


@dataclass(frozen=True, slots=True)
class Done:
    finish_reason: FinishReason
    stop_reason: str | None = None
    metrics: Metrics = Metrics()
    error: MakewayError | None = None
    reasoning_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Restart:
    """The answer begins again, because it was invalid or its machine was lost. Never in streams."""


@dataclass(frozen=True, slots=True)
class FirstToken:
    """Stands in for a first piece that has nothing to show yet, as with half of a character."""


Piece = Text | Reasoning | ToolCall | Vectors | LabelScores
Event = Piece | FirstToken | Restart | Done
