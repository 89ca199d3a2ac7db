"""`AsyncEngine`, the Python API for asyncio.

It never blocks the event loop, and cancelling a task cancels its requests.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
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
from makeway.errors import ClosedError, OverloadedError, RequestError
from makeway.protocol.backend import Backend, ModelInfo, ModelKind
from makeway.protocol.events import Done
from makeway.protocol.exchange import Exchange
from makeway.protocol.request import Request
from makeway.structure.grammar import check_constraint


class AsyncEngine:
    """`Engine` for an event loop, which it never blocks. The model loads on entry or first use."""

    def __init__(self, model: ModelArgument = None, **settings: Unpack[Settings]) -> None:
        self._model = model
        self._settings = engine_settings(settings)
        self._backend: Backend | None = None
        self._loading = threading.Lock()
        self._closed = False

    async def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Result:
        call = CallOptions.of(options, "interactive")
        async with AsyncStream(self, call, prompt, streamed=False) as stream:
            async for _ in stream:
                pass
        return stream.result

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> "AsyncStream":
        """The answer starts with the first read. Closing or dropping the stream cancels it."""
        return AsyncStream(self, CallOptions.of(options, "interactive"), prompt)

    async def generate_batch(
        self,
        prompts: Iterable[BatchItem],
        *,
        on_text: OnText | None = None,
        on_result: OnResult | None = None,
        **options: Unpack[Options],
    ) -> list[Result]:
        """One result for each prompt, in order. Callbacks run on the event loop."""
        collector = Collector(options, on_text, on_result)
        await asyncio.to_thread(check_constraint, collector.call.form)
        exchange = await self._exchange()
        try:
            for index, prompt in enumerate(check_many(prompts)):
                try:
                    await _submit_patiently(exchange, index, collector.request(index, prompt))
                except RequestError as error:
                    collector.add(index, Done("error", error=error))
                while len(exchange) >= batch_window(exchange.backend.info) or exchange.ready:
                    collector.add(*await anext(exchange))
            async for index, event in exchange:
                collector.add(index, event)
        finally:
            exchange.cancel()
        return collector.results

    async def embed(self, texts: str | Iterable[str], **options: Unpack[EmbedOptions]) -> Matrix:
        """A unit vector for each text, in order."""
        return await self._computed(partial(Embedding, texts, options), "embedding")

    async def rerank(
        self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]
    ) -> list[Ranked]:
        """Each document's index and score, best first."""
        prepare = partial(Embedding, documents, {**options, "query": query}, ranks=True)
        return ranked(await self._computed(prepare, "reranking"), options.get("top_n"))

    async def _computed(self, prepare: Callable[[ModelInfo], Embedding], kind: ModelKind) -> Matrix:
        exchange = await self._exchange_for(kind)
        embedding = await asyncio.to_thread(prepare, exchange.backend.info)
        try:
            for index, request in enumerate(embedding.requests):
                await _submit_patiently(exchange, index, request)
            async for index, event in exchange:
                embedding.add(index, event)
        finally:
            exchange.cancel()
        return embedding.vectors

    async def tokenize(self, prompt: Prompt, **options: Unpack[Options]) -> list[int]:
        """The tokens of a text, or those of a conversation as `generate` would read it."""
        request, backend = to_tokenize(prompt, options), (await self._exchange()).backend
        return await asyncio.to_thread(backend.tokenize, request) if request.prompt else []

    async def close(self) -> None:
        """End all requests and free the model's memory."""
        await asyncio.to_thread(self._unload)

    async def __aenter__(self) -> Self:
        await self._exchange()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _exchange(self) -> Exchange:
        return Exchange(self._backend or await asyncio.to_thread(self._load))

    async def _exchange_for(self, kind: ModelKind) -> Exchange:
        return await self._exchange()

    def _open(self) -> tuple[Backend, Callable[[], object]]:
        """Return the back end, and the function that closes the back end."""
        return open_model(self, self._model, self._settings)

    def _load(self) -> Backend:
        with self._loading:
            if self._closed:
                raise ClosedError()
            if self._backend is None:
                self._backend, self._close = self._open()
            return self._backend

    def _unload(self) -> None:
        with self._loading:
            self._closed = True
            if self._backend:
                self._close()


async def _submit_patiently(exchange: Exchange, index: int, request: Request) -> None:
    """Other callers may have filled the queue."""
    while True:
        with suppress(OverloadedError):
            return await exchange.submit(index, request)
        await asyncio.sleep(RETRY_SECONDS)


class AsyncStream(StreamState):
    """An answer's text, piece by piece."""

    def __init__(
        self, engine: AsyncEngine, call: CallOptions, prompt: Prompt, *, streamed: bool = True
    ) -> None:
        super().__init__(call)
        self._engine = engine
        self._request = call.request(prompt, streamed=streamed)
        self._exchange: Exchange | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        try:
            while not self._ended:
                if self._exchange is None:
                    self._exchange = await self._engine._exchange()
                    weakref.finalize(self, self._exchange.cancel)
                    await self._exchange.submit(0, self._request)
                if text := self._take((await anext(self._exchange))[1]):
                    return text
        except BaseException:
            await self.aclose()
            raise
        raise StopAsyncIteration

    async def aclose(self) -> None:
        if self._exchange is not None:
            self._exchange.cancel()
        self._ended = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
