"""Describe how a family of models writes tool calls. The texts are patterns of `markup`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from makeway.structure.markup import SPACE, as_text, leading_text
from makeway.structure.syntax import JSON, Syntax, to_json


@dataclass(frozen=True)
class Tags:
    """Each argument stands between two tags. A string has no quotes, and the rest is JSON."""

    opening: str
    closing: str
    """The closing tag, which is plain text and not a pattern."""
    after: str = SPACE
    cdata: bool = False
    """Whether a string may stand in XML's CDATA."""


@dataclass(frozen=True)
class ToolFormat:
    """Calls are `start`, then `head`, arguments and `tail` for each, and then `end`."""

    name: str
    head: str
    tail: str = ""
    arguments: Syntax | Tags = JSON
    start: str = ""
    between: str = SPACE
    end: str = ""
    lax_head: str | None = None
    """What a model sometimes writes instead of `head`."""
    lax_start: str | None = None
    """What a model sometimes writes instead of `start`."""
    after_text: bool = True
    """Whether a call's opening is unusual enough to be recognized in the middle of an answer."""
    ends_thought: bool = False
    """Whether a model may begin a call without closing its thought."""
    sign: str | None = None
    """A text that reveals this format in a template which offers tools but can't write past calls.
    """
    past_id: Callable[[str, str, int], str] | None = None
    """A function from a past call's id, name and number to the id that the model expects."""
    vllm_parser: str | None = None

    @property
    def heads(self) -> tuple[str, ...]:
        return (self.head, self.lax_head) if self.lax_head else (self.head,)

    @property
    def openings(self) -> tuple[str, ...]:
        """Return each way to write the first call up to its arguments."""
        starts = (self.start, self.lax_start) if self.lax_start else (self.start,)
        return tuple(start + head for start in starts for head in self.heads)

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(map(leading_text, self.openings))

    @property
    def markup(self) -> str:
        """Return a text that holds every control token that the parser must see."""
        syntax = self.arguments
        within = syntax.opening + syntax.closing if isinstance(syntax, Tags) else syntax.quote or ""
        return "".join([*self.openings, within, self.tail, self.between, self.end])

    def write(self, calls: list[dict[str, Any]]) -> str:
        """Write past calls as text, for a template that can't show them.

        Formats with `Tags` aren't supported, since their templates all show past calls.
        """
        assert isinstance(self.arguments, Syntax)
        written = []
        for call in calls:
            pairs = (f"{key}={to_json(value)}" for key, value in call["arguments"].items())
            as_keywords = f"({', '.join(pairs)})"
            arguments = as_keywords if self.arguments.keywords else to_json(call["arguments"])
            written.append(as_text(self.head, call["name"]) + arguments + as_text(self.tail))
        between = "\n" if self.between == SPACE else as_text(self.between.replace(SPACE, " "))
        return as_text(self.start) + between.join(written) + as_text(self.end)
