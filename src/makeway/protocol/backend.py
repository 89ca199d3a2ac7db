"""The one interface between the fronts and whatever runs the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from makeway.protocol.events import Event
from makeway.protocol.request import Lane, Request

Sink = Callable[[Event], None]
"""Called on the back end's thread, so it must only hand the event over."""


@dataclass(frozen=True)
class ModelInfo:
    name: str
    device: str
    ctx: int
    max_seqs: int
    fingerprint: str
    """Differs whenever the same request might get another answer."""


@dataclass(frozen=True)
class Stats:
    running: dict[Lane, int]
    waiting: dict[Lane, int]
    kv_tokens: int
    kv_in_use: int
    """Held by requests. The rest of the pool is free, or cache that yields to them."""
    parked_bytes: int


class Backend(Protocol):
    """Every method may be called from any thread."""

    @property
    def info(self) -> ModelInfo: ...

    def generate(self, request: Request, sink: Sink) -> None:
        """Check and queue a request. Either this raises, or `sink` gets exactly one `Done`.

        Blocks while the prompt is prepared, but not for the answer.
        """

    def tokenize(self, request: Request) -> list[int]:
        """The request's prompt, even if it is too long."""

    def cancel(self, request_id: str) -> None:
        """Never blocks. Does nothing if the request has ended."""

    def stats(self) -> Stats: ...

    def close(self) -> None:
        """End all requests and free the model."""
