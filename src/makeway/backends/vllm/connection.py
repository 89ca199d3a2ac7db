"""Present one vLLM to a supervisor as a `Process`, until that vLLM dies or stops answering."""

import asyncio
import hashlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from makeway.backends.vllm.admission import BatchAdmission
from makeway.backends.vllm.bodies import Translator, encoded
from makeway.backends.vllm.client import VllmClient
from makeway.backends.vllm.dispatcher import Dispatcher, UpstreamRequest
from makeway.backends.vllm.launch import Launch
from makeway.backends.vllm.marks import MarkFilter
from makeway.backends.vllm.replies import ReplyParser
from makeway.backends.vllm.server import Server
from makeway.backends.vllm.thinking_budget import BUDGET_FIELD
from makeway.backends.vllm.weights import named_by_user, weights_digest
from makeway.errors import MakewayError, ModelError, UnavailableError
from makeway.models.names import ModelName
from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.request import Request
from makeway.protocol.settings import EngineSettings
from makeway.workers.client import HEARTBEAT_SECONDS, STUCK_HEARTBEATS
from makeway.workers.supervisor import ProcessExit

_SILENT_HEARTBEATS = 12

log = logging.getLogger("makeway.engine")


class Connection:
    def __init__(
        self,
        server: Server,
        name: str,
        model: ModelName,
        settings: EngineSettings,
        launch: Launch | None,
        on_new_weights: Callable[[str], None],
    ) -> None:
        """`on_new_weights` is called with a digest when a new vLLM appears at this address."""
        self._server, self._name, self._model, self._settings = server, name, model, settings
        self._launch, self._on_new_weights = launch, on_new_weights
        self._start_time: str | None = None
        self._slots = launch.slots if launch else settings.seqs_in_step
        self._client = VllmClient(server)
        self._over = threading.Event()
        self._killed = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="makeway-vllm", daemon=True
        )
        self._posting = threading.Lock()
        self._error: MakewayError | None = None

    def load(self) -> ModelInfo:
        self._wait_until_up()
        client, settings = self._client, self._settings
        client.choose_model(self._model.source if settings.backend_url else "")
        served, (kind, dimensions) = client.model, client.kind()
        identity = [served.get("root") or served["id"], self._launch and self._launch.identity]
        fingerprint = hashlib.sha256(f"vllm {identity!a}".encode()).hexdigest()[:16]
        name, ctx = self._name or ModelName(served["id"]).label, served["max_model_len"]
        info = ModelInfo(
            name, "vllm", ctx, self._slots, fingerprint, kind, dimensions, scores_labels=False
        )
        info = replace(info.with_obstacle("the model runs on vLLM"), weights=self._weights())
        self._translator = Translator(served["id"], info, client.tokenize)
        self._kv_tokens = client.kv_cache()[0]
        self._admission = BatchAdmission(self._slots, self._kv_tokens, settings.batch_share)
        self._dispatcher = Dispatcher(self._server, self._admission, ctx, self._is_down)
        self._thread.start()
        return info

    def generate(self, request: Request, sink: Sink) -> None:
        route, fields = self._translator.translate(request)
        if self._dispatcher.budgets.is_refused:
            fields.pop(BUDGET_FIELD, None)
        body = encoded(fields)
        parser = ReplyParser(request, MarkFilter.for_body(body))
        limit = self._settings.time_limit(request.sampling.timeout)
        call = UpstreamRequest(request, sink, route, body, limit, parser)
        with self._posting:
            if self._error:
                raise UnavailableError(str(self._error))
            self._loop.call_soon_threadsafe(self._dispatcher.add, call)
        call.accepted.result()

    def tokenize(self, request: Request) -> list[int]:
        if isinstance(request.prompt, list):
            return request.prompt
        return self._client.tokenize(self._translator.prompt(request))

    def detokenize(self, tokens: list[int]) -> str:
        return str(self._client.ask("/detokenize", {"tokens": tokens})["prompt"])

    def cancel(self, request_id: str) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._dispatcher.cancel, request_id)

    def stats(self) -> Stats:
        admission = self._admission
        return Stats(
            running={lane: len(keys) for lane, keys in admission.running.items()},
            waiting={"interactive": 0, "batch": len(admission.waiting)},
            busy_seconds=dict(self._dispatcher.busy_seconds),
            kv_tokens=self._kv_tokens,
            kv_in_use=admission.kv_in_use,
            memory_bytes=self._server.memory(),
        )

    def wait(self) -> ProcessExit:
        how = "stopped answering"
        silent = stuck = chunks = 0
        while not self._over.wait(HEARTBEAT_SECONDS):
            health = self._client.health()
            if health == "down":
                break
            in_use = any(self._admission.running.values())
            silent = silent + 1 if health == "silent" else 0
            # vLLM reports good health even while its engine hangs.
            stuck = stuck + 1 if in_use and chunks == self._dispatcher.chunks else 0
            if silent >= _SILENT_HEARTBEATS or stuck >= STUCK_HEARTBEATS:
                how = "hung"
                break
            chunks = self._dispatcher.chunks
            share = self._client.kv_cache()[1] if in_use else 0.0
            self._loop.call_soon_threadsafe(self._dispatcher.note_kv_usage, share)
            self._notice_replacement()
        process_exit = ProcessExit(how, by_fault=False, ours=not self._settings.backend_url)
        if not self._killed:
            process_exit = self._server.process_exit(2) or process_exit
            if cause := self._server.cause():
                log.error("The last error in vLLM's log: %s", cause)
        return process_exit._replace(how=f"({self._server}) {process_exit.how}")

    def kill(self) -> None:
        self._killed = True
        self._over.set()

    def end(self, error: MakewayError) -> None:
        with self._posting:
            self._error = error
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._dispatcher.end(error), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._loop.close()
        self._client.close()
        self._server.stop()

    def _weights(self) -> str:
        """Return a digest that identifies vLLM's weights.

        An attached vLLM says nothing of its weights, but keeps them as long as it runs, so its
        start time stands in for them.
        """
        if self._launch:
            return weights_digest(self._launch.weights.identity())
        self._start_time = None if named_by_user() else self._client.start_time()
        return weights_digest(self._start_time)

    def _notice_replacement(self) -> None:
        """Notice a new vLLM. Behind a proxy, one can take over without a failed health check."""
        latest = self._start_time and self._client.start_time()
        if latest and latest != self._start_time:
            self._start_time = latest
            self._on_new_weights(weights_digest(latest))

    def _is_down(self) -> bool:
        if self._client.health() == "down":
            self._over.set()
        return self._over.is_set()

    def _wait_until_up(self) -> None:
        server, deadline = self._server, time.monotonic() + self._server.patience
        while self._client.health() != "well":
            if process_exit := server.process_exit(0):
                raise ModelError(f"vLLM {process_exit.how} while it started: {server.cause()}")
            if time.monotonic() > deadline or self._over.wait(0.25):
                raise ModelError(f"{server} doesn't answer. Is it running, and ready?")
