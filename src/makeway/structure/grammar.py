"""Build the grammar for a request's whole output: free thinking, then an answer or tool calls."""

import re

from makeway.errors import RequestError
from makeway.protocol.constraint import Constraint
from makeway.structure.json_rules import json_value
from makeway.structure.lark import ANY_TEXT, Lark, any_of, quoted
from makeway.structure.markup import as_lark, optional
from makeway.structure.reasoning import Turn
from makeway.structure.schema import MAX_BYTES, compiled
from makeway.structure.tools.grammar import CallRules

_NO_CALL = r'/\s*\{\s*"(name|type)"(?s:.*)/'
"""Where calls are bare JSON, an answer must not look like one."""
_NEWLINES = r"\n{1,3}"
_GBNF_RULE = re.compile(r"^[ \t]*[\w-]+[ \t]*::=", re.MULTILINE)


def check_constraint(constraint: Constraint | None) -> None:
    """Refuse a constraint that is malformed or too large, before anything else reads it."""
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
    lark: Lark, constraint: Constraint | None, turn: Turn, calls: CallRules | None
) -> tuple[str, ...]:
    """Return the grammars that the output must all fit. Usually there is one."""
    style = turn.style
    answer = _answer(lark, constraint) if constraint else None
    if style.has_headers:
        body = _after_header(lark, answer, turn, calls)
    else:
        body = _plain(lark, answer, calls)
    if turn.may_think:
        gap = lark.literal(style.bridge) if style.has_headers else f"{lark.regex(_NEWLINES)}?"
        thought = f"{lark.text_until(style.closing)} {gap} {body}"
        thought = any_of([thought, calls.in_thought]) if calls and calls.in_thought else thought
        opening = f"{lark.regex(_NEWLINES)}? {as_lark(lark, style.opening)}"
        body = thought if turn.position == "thought" else any_of([f"{opening} {thought}", body])
    is_at_a_bridge = style.bridge and turn.position == "start"
    return lark.finish_all(
        f"{as_lark(lark, optional(style.bridge))} {body}" if is_at_a_bridge else body
    )


def _plain(lark: Lark, answer: str | None, calls: CallRules | None) -> str:
    """Return the expression for an answer or calls, in a style without headers."""
    if calls is None:
        assert answer
        return answer
    if answer or calls.is_required:
        at_once = f"{lark.regex(_NEWLINES)}? {calls.at_once}"
        return at_once if calls.is_required else any_of([str(answer), calls.at_once])
    if calls.after_text:
        return any_of([ANY_TEXT, calls.after_text])
    return any_of([lark.terminal(f"{ANY_TEXT} & ~{_NO_CALL}"), calls.at_once])


def _after_header(lark: Lark, answer: str | None, turn: Turn, calls: CallRules | None) -> str:
    """Return the expression for an answer or calls, in a style where each part has a header."""
    style = turn.style
    header, bridge = as_lark(lark, style.answer_start), lark.literal(style.bridge)
    first = "" if turn.position == "answer" else header
    if calls is None:
        return f"{first} {answer}"
    closed = lark.text_until(style.answer_end)
    final = answer or any_of([ANY_TEXT, f"{closed} {as_lark(lark, optional(style.ending))}"])
    preamble = lark.literal(style.answer_end) if answer or calls.is_required else closed
    later = [calls.at_once] if answer or calls.is_required else [calls.at_once, f"{header} {final}"]
    options = [f"{first} {preamble} {bridge} {any_of(later)}"]
    if turn.position != "answer":
        options.append(calls.at_once)
    return any_of(options if calls.is_required else [*options, f"{first} {final}"])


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
