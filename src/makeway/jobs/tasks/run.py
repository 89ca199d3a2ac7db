"""Define `Run`: a running job, with the parts of the server that its task may use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from makeway.jobs.store.job import Job
from makeway.jobs.store.jobs import JobStore
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend, ModelInfo, Sink
from makeway.protocol.owners import salt_of
from makeway.protocol.request import Request


class Translation(Protocol):
    """The requests that a body for one of the API's routes stands for, and the route's reply."""

    requests: list[Request]
    answers: list[Answer]

    def encoded(self) -> Iterator[bytes]: ...


@dataclass(frozen=True)
class Translator:
    """The server's translation of OpenAI's routes, which the lines of a batch file need."""

    translate: Callable[[ModelInfo, str, Json], Translation]
    """Takes the model, the route and the body, and returns their translation."""
    error_reply: Callable[[Exception], tuple[int, Json]]


class Models(Protocol):
    """All the models of the server."""

    def embedder(self, name: str) -> Backend: ...

    def has_chats(self) -> bool:
        """Whether someone is waiting for any of the models."""


@dataclass(frozen=True)
class Run:
    job: Job
    store: JobStore
    backend: Backend
    translator: Translator
    models: Models
    wake: Callable[[], None]
    """Any thread may call this to make the runner look at its jobs again."""

    def send(self, request: Request, sink: Sink, backend: Backend | None = None) -> None:
        """Send a request to the job's model, or to another `backend`."""
        (backend or self.backend).generate(request.salted(salt_of(self.job.owner)), sink)
