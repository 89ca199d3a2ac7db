"""Start a server on loopback, and time its answers."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from itertools import pairwise
from typing import Any

import psutil

from makeway.machine.processes import free_port

_START_SECONDS = 600


@dataclass
class Answer:
    sent: float
    arrivals: list[float] = field(default_factory=list)
    text: str = ""
    tokens: int = 0
    prompt_tokens: int = 0

    @property
    def first_token(self) -> float:
        return self.arrivals[0] - self.sent

    @property
    def writing_time(self) -> float:
        return self.arrivals[-1] - self.arrivals[0]

    @property
    def speed(self) -> float:
        return (self.tokens - 1) / self.writing_time

    @property
    def longest_gap(self) -> float:
        return max(later - earlier for earlier, later in pairwise(self.arrivals))


@dataclass
class Server:
    port: int
    process: psutil.Process
    command: list[str]
    slots: int = 0
    """The number of slots that llama-server's -np flag sets, or 0 without that flag."""
    ready_after: float = 0.0
    _open: set[socket.socket] = field(default_factory=set)

    @property
    def memory(self) -> int:
        """Return the resident bytes of the server and its child processes."""
        return sum(process.memory_info().rss for process in self._family)

    def chat(self, messages: list[dict[str, str]], patience: float = 600, **fields: Any) -> Answer:
        return self.stream("/v1/chat/completions", {"messages": messages, **fields}, patience)

    def stream(self, route: str, fields: dict[str, Any], patience: float = 600) -> Answer:
        """Send a streaming request, and note when each piece of text arrives.

        This uses http.client, which takes the least CPU away from the server.
        """
        body = {"temperature": 0, "stream": True, **fields}
        body["stream_options"] = {"include_usage": True}
        answer = Answer(time.perf_counter())
        with closing(self._connection(patience)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", route, json.dumps(body), headers)
            self._open.add(connection.sock)
            response = connection.getresponse()
            if response.status != 200:
                raise RuntimeError(f"Status {response.status}: {response.read()!r}")
            for line in response:
                if line.startswith(b"data: {"):
                    _note(answer, json.loads(line[6:]))
        if not answer.tokens:
            raise ConnectionError("The stream ended without its usage.")
        return answer

    def embed(self, texts: list[str]) -> int:
        """Embed the texts and return their token count. Ask for base64, as OpenAI's client does."""
        body = json.dumps({"input": texts, "encoding_format": "base64"})
        with closing(self._connection(600)) as connection:
            connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
            reply = json.load(connection.getresponse())
        if len(reply.get("data", ())) != len(texts):
            raise RuntimeError(reply)
        return reply["usage"]["prompt_tokens"]

    def rerank(self, query: str, documents: list[str]) -> int:
        body = json.dumps({"query": query, "documents": documents})
        with closing(self._connection(600)) as connection:
            connection.request("POST", "/v1/rerank", body, {"Content-Type": "application/json"})
            reply = json.load(connection.getresponse())
        if len(reply.get("results", ())) != len(documents):
            raise RuntimeError(reply)
        return reply["usage"]["prompt_tokens"]

    def hang_up(self) -> None:
        while self._open:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def settle(self) -> None:
        """Wait until the server is idle, so that it doesn't disturb the next measurement."""
        for _ in range(5 * _START_SECONDS):
            if sum(process.cpu_percent(0.2) for process in self._family) < 10:
                return
        raise RuntimeError("The server doesn't come to rest.")

    @property
    def _family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def is_ready(self) -> bool:
        with suppress(OSError), closing(self._connection(_START_SECONDS)) as connection:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        return False

    def health(self) -> dict[str, Any]:
        with closing(self._connection(_START_SECONDS)) as connection:
            connection.request("GET", "/health")
            return json.load(connection.getresponse())

    def _connection(self, patience: float) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=patience)


def _note(answer: Answer, chunk: dict[str, Any]) -> None:
    if "error" in chunk:
        raise RuntimeError(chunk["error"])
    for choice in chunk["choices"]:
        if text := choice.get("text") or choice.get("delta", {}).get("content"):
            answer.arrivals.append(time.perf_counter())
            answer.text += text
    if chunk.get("usage"):
        answer.tokens = chunk["usage"]["completion_tokens"]
        answer.prompt_tokens = chunk["usage"]["prompt_tokens"]


@contextmanager
def started(command: list[str], kind: type[Server] = Server) -> Iterator[Server]:
    port = free_port()
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        begun = time.perf_counter()
        end = command.index("--") if "--" in command else len(command)
        process = subprocess.Popen(
            [*command[:end], "--host", "127.0.0.1", "--port", str(port), *command[end:]],
            stdout=log,
            stderr=log,
            env={**os.environ, "MAKEWAY_HOME": home},
        )
        slots = int(command[command.index("-np") + 1]) if "-np" in command else 0
        try:
            server = kind(port, psutil.Process(process.pid), command, slots)
            while not server.is_ready():
                if process.poll() is not None or time.perf_counter() - begun > _START_SECONDS:
                    log.seek(0)
                    raise RuntimeError(f"{command} didn't start: {log.read()[-1000:]!r}")
                time.sleep(0.02)
            server.ready_after = time.perf_counter() - begun
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()
            process.wait()
