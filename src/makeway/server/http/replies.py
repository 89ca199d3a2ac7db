"""The base classes that translate between an API and the back end.

A `Reply` holds the requests that a body stands for, and formats their answers in the API's shape.
It does no I/O, so that both routes and the rows of jobs can use it.
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo
from makeway.protocol.events import Event
from makeway.protocol.request import Request
from makeway.server.http.encoding import json_parts
from makeway.server.http.errors import error_body

_VALUES_OF_A_SCORE = 5


class Reply(ABC):
    closing = b"data: [DONE]\n\n"
    """The bytes that follow the last chunk of a stream."""
    stream_type = b"text/event-stream; charset=utf-8"

    def __init__(self, model: ModelInfo, requests: list[Request], *, stream: bool | None) -> None:
        self.id, self.model, self.streamed = uuid.uuid4().hex, model.name, bool(stream)
        self.requests = [replace(request, streamed=self.streamed) for request in requests]
        self.answers = [Answer() for _ in requests]

    @abstractmethod
    def whole(self) -> Json:
        """Return the body of the response, once every answer is done."""

    @abstractmethod
    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        """Return the chunks to stream for an event of the request at `index`."""

    def first_chunks(self) -> Iterable[Json]:
        return ()

    def last_chunks(self) -> Iterable[Json]:
        return ()

    def error_chunks(self, error: Exception) -> Iterable[Json]:
        return [error_body(error)[1]]

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    def frame(self, chunk: Json) -> str:
        """Format a chunk for the stream."""
        return f"data: {''.join(json_parts(chunk))}\n\n"

    @property
    def size(self) -> int:
        """The approximate number of JSON values in the reply so far, for `by_size`."""
        return sum(_VALUES_OF_A_SCORE + self.size_of(answer) for answer in self.answers)

    def size_of(self, scored: Event | Answer) -> int:
        """Estimate the number of JSON values that the log probabilities in `scored` take."""
        alternatives = self.requests[0].logprobs or 0
        return _VALUES_OF_A_SCORE * (1 + alternatives) * len(getattr(scored, "logprobs", ()))

    def encoded(self) -> Iterator[bytes]:
        return map(str.encode, json_parts(self.whole()))


class VectorsReply(Reply):
    """A reply of embeddings or of a reranker's scores. It is never streamed."""

    def rows(self) -> Iterator[NDArray[np.float32]]:
        """Yield one row for each text, in the order of the texts."""
        return (
            row for answer in self.answers for vectors in answer.vectors for row in vectors.rows
        )

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        return ()

    @property
    def size(self) -> int:
        return sum(vectors.rows.size for answer in self.answers for vectors in answer.vectors)
