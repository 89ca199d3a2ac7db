"""A `Backend` whose model is on a makeway server, reached through its public routes.

Cancelling a request closes its connection, which the server takes as the cancellation.
"""

import asyncio
import json
import threading
from collections.abc import Callable
from functools import partial

import httpx2

from makeway.client import wire
from makeway.client.http import Client, NoAnswer
from makeway.errors import MakewayError, ModelError, OverloadedError, RequestError
from makeway.models.library import spellings
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo, ModelKind, Sink, Stats, check_request
from makeway.protocol.events import Done
from makeway.protocol.request import Request, Texts

_MAX_SEQS = 16
_MOST_EMBEDDINGS = 4
"""The most embedding or reranking requests that are sent to the server at once."""
_RETRY_SECONDS = 1.0


class RemoteBackend:
    def __init__(self, reach: Callable[[], Client], kind: ModelKind | None) -> None:
        """`reach` returns a client, and is called again if the server has gone.

        The shared server does go when it has been idle. Unless the client names a model, the
        server's first model of this `kind` is used. With no `kind`, a chat model is preferred.
        """
        self._reach, self._kind = reach, kind
        self._connect()
        self._loop = asyncio.new_event_loop()
        self._http = self._client.for_asyncio()
        self._running: dict[str, asyncio.Task[Done]] = {}
        self._embeddings = asyncio.Semaphore(_MOST_EMBEDDINGS)
        self._reconnecting = threading.Lock()
        self._closed = False
        threading.Thread(target=self._main, name="makeway-client", daemon=True).start()

    def _connect(self) -> None:
        client = self._reach()
        served = client.get("/v1/models")["data"]
        if client.model:
            models = [each for each in served if each["id"] in spellings(client.model)]
        else:
            models = [each for each in served if each["kind"] == (self._kind or "chat")]
            if not models and self._kind is None:
                models = served
        if not models:
            wanted = f"model {client.model!r}" if client.model else f"{self._kind} model"
            names = ", ".join(each["id"] for each in served)
            raise RequestError(f"The server has no {wanted}. It has: {names}.", "model")
        model = models[0]
        self._client = client
        self.info = ModelInfo(
            name=model["id"],
            device="server",
            ctx=model["max_model_len"],
            max_seqs=_MAX_SEQS,
            fingerprint="",
            kind=model["kind"],
            dimensions=model["dimensions"],
            projector="the server knows",  # Let images pass here, for the server to check.
            adapters=tuple((e["id"], "") for e in served if e["parent"] == model["id"]),
        )

    def _reconnect(self, failed: Client) -> None:
        with self._reconnecting:
            if self._client is failed:
                self._connect()
                failed.close()

    def generate(self, request: Request, sink: Sink) -> None:
        self._check_open()
        check_request(request, self.info)
        self._loop.call_soon_threadsafe(self._start, request, sink)

    def tokenize(self, request: Request) -> list[int]:
        return list(self._post("/tokenize", wire.prompt_fields(request))["tokens"])

    def detokenize(self, tokens: list[int]) -> str:
        return str(self._post("/detokenize", {"tokens": tokens})["prompt"])

    def cancel(self, request_id: str) -> None:
        if not self._closed:
            self._loop.call_soon_threadsafe(self._cancel, request_id)

    def stats(self) -> Stats:
        return Stats()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _check_open(self) -> None:
        if self._closed:
            raise ModelError("The connection is closed.")

    def _post(self, path: str, body: Json) -> Json:
        self._check_open()
        client = self._client
        try:
            return client.post(path, {"model": self.info.name} | body)
        except NoAnswer:
            self._reconnect(client)
            return self._client.post(path, {"model": self.info.name} | body)

    def _main(self) -> None:
        """Run the event loop on this back end's thread until `close`, and then end all requests."""

        async def end() -> None:
            tasks = list(self._running.values())
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._http.aclose()

        self._loop.run_forever()
        self._loop.run_until_complete(end())
        self._loop.close()
        self._client.close()

    def _start(self, request: Request, sink: Sink) -> None:
        task = self._running[request.id] = self._loop.create_task(self._answer(request, sink))
        task.add_done_callback(partial(self._end, request.id, sink))

    def _cancel(self, request_id: str) -> None:
        if task := self._running.get(request_id):
            task.cancel()

    def _end(self, request_id: str, sink: Sink, task: "asyncio.Task[Done]") -> None:
        """Send the one `Done` of a request whose task has ended."""
        del self._running[request_id]
        if task.cancelled() and not self._closed:
            sink(Done("cancelled"))
        elif task.cancelled():
            sink(Done("error", error=ModelError("The connection is closed.")))
        elif error := task.exception():
            known = error if isinstance(error, MakewayError) else MakewayError(repr(error))
            sink(Done("error", error=known))
        else:
            sink(task.result())

    async def _answer(self, request: Request, sink: Sink) -> Done:
        """Ask the server. Reconnect once if it has gone, and retry batch work while it is full."""
        may_reconnect = True
        while True:
            client = self._client
            try:
                if not isinstance(request.prompt, Texts):
                    return await self._ask(client, request, sink)
                async with self._embeddings:
                    return await self._ask(client, request, sink)
            except OverloadedError:
                if request.lane != "batch":
                    raise
                await asyncio.sleep(_RETRY_SECONDS)
            except httpx2.TransportError as error:
                if not (may_reconnect and isinstance(error, httpx2.ConnectError)):
                    raise client.no_answer(error) from None
                may_reconnect = False
                await asyncio.to_thread(self._reconnect, client)

    async def _ask(self, client: Client, request: Request, sink: Sink) -> Done:
        path, body = wire.body_of(request)
        content = json.dumps({"model": self.info.name} | body)
        reader = wire.ReplyReader(request, sink)
        async with self._http.stream(
            "POST", client.url + path, content=content, headers=client.headers
        ) as response:
            if response.is_success and body.get("stream"):
                async for line in response.aiter_lines():
                    if line.startswith("data: {"):
                        reader.read(json.loads(line.removeprefix("data: ")))
            else:
                await response.aread()
                if not response.is_success:
                    raise client.refusal(response)
                reader.read(response.json())
        return reader.done()
