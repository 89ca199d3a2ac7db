"""Send requests to vLLM when `admission` allows, and pass their events on.

Everything runs on one event loop, so nothing here takes a lock.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

import httpx2

from makeway.backends.vllm.admission import BatchAdmission
from makeway.backends.vllm.bodies import EMBEDDINGS, encoded
from makeway.backends.vllm.client import client_options, parsed
from makeway.backends.vllm.replies import ReplyParser, error_of
from makeway.backends.vllm.server import Server
from makeway.backends.vllm.thinking_budget import BUDGET_FIELD, BudgetWatch
from makeway.errors import (
    CrashError,
    MakewayError,
    ModelError,
    OverloadedError,
    RequestError,
    embedding_timeout,
)
from makeway.protocol import Json
from makeway.protocol.backend import Sink, check_queue
from makeway.protocol.request import LANES, Lane, Request

_BYTES_IN_A_TOKEN = 4
_RETRY_SECONDS = 0.5
_LIMIT_TOO_LARGE = re.compile(
    r"max_(completion_)?tokens'? is too large|in the completion|requested \d+ output"
)


@dataclass(eq=False)
class UpstreamRequest:
    request: Request
    sink: Sink
    route: str
    body: bytes
    time_limit: float
    parser: ReplyParser
    accepted: Future[None] = field(default_factory=Future)
    """The outcome of submitting the request.

    For a chat it waits for vLLM's HTTP status, so that a refusal comes before a stream begins.
    """
    task: asyncio.Task[None] | None = None


class Dispatcher:
    def __init__(
        self, server: Server, admission: BatchAdmission, ctx: int, is_down: Callable[[], bool]
    ) -> None:
        """`is_down` asks whether vLLM is down. If it says so, the supervisor will call `end`."""
        self._http = httpx2.AsyncClient(
            **client_options(server), timeout=httpx2.Timeout(None, connect=30)
        )
        self._admission, self._ctx, self._is_down = admission, ctx, is_down
        self._calls: dict[str, UpstreamRequest] = {}
        self._error: MakewayError | None = None
        self.busy_seconds: dict[Lane, float] = dict.fromkeys(LANES, 0.0)
        """The time of each lane, by its share of the requests, since vLLM's steps can't be seen."""
        self._counted_until = time.perf_counter()
        self.chunks = 0
        self.budgets = BudgetWatch()

    def add(self, call: UpstreamRequest) -> None:
        admission, request = self._admission, call.request
        queued = admission.waiting if request.lane == "batch" else admission.running[request.lane]
        try:
            check_queue(request.lane, len(queued))
        except OverloadedError as error:
            call.accepted.set_exception(error)
            return
        self._count_time()
        self._calls[request.id] = call
        admission.add(request.id, request.lane, len(call.body) // _BYTES_IN_A_TOKEN)
        if request.lane == "batch" or call.route == EMBEDDINGS:  # Their replies may take long.
            _accept(call)
        if request.lane == "batch":
            self._release()
        else:
            self._start(call)

    def cancel(self, request_id: str) -> None:
        if call := self._calls.get(request_id):
            if call.task:
                call.task.cancel()  # This closes the connection, so vLLM aborts the request.
            else:
                self._finish(call, None)

    def note_kv_usage(self, kv_share: float) -> None:
        self._count_time()
        self._admission.note_kv_usage(kv_share)
        self._release()

    async def end(self, error: MakewayError) -> None:
        self._error = error
        tasks = [call.task for call in self._calls.values() if call.task]
        for key in list(self._calls):
            self.cancel(key)
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._http.aclose()

    def _release(self) -> None:
        if self._error:
            return
        for key in self._admission.release():
            self._start(self._calls[key])

    def _start(self, call: UpstreamRequest) -> None:
        call.task = asyncio.create_task(self._carry(call))
        # The task can't call `_finish` itself, since it may be cancelled before it has begun.
        call.task.add_done_callback(partial(self._finish, call))

    def _finish(self, call: UpstreamRequest, task: asyncio.Task[None] | None) -> None:
        self._count_time()
        del self._calls[call.request.id]
        self._admission.remove(call.request.id)
        failure = task.exception() if task and not task.cancelled() else self._error
        if failure and not isinstance(failure, MakewayError):
            failure = ModelError(f"vLLM's reply can't be read: {failure!r}")
        assert failure is None or isinstance(failure, MakewayError)
        if failure and not call.accepted.done():
            call.accepted.set_exception(failure)
        else:
            _accept(call)
            for event in (*call.parser.flush(), call.parser.done(failure)):
                call.sink(event)
        budget = getattr(call.request.prompt, "thinking_budget", None)
        self.budgets.note_thought(budget, call.parser.thought_tokens)
        self._release()

    async def _carry(self, call: UpstreamRequest) -> None:
        call.parser.start()
        try:
            async with asyncio.timeout(call.time_limit):
                await self._send_patiently(call)
        except TimeoutError:
            if call.route == EMBEDDINGS:
                raise embedding_timeout() from None
            call.parser.guard = "timeout"
        except (httpx2.HTTPError, ModelError, OverloadedError) as error:
            if await asyncio.to_thread(self._is_down):
                await asyncio.Future()  # Wait for `end`, or a job would use up its retries.
            if isinstance(error, MakewayError):
                raise
            raise CrashError(f"The connection to vLLM broke: {error!r}. Try again.") from None

    async def _send_patiently(self, call: UpstreamRequest) -> None:
        while True:
            try:
                return await self._send(call)
            except RequestError as error:
                call.body = encoded(self._without_refused(json.loads(call.body), error))
                continue
            except OverloadedError:
                if call.request.lane == "interactive" or call.parser.has_begun:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    def _without_refused(self, body: Json, error: RequestError) -> Json:
        """Return a body that vLLM may take, or raise the error if the request is at fault."""
        if BUDGET_FIELD in body and BUDGET_FIELD in str(error):
            self.budgets.note_refusal(error)
            return {name: value for name, value in body.items() if name != BUDGET_FIELD}
        # Some versions of vLLM refuse a limit past the context's end. Without a limit, vLLM stops
        # at that end.
        if _LIMIT_TOO_LARGE.search(str(error)) and body.get("max_tokens"):
            return body | {"max_tokens": None}
        raise error

    async def _send(self, call: UpstreamRequest) -> None:
        async with self._http.stream("POST", call.route, content=call.body) as response:
            if not response.is_success:
                await response.aread()
                raise error_of(response.status_code, parsed(response), self._ctx)
            _accept(call)
            if call.route == EMBEDDINGS:
                return self._take(call, json.loads(await response.aread()))
            # The event that echoes a prompt with its log probabilities can be of any size.
            async for event in httpx2.EventSource(response, max_event_size=None):
                if event.data.startswith("{"):
                    self._take(call, json.loads(event.data))
                if call.parser.guard:
                    return None
        if not call.parser.is_complete:
            raise CrashError("vLLM broke off the answer. Try again.")
        return None

    def _take(self, call: UpstreamRequest, chunk: Json) -> None:
        if "error" in chunk:
            code = chunk["error"].get("code") if isinstance(chunk["error"], dict) else None
            raise error_of(code if isinstance(code, int) else 500, chunk, self._ctx)
        self.chunks += 1
        had_begun = call.parser.has_begun
        for piece in call.parser.take(chunk):
            call.sink(piece)
        if call.parser.has_begun and not had_begun:
            self._count_time()
            self._admission.answered(call.request.id)
            self._release()

    def _count_time(self) -> None:
        since, self._counted_until = self._counted_until, time.perf_counter()
        total = sum(map(len, self._admission.running.values()))
        for lane, keys in self._admission.running.items():
            self.busy_seconds[lane] += (self._counted_until - since) * len(keys) / max(1, total)


def _accept(call: UpstreamRequest) -> None:
    if not call.accepted.done():
        call.accepted.set_result(None)
