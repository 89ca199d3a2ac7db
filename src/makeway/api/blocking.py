"""Provide `Engine`, the Python API for ordinary and threaded programs.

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
    """A model that runs in this process.

        with makeway.Engine("HuggingFaceTB/SmolLM2-360M-Instruct", ctx=4096) as engine:
            print(engine.generate("Name a fruit.").text)

    `model` is a GGUF file, a folder, or a Hugging Face repository as "org/repo[:QUANT]", which is
    downloaded if need be. Without it, the default model is used. `settings` are the engine flags of
    `makeway serve` as keywords, such as `ctx`, `threads` and `gpu_layers`.

    Any number of threads may call an engine at once, and their requests are computed together.
    Closing or dropping the engine frees the model's memory. To share one copy of a model between
    processes, use `makeway.connect` instead.
    """

    def __init__(self, model: ModelArgument = None, **settings: Unpack[Settings]) -> None:
        self._backend, self._close = open_model(self, model, engine_settings(settings))

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Result:
        """Return the whole answer to a prompt, as a `Result`.

        `prompt` is a string, which becomes one user message, or a conversation as a list of
        `{"role": ..., "content": ...}`. The options are:

            system                  The system message.
            raw                     If true, continue the string without the chat template.
            max_tokens, stop        End the answer after so many tokens, or at a stop string.
            temperature, top_p, top_k, min_p, seed, logit_bias, ignore_eos, frequency_penalty,
            presence_penalty, repetition_penalty
                                    Control sampling. Otherwise the model's defaults apply.
            schema                  Answer in JSON that fits this JSON schema or pydantic model.
                                    `Result.data` has the parsed value.
            regex, choice, grammar  Answer with a match of a regular expression, with one of
                                    a list of strings, or within a Lark grammar.
            format_instruction      If false, don't show the model the schema or the choices.
            tools, tool_choice      Offer functions in OpenAI's format. The choice is "auto",
                                    "none", "required" or a function's name.
            images                  Images to show with the last user message.
            reasoning_effort        How long a reasoning model thinks, from "none" to "max".
            chat_template_kwargs    Further variables for the chat template.
            logprobs                Report each token's log probability, with so many alternatives.
            lora                    The name of one of the engine's LoRA adapters.
            priority                "interactive" (the default), or "batch" to make way for chats.
            timeout                 A time limit in seconds, if shorter than the engine's.

        Raises `RequestError` for an invalid argument, `ContextLengthError` if the prompt is too
        long, `OverloadedError` if the queue is full, and `ModelError` if the model fails.
        """
        call = CallOptions.of(options, "interactive")
        with Stream(self, call, prompt, streamed=False) as stream:
            for _ in stream:
                pass
        return stream.result

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> "Stream":
        """Start an answer, and return an iterator over the pieces of its text.

        The arguments are those of `generate`. Closing or dropping the stream cancels the request.
        """
        return Stream(self, CallOptions.of(options, "interactive"), prompt)

    def generate_batch(
        self,
        prompts: Iterable[BatchItem],
        *,
        on_text: OnText | None = None,
        on_result: OnResult | None = None,
        **options: Unpack[Options],
    ) -> list[Result]:
        """Answer many prompts, and return a `Result` for each, in the prompts' order.

        `prompts` is any iterable, and is read as the engine has room. The `options` of `generate`
        apply to every prompt. To override them for one prompt, make it a dict, as in `{"prompt":
        "Name a river.", "max_tokens": 5}`. By default the prompts have batch priority, so they make
        way for chats.

        A prompt that fails does not raise: its result has an `error`, and the others go on.
        `on_text(index, text)` is called for each piece of text, and `on_result(index, result)` for
        each finished answer. Both run on the calling thread.

        For work that must survive an interruption, use `makeway.batch`.
        """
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
        """Return a float32 array with a unit vector for each text, in the texts' order.

        This needs an embedding model. A text that is too long is an error, unless `truncate` is
        true. `dimensions` shortens the vectors. `priority` and `timeout` are as in `generate`, but
        many texts have batch priority by default.
        """
        backend = self._backend_for("embedding")
        return _computed(backend, Embedding(texts, options, backend.info))

    def rerank(
        self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]
    ) -> list[Ranked]:
        """Score documents against a query, and return each one's index and score, best first.

        This needs a reranker. `top_n` keeps only the best documents. A document that is too long is
        an error, unless `truncate` is true. `priority` and `timeout` are as in `embed`.
        """
        backend = self._backend_for("reranking")
        with_query = {**options, "query": query}
        scores = _computed(backend, Embedding(documents, with_query, backend.info, ranks=True))
        return ranked(scores, options.get("top_n"))

    def _backend_for(self, kind: ModelKind) -> Backend:
        """Return the back end of the model of this kind. A server connection overrides this."""
        return self._backend

    def tokenize(self, prompt: Prompt, **options: Unpack[Options]) -> list[int]:
        """Return the token ids of a text or a conversation.

        A string without options is tokenized as it is. For a conversation, or with any option, the
        tokens are those that `generate` would read, the chat template included.
        """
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
    """An iterator over the pieces of an answer's text, which `Engine.stream` returns.

        stream = engine.stream("Name a river.")
        for text in stream:
            print(text, end="")
        print(stream.result.finish_reason)

    Closing the stream, dropping it or leaving its `with` block cancels the request.
    """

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
                _, event = self._exchange.next_event()
                if text := self._take(event):
                    return text
        except KeyboardInterrupt:
            self.close()
            raise
        raise StopIteration

    def close(self) -> None:
        """Cancel the request if it is still running. `result` then has the text that was read."""
        self._cancel()
        self._ended = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _BlockingExchange:
    """The blocking counterpart of `Exchange`: requests in flight, and their events as they come."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._events: queue.SimpleQueue[tuple[int, Event]] = queue.SimpleQueue()
        self.open: dict[int, str] = {}

    @property
    def ready(self) -> bool:
        return not self._events.empty()

    def submit(self, index: int, request: Request) -> None:
        # Record the request before it starts, so that it is cancelled wherever Ctrl-C strikes.
        self.open[index] = request.id
        try:
            self._backend.generate(request, lambda event: self._events.put((index, event)))
        except Exception:
            del self.open[index]
            raise

    def submit_patiently(self, index: int, request: Request) -> None:
        """Submit a request, and retry for as long as other callers keep the queue full."""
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
