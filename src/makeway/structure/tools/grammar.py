"""Write the grammar of a model's tool calls, from the description of its format."""

from dataclasses import dataclass

from makeway.protocol.constraint import Schema
from makeway.protocol.conversation import Tools
from makeway.structure.json_rules import json_arguments
from makeway.structure.lark import Lark, any_of
from makeway.structure.markup import SPACE, as_lark
from makeway.structure.tool_schemas import argument_schemas
from makeway.structure.tools.format import Tags, ToolFormat
from makeway.structure.tools.tagged import tagged_arguments


@dataclass(frozen=True)
class CallRules:
    """The Lark expressions for a turn's tool calls."""

    at_once: str
    """The calls with no text before them."""
    after_text: str | None
    """The calls after any text, if the format allows that."""
    in_thought: str | None
    """The calls after a thought that is never closed, if the format allows that."""
    is_required: bool


def call_rules(lark: Lark, form: ToolFormat, tools: Tools, endings: list[str]) -> CallRules:
    """`endings` are the texts that may close the turn, besides its end tokens."""
    schemas = argument_schemas(tools)
    bodies = {name: lark.rule(_body(lark, form, schema)) for name, schema in schemas.items()}

    def call(opening: str) -> str:
        return lark.rule(" | ".join(f"{as_lark(lark, opening, n)} {bodies[n]}" for n in bodies))

    further = any_of([call(head) for head in form.heads])
    more = f"({as_lark(lark, form.between)} {further})*" if tools.parallel else ""
    ending = f"{any_of(list(map(lark.literal, endings)))}?" if endings else ""
    # A model that writes a line break before its end must not be forced into another call.
    rest = lark.rule(f"{more} {as_lark(lark, form.end + SPACE)} {ending}")
    at_once = any_of([call(opening) for opening in form.openings])
    after_text = [
        f"{lark.text_until(marker)} {call(opening.removeprefix(marker))}"
        for marker, opening in zip(form.markers, form.openings, strict=True)
        if form.after_text
    ]
    return CallRules(
        f"{at_once} {rest}",
        f"{any_of(after_text)} {rest}" if after_text else None,
        f"{after_text[0]} {rest}" if form.ends_thought else None,
        tools.required,
    )


def _body(lark: Lark, form: ToolFormat, schema: Schema) -> str:
    if isinstance(form.arguments, Tags):
        arguments = tagged_arguments(lark, form.arguments, schema)
    else:
        arguments = json_arguments(lark, schema, form.arguments)
    return f"{arguments} {as_lark(lark, form.tail)}"
