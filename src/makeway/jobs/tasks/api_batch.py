"""Run the lines of a batch of OpenAI's Batch API, each as the request that it holds."""

import json
from dataclasses import dataclass
from typing import Any

from makeway.jobs.rows import Row
from makeway.jobs.tasks.base import Attempt, Task
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json


@dataclass(frozen=True)
class ApiBatchTask(Task):
    route: str

    def prefix(self, row: Row) -> str:
        return prefix_of(row.content["body"])

    def begin(self, row: Row, run: Run) -> Attempt:
        reply = run.translator.translate(run.backend.info, self.route, row.content["body"])

        def result() -> Json:
            return {"status_code": 200, "body": json.loads(b"".join(reply.encoded()))}

        return Attempt(reply.requests, reply.answers, result)

    def failure(self, error: Exception, run: Run) -> Json:
        status, body = run.translator.error_reply(error)
        return {"status_code": status, "body": body}


def prefix_of(body: Json) -> str:
    keys = ("tools", "response_format", "instructions", "messages", "prompt", "input")
    return json.dumps([body.get(key) for key in keys])


def line_fault(line: Any, routes: tuple[str, ...]) -> tuple[str, str] | None:
    """Return the code and the message for a line of a batch file that is no request."""
    if not isinstance(line, dict):
        return "invalid_json_line", "The line is not a JSON object."
    if not isinstance(line.get("custom_id"), str) or not line["custom_id"]:
        return "missing_required_parameter", "custom_id must be a string."
    if line.get("method", "POST") != "POST":
        return "invalid_method", "method must be POST."
    if line.get("url") not in routes:
        return "mismatched_url", f"url must be {' or '.join(routes)}."
    if not isinstance(line.get("body"), dict):
        return "missing_required_parameter", "body must be an object."
    if not isinstance(line["body"].get("model"), str | None):
        return "invalid_request", "body.model must be a string."
    return None
