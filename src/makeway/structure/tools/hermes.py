"""Hermes, Qwen2.5 and Qwen3: a JSON object between `<tool_call>` tags."""

import re

from makeway.protocol.constraint import Schema
from makeway.structure.json_rules import json_arguments
from makeway.structure.lark import Lark, any_of
from makeway.structure.tools.base import ToolFormat

NAME_AND_ARGUMENTS = re.compile(r'\{"name": "([^"]+)", "arguments": ')


def named_call(lark: Lark, schemas: dict[str, Schema]) -> str:
    """A call's object, all but its closing brace."""
    heads = {name: lark.literal(f'{{"name": "{name}", "arguments": ') for name in schemas}
    return any_of(
        [f"{heads[name]} {json_arguments(lark, schema)}" for name, schema in schemas.items()]
    )


class Hermes(ToolFormat):
    vllm_parser = "hermes"
    signs = ("<tool_call>", "tools", "arguments")
    marker = "<tool_call>"
    tokens = (marker,)
    head = NAME_AND_ARGUMENTS

    def calls(self, lark: Lark, schemas: dict[str, Schema], parallel: bool) -> str:
        newline, end = lark.literal("\n"), lark.literal("}\n</tool_call>")
        call = lark.rule(f"{newline} {named_call(lark, schemas)} {end}")
        return f"{call} ({newline} {self.start(lark)} {call})*" if parallel else call
