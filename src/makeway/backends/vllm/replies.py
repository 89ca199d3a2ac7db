"""Translate vLLM's replies into our events and errors.

Finish reasons and guards mean the same as on the local engine.
"""

import base64
import re
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from makeway.backends.vllm.marks import MARK, MarkFilter, Written
from makeway.errors import (
    ContextLengthError,
    InvalidAnswerError,
    MakewayError,
    ModelError,
    OverloadedError,
    RequestError,
)
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.events import (
    Done,
    FinishReason,
    Metrics,
    Piece,
    Reasoning,
    Text,
    ToolCall,
    Vectors,
)
from makeway.protocol.guards import BlankRun, Guard
from makeway.protocol.logprobs import read_logprobs
from makeway.protocol.request import Request, Texts
from makeway.structure.answer_check import answer_check
from makeway.structure.tools.parser import new_call

_TOO_LONG = re.compile(r"maximum (context|model) length")


def error_of(status: int, reply: Any, ctx: int) -> MakewayError:
    error = reply.get("error", reply) if isinstance(reply, dict) else reply
    details = error if isinstance(error, dict) else {}
    said = str(details.get("message") or details.get("detail") or error)
    message = " ".join(said.partition(" (parameter=")[0].replace(MARK, "").split())[:1000]
    if status in (429, 503):
        return OverloadedError(f"vLLM can take no more just now: {message}")
    if status in (401, 403):
        return ModelError("vLLM refuses our key. Set VLLM_API_KEY to the one that it was given.")
    if status not in (400, 413, 422):
        return ModelError(f"vLLM failed with status {status}: {message}")
    if _TOO_LONG.search(message):
        opening = f"This model's maximum context length is {ctx} tokens. "
        return ContextLengthError(opening + message.removeprefix(opening), "prompt")
    return RequestError(f"vLLM refuses this request: {message}", details.get("param"))


class ReplyParser:
    """Parses one request's reply, chunk by chunk."""

    def __init__(self, request: Request, marks: MarkFilter | None = None) -> None:
        self._request, self._marks = request, marks
        self._submitted = time.perf_counter()
        self._sent: float | None = None
        self._first_token: float | None = None
        self._usage: Json = {}
        self._blank_run = BlankRun()
        self._unechoed = request.echo
        self._calls: dict[int, int] = {}
        """This maps vLLM's index of each tool call to makeway's index."""
        self._reason: FinishReason | None = None
        self._stop_string: str | None = None
        self.guard: Guard | None = None
        self.thought_tokens = 0
        """vLLM had written this many tokens when the latest reasoning came."""
        self._check = None if request.echo else answer_check(request)
        self._answer = Answer()

    @property
    def is_complete(self) -> bool:
        return bool(self._reason or self.guard)

    @property
    def has_begun(self) -> bool:
        return self._first_token is not None

    def start(self) -> None:
        self._sent = self._sent or time.perf_counter()

    def take(self, chunk: Json) -> list[Piece]:
        self._usage = chunk.get("usage") or self._usage
        if isinstance(self._request.prompt, Texts):
            self._reason = "stop"
            return [_vectors(chunk["data"], self._request.prompt.dimensions)]
        pieces: list[Written] = []
        for choice in chunk.get("choices", ()):
            self._first_token = self._first_token or time.perf_counter()
            pieces += self._pieces(choice)
            if choice.get("finish_reason") in ("stop", "length", "tool_calls"):
                self._reason, stop = choice["finish_reason"], choice.get("stop_reason")
                self._stop_string = stop if isinstance(stop, str) else None
        written = "".join(p.text for p in pieces if isinstance(p, Text | Reasoning))
        if not self._unechoed and self._blank_run.is_too_long(written) and not self._reason:
            self.guard = "whitespace"
        self._unechoed = False
        if marks := self._marks:
            return self._noted([clean for piece in pieces for clean in marks.push(piece)])
        return self._noted([*pieces])

    def flush(self) -> list[Piece]:
        """Return the pieces that were held back. They come before `done`."""
        return self._noted(self._marks.flush() if self._marks else [])

    def _noted(self, pieces: list[Piece]) -> list[Piece]:
        if self._check:
            for piece in pieces:
                self._answer.add(piece)
        return pieces

    def done(self, error: MakewayError | None = None) -> Done:
        reason = self._finish_reason()
        tools = getattr(self._request.prompt, "tools", None)
        if tools and tools.required and reason == "stop" and not error:
            error = ModelError("vLLM answered without the tool call that was required.")
        check = self._check if reason in ("stop", "tool_calls") and not error else None
        if check and (fault := check(self._answer)):
            error = InvalidAnswerError(fault)
        thought = (self._usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
        why = self.guard or self._stop_string
        return Done("error" if error else reason, why, self._metrics(), error, thought)

    def _finish_reason(self) -> FinishReason:
        # `stop` promises a valid answer, and an answer that was cut short may be invalid.
        if self.guard or (self._stop_string and self._request.constraint):
            return "length"
        if self._calls and self._reason == "stop":
            return "tool_calls"
        return self._reason or "cancelled"

    def _pieces(self, choice: Json) -> Iterator[Written]:
        delta = choice.get("delta") or {"content": choice.get("text")}
        if thought := delta.get("reasoning") or delta.get("reasoning_content"):
            self.thought_tokens = self._usage.get("completion_tokens") or 0
            yield Reasoning(thought)
        scores = (
            () if thought else read_logprobs(choice.get("logprobs"), self._request.logprobs or 0)
        )
        if delta.get("content") or scores:
            yield Text(delta.get("content") or "", scores)
        for call in delta.get("tool_calls") or ():
            function, vllm_index = call.get("function") or {}, call.get("index", 0)
            if vllm_index not in self._calls:
                self._calls[vllm_index] = len(self._calls)
                yield new_call(self._calls[vllm_index], function.get("name") or "")
            if function.get("arguments"):
                yield ToolCall(self._calls[vllm_index], function["arguments"])

    def _metrics(self) -> Metrics:
        now, tokens = time.perf_counter(), self._usage.get("completion_tokens") or 0
        sent = self._sent or now
        return Metrics(
            queue_time=sent - self._submitted,
            generation_time=now - sent,
            tokens=tokens,
            tps=tokens / (now - sent) if tokens else 0.0,
            prompt_tokens=self._usage.get("prompt_tokens") or 0,
            cached_tokens=(self._usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0),
            ttft=(self._first_token or now) - self._submitted,
        )


def _vectors(items: list[Json], dimensions: int | None) -> Vectors:
    rows = np.stack([np.frombuffer(base64.b64decode(i["embedding"]), np.float32) for i in items])
    return Vectors.of(rows[:, :dimensions])
