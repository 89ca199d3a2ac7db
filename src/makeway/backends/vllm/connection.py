"""One life of a vLLM, as its supervisor sees it."""

import asyncio
import hashlib
import logging
import threading
import time
from contextlib import suppress

from makeway.backends.vllm.admission import Gate
from makeway.backends.vllm.bodies import Translator, encoded
from makeway.backends.vllm.client import Inquiry
from makeway.backends.vllm.dispatcher import Call, Traffic
from makeway.backends.vllm.launch import Launch
from makeway.backends.vllm.replies import Reading
from makeway.backends.vllm.server import Server
from makeway.errors import MakewayError, ModelError, UnavailableError
from makeway.models.names import ModelName
from makeway.protocol.backend import ModelInfo, Sink, Stats
from makeway.protocol.request import Request
from makeway.protocol.settings import EngineSettings
from makeway.workers.client import PULSE_SECONDS, STUCK_PULSES
from makeway.workers.supervisor import Death

_SILENT_PULSES = 12

log = logging.getLogger("makeway.engine")


class Connection:
    def __init__(
        self,
        server: Server,
        name: str,
        model: ModelName,
        settings: EngineSettings,
        launch: Launch | None,
    ) -> None:
        self._server, self._name, self._model, self._settings = server, name, model, settings
        self._launch = launch
        self._slots = launch.slots if launch else settings.max_seqs
        self._inquiry = Inquiry(server)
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
        inquiry, settings = self._inquiry, self._settings
        inquiry.choose_model(self._model.source if settings.backend_url else "")
        served, (kind, dimensions) = inquiry.model, inquiry.kind()
        identity = [served.get("root") or served["id"], self._launch and self._launch.identity]
        fingerprint = hashlib.sha256(f"vllm {identity!a}".encode()).hexdigest()[:16]
        name, ctx = self._name or ModelName(served["id"]).label, served["max_model_len"]
        info = ModelInfo(name, "vllm", ctx, self._slots, fingerprint, kind, dimensions)
        self._translator = Translator(served["id"], info, inquiry.tokenize)
        self._kv_tokens = inquiry.kv_cache()[0]
        self._gate = Gate(self._slots, self._kv_tokens, settings.batch_share)
        self._traffic = Traffic(self._server, self._gate, ctx, self._is_down)
        self._thread.start()
        return info

    def generate(self, request: Request, sink: Sink) -> None:
        reading, (route, body) = Reading(request), self._translator.translate(request)
        limit = self._settings.time_limit(request.sampling.timeout)
        call = Call(request, sink, route, encoded(body), limit, reading)
        with self._posting:
            if self._error:
                raise UnavailableError(str(self._error))
            self._loop.call_soon_threadsafe(self._traffic.add, call)
        call.accepted.result()

    def tokenize(self, request: Request) -> list[int]:
        if isinstance(request.prompt, list):
            return request.prompt
        return self._inquiry.tokenize(self._translator.prompt(request))

    def detokenize(self, tokens: list[int]) -> str:
        return str(self._inquiry.ask("/detokenize", {"tokens": tokens})["prompt"])

    def cancel(self, request_id: str) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._traffic.cancel, request_id)

    def stats(self) -> Stats:
        gate = self._gate
        return Stats(
            running={lane: len(keys) for lane, keys in gate.running.items()},
            waiting={"interactive": 0, "batch": len(gate.waiting)},
            busy_seconds=dict(self._traffic.busy_seconds),
            kv_tokens=self._kv_tokens,
            kv_in_use=gate.kv_in_use,
            memory_bytes=self._server.memory(),
        )

    def wait(self) -> Death:
        silent = stuck = chunks = 0
        while not self._over.wait(PULSE_SECONDS) and (health := self._inquiry.health()) != "down":
            in_use = any(self._gate.running.values())
            silent = silent + 1 if health == "silent" else 0
            # Its health stays good while its engine hangs.
            stuck = stuck + 1 if in_use and chunks == self._traffic.chunks else 0
            if silent >= _SILENT_PULSES or stuck >= STUCK_PULSES:
                break
            chunks, share = self._traffic.chunks, self._inquiry.kv_cache()[1] if in_use else 0.0
            self._loop.call_soon_threadsafe(self._traffic.note_reading, share)
        how = "hung" if silent >= _SILENT_PULSES or stuck >= STUCK_PULSES else "stopped answering"
        death = Death(how, by_fault=False, ours=not self._settings.backend_url)
        if not self._killed:
            death = self._server.death(2) or death
            if cause := self._server.cause():
                log.error("The last error in vLLM's log: %s", cause)
        return death._replace(how=f"({self._server}) {death.how}")

    def kill(self) -> None:
        self._killed = True
        self._over.set()

    def end(self, error: MakewayError) -> None:
        with self._posting:
            self._error = error
        if self._thread.is_alive():
            asyncio.run_coroutine_threadsafe(self._traffic.end(error), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
        self._loop.close()
        self._inquiry.close()
        self._server.stop()

    def _is_down(self) -> bool:
        if self._inquiry.health() == "down":
            self._over.set()
        return self._over.is_set()

    def _wait_until_up(self) -> None:
        server, deadline = self._server, time.monotonic() + self._server.patience
        while self._inquiry.health() != "well":
            if death := server.death(0):
                raise ModelError(f"vLLM {death.how} while it started: {server.cause()}")
            if time.monotonic() > deadline or self._over.wait(0.25):
                raise ModelError(f"{server} doesn't answer. Is it running, and ready?")
