"""Build one grammar for a request's whole output: free thinking, then an answer or tool calls."""

from makeway.errors import RequestError
from makeway.protocol.constraint import Constraint, Schema
from makeway.protocol.conversation import Function, Tools
from makeway.structure.lark import ANY_TEXT, Lark, any_of, quoted
from makeway.structure.reasoning import Thinking
from makeway.structure.schema import MAX_BYTES, enforceable
from makeway.structure.tools.base import ToolFormat

_NO_PARAMETERS: Schema = {"type": "object", "additionalProperties": False}


def check_constraint(constraint: Constraint | None) -> None:
    """Refuses what is malformed or too large, before anything else reads it."""
    if constraint and constraint.kind == "json":
        enforceable(constraint.value)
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


def argument_schemas(tools: Tools) -> dict[str, Schema]:
    return {function.name: _arguments(function) for function in tools.callable}


def _arguments(function: Function) -> Schema:
    what, schema = f"The schema of tool {function.name!r}", function.parameters or {}
    if schema.get("type", "object") != "object":
        raise RequestError(f"{what} must describe an object.", "tools")
    if schema.keys() <= {"type", "properties", "required"} and not any(
        schema.get(key) for key in ("properties", "required")
    ):
        schema = _NO_PARAMETERS
    try:
        return enforceable({**schema, "type": "object", "nullable": False}, what)
    except RequestError as error:
        raise RequestError(str(error), "tools") from None


def _answer(lark: Lark, constraint: Constraint) -> str:
    match constraint.kind:
        case "json":
            return lark.json(enforceable(constraint.value))
        case "regex":
            return lark.regex(constraint.value)
        case "grammar":
            return lark.grammar(constraint.value)
        case "choice":
            return lark.terminal(" | ".join(map(quoted, constraint.value)))
