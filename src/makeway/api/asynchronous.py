"""Provide `AsyncEngine`, the Python API for asyncio.

It never blocks the event loop, and cancelling a task cancels the task's requests.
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
    """A model that runs in this process, for asyncio programs.

        async with makeway.AsyncEngine("HuggingFaceTB/SmolLM2-360M-Instruct") as engine:
            print((await engine.generate("Name a fruit.")).text)

    The arguments and the methods are those of `Engine`. The model loads on another thread, when
    `async with` is entered or at the first call, so the event loop is never blocked. Cancelling a
    task cancels its requests.
    """

    def __init__(self, model: ModelArgument = None, **settings: Unpack[Settings]) -> None:
        self._model = model
        self._settings = engine_settings(settings)
        self._backend: Backend | None = None
        self._loading = threading.Lock()
        self._closed = False

    async def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Result:
        """Return the whole answer to a prompt. `Engine.generate` describes the arguments."""
        call = CallOptions.of(options, "interactive")
        async with AsyncStream(self, call, prompt, streamed=False) as stream:
            async for _ in stream:
                pass
        return stream.result

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> "AsyncStream":
        """Return an async iterator over the answer's text. The arguments are those of `generate`.

        The request starts with the first read. Closing or dropping the stream cancels the request.
        """
        return AsyncStream(self, CallOptions.of(options, "interactive"), prompt)

    async def generate_batch(
        self,
        prompts: Iterable[BatchItem],
        *,
        on_text: OnText | None = None,
        on_result: OnResult | None = None,
        **options: Unpack[Options],
    ) -> list[Result]:
        """Answer many prompts, and return a `Result` for each, in the prompts' order.

        `Engine.generate_batch` describes the arguments. The callbacks run on the event loop.
        """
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
        """Return a float32 array with a unit vector for each text. See `Engine.embed`."""
        return await self._computed(partial(Embedding, texts, options), "embedding")

    async def rerank(
        self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]
    ) -> list[Ranked]:
        """Return each document's index and score for the query, best first. See `Engine.rerank`."""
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
        """Return the token ids of a text or a conversation. See `Engine.tokenize`."""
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
        """Return an exchange with the model of this kind. A server connection overrides this."""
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
    """Submit a request, and retry for as long as other callers keep the queue full."""
    while True:
        with suppress(OverloadedError):
            return await exchange.submit(index, request)
        await asyncio.sleep(RETRY_SECONDS)


class AsyncStream(StreamState):
    """An async iterator over the pieces of an answer's text, which `AsyncEngine.stream` returns.

    Once the stream has ended, `result` has the whole answer. Closing the stream, dropping it or
    leaving its `async with` block cancels the request.
    """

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
                _, event = await anext(self._exchange)
                if text := self._take(event):
                    return text
        except BaseException:
            await self.aclose()
            raise
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Cancel the request if it is still running. `result` then has the text that was read."""
        if self._exchange is not None:
            self._exchange.cancel()
        self._ended = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
