"""Mistral: `[TOOL_CALLS]`, then a JSON list in older models, and tagged parts in newer ones."""

import hashlib
import re
from typing import ClassVar

from makeway.protocol.constraint import Schema
from makeway.structure.json_rules import json_arguments
from makeway.structure.lark import Lark, any_of
from makeway.structure.tools.base import Messages, Shown, ToolFormat
from makeway.structure.tools.hermes import NAME_AND_ARGUMENTS, named_call

_ID = "[A-Za-z0-9]{9}"


class MistralList(ToolFormat):
    vllm_parser = "mistral"
    signs: ClassVar[tuple[str, ...]] = ("[TOOL_CALLS]",)
    marker = "[TOOL_CALLS]"
    tokens = (marker, "[CALL_ID]", "[ARGS]")
    head = NAME_AND_ARGUMENTS

    def calls(self, lark: Lark, schemas: dict[str, Schema], parallel: bool) -> str:
        call_id = lark.regex(f', "id": "{_ID}"')
        call = lark.rule(f'{named_call(lark, schemas)} {call_id}? "}}"')
        more = f'(", " {call})*' if parallel else ""
        return f'" "? "[" {call} {more} "]"'

    def prepare(self, messages: Messages, tools: Shown) -> tuple[Messages, Shown]:
        """The templates insist on ids of nine letters and digits."""
        prepared = [dict(message) for message in messages]
        for message in prepared:
            if message["role"] == "tool":
                message["tool_call_id"] = _short(message.get("tool_call_id", ""))
            if "tool_calls" in message:
                message["tool_calls"] = [c | {"id": _short(c["id"])} for c in message["tool_calls"]]
        return prepared, tools


class MistralTagged(MistralList):
    signs = ("[TOOL_CALLS]", "[ARGS]")
    head = re.compile(rf"\[TOOL_CALLS\]([^\[]+)(?:\[CALL_ID\]{_ID})?\[ARGS\]")

    def calls(self, lark: Lark, schemas: dict[str, Schema], parallel: bool) -> str:
        tags = f"({lark.literal('[CALL_ID]')} {lark.regex(_ID)})? {lark.literal('[ARGS]')}"
        calls = [
            f"{lark.literal(name)} {tags} {json_arguments(lark, s)}" for name, s in schemas.items()
        ]
        call = lark.rule(any_of(calls))
        return f"{call} ({self.start(lark)} {call})*" if parallel else call


def _short(call_id: str) -> str:
    fits = re.fullmatch(_ID, call_id)
    return call_id if fits else hashlib.sha256(ascii(call_id).encode()).hexdigest()[:9]
