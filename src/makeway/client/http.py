"""Call a makeway server over HTTP, and turn refusals and lost connections into makeway's errors."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import httpx2

from makeway.errors import (
    ContextLengthError,
    MakewayError,
    ModelError,
    OverloadedError,
    RequestError,
)
from makeway.machine.waiting import remark_if_slow
from makeway.protocol import Json

_WHY_SLOW = "It may be loading a model, or be suspended."


class NoAnswer(MakewayError):
    """The server could not be reached, or the connection broke."""


class Client:
    def __init__(
        self, url: str, api_key: str | None, model: str | None, owner_token: str = ""
    ) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self.model = model
        self.embedder: str | None = None
        """The server's name for the embedding model of a job."""
        self.first_model: str | None = None
        """The model that the shared server was started with."""
        secure = self.url.startswith("https")
        self.headers = {b"Authorization": f"Bearer {api_key}".encode()} if api_key else {}
        if owner_token:
            self.headers[b"Owner-Token"] = owner_token.encode()
        self._settings: Json = {
            "timeout": httpx2.Timeout(None, connect=10),
            # Over plain HTTP a proxy would see the key, and it can't reach loopback anyway.
            "trust_env": secure,
            "verify": secure,  # Loading certificates is slow, and plain HTTP needs none.
        }
        self._http = httpx2.Client(headers=self.headers, **self._settings)

    def for_asyncio(self) -> httpx2.AsyncClient:
        """Return an async HTTP client with the same settings, but without this client's headers.

        It keeps no connection alive, since the server may close one just as it is reused.
        """
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx2.AsyncClient(limits=limits, **self._settings)

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> Json:
        return self._json("GET", path)

    def post(self, path: str, body: Json | bytes, **more: Any) -> Json:
        return self._json(
            "POST", path, content=body if isinstance(body, bytes) else json.dumps(body), **more
        )

    def chat(self, body: Json) -> Iterator[Json]:
        """Stream a chat completion, and yield each chunk."""
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        body = {"model": self.model, **body, **streaming}
        with self._request("POST", "/v1/chat/completions", content=json.dumps(body)) as response:
            for event in httpx2.EventSource(response):
                if event.data == "[DONE]":
                    return
                chunk = json.loads(event.data)
                if "error" in chunk:
                    raise MakewayError(chunk["error"]["message"])
                yield chunk
        raise MakewayError(f"The server at {self.url} broke off its answer.")

    def _json(self, method: str, path: str, **more: Any) -> Json:
        with self._request(method, path, **more) as response:
            answer: Json = json.loads(response.read())
            return answer

    @contextmanager
    def _request(
        self, method: str, path: str, waiting: str = "", **more: Any
    ) -> Iterator[httpx2.Response]:
        """Send a request and yield the reply. If the reply is slow to begin, print `waiting`."""
        try:
            with ExitStack() as stack:
                with remark_if_slow(
                    waiting or f"Waiting for the server at {self.url}. {_WHY_SLOW}"
                ):
                    response = stack.enter_context(
                        self._http.stream(method, self.url + path, **more)
                    )
                if not response.is_success:
                    raise self.refusal(response)
                yield response
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            raise self.no_answer(error) from None

    def no_answer(self, error: Exception) -> NoAnswer:
        return NoAnswer(f"No answer from the server at {self.url}: {error}")

    def refusal(self, response: httpx2.Response) -> MakewayError:
        status = response.status_code
        if status == 401:
            return MakewayError(f"The server at {self.url} wants its key in MAKEWAY_API_KEY.")
        try:
            return error_of(status, json.loads(response.read())["error"])
        except (ValueError, KeyError, TypeError):
            return MakewayError(f"{self.url} answered with status {status}. Is it makeway?")


def error_of(status: int, error: Json) -> MakewayError:
    """Return the exception for the server's HTTP status and the `error` object of its reply."""
    message, param = error["message"], error.get("param")
    if error["code"] == ContextLengthError.code:
        return ContextLengthError(message, param)
    if status == 400:
        return RequestError(message, param)
    if status == 429:
        return OverloadedError(message)
    return ModelError(message) if status >= 500 else MakewayError(message)
