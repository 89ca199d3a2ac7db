"""The fields that Ollama's requests share: the model, how long it stays loaded, and its options."""

import re
from datetime import UTC, datetime
from math import inf
from typing import Annotated, Any

from fastapi import Request as HttpRequest
from pydantic import BeforeValidator, FiniteFloat

from makeway.protocol.backend import Backend
from makeway.server.catalog import Served
from makeway.server.http.body import Body
from makeway.server.http.state import state_of

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d{1,20}(?:\.\d+)?|\.\d+)(ns|us|µs|ms|s|m|h)"


def _seconds(duration: Any) -> Any:
    """Convert a duration in Go's format, such as "1h30m", to seconds. Pass numbers through."""
    if isinstance(duration, str) and re.fullmatch(rf"[+-]?(?:{_PART})+", duration[:100]):
        total = sum(float(n) * _UNITS[unit] for n, unit in re.findall(_PART, duration[:100]))
        return -total if duration.startswith("-") else total
    if isinstance(duration, str) and not re.fullmatch(r"[+-]?[\d.]+", duration):
        raise ValueError('It is a number of seconds, or a duration such as "1h30m"')
    return duration


class OllamaBody(Body):
    keep_alive: Annotated[FiniteFloat | None, BeforeValidator(_seconds)] = None
    options: dict[str, Any] | None = None

    def backend(self, http: HttpRequest) -> Backend:
        """Find the model strictly, because Ollama's clients take a 404 as their cue to pull it."""
        served = state_of(http).catalog.find(self.model, self.model_kind, strict=True)
        self.apply_keep_alive(served)
        return served.backend

    def apply_keep_alive(self, served: Served) -> None:
        """Set how long the model stays loaded while idle. A negative time means forever."""
        if served.pooled:
            served.pooled.keep_alive(inf if (self.keep_alive or 0) < 0 else self.keep_alive)

    def backend_without_io(self, http: HttpRequest) -> Backend | None:
        """Return `None`, so that every request goes through `backend` and applies `keep_alive`."""
        return None


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e9))
