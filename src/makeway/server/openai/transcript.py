"""Gather another protocol's items into the messages of a chat."""

from typing import Any

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.validation import validated
from makeway.server.openai.chat import ChatBody

_TEXT_KEYS = dict.fromkeys(["text", "input_text", "output_text", "reasoning_text"], "text")
_TEXT_KEYS["refusal"] = "refusal"


def text_of(content: Any, param: str) -> str:
    """A string, or a list of parts that must all be text."""
    if not isinstance(content, list):
        return string(content, param)
    texts = []
    for part in content:
        kind = str(part.get("type") if isinstance(part, dict) else type(part).__name__)
        if kind not in _TEXT_KEYS:
            raise unsupported(kind, param)
        texts.append(string(part.get(_TEXT_KEYS[kind]), f"{param}.text"))
    return "\n".join(texts)


def string(value: Any, param: str) -> str:
    if not isinstance(value, str):
        raise RequestError(f"{param}: This should be a string.", param)
    return value


def unsupported(kind: object, param: str) -> RequestError:
    message = f"{param}: Content of type {kind!r} is not supported: makeway reads only text."
    return RequestError(message, param)


def as_chat(extra: Json | None, own: Json) -> ChatBody:
    """A route's own fields, and where they are silent, the caller's fields of a chat request."""
    chat = validated(ChatBody, (extra or {}) | {k: v for k, v in own.items() if v is not None})
    if (chat.n or 1) > 1:
        raise RequestError("n is not supported: this route gives one answer.", "n")
    return chat


class Transcript:
    """Templates want one opening system message, and one message for a turn of the assistant."""

    def __init__(self) -> None:
        self.messages: list[Json] = []

    def say(self, role: str, text: str) -> None:
        instructs = role in ("system", "developer")
        if role == "assistant":
            self._extend(self._turn(), "content", text)
        elif instructs and [message["role"] for message in self.messages] == ["system"]:
            self._extend(self.messages[0], "content", text)
        elif text or not instructs:
            self.messages.append({"role": "system" if instructs else role, "content": text})

    def think(self, text: str) -> None:
        if text:
            self._extend(self._turn(), "reasoning_content", text)

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
        self._turn().setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, text: str) -> None:
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _turn(self) -> Json:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant"})
        return self.messages[-1]

    @staticmethod
    def _extend(message: Json, key: str, text: str) -> None:
        message[key] = "\n\n".join(filter(None, [message.get(key), text]))
