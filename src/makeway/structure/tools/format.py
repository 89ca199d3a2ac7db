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
    """Plain text."""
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
    """And instead of `start`."""
    after_text: bool = True
    """Whether its leading text is unusual enough to be recognised in the middle of an answer."""
    ends_thought: bool = False
    """Whether a model may begin a call without closing its thought."""
    sign: str | None = None
    """Stands in the prompt of a template that offers tools, but can't write past calls."""
    past_id: Callable[[str, str, int], str] | None = None
    """From a past call's id, name and number, the id that the template or the model needs."""
    vllm_parser: str | None = None

    @property
    def heads(self) -> tuple[str, ...]:
        return (self.head, self.lax_head) if self.lax_head else (self.head,)

    @property
    def openings(self) -> tuple[str, ...]:
        """Each way to write the first call up to its arguments."""
        starts = (self.start, self.lax_start) if self.lax_start else (self.start,)
        return tuple(start + head for start in starts for head in self.heads)

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(map(leading_text, self.openings))

    @property
    def markup(self) -> str:
        """Holds every control token that the parser must see."""
        own = self.arguments
        within = own.opening + own.closing if isinstance(own, Tags) else own.quote or ""
        return "".join([*self.openings, within, self.tail, self.between, self.end])

    def write(self, calls: list[dict[str, Any]]) -> str:
        """For a template that can't. Those of models that use tags all can."""
        assert isinstance(self.arguments, Syntax)
        written = []
        for call in calls:
            pairs = (f"{key}={to_json(value)}" for key, value in call["arguments"].items())
            as_keywords = f"({', '.join(pairs)})"
            arguments = as_keywords if self.arguments.keywords else to_json(call["arguments"])
            written.append(as_text(self.head, call["name"]) + arguments + as_text(self.tail))
        between = "\n" if self.between == SPACE else as_text(self.between.replace(SPACE, " "))
        return as_text(self.start) + between.join(written) + as_text(self.end)
