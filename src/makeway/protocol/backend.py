"""The one interface between the fronts and whatever runs the model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from makeway.protocol.events import Event
from makeway.protocol.request import LANES, Lane, Request

Sink = Callable[[Event], None]
"""Called on the back end's thread, so it must only hand the event over."""
ModelKind = Literal["chat", "embedding"]
State = Literal["ready", "loading", "unloaded", "restarting"]


@dataclass(frozen=True)
class ModelInfo:
    name: str
    device: str
    ctx: int
    max_seqs: int
    """Requests that it works on at once, in each lane."""
    fingerprint: str
    """Differs whenever the same request might get another answer."""
    kind: ModelKind = "chat"
    dimensions: int = 0
    """Of an embedding model's vectors."""


@dataclass(frozen=True)
class Stats:
    running: dict[Lane, int] = field(default_factory=lambda: dict.fromkeys(LANES, 0))
    waiting: dict[Lane, int] = field(default_factory=lambda: dict.fromkeys(LANES, 0))
    busy_seconds: dict[Lane, float] = field(default_factory=lambda: dict.fromkeys(LANES, 0.0))
    """Spent in steps since the model was loaded."""
    kv_tokens: int = 0
    kv_in_use: int = 0
    """Held by requests. The rest of the pool is free, or cache that yields to them."""
    parked_bytes: int = 0
    memory_bytes: int = 0
    state: State = "ready"
    restarts: int = 0
    replicas: tuple["Stats", ...] = ()
    """Of a model on several machines. The other figures are their totals."""


class Backend(Protocol):
    """Every method may be called from any thread."""

    @property
    def info(self) -> ModelInfo: ...

    def generate(self, request: Request, sink: Sink) -> None:
        """Check and queue a request. Either this raises, or `sink` gets exactly one `Done`.

        `Texts` are answered with `Vectors`.
        Blocks while the model loads and the prompt is prepared, but not for the answer.
        """

    def tokenize(self, request: Request) -> list[int]:
        """The request's prompt, even if it is too long."""

    def detokenize(self, tokens: list[int]) -> str: ...

    def cancel(self, request_id: str) -> None:
        """Never blocks. Does nothing if the request has ended."""

    def stats(self) -> Stats:
        """Answers within a moment, whatever state the model is in."""

    def close(self) -> None:
        """End all requests and free the model."""
