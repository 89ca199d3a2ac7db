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
from makeway.protocol.backend import ModelInfo, ModelKind, Sink, Stats, check_request
from makeway.protocol.events import Done
from makeway.protocol.request import Request, Texts

_MAX_SEQS, _MOST_EMBEDDINGS = 16, 4
_RETRY_SECONDS = 1.0


class RemoteBackend:
    def __init__(self, reach: Callable[[], Client], kind: ModelKind | None) -> None:
        """`reach` is called again if the server has gone, as the shared one does when idle."""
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
        named = [each for each in served if each["id"] in spellings(client.model or "")]
        usual = [each for each in served if each["kind"] == (self._kind or "chat")]
        if not (models := named if client.model else usual or served * (self._kind is None)):
            wanted = f"model {client.model!r}" if client.model else f"{self._kind} model"
            names = ", ".join(each["id"] for each in served)
            raise RequestError(f"The server has no {wanted}. It has: {names}.", "model")
        model, self._client = models[0], client
        self.info = ModelInfo(
            model["id"],
            "server",
            model["max_model_len"],
            _MAX_SEQS,
            "",
            model["kind"],
            model["dimensions"],
            projector="the server knows",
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

    def _post(self, path: str, body: wire.Json) -> wire.Json:
        self._check_open()
        client = self._client
        try:
            return client.post(path, {"model": self.info.name} | body)
        except NoAnswer:
            self._reconnect(client)
            return self._client.post(path, {"model": self.info.name} | body)

    def _main(self) -> None:
        async def end() -> None:
            for task in (tasks := list(self._running.values())):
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
        del self._running[request_id]
        if task.cancelled() and not self._closed:
            sink(Done("cancelled"))
        elif (
            error := ModelError("The connection is closed.")
            if task.cancelled()
            else task.exception()
        ):
            known = error if isinstance(error, MakewayError) else MakewayError(repr(error))
            sink(Done("error", error=known))
        else:
            sink(task.result())

    async def _answer(self, request: Request, sink: Sink) -> Done:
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
