"""Gather the items of a Responses or Messages request into the messages of a chat."""

from collections import defaultdict
from typing import Any

from makeway.errors import RequestError
from makeway.protocol.conversation import CalledFunction, Message, PastCall
from makeway.protocol.validation import validated

_TEXT_KEYS = dict.fromkeys(["text", "input_text", "output_text", "reasoning_text"], "text")
_TEXT_KEYS["refusal"] = "refusal"
NO_IMAGE = "[An image, which this model can't see.]"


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


def result_text(content: Any, param: str) -> str:
    """A tool's result is not the user's to mend, so what can't be read becomes a note."""
    return text_of(list(map(_readable, content)) if isinstance(content, list) else content, param)


def _readable(part: Any) -> Any:
    match part:
        case {"type": "image" | "input_image" | "image_url"}:
            return {"type": "text", "text": NO_IMAGE}
        case {"type": "tool_reference", "tool_name": str(name)}:
            return {"type": "text", "text": f"The tool {name} can be called now."}
        case {"type": str(kind)} if kind not in _TEXT_KEYS:
            return {"type": "text", "text": f"[A {kind[:40]}, which this model can't read.]"}
    return part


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
        self._messages: list[Message] = []
        self._texts: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        """By message and field. They are joined once, since an answer may have thousands."""

    def say(self, role: str, text: str) -> None:
        instructs = role in ("system", "developer")
        if role == "assistant":
            self._turn()
        elif instructs and not text:
            return
        elif not (instructs and len(self._messages) == 1 and self._messages[0].role == "system"):
            self._messages.append(Message(role="system" if instructs else "user", content=""))
        self._texts[len(self._messages) - 1, "content"].append(text)

    def think(self, text: str) -> None:
        if text:
            self._turn()
            self._texts[len(self._messages) - 1, "reasoning_content"].append(text)

    def call(self, call_id: str, name: str, arguments: Any) -> None:
        function = validated(CalledFunction, {"name": name, "arguments": arguments})
        turn = self._turn()
        turn.tool_calls = turn.tool_calls or []
        turn.tool_calls.append(PastCall(id=call_id, function=function))

    def result(self, call_id: str, text: str) -> None:
        self._messages.append(Message(role="tool", tool_call_id=call_id, content=text))

    def finish(self) -> list[Message]:
        for (index, field), texts in self._texts.items():
            setattr(self._messages[index], field, "\n\n".join(filter(None, texts)))
        return self._messages

    def _turn(self) -> Message:
        if not self._messages or self._messages[-1].role != "assistant":
            self._messages.append(Message(role="assistant"))
        return self._messages[-1]
