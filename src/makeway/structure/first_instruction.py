"""The instruction as the first release worded it, for the jobs that it began.

A job never mixes answers to two instructions, so these words must not change.
"""

import json
from dataclasses import replace
from typing import Any

from makeway.protocol.constraint import Constraint, Schema
from makeway.protocol.conversation import Conversation, Message
from makeway.protocol.request import Request
from makeway.structure.grammar import check_constraint
from makeway.structure.instruction import type_of, with_system_text

_DEEPEST, _MOST_OPTIONS, _MOST_FIELDS = 5, 50, 200


def with_first_instruction(request: Request) -> Request:
    if isinstance(request.prompt, Conversation):  # It answered a last assistant message afresh.
        request = replace(request, prompt=replace(request.prompt, may_continue=False))
    constraint, prompt = request.constraint, request.prompt
    if not (constraint and constraint.instruct):
        return request
    check_constraint(constraint)
    if isinstance(prompt, str) and (words := _words(constraint, prompt)):
        prompt = f"{words}\n\n{prompt}"
    elif isinstance(prompt, Conversation):
        text = "\n".join(message.content or "" for message in prompt.messages)
        if words := _words(constraint, text):
            first = with_system_text([prompt.messages[0].model_dump()], words)
            opening = [Message(**each) for each in first]
            opening[-1].parts = prompt.messages[0].parts
            messages = [*opening, *prompt.messages[1:]]
            prompt = replace(prompt, messages=messages)
    return replace(request, prompt=prompt, constraint=replace(constraint, instruct=False))


def _words(constraint: Constraint, prompt: str) -> str | None:
    """Nothing, if the prompt says it already."""
    if constraint.kind == "choice" and not all(option in prompt for option in constraint.value):
        options = constraint.value
        return (
            f"Answer with one of: {', '.join(options)}." if len(options) <= _MOST_OPTIONS else None
        )
    if constraint.kind != "json" or "json" in prompt.lower():
        return None
    outline = _Outline(constraint.value)
    kind, lines = outline.describe(constraint.value, depth=0)
    about = constraint.value.get("description")
    head = f"Answer in JSON ({kind})" + (f": {str(about).rstrip('.')}." if about else ".")
    return "\n".join([f"{head} Its fields:", *lines]) if lines else head


class _Outline:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._open = [id(root)]
        self._budget = _MOST_FIELDS

    def describe(self, schema: Any, depth: int) -> tuple[str, list[str]]:
        """A few words for the value's type, and a line for each field within it."""
        self._budget -= 1
        if not isinstance(schema, dict) or self._budget < 0:
            return "any value", []
        if "$ref" in schema:
            return self._describe_target(schema["$ref"], depth)
        options = [schema["const"]] if "const" in schema else schema.get("enum")
        if options and len(options) <= _MOST_OPTIONS:
            return " or ".join(json.dumps(option, ensure_ascii=False) for option in options), []
        if branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            parts = [self.describe(branch, depth) for branch in branches]
            kinds = " or ".join(dict.fromkeys(kind for kind, _ in parts))
            return kinds, self._fields(schema, depth) + [line for _, part in parts for line in part]
        if isinstance(schema.get("items"), dict):
            kind, lines = self.describe(schema["items"], depth)
            return f"list of {kind}", lines
        return type_of(schema), self._fields(schema, depth)

    def _describe_target(self, reference: str, depth: int) -> tuple[str, list[str]]:
        target: Any = self._root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        if id(target) in self._open or len(self._open) > _DEEPEST:
            return "object like its parent", []
        self._open.append(id(target))
        described = self.describe(target, depth)
        self._open.pop()
        return described

    def _fields(self, schema: Schema, depth: int) -> list[str]:
        lines = []
        for name, field in schema.get("properties", {}).items() if depth < _DEEPEST else ():
            kind, inner = self.describe(field, depth + 1)
            about = field.get("description") if isinstance(field, dict) else None
            lines += [f"{'  ' * depth}- {name} ({kind})" + (f": {about}" if about else ""), *inner]
        return lines
