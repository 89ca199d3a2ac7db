"""Define the events that answer a request: any number of pieces, then exactly one `Done`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from makeway.errors import MakewayError

FinishReason = Literal["stop", "length", "tool_calls", "cancelled", "error"]


@dataclass(frozen=True, slots=True)
class Logprob:
    """A token with its log probability, and in `top` the likeliest tokens for its position."""

    utf8: bytes
    """The token's bytes, which may hold only part of a character."""
    logprob: float | None
    """This is `None` for a prompt's first token, which nothing predicts."""
    top: tuple["Logprob", ...] = ()

    @property
    def token(self) -> str:
        return self.utf8.decode(errors="backslashreplace")

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle several times faster than a dataclass does. A step waits for the pickling."""
        return Logprob, (self.utf8, self.logprob, self.top)


@dataclass(frozen=True, slots=True)
class Metrics:
    """The counts and times of one request. Times are in seconds.

    queue_time       From the request's arrival to its first step.
    ttft             From the request's arrival to its first token.
    generation_time  From the first step to the end, including the prompt and any pauses.
    tokens           The number of tokens that the model wrote.
    tps              `tokens` divided by `generation_time`.
    prompt_tokens    The length of the prompt in tokens.
    cached_tokens    How many of the prompt's tokens were reused from the prefix cache.
    preemptions      How often the request was set aside to make room for others.
    peak_rss_bytes   The peak memory of the process that runs the model.
    """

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
    """A piece of a tool call.

    A call's first piece has its id and name. Later pieces add to the JSON text of its arguments.
    """

    index: int
    arguments: str
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Vectors:
    """A row for each of the request's next texts: a unit vector, or a reranker's one score."""

    rows: NDArray[np.float32]

    @staticmethod
    def of(rows: NDArray[np.float32]) -> "Vectors":
        """Return the event for these rows, each scaled to length 1."""
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        return Vectors(rows / np.maximum(lengths, np.float32(1e-12)))


@dataclass(frozen=True, slots=True)
class LabelScores:
    """The probability of each label, for each field of `Request.labels` that the answer has."""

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
    """Discard the pieces so far: the answer was invalid or its machine was lost, and begins again.

    A streamed request never gets this event.
    """


@dataclass(frozen=True, slots=True)
class FirstToken:
    """Stands in for a first piece that has nothing to show yet, as with half of a character."""


Piece = Text | Reasoning | ToolCall | Vectors | LabelScores
Event = Piece | FirstToken | Restart | Done
