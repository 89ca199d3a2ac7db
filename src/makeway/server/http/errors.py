"""Turn exceptions into replies, in Anthropic's or Ollama's shape on their routes, or OpenAI's.

The text of an unexpected exception stays in the log, and never reaches the client.
"""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Scope

from makeway.errors import (
    ClosedError,
    ContextLengthError,
    MakewayError,
    OverloadedError,
    RequestError,
    UnavailableError,
)
from makeway.jobs.store.jobs import NoSuchJob
from makeway.protocol import Json
from makeway.protocol.validation import describe
from makeway.server.catalog import ModelNotFound
from makeway.server.http.encoding import json_response
from makeway.server.http.other_routes import advice_for

_STATUSES: dict[type[Exception], int] = {
    NoSuchJob: 404,
    ModelNotFound: 404,
    RequestError: 400,
    OverloadedError: 429,
    UnavailableError: 503,
    Exception: 500,
}

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class Refusal(HTTPException):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(status, message)
        self.code = code


def error_body(error: Exception) -> tuple[int, Json]:
    """Return the HTTP status for an error, and its body in OpenAI's shape."""
    if isinstance(error, RequestValidationError):
        error = describe([{**each, "loc": each["loc"][1:]} for each in error.errors()])
    if isinstance(error, RecursionError):
        error = RequestError("The request is nested too deeply.")
    if isinstance(error, ClosedError):
        error = ClosedError("The server is shutting down. Ask again once it is back.")
    if isinstance(error, HTTPException):
        status, code, message = error.status_code, getattr(error, "code", None), error.detail
    else:
        status = next(value for kind, value in _STATUSES.items() if isinstance(error, kind))
        code, message = None, "An internal error occurred. See the server's log."
        if isinstance(error, MakewayError):
            code, message = error.code, str(error)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    param = getattr(error, "param", None)
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}


def anthropic_error(error: Exception) -> tuple[int, Json]:
    status, body = error_body(error)
    kind = _ANTHROPIC_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    # Coding agents look for these words, and then shorten their history and try again.
    opening = "prompt is too long: " if isinstance(error, ContextLengthError) else ""
    cause = {"type": kind, "message": opening + body["error"]["message"]}
    return status, {"type": "error", "error": cause}


def ollama_error(error: Exception) -> tuple[int, Json]:
    status, body = error_body(error)
    opening = "model not found. " if isinstance(error, ModelNotFound) else ""
    return 503 if status == 429 else status, {"error": opening + body["error"]["message"]}


def error_response(error: Exception, scope: Scope) -> Response:
    scope["error"] = error
    if scope["path"].startswith("/api/"):
        status, body = ollama_error(error)
    elif "/v1/messages" in scope["path"]:
        status, body = anthropic_error(error)
    else:
        status, body = error_body(error)
    response = json_response(body, status)
    response.headers.update(getattr(error, "headers", None) or {})
    if status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def handle_errors(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        if type(error) is HTTPException and error.status_code in (404, 405):
            path = request.url.path
            advice = advice_for(path) or ""
            error.detail = f"There is no route {request.method} {path}. {advice}".rstrip()
        return error_response(error, request.scope)

    for kind in (MakewayError, RequestValidationError, HTTPException, RecursionError, Exception):
        app.add_exception_handler(kind, handle)
