"""Read the arguments of the chat's `/set`, in makeway's words or in Ollama's."""

import json
import re
from contextlib import suppress
from typing import Any

from makeway.errors import RequestError
from makeway.protocol import Json, ReasoningEffort
from makeway.protocol.request import Sampling
from makeway.protocol.validation import validated
from makeway.server.defaults import OLLAMA_NAMES

SWITCHES: dict[str, Json] = {
    "think": {"reasoning_effort": "medium"},
    "nothink": {"reasoning_effort": "none"},
    "format json": {"response_format": {"type": "json_object"}, "choice": None},
    "noformat": {"response_format": None, "choice": None},
}


class _Settable(Sampling):
    reasoning_effort: ReasoningEffort | None = None


NAMES = list(_Settable.model_fields)


def changed(settings: Json, argument: str) -> Json:
    """Return the settings after `/set ARGUMENT`. A name without a value gets its default again."""
    merged = settings | (SWITCHES.get(" ".join(argument.split())) or _setting(argument))
    return {name: value for name, value in merged.items() if value is not None}


def _setting(argument: str) -> Json:
    name, *rest = re.split(r"\s*=\s*|\s+", argument.removeprefix("parameter").strip(), maxsplit=1)
    if name in ("num_ctx", "ctx"):
        raise RequestError(
            "The context is the server's setting. Run `makeway stop`, and chat with MAKEWAY_CTX=N."
        )
    name, text = OLLAMA_NAMES.get(name, name), "".join(rest)
    value: Any = text or None
    with suppress(ValueError):
        value = json.loads(text)
    if name == "stop" and text and not isinstance(value, str | list):
        value = text
    if name in ("max_tokens", "seed") and value == -1:  # In Ollama, -1 means unset.
        value = None
    return {name: getattr(validated(_Settable, {name: value}), name)}
