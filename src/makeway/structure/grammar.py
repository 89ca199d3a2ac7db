"""Build one grammar for a request's whole output: free thinking, then an answer or tool calls."""

import re

from makeway.errors import RequestError
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Tools
from makeway.structure.json_rules import json_value
from makeway.structure.lark import ANY_TEXT, Lark, any_of, quoted
from makeway.structure.reasoning import Thinking
from makeway.structure.schema import MAX_BYTES, compiled
from makeway.structure.tool_schemas import argument_schemas
from makeway.structure.tools.base import ToolFormat

_GBNF_RULE = re.compile(r"^[ \t]*[\w-]+[ \t]*::=", re.MULTILINE)


def check_constraint(constraint: Constraint | None) -> None:
    """Refuses what is malformed or too large, before anything else reads it."""
    if constraint and constraint.kind == "json":
        compiled(constraint.value)
    if constraint and constraint.kind == "grammar" and _GBNF_RULE.search(constraint.value):
        raise RequestError(
            "This grammar is GBNF, and makeway takes llguidance's Lark, where `root ::= ...` is "
            "`start: ...`. For JSON, give a schema.",
            "grammar",
        )
    if constraint and constraint.kind == "choice" and sum(map(len, constraint.value)) > MAX_BYTES:
        raise RequestError(f"The choices have more than {MAX_BYTES} characters.", "choice")


def output_grammar(
    lark: Lark,
    constraint: Constraint | None,
    thinking: Thinking | None,
    tools: Tools | None,
    tool_format: ToolFormat,
) -> str:
    answer = _answer(lark, constraint) if constraint else None
    if tools:
        calls = lark.rule(tool_format.calls(lark, argument_schemas(tools), tools.parallel))
        at_once = f"{tool_format.start(lark)} {calls}"
        if tools.required:
            answer = at_once
        elif answer or not tool_format.after_text:
            answer = any_of([answer or tool_format.plain_text(lark), at_once])
        else:
            answer = f"({ANY_TEXT} | {lark.text_until(tool_format.marker)} {calls})"
    assert answer
    if thinking:
        style = thinking.style
        thought = f"{lark.text_until(style.closing)} {lark.literal(style.gap)}"
        opening = lark.literal(style.opening)
        answer = f"{thought} {answer}" if thinking.begun else f"({opening} {thought})? {answer}"
    return lark.finish(answer)


def _answer(lark: Lark, constraint: Constraint) -> str:
    match constraint.kind:
        case "json":
            return json_value(lark, compiled(constraint.value).simple)
        case "regex":
            return lark.regex(constraint.value)
        case "grammar":
            return lark.grammar(constraint.value)
        case "choice":
            return lark.terminal(" | ".join(map(quoted, constraint.value)))
