"""Gather the items of a Responses or Messages request into the messages of a chat."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.conversation import (
    ONLY_FROM_USERS,
    CalledFunction,
    Message,
    Parts,
    PastCall,
    as_content,
    joined,
)
from makeway.protocol.image import IMAGE_PARTS, NO_IMAGE, Image
from makeway.protocol.validation import validated

_TEXT_KEYS = dict.fromkeys(["text", "input_text", "output_text", "reasoning_text"], "text")
_TEXT_KEYS["refusal"] = "refusal"


def parts_of(content: Any, param: str) -> Parts:
    """Return the texts and images of a message's content, which is a string or a list of parts."""
    if not isinstance(content, list):
        return [string(content, param)]
    return joined((_part(part, param) for part in content), "\n")


def _part(part: Any, param: str) -> str | Image:
    kind = str(part.get("type") if isinstance(part, dict) else type(part).__name__)
    if kind in IMAGE_PARTS:
        return Image.in_part(part)
    if kind == "document":
        return document_text(part, param)
    if kind not in _TEXT_KEYS:
        raise unsupported(kind, param)
    return string(part.get(_TEXT_KEYS[kind]), f"{param}.text")


def document_text(block: Json, param: str) -> str:
    """Return the text of one of Anthropic's documents, below its title and its context."""
    match block.get("source"):
        case {"type": "text", "data": data}:
            text = string(data, f"{param}.source.data")
        case {"type": "content", "content": content}:
            text = text_of(content, f"{param}.source.content")
        case _:
            message = "A document must be plain text. Send a PDF's text, or its pages as images."
            raise RequestError(f"{param}: {message}", param)
    about = [
        f"{name.capitalize()}: {string(block[name], f'{param}.{name}')}"
        for name in ("title", "context")
        if block.get(name)
    ]
    return "\n".join(["<document>", *about, text, "</document>"])


def text_of(content: Any, param: str) -> str:
    parts = parts_of(content, param)
    if not all(isinstance(part, str) for part in parts):
        raise RequestError(f"{param}: {ONLY_FROM_USERS}.", param)
    return "".join(map(str, parts))


def result_parts(content: Any, param: str) -> Parts:
    """Return the texts and images of a tool's result.

    The user can't change what a tool returns, so an unreadable part becomes a note, not an error.
    """
    if not isinstance(content, list):
        return [string(content, param)]
    return joined((_readable(part, param) for part in content), "\n")


def _readable(part: Any, param: str) -> str | Image:
    match part:
        case {"type": str(kind)} if kind in IMAGE_PARTS:
            with suppress(RequestError):
                return Image.in_part(part, is_optional=True)
            return NO_IMAGE
        case {"type": "document", "source": {"type": "text" | "content"}}:
            with suppress(RequestError):
                return document_text(part, param)
            return "[A document, which this model can't read.]"
        case {"type": "tool_reference", "tool_name": str(name)}:
            return f"The tool {name} can be called now."
        case {"type": str(kind)} if kind not in _TEXT_KEYS:
            return f"[A {kind[:40]}, which this model can't read.]"
    return _part(part, param)


def string(value: Any, param: str) -> str:
    if not isinstance(value, str):
        raise RequestError(f"{param}: This should be a string.", param)
    return value


def unsupported(kind: object, param: str) -> RequestError:
    message = f"{param}: Content of type {kind!r} is not supported: makeway reads text and images."
    return RequestError(message, param)


class Transcript:
    """A builder of the messages that chat templates expect.

    Templates want one opening system message, and one message for each turn of the assistant. So
    consecutive items of those roles are merged.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._texts: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        """The texts by message index and field.

        They are joined only in `finish`, since an answer may have thousands.
        """

    def say(self, role: str, text: str) -> None:
        instructs = role in ("system", "developer")
        if role == "assistant":
            self._assistant_turn()
        elif instructs and not text:
            return
        elif not (instructs and len(self._messages) == 1 and self._messages[0].role == "system"):
            self._messages.append(Message(role="system" if instructs else "user", content=""))
        self._texts[len(self._messages) - 1, "content"].append(text)

    def show(self, role: str, parts: Parts) -> None:
        """Add a message that may have images."""
        if all(isinstance(part, str) for part in parts):
            self.say(role, "".join(map(str, parts)))
        else:
            self._messages.append(validated(Message, {"role": role, "content": as_content(parts)}))

    def think(self, text: str) -> None:
        if text:
            self._assistant_turn()
            self._texts[len(self._messages) - 1, "reasoning_content"].append(text)

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        function = validated(CalledFunction, {"name": name, "arguments": arguments})
        turn = self._assistant_turn()
        turn.tool_calls = turn.tool_calls or []
        turn.tool_calls.append(PastCall(id=call_id, function=function))

    def result(self, call_id: str, parts: Parts) -> None:
        fields = {"role": "tool", "tool_call_id": call_id, "content": as_content(parts)}
        self._messages.append(validated(Message, fields))

    def finish(self, param: str) -> list[Message]:
        if not self._messages:
            raise RequestError(f"{param}: There is no message.", param)
        for (index, field), texts in self._texts.items():
            setattr(self._messages[index], field, "\n\n".join(filter(None, texts)))
        return self._messages

    def _assistant_turn(self) -> Message:
        """Return the assistant's last message, and begin one if another role spoke last."""
        if not self._messages or self._messages[-1].role != "assistant":
            self._messages.append(Message(role="assistant"))
        return self._messages[-1]
