"""Turn a job's rows into requests, and their answers into stored results.

A row goes through the same translation as a client's request, so both get the same answer.
"""

import json
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from makeway.errors import MakewayError, RequestError
from makeway.jobs.runner import Work
from makeway.jobs.store import Job
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.backend import Backend, ModelInfo
from makeway.protocol.constraint import parse_answer
from makeway.protocol.request import Lane
from makeway.protocol.validation import validated
from makeway.server.http.errors import error_body
from makeway.server.http.replies import Reply
from makeway.server.openai.chat import ChatBody, chat_reply
from makeway.server.openai.completions import CompletionBody, completion_reply
from makeway.server.openai.embeddings import EmbeddingBody, EmbeddingReply
from makeway.server.openai.responses import ResponseBody, response_reply
from makeway.tables.cells import Cell, as_text

_ROUTES: dict[str, tuple[type[BaseModel], Callable[[ModelInfo, Any, Lane], Reply]]] = {
    "/v1/chat/completions": (ChatBody, chat_reply),
    "/v1/completions": (CompletionBody, completion_reply),
    "/v1/responses": (ResponseBody, response_reply),
    "/v1/embeddings": (EmbeddingBody, EmbeddingReply),
}
_SEARCHED = 64
"""Characters for each token of context. Text that is longer is cut before it is measured."""


def work_for(backend: Backend, job: Job) -> Work:
    if job.kind == "batch":
        return _BatchWork(backend, job.spec["endpoint"])
    return TableWork(backend, validated(TableSpec, job.spec))


def _reply(backend: Backend, route: str, body: Json) -> Reply:
    shape, reply = _ROUTES[route]
    return reply(backend.info, validated(shape, body | {"stream": False}), "batch")


def _prefix(body: Json) -> str:
    keys = ("tools", "response_format", "instructions", "messages", "prompt", "input")
    return json.dumps([body.get(key) for key in keys])


@dataclass
class _BatchWork:
    backend: Backend
    route: str

    def prefix(self, row: Json) -> str:
        return _prefix(row["body"])

    def task(self, row: Json) -> "_BatchTask":
        return _BatchTask(_reply(self.backend, self.route, row["body"]))

    def failure(self, error: Exception) -> Json:
        status, body = error_body(error)
        return {"status_code": status, "body": body}


class _BatchTask:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self.requests, self.answers = reply.requests, reply.answers

    def result(self) -> tuple[bool, Any]:
        return False, {"status_code": 200, "body": json.loads(b"".join(self._reply.encoded()))}


@dataclass
class TableWork:
    backend: Backend
    spec: TableSpec

    def prefix(self, row: list[Cell]) -> str:
        return (
            self.spec.prompt.fill(row) if self.spec.prompt else _prefix(self.spec.request(row)[1])
        )

    def task(self, row: list[Cell]) -> "_TableTask | None":
        if self.spec.skips(row):
            return None
        column = self.spec.truncated_column
        fitted = row if column is None else self._fitted(row, column)
        reply = _reply(self.backend, *self.spec.request(fitted))
        if len(reply.requests) > 1:
            raise RequestError("A row has one answer. For several, use the Batch API.")
        return _TableTask(reply, truncated=fitted is not row)

    def failure(self, error: Exception) -> Json:
        return {"error": str(error) if isinstance(error, MakewayError) else repr(error)}

    def _fitted(self, row: list[Cell], column: int) -> list[Cell]:
        """The row with as much of the column as leaves room for an answer."""
        text, ctx = as_text(row[column]), self.backend.info.ctx

        def cut(length: int) -> list[Cell]:
            return [*row[:column], text[:length], *row[column + 1 :]]

        def needed(length: int) -> int:
            (request,) = _reply(self.backend, *self.spec.request(cut(length))).requests
            room = min(request.sampling.max_tokens or ctx, ctx // 4)
            return len(self.backend.tokenize(request)) + room

        longest = min(len(text), _SEARCHED * ctx)
        if longest == len(text) and needed(longest) <= ctx:
            return row
        length = bisect_right(range(1, longest + 1), ctx, key=needed)
        return cut(length) if length else row


class _TableTask:
    def __init__(self, reply: Reply, *, truncated: bool) -> None:
        self.requests, self.answers = reply.requests, reply.answers
        self._marks = {"truncated": True} if truncated else {}

    def result(self) -> tuple[bool, Any]:
        (answer,), constraint = self.answers, self.requests[0].constraint
        result: Json = {"text": answer.text, **self._marks}
        if answer.done.finish_reason == "length":
            error = f"The answer was cut off after {answer.done.metrics.tokens} tokens"
            why = f" ({answer.done.stop_reason})." if answer.done.stop_reason else "."
            return True, result | {"error": error + why}
        if answer.calls:
            calls = [{"name": c.name, "arguments": parse_answer(c.arguments)} for c in answer.calls]
            return False, {"data": calls, **self._marks}
        if answer.has_data(constraint):
            return False, {"data": answer.data(constraint), **self._marks}
        return False, result
