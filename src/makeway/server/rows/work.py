"""Choose what a job's rows mean, and turn those of the Batch API into requests and results."""

import json
from dataclasses import dataclass
from typing import Any

from makeway.jobs.runner import Work
from makeway.jobs.store import Job
from makeway.jobs.table import FIRST_INSTRUCTION, TableSpec
from makeway.protocol import Json
from makeway.protocol.backend import Backend
from makeway.protocol.validation import validated
from makeway.server.http.errors import error_body
from makeway.server.http.replies import Reply
from makeway.server.rows.table import TableWork
from makeway.server.rows.translation import prefix_of, reply_to


def work_for(backend: Backend, job: Job) -> Work:
    if job.kind == "batch":
        instruction = job.spec.get("instruction", FIRST_INSTRUCTION)
        return _BatchWork(backend, job.spec["endpoint"], instruction)
    return TableWork(backend, validated(TableSpec, job.spec))


@dataclass
class _BatchWork:
    backend: Backend
    route: str
    instruction: int

    def prefix(self, row: Json) -> str:
        return prefix_of(row["body"])

    def task(self, row: Json) -> "_BatchTask":
        return _BatchTask(reply_to(self.backend, self.route, row["body"], self.instruction))

    def failure(self, error: Exception) -> Json:
        status, body = error_body(error)
        return {"status_code": status, "body": body}


class _BatchTask:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self.requests, self.answers = reply.requests, reply.answers

    def result(self) -> tuple[bool, Any]:
        return False, {"status_code": 200, "body": json.loads(b"".join(self._reply.encoded()))}
