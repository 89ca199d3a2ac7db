"""Split a model's streamed text into reasoning, answer and tool calls.

The result is the same however the text is cut into pieces.
"""

import re
from collections.abc import Callable

from makeway.core.decode.stop_strings import find_first
from makeway.protocol.events import Piece, Reasoning, Text
from makeway.structure.markup import as_prefix_regex, as_regex, either
from makeway.structure.reasoning import Turn
from makeway.structure.tools.parser import CallParser

_State = Callable[[], bool]
"""A state reads from the buffer, and returns whether the next state should run at once."""


class ChatOutputParser:
    def __init__(self, turn: Turn, calls: CallParser | None, *, constrained: bool = False) -> None:
        """Within a `constrained` answer, markup is ordinary text."""
        self._style, self._may_think = turn.style, turn.may_think
        self._calls, self._constrained = calls, constrained
        self._markers = list(calls.form.markers) if calls and calls.form.after_text else []
        self._buffer = ""
        self._pieces: list[Piece] = []
        self._skips_newlines = bool(turn.style.opening) and not constrained
        self._has_text = turn.is_continued and turn.position == "answer"
        self._skips_newlines &= not self._has_text
        # An end marker without its start marker is part of the answer's text.
        self._end = (
            "" if turn.style.answer_start and turn.position != "answer" else turn.style.answer_end
        )
        states = {"start": self._start, "thought": self._thought_start, "answer": self._answer}
        self._state: _State = states[turn.position]

    @property
    def is_thinking(self) -> bool:
        return self._state in (self._thought_start, self._thought)

    @property
    def is_answering(self) -> bool:
        if self._state == self._start:  # What is held back may yet be the answer's first word.
            return bool(self._buffer) and not self._style.has_headers
        return self._state == self._answer and (self._has_text or bool(self._buffer))

    @property
    def complete(self) -> bool:
        return self._state == self._over

    def push(self, text: str) -> list[Piece]:
        self._buffer += text
        while self._state():
            pass
        pieces, self._pieces = self._pieces, []
        return pieces

    def flush(self) -> list[Piece]:
        """Return the text that was held back because it might have become a marker."""
        if self._buffer and self.is_thinking:
            return [Reasoning(self._buffer)]
        return [Text(self._buffer)] if self._buffer and self.is_answering else []

    def _start(self) -> bool:
        """Read between two parts of a turn, until the first words show which part comes next."""
        text, style = self._buffer.lstrip("\n"), self._style
        if self._skips_newlines:
            self._buffer = text
        options: list[tuple[str, _State]] = [
            (style.bridge, self._start),
            (style.ending, self._over),
            (style.opening if self._may_think else "", self._thought_start),
            (
                style.answer_start if style.has_headers or not self._constrained else "",
                self._answer,
            ),
        ]
        patterns = [pattern for pattern, _ in options if pattern]
        for pattern, state in options:
            if pattern and (header := re.match(as_regex(pattern), text)):
                self._buffer = text[header.end() :]
                if state == self._answer:
                    self._end = style.answer_end
                return self._go(state)
        if self._calls and self._calls.begins(text):
            self._buffer = text
            return self._go(self._call)
        patterns += [self._calls.opening] if self._calls else []
        may_become_one = patterns and re.fullmatch(as_prefix_regex(either(*patterns)), text)
        if not text or may_become_one:
            return False
        return self._go(self._answer)

    def _thought_start(self) -> bool:
        self._buffer = self._buffer.lstrip("\n")
        return bool(self._buffer) and self._go(self._thought)

    def _thought(self) -> bool:
        markers = self._markers[:1] if self._calls and self._calls.form.ends_thought else []
        found = self._emit_until(Reasoning, [self._style.closing, *markers])
        if found != self._style.closing:
            return bool(found) and self._go(self._call)
        self._buffer = self._buffer.removeprefix(found)
        self._may_think = self._style.has_headers
        self._skips_newlines = True
        return self._go(self._start)

    def _answer(self) -> bool:
        end = self._end
        markers = [*filter(None, [end]), *self._markers]
        if self._constrained:  # Only an empty answer may come before a call.
            markers = (
                [end] if self._calls and self._style.has_headers and not self._has_text else []
            )
        found = self._emit_until(Text, markers)
        if not found or found != end:
            return bool(found) and self._go(self._call)
        self._buffer = self._buffer.removeprefix(end)
        return self._go(self._start if self._calls and self._style.has_headers else self._over)

    def _call(self) -> bool:
        assert self._calls
        self._pieces += self._calls.push(self._buffer)
        self._buffer = ""
        return False

    def _over(self) -> bool:
        return False

    def _emit_until(self, kind: type[Text | Reasoning], markers: list[str]) -> str | None:
        """Emit the text before the first marker, and return that marker if there is one.

        The buffer then starts with the marker. Newlines before the marker are dropped.
        """
        padded = ["\n" * count + marker for marker in markers for count in range(4)]
        safe, found = find_first(self._buffer, padded)
        if safe:
            self._pieces.append(kind(self._buffer[:safe]))
            self._has_text |= kind is Text
        self._buffer = self._buffer[safe:].lstrip("\n") if found else self._buffer[safe:]
        return found.lstrip("\n") if found else found

    def _go(self, state: _State) -> bool:
        self._state = state
        return True
