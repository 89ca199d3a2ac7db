"""Render a conversation, with its tools and format instruction, as the text of a prompt.

All of the user's text is masked first, so that only the template makes control tokens.
"""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from makeway.errors import MakewayError, RequestError
from makeway.prompt.template import ChatTemplate
from makeway.prompt.tokenizer import Tokenizer
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Function
from makeway.structure import reasoning
from makeway.structure.instruction import instruction_for, with_system_text
from makeway.structure.reasoning import Thinking
from makeway.structure.tool_schemas import loosened
from makeway.structure.tools import format_of


class ChatRenderer:
    def __init__(self, source: str, tokenizer: Tokenizer, *, bos: str, eos: str) -> None:
        self._source = source
        self._tokenizer = tokenizer
        self._bos, self._eos = bos, eos
        self.tool_format = format_of(source)
        self.thinking_style = reasoning.style_of(source)

    @cached_property
    def template(self) -> ChatTemplate:
        """Compiled on first use, so that a broken template doesn't stop raw completions."""
        return ChatTemplate(self._source, bos_token=self._bos, eos_token=self._eos)

    @cached_property
    def end_of_turn(self) -> str:
        """The marker that the template puts after an answer. Not every file lists it."""
        probe = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Xyzzy"}]
        try:
            text = self.template.render(probe, {"add_generation_prompt": False})
        except MakewayError:
            return ""
        marker = re.search(r"Xyzzy\s*(<[^<>\s]+>)", text)
        return marker[1] if marker else ""

    def render(
        self, chat: Conversation, constraint: Constraint | None
    ) -> tuple[str, Thinking | None]:
        try:
            return self._render(chat, constraint)
        except RequestError as error:
            if not chat.tools:
                raise
            self._render(replace(chat, tools=None), constraint)  # Raises if no tool is to blame.
            return self._render(replace(chat, tools=loosened(chat.tools, error)), constraint)

    def _render(
        self, chat: Conversation, constraint: Constraint | None
    ) -> tuple[str, Thinking | None]:
        shown = shown_tools(chat.tools.shown) if chat.tools else None
        messages, tools = self.tool_format.prepare(instructed_messages(chat, constraint), shown)
        variables: dict[str, object] = {"tools": tools, **thinking_switches(chat)}
        if chat.reasoning_effort:
            variables["reasoning_effort"] = chat.reasoning_effort
        variables |= chat.template_variables
        text = self.template.render(self._tokenizer.mask(messages), self._tokenizer.mask(variables))
        wanted = variables.get("enable_thinking") is not False
        return reasoning.settle(self.thinking_style, text, wanted=wanted)


def instructed_messages(chat: Conversation, constraint: Constraint | None) -> list[dict[str, Any]]:
    """As templates take them, and with a word on the answer's form."""
    messages = [{"content": ""} | m.model_dump(exclude_none=True) for m in chat.messages]
    if not any(message["content"] or "tool_calls" in message for message in messages):
        raise RequestError("The prompt is empty: no message has any content.", "messages")
    instruction = instruction_for(constraint)
    return with_system_text(messages, instruction) if instruction else messages


def shown_tools(functions: list[Function]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": f.model_dump(exclude_none=True)} for f in functions]


def thinking_switches(chat: Conversation) -> dict[str, bool]:
    """Templates know the switch by one of two names."""
    effort = chat.reasoning_effort
    return dict.fromkeys(["enable_thinking", "thinking"], effort != "none") if effort else {}
