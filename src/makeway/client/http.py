"""Call a makeway server over HTTP. Its refusals and lost connections become our own errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from makeway.errors import ContextLengthError, MakewayError, RequestError
from makeway.protocol import Json


class Client:
    def __init__(self, url: str, api_key: str | None, model: str | None) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self.model = model
        self.first_model: str | None = None
        """What the shared server was started with."""
        secure = self._url.startswith("https")
        self._http = httpx2.Client(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx2.Timeout(None, connect=10),
            trust_env=secure,  # A proxy would see the key, and can't reach loopback anyway.
            verify=secure,  # Loading certificates is slow.
        )

    def get(self, path: str) -> Json:
        return self._json("GET", path)

    def post(self, path: str, body: Json | bytes, **more: Any) -> Json:
        return self._json(
            "POST", path, content=body if isinstance(body, bytes) else json.dumps(body), **more
        )

    def chat(self, body: Json) -> Iterator[Json]:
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
        raise MakewayError(f"The server at {self._url} broke off its answer.")

    def _json(self, method: str, path: str, **more: Any) -> Json:
        with self._request(method, path, **more) as response:
            answer: Json = json.loads(response.read())
            return answer

    @contextmanager
    def _request(self, method: str, path: str, **more: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, self._url + path, **more) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except (httpx2.TransportError, httpx2.InvalidURL) as error:
            raise MakewayError(f"No answer from the server at {self._url}: {error}") from None

    def _refusal(self, response: httpx2.Response) -> MakewayError:
        status = response.status_code
        if status == 401:
            return MakewayError(f"The server at {self._url} wants its key in MAKEWAY_API_KEY.")
        try:
            error = json.loads(response.read())["error"]
            message, code = error["message"], error["code"]
        except (ValueError, KeyError, TypeError):
            return MakewayError(f"{self._url} answered with status {status}. Is it makeway?")
        if code == "context_length_exceeded":
            return ContextLengthError(message)
        return RequestError(message) if status == 400 else MakewayError(message)
