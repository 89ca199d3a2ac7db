"""`Engine`, the Python API for ordinary and threaded programs.

However a call ends, Ctrl-C included, it leaves no request running.
"""

import queue
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Self, Unpack

from makeway.api.embedding import Embedding, EmbedOptions, Matrix
from makeway.api.keywords import Settings
from makeway.api.options import (
    RETRY_SECONDS,
    BatchItem,
    CallOptions,
    ModelArgument,
    Options,
    Prompt,
    batch_window,
    check_many,
    engine_settings,
    open_model,
    to_tokenize,
)
from makeway.api.reranking import Ranked, RerankOptions, ranked
from makeway.api.results import Collector, OnResult, OnText, Result, StreamState
from makeway.errors import OverloadedError, RequestError
from makeway.protocol.backend import Backend, ModelKind
from makeway.protocol.events import Done, Event
from makeway.protocol.request import Request
from makeway.structure.grammar import check_constraint


class Engine:
    """A model in this process. Any number of threads may call it, and they share its steps."""

    def __init__(self, model: ModelArgument = None, **settings: Unpack[Settings]) -> None:
        self._backend, self._close = open_model(self, model, engine_settings(settings))

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Result:
        call = CallOptions.of(options, "interactive")
        with Stream(self, call, prompt, streamed=False) as stream:
            for _ in stream:
                pass
        return stream.result

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> "Stream":
        """Start an answer. Closing or dropping the stream cancels it."""
        return Stream(self, CallOptions.of(options, "interactive"), prompt)

    def generate_batch(
        self,
        prompts: Iterable[BatchItem],
        *,
        on_text: OnText | None = None,
        on_result: OnResult | None = None,
        **options: Unpack[Options],
    ) -> list[Result]:
        """One result for each prompt, in order. Callbacks run on the calling thread."""
        collector = Collector(options, on_text, on_result)
        check_constraint(collector.call.form)
        exchange = _BlockingExchange(self._backend)
        try:
            for index, prompt in enumerate(check_many(prompts)):
                try:
                    exchange.submit_patiently(index, collector.request(index, prompt))
                except RequestError as error:
                    collector.add(index, Done("error", error=error))
                while len(exchange.open) >= batch_window(self._backend.info) or exchange.ready:
                    collector.add(*exchange.next_event())
            while exchange.open:
                collector.add(*exchange.next_event())
        finally:
            exchange.cancel()
        return collector.results

    def embed(self, texts: str | Iterable[str], **options: Unpack[EmbedOptions]) -> Matrix:
        """A unit vector for each text, in order."""
        backend = self._backend_for("embedding")
        return _computed(backend, Embedding(texts, options, backend.info))

    def rerank(
        self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]
    ) -> list[Ranked]:
        """Each document's index and score, best first."""
        backend, asked = self._backend_for("reranking"), {**options, "query": query}
        scores = _computed(backend, Embedding(documents, asked, backend.info, ranks=True))
        return ranked(scores, options.get("top_n"))

    def _backend_for(self, kind: ModelKind) -> Backend:
        return self._backend

    def tokenize(self, prompt: Prompt, **options: Unpack[Options]) -> list[int]:
        """The tokens of a text, or those of a conversation as `generate` would read it."""
        request = to_tokenize(prompt, options)
        return self._backend.tokenize(request) if request.prompt else []

    def close(self) -> None:
        """End all requests and free the model's memory."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _computed(backend: Backend, embedding: Embedding) -> Matrix:
    exchange = _BlockingExchange(backend)
    try:
        for index, request in enumerate(embedding.requests):
            exchange.submit_patiently(index, request)
        while exchange.open:
            embedding.add(*exchange.next_event())
    finally:
        exchange.cancel()
    return embedding.vectors


class Stream(StreamState):
    """An answer's text, piece by piece."""

    def __init__(
        self, engine: Engine, call: CallOptions, prompt: Prompt, *, streamed: bool = True
    ) -> None:
        super().__init__(call)
        self._engine = engine  # A stream keeps its engine alive.
        self._exchange = _BlockingExchange(engine._backend)
        self._cancel = weakref.finalize(self, self._exchange.cancel)
        self._exchange.submit(0, call.request(prompt, streamed=streamed))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            while not self._ended:
                if text := self._take(self._exchange.next_event()[1]):
                    return text
        except KeyboardInterrupt:
            self.close()
            raise
        raise StopIteration

    def close(self) -> None:
        self._cancel()
        self._ended = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _BlockingExchange:
    """Requests in flight, and their events in order of arrival."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._events: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()
        self.open: dict[int, str] = {}

    @property
    def ready(self) -> bool:
        return not self._events.empty()

    def submit(self, index: int, request: Request) -> None:
        self.open[index] = request.id  # First, so that Ctrl-C can't leave a request unknown.
        try:
            self._backend.generate(request, lambda event: self._events.put((index, event)))
        except Exception:
            del self.open[index]
            raise

    def submit_patiently(self, index: int, request: Request) -> None:
        """Other callers may have filled the queue."""
        while True:
            with suppress(OverloadedError):
                return self.submit(index, request)
            time.sleep(RETRY_SECONDS)

    def next_event(self) -> tuple[int, Event]:
        while True:
            try:
                # On Windows, Ctrl-C doesn't interrupt a wait that has no limit.
                index, event = self._events.get(timeout=0.25)
            except queue.Empty:
                continue
            if isinstance(event, Done):
                del self.open[index]
            return index, event

    def cancel(self) -> None:
        for request_id in list(self.open.values()):
            self._backend.cancel(request_id)
