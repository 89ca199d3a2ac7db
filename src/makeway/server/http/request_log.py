"""Log one line for each request, with an id that the client gets too.

The line never holds prompts, answers or keys.
"""

import json
import logging
import re
import time
import uuid
from collections import Counter
from urllib.parse import quote

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from makeway.jobs.store.database import StoreError
from makeway.server.http.errors import error_body
from makeway.server.http.replies import Reply

_POLLED = ("/health", "/metrics", "/internal/page/models", "/internal/page/jobs")
_QUIET_POSTS = ("/internal/page/markdown", "/checks", "/review")
_QUIET = ("/internal/", "/page/")
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|.)*?(?:\1|$)""", re.DOTALL)
_END_OF_CLAUSE = re.compile(r"[:.]\s|\{")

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
        except Exception as error:
            scope["error"] = error
            raise
        finally:
            path, method = scope["path"], scope["method"]
            is_quiet = path.startswith(_QUIET) and (method == "GET" or path.endswith(_QUIET_POSTS))
            if not ((is_quiet or is_poll(scope)) and status == 200):
                line = f"id={scope['id']} {method} {quote(path[:200])} status={status}"
                answered = (
                    _summary(scope["reply"])
                    if status == 200 and "reply" in scope and scope["reply"].requests
                    else ""
                )
                failed = f" reason={json.dumps(reason(scope['error']))}" if "error" in scope else ""
                seconds = time.perf_counter() - started
                log.info("%s seconds=%.3f%s%s", line, seconds, answered, failed)


def is_poll(scope: Scope) -> bool:
    """Return whether this is a request that a monitor or an open page repeats on a timer."""
    return scope["path"] in _POLLED and scope["method"] != "POST"


def reason(error: Exception) -> str:
    """Describe an error for the log, without any text from users.

    In a message, such text stands only in quotes or after the first clause, so those parts go.
    """
    details = error_body(error)[1]["error"]
    message, field = details["message"][:1000], details["param"] or ""
    # A store's error has only paths and the operating system's words.
    if not isinstance(error, StoreError):
        message = _QUOTED.sub("_", message.removeprefix(f"{field}: "))
        message = _END_OF_CLAUSE.split(message)[0]
    about = f" ({field.partition('.')[0][:40]})" if field else ""
    return f"{type(error).__name__}{about}: {message.rstrip('.')[:300]}"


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
