"""Log one line for each request, with an id that the client gets too.

The line never holds prompts, answers or keys.
"""

import logging
import time
import uuid
from collections import Counter
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from makeway.server.http.replies import Reply

POLLED_PATHS = ("/health", "/metrics")
_QUIET = ("/internal/", "/page/")

log = logging.getLogger("makeway.requests")


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["id"], started, status = uuid.uuid4().hex, time.perf_counter(), 500

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", scope["id"].encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            path, method = scope["path"], scope["method"]
            polled = path in POLLED_PATHS or (method == "GET" and path.startswith(_QUIET))
            if not (polled and status == 200):
                line = f"id={scope['id']} {method} {quote(path[:200])} status={status}"
                answered = _summary(scope["reply"]) if "reply" in scope and status == 200 else ""
                log.info("%s seconds=%.3f%s", line, time.perf_counter() - started, answered)


def _summary(reply: Reply) -> str:
    endings = [answer.done for answer in reply.answers]
    fields = {
        "model": quote(reply.model, safe="/:"),
        "lane": reply.requests[0].lane,
        "prompt_tokens": sum(done.metrics.prompt_tokens for done in endings),
        "cached_tokens": sum(done.metrics.cached_tokens for done in endings),
        "tokens": sum(done.metrics.tokens for done in endings),
        "ttft": f"{endings[0].metrics.ttft:.3f}",
        "finish": ",".join(Counter(done.finish_reason for done in endings)),
    }
    return "".join(f" {name}={value}" for name, value in fields.items())
