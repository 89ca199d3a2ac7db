"""Split a model's streamed text into reasoning, answer and tool calls.

The result is the same however the text is cut into pieces.
"""

from collections.abc import Callable

from makeway.core.decode.stop_strings import find_first
from makeway.protocol.events import Piece, Reasoning, Text
from makeway.structure.reasoning import Thinking
from makeway.structure.tools.base import Calls

_State = Callable[[], bool]
"""Reads from the buffer, and returns whether the next state should have a look."""


class ChatOutputParser:
    def __init__(self, thinking: Thinking | None, calls: Calls | None) -> None:
        self._thinking = thinking
        self._calls = calls
        self._buffer = ""
        self._pieces: list[Piece] = []
        self._state: _State = self._answer_start
        if thinking:
            self._state = self._thought_start if thinking.begun else self._turn_start

    @property
    def is_thinking(self) -> bool:
        return self._state in (self._thought_start, self._thought)

    @property
    def is_answering(self) -> bool:
        return self._state in (self._turn_start, self._answer_start, self._answer, self._rest)

    def push(self, text: str) -> list[Piece]:
        self._buffer += text
        while self._state():
            pass
        pieces, self._pieces = self._pieces, []
        return pieces

    def flush(self) -> list[Piece]:
        """What was held back because it might have become a marker."""
        if self._buffer and self.is_thinking:
            return [Reasoning(self._buffer)]
        return [Text(self._buffer)] if self._buffer and self.is_answering else []

    def _turn_start(self) -> bool:
        assert self._thinking
        opening, text = self._thinking.style.opening, self._buffer.lstrip("\n")
        if text.startswith(opening):
            self._buffer = text.removeprefix(opening)
            return self._go(self._thought_start)
        return not opening.startswith(text) and self._go(self._answer_start)

    def _thought_start(self) -> bool:
        self._buffer = self._buffer.lstrip("\n")
        return bool(self._buffer) and self._go(self._thought)

    def _thought(self) -> bool:
        assert self._thinking
        closing = self._thinking.style.closing
        if not self._emit_until(Reasoning, [closing]):
            return False
        self._buffer = self._buffer.removeprefix(closing)
        return self._go(self._gap)

    def _gap(self) -> bool:
        assert self._thinking
        gap = self._thinking.style.gap
        if len(self._buffer) < len(gap) and gap.startswith(self._buffer):
            return False
        whole = self._buffer.startswith(gap)
        self._buffer = self._buffer.removeprefix(gap) if whole else self._buffer.lstrip("\n")
        return self._go(self._answer_start)

    def _answer_start(self) -> bool:
        if not self._calls:
            return self._go(self._rest)
        if self._calls.after_text:
            return self._go(self._answer)
        if self._buffer.startswith(self._calls.openings):
            return self._go(self._call)
        undecided = any(opening.startswith(self._buffer) for opening in self._calls.openings)
        return not undecided and self._go(self._rest)

    def _answer(self) -> bool:
        assert self._calls
        return self._emit_until(Text, list(self._calls.openings)) and self._go(self._call)

    def _rest(self) -> bool:
        if self._buffer:
            self._pieces.append(Text(self._buffer))
        self._buffer = ""
        return False

    def _call(self) -> bool:
        assert self._calls
        self._pieces += self._calls.parser.push(self._buffer)
        self._buffer = ""
        return False

    def _emit_until(self, kind: type[Text | Reasoning], markers: list[str]) -> bool:
        """Returns whether the buffer now starts with a marker. Newlines before one are dropped."""
        padded = [newlines + marker for marker in markers for newlines in ("", "\n", "\n\n")]
        safe, found = find_first(self._buffer, padded)
        if safe:
            self._pieces.append(kind(self._buffer[:safe]))
        self._buffer = self._buffer[safe:].lstrip("\n") if found else self._buffer[safe:]
        return found is not None

    def _go(self, state: _State) -> bool:
        self._state = state
        return True
