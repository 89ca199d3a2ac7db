"""Llama 3: the whole answer is one bare JSON object."""

import re

from makeway.protocol.constraint import Schema
from makeway.structure.json_rules import json_arguments
from makeway.structure.lark import ANY_TEXT, Lark, any_of
from makeway.structure.tools.base import Messages, Shown, ToolFormat


class Llama3(ToolFormat):
    vllm_parser = "llama3_json"
    signs = ("<|start_header_id|>", "ipython", "tools")
    marker = '{"name": "'
    after_text = False
    head = re.compile(r'\{"name": "([^"]+)", "parameters": ')

    def calls(self, lark: Lark, schemas: dict[str, Schema], parallel: bool) -> str:
        heads = {name: lark.literal(f'{name}", "parameters": ') for name in schemas}
        calls = [
            f"{heads[name]} {json_arguments(lark, schema)}" for name, schema in schemas.items()
        ]
        return f"{any_of(calls)} {lark.literal('}')}"

    def start(self, lark: Lark) -> str:
        tag = lark.literal("<|python_tag|>")  # The model may put this silent token first.
        return f"{tag}? {super().start(lark)}" if tag.startswith("<[") else super().start(lark)

    def plain_text(self, lark: Lark) -> str:
        return lark.terminal(rf'{ANY_TEXT} & ~/\s*\{{\s*"(name|type)"(?s:.*)/')

    def openings(self, names: list[str]) -> tuple[str, ...]:
        return tuple(f'{self.marker}{name}", "parameters": ' for name in names)

    def prepare(self, messages: Messages, tools: Shown) -> tuple[Messages, Shown]:
        """The template takes one call a message, but a history may come from another model."""
        split: Messages = []
        for message in messages:
            calls = message.get("tool_calls", ())
            split += [message | {"tool_calls": [call]} for call in calls] or [message]
        return split, tools
