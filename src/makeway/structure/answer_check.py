"""Validate a finished answer against the request's schema, and calls against strict tools."""

from collections.abc import Callable

from makeway.protocol.answer import Answer
from makeway.protocol.request import Request
from makeway.structure.schema import compiled
from makeway.structure.tool_schemas import arguments_of


def answer_check(request: Request) -> Callable[[Answer], str | None] | None:
    """Return a function that says what is wrong with an answer, or `None` if any answer will do."""
    constraint, tools = request.constraint, getattr(request.prompt, "tools", None)
    schema = compiled(constraint.value) if constraint and constraint.kind == "json" else None
    strict = {f.name: arguments_of(f) for f in tools.callable if f.strict} if tools else {}

    def fault(answer: Answer) -> str | None:
        for call in answer.calls:
            if call.name in strict and (why := strict[call.name].fault(call.arguments)):
                return f"The model's call of {call.name!r} doesn't fit the tool's schema: {why}."
        why = schema.fault(answer.text) if schema and not answer.calls else None
        return f"The model's answer doesn't fit the schema: {why}." if why else None

    return fault if schema or strict else None
