"""Gather the items of a Responses or Messages request into the messages of a chat."""

from typing import Any

from makeway.errors import RequestError
from makeway.protocol.conversation import CalledFunction, Message, PastCall
from makeway.protocol.validation import validated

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


class Transcript:
    """Templates want one opening system message, and one message for a turn of the assistant."""

    def __init__(self) -> None:
        self.messages: list[Message] = []

    def say(self, role: str, text: str) -> None:
        instructs = role in ("system", "developer")
        if role == "assistant":
            self._turn().content = _joined(self._turn().content, text)
        elif instructs and [message.role for message in self.messages] == ["system"]:
            self.messages[0].content = _joined(self.messages[0].content, text)
        elif text or not instructs:
            self.messages.append(Message(role="system" if instructs else "user", content=text))

    def think(self, text: str) -> None:
        if text:
            self._turn().reasoning_content = _joined(self._turn().reasoning_content, text)

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        function = validated(CalledFunction, {"name": name, "arguments": arguments})
        turn = self._turn()
        turn.tool_calls = turn.tool_calls or []
        turn.tool_calls.append(PastCall(id=call_id, function=function))

    def result(self, call_id: str, text: str) -> None:
        self.messages.append(Message(role="tool", tool_call_id=call_id, content=text))

    def _turn(self) -> Message:
        if not self.messages or self.messages[-1].role != "assistant":
            self.messages.append(Message(role="assistant"))
        return self.messages[-1]


def _joined(earlier: str | None, text: str) -> str:
    return "\n\n".join(filter(None, [earlier, text]))
