"""Remove from vLLM's reply the invisible marks that `bodies` put into control tokens' spellings.

A model may copy a mark, as a character or as JSON's escape, and tokens may cut the mark anywhere.
"""

import re
from dataclasses import replace
from itertools import accumulate, pairwise

from makeway.protocol.events import Logprob, Piece, Reasoning, Text, ToolCall

MARK = "\u2060"
"""The word joiner is invisible. It goes after the first character of a control spelling."""

_OPENINGS = (b"<", b"[")
_MARK = rb"\xe2\x81\xa0|\\u2060"
_OURS = re.compile(rb"[<\[]\xe2\x81\xa0")
_IN_A_REPLY = re.compile(
    rb"\\\\|(?P<mark>" + _MARK + rb")|(?P<unfinished>(\xe2\x81?|\\(u(2(06?)?)?)?)\Z)"
)
"""An escaped backslash is matched first, since it begins no escape."""

Written = Text | Reasoning | ToolCall


class _Stream:
    """A stream of bytes that arrives in parts."""

    def __init__(self, *, everywhere: bool) -> None:
        self._everywhere = everywhere
        self._held: list[bytes] = []
        self._last = b" "

    def push(self, parts: list[bytes], *, final: bool = False) -> list[bytes]:
        """Return all held parts without their marks, or none while a mark may be unfinished."""
        held = self._held = self._held + parts
        text = b"".join(held)
        found = list(_IN_A_REPLY.finditer(text))
        if found and found[-1]["unfinished"] and not final:
            return []
        shifted = self._last + text  # Each index now gives the byte before it.
        marks = [
            match.span()
            for match in found
            if match["mark"] and (self._everywhere or shifted.startswith(_OPENINGS, match.start()))
        ]
        self._held, self._last = [], shifted[-1:]
        if not marks:
            return held
        gone = {index for span in marks for index in range(*span)}
        spans = pairwise(accumulate(map(len, held), initial=0))
        return [bytes(text[i] for i in range(*span) if i not in gone) for span in spans]


class MarkFilter:
    """Filters the pieces of one reply."""

    def __init__(self, *, everywhere: bool) -> None:
        """Unless `everywhere` is set, remove only the marks that follow an opening bracket."""
        self._texts, self._tokens = _Stream(everywhere=everywhere), _Stream(everywhere=everywhere)
        self._held: list[Logprob] = []
        self._last: Written = Text("")

    @staticmethod
    def for_body(body: bytes) -> "MarkFilter | None":
        """Return a filter if the request has marks. It spares word joiners that the user wrote."""
        rest, marks = _OURS.subn(b"", body)
        return MarkFilter(everywhere=not re.search(_MARK, rest)) if marks else None

    def push(self, piece: Written) -> list[Piece]:
        scores = self._logprobs(piece.logprobs) if isinstance(piece, Text) else ()
        # Empty texts come between the pieces of a tool call.
        if isinstance(piece, Text) and not piece.text:
            return [Text("", scores)] if scores else []
        goes_on = type(piece) is type(self._last) and _index(piece) == _index(self._last)
        before = [] if goes_on else self._release("", final=True)
        self._last = piece
        if isinstance(piece, ToolCall):
            return before + ([piece] if piece.id else self._release(piece.arguments))
        return before + self._release(piece.text, scores)

    def flush(self) -> list[Piece]:
        """Return what was held back because it might have become a mark."""
        scores = self._logprobs((), final=True)
        return [*self._release("", final=True), *([Text("", scores)] if scores else [])]

    def _release(
        self, text: str, scores: tuple[Logprob, ...] = (), *, final: bool = False
    ) -> list[Piece]:
        text = b"".join(self._texts.push([text.encode(errors="replace")], final=final)).decode()
        if not (text or scores):
            return []
        if isinstance(self._last, ToolCall):
            return [ToolCall(self._last.index, text)]
        return [Text(text, scores) if isinstance(self._last, Text) else Reasoning(text)]

    def _logprobs(self, scores: tuple[Logprob, ...], *, final: bool = False) -> tuple[Logprob, ...]:
        """Remove the marks from tokens, and drop a token that was only a mark or a part of one."""
        self._held += scores
        if not (spellings := self._tokens.push([each.utf8 for each in scores], final=final)):
            return ()
        held, self._held = self._held, []
        return tuple(
            Logprob(utf8, each.logprob, _without_marks(each.top))
            for each, utf8 in zip(held, spellings, strict=True)
            if utf8 or not each.utf8
        )


def _without_marks(alternatives: tuple[Logprob, ...]) -> tuple[Logprob, ...]:
    mark = MARK.encode()
    others = (each for each in alternatives if each.utf8 != mark)
    return tuple(replace(each, utf8=each.utf8.replace(mark, b"")) for each in others)


def _index(piece: Written) -> int | None:
    return piece.index if isinstance(piece, ToolCall) else None
