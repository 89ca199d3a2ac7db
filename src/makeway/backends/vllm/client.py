"""Ask a vLLM short questions from the caller's thread: its health, model, metrics and tokens."""

import re
from contextlib import suppress
from typing import Any, Literal

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from makeway.backends.vllm.bodies import CHAT, EMBEDDINGS, encoded
from makeway.backends.vllm.replies import error_of
from makeway.backends.vllm.server import Server
from makeway.errors import MakewayError, ModelError, UnavailableError
from makeway.protocol import Json
from makeway.protocol.backend import ModelKind

_KV_USAGE = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")
_START_TIME = re.compile(r"^process_start_time_seconds (\S+)", re.MULTILINE)


def client_options(server: Server) -> dict[str, Any]:
    key = {"Authorization": f"Bearer {server.key}"} if server.key else {}
    return {
        "base_url": server.url,
        "headers": {"Content-Type": "application/json", **key},
        "trust_env": server.url.startswith("https"),  # A proxy must not see plain prompts.
        # vLLM closes an idle connection after 5 s, maybe just as we use it.
        "limits": httpx2.Limits(max_connections=None, keepalive_expiry=2),
    }


def parsed(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return response.text


class VllmClient:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._http = httpx2.Client(**client_options(server), timeout=60)
        self.model: Json = {}

    def health(self) -> Literal["well", "silent", "down"]:
        try:
            return "well" if self._http.get("/health", timeout=5).is_success else "down"
        except httpx2.TimeoutException:
            return "silent"
        except (httpx2.HTTPError, RuntimeError):  # A closed client raises RuntimeError.
            return "down"

    def choose_model(self, wanted: str) -> None:
        listed = self._send("GET", "/v1/models")
        models = listed.get("data") if isinstance(listed, dict) else None
        if not models or "max_model_len" not in models[0]:
            raise ModelError(f"{self._server} doesn't list a model as vLLM does.")
        fitting = [m for m in models if not wanted or wanted in (m["id"], m.get("root"))]
        if not fitting:
            names = ", ".join(model["id"] for model in models)
            raise ModelError(f"{self._server} serves {names}, and not {wanted}.")
        # An adapter's entry has empty fields, which the first model's entry fills.
        self.model = models[0] | {k: v for k, v in fitting[0].items() if v}

    def kind(self) -> tuple[ModelKind, int]:
        """Return the model's kind, and the dimensions of its embeddings.

        vLLM has only the routes that its model can serve, so the routes show the kind.
        """
        with suppress(MakewayError, httpx2.HTTPError, LookupError, TypeError):
            if self._http.get(CHAT).status_code == 404:
                reply = self.ask(EMBEDDINGS, {"input": ["a"]})
                return "embedding", len(reply["data"][0]["embedding"])
        return "chat", 0

    def kv_cache(self) -> tuple[int, float]:
        """Return the KV cache's size in tokens and the share in use, or zeros if unknown."""
        samples = []
        with suppress(httpx2.HTTPError, ValueError):
            text = self._http.get("/metrics", timeout=5).text
            samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        config = next((s.labels for s in samples if s.name == "vllm:cache_config_info"), {})
        sizes = {name: int(value) for name, value in config.items() if value.isdecimal()}
        blocks = sizes.get("num_gpu_blocks", 0) * sizes.get("block_size", 0)
        usage = max((s.value for s in samples if s.name in _KV_USAGE), default=0.0)
        return sizes.get("kv_cache_size_tokens", blocks), usage

    def start_time(self) -> str | None:
        """Return when vLLM's process started, if its metrics say so."""
        with suppress(httpx2.HTTPError):
            found = _START_TIME.search(self._http.get("/metrics", timeout=5).text)
            return found[1] if found else None
        return None

    def tokenize(self, fields: Json) -> list[int]:
        return list(self.ask("/tokenize", fields)["tokens"])

    def ask(self, route: str, fields: Json) -> Any:
        return self._send("POST", route, {"model": self.model["id"], **fields})

    def close(self) -> None:
        self._http.close()

    def _send(self, method: str, route: str, body: Json | None = None) -> Any:
        try:
            response = self._http.request(method, route, content=encoded(body) if body else None)
        except (httpx2.HTTPError, RuntimeError) as error:
            raise UnavailableError(f"vLLM doesn't answer: {error}") from None
        if not response.is_success:
            raise error_of(
                response.status_code, parsed(response), self.model.get("max_model_len", 0)
            )
        return parsed(response)
