"""The interface of a tool format, and the parser for formats that write arguments as JSON."""

import re
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from makeway.protocol.constraint import Schema
from makeway.protocol.events import ToolCall
from makeway.structure.lark import ANY_TEXT, Lark

Messages = list[dict[str, Any]]
Shown = list[dict[str, Any]] | None


class CallParser(Protocol):
    def push(self, text: str) -> list[ToolCall]:
        """Takes the text from the first call's opening on."""


@dataclass(frozen=True)
class Calls:
    """What the output parser needs to find and read a request's tool calls."""

    openings: tuple[str, ...]
    after_text: bool
    parser: CallParser


class ToolFormat(ABC):
    signs: ClassVar[tuple[str, ...]]
    """All of these stand in a template that uses the format."""
    marker: ClassVar[str]
    """The text that begins the first call."""
    after_text: ClassVar[bool] = True
    """Whether the marker is unusual enough to be recognised in the middle of an answer."""
    tokens: ClassVar[tuple[str, ...]] = ()
    """Control tokens that the parser must see."""
    head: ClassVar[re.Pattern[str]]
    """Matches up to where a call's arguments begin, with the name as its group."""
    vllm_parser: ClassVar[str]
    """The name that vLLM has for the format."""

    @abstractmethod
    def calls(self, lark: Lark, schemas: dict[str, Schema], parallel: bool) -> str:
        """The grammar of all that follows the marker."""

    def start(self, lark: Lark) -> str:
        return lark.literal(self.marker)

    def plain_text(self, lark: Lark) -> str:
        """The grammar of an answer that is no call, for formats without `after_text`."""
        return ANY_TEXT

    def openings(self, names: list[str]) -> tuple[str, ...]:
        return (self.marker,)

    def parser(self, schemas: dict[str, Schema]) -> CallParser:
        return JsonCallParser(self.head)

    def prepare(self, messages: Messages, tools: Shown) -> tuple[Messages, Shown]:
        """The messages and tools as the template needs them."""
        return messages, tools


def new_call(index: int, name: str) -> ToolCall:
    return ToolCall(index, "", f"call_{secrets.token_hex(12)}", name)


class JsonCallParser:
    def __init__(self, head: re.Pattern[str]) -> None:
        self._head = head
        self._between = ""
        self._count = 0
        self._in_arguments = self._in_string = self._escaped = False
        self._depth = 0

    def push(self, text: str) -> list[ToolCall]:
        pieces = []
        while text:
            if self._in_arguments:
                end = self._scan(text)
                pieces.append(ToolCall(self._count - 1, text[:end]))
                text = text[end:]
            elif match := self._head.search(self._between + text):
                pieces.append(new_call(self._count, match[1]))
                text, self._between = match.string[match.end() :], ""
                self._count += 1
                self._in_arguments = True
            else:
                self._between, text = self._between + text, ""
        return pieces

    def _scan(self, text: str) -> int:
        """How much of the text belongs to the arguments."""
        for index, character in enumerate(text):
            if self._escaped:
                self._escaped = False
            elif character == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = character == "\\"
            elif character in "{}":
                self._depth += 1 if character == "{" else -1
                if not self._depth:
                    self._in_arguments = False
                    return index + 1
        return len(text)
