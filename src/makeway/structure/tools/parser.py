"""Read streamed tool calls in any format, and give their arguments as JSON."""

import re
import secrets
from typing import Protocol

from makeway.protocol.constraint import Schema
from makeway.protocol.events import ToolCall
from makeway.structure.markup import as_regex, either, leading_text
from makeway.structure.syntax import JsonReader, LiteralReader
from makeway.structure.tools.format import Tags, ToolFormat
from makeway.structure.tools.tagged import TagReader


class Reader(Protocol):
    is_done: bool

    def read(self, text: str) -> tuple[str, str]:
        """Return more of the arguments' JSON, and the rest of `text` that was not used."""


def new_call(index: int, name: str) -> ToolCall:
    return ToolCall(index, "", f"call_{secrets.token_hex(12)}", name)


class CallParser:
    def __init__(self, form: ToolFormat, schemas: dict[str, Schema]) -> None:
        self.form, self._schemas = form, schemas
        self.opening = either(*form.openings)
        self._first = re.compile(as_regex(self.opening))
        self._next = re.compile(as_regex(form.tail + form.between + either(*form.heads)))
        self._reader: Reader | None = None
        self._buffer, self._count = "", 0

    def begins(self, text: str) -> bool:
        head = self._first.match(text)
        return head is not None and _name_in(head) in self._schemas

    def push(self, text: str) -> list[ToolCall]:
        """Parse more text, and return the new pieces.

        The text starts at the first call's opening.
        """
        self._buffer += text
        pieces = []
        while True:
            if self._reader and not self._reader.is_done:
                arguments, self._buffer = self._reader.read(self._buffer)
                if arguments:
                    pieces.append(ToolCall(self._count - 1, arguments))
                if not self._reader.is_done:
                    return pieces
            head = (self._next if self._count else self._first).match(self._buffer)
            if not head:
                return pieces
            pieces.append(new_call(self._count, _name_in(head)))
            self._count += 1
            self._reader = self._reader_for(self._schemas.get(_name_in(head), {}))
            self._buffer = self._buffer[head.end() :]

    def _reader_for(self, schema: Schema) -> Reader:
        arguments = self.form.arguments
        if isinstance(arguments, Tags):
            return TagReader(arguments, leading_text(self.form.tail), schema)
        return JsonReader() if arguments.is_json else LiteralReader(arguments)


def _name_in(head: re.Match[str]) -> str:
    return str(next(filter(None, head.groups())))
