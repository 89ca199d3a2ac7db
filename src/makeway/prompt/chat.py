"""Render a conversation, with its tools and format instruction, as the text of a prompt.

All of the user's text is masked first, so that only the template makes control tokens.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from makeway.errors import RequestError
from makeway.prompt.history import adapted, with_alternating_roles
from makeway.prompt.template import ChatTemplate
from makeway.prompt.tokenizer import Tokenizer
from makeway.prompt.traits import Traits
from makeway.protocol.constraint import Constraint
from makeway.protocol.conversation import Conversation, Function
from makeway.protocol.image import NO_IMAGE
from makeway.structure.instruction import instruction_for, with_system_text
from makeway.structure.markup import as_text
from makeway.structure.reasoning import Turn, continued, settle
from makeway.structure.tool_schemas import loosened


class ChatRenderer:
    def __init__(self, source: str, tokenizer: Tokenizer, *, bos: str, eos: str) -> None:
        self._source = source
        self._tokenizer = tokenizer
        self._bos, self._eos = bos, eos

    @cached_property
    def template(self) -> ChatTemplate:
        """Compile the template on first use, so that a broken one doesn't stop raw completions."""
        return ChatTemplate(self._source, bos_token=self._bos, eos_token=self._eos)

    @cached_property
    def traits(self) -> Traits:
        return Traits(self.template)

    def render(self, chat: Conversation, constraint: Constraint | None) -> tuple[str, Turn]:
        """Return the prompt's text, and how the model's output continues from that text."""
        if not chat.continues(constrained=bool(constraint)):
            return self._new_turn(chat, constraint)
        *earlier, last = chat.messages
        chat = replace(chat, messages=earlier)
        thought, answer = last.reasoning_content or "", last.content or ""
        openings = tuple(filter(None, (as_text(style.opening) for style in self.traits.styles)))
        if not (thought or answer):
            return self._new_turn(chat, None)
        # The answer has begun, so any thinking is over.
        if not (thought or answer.lstrip().startswith(openings)):
            switches = dict.fromkeys(["enable_thinking", "thinking"], False)
            chat = replace(chat, template_variables=chat.template_variables | switches)
        return continued(*self._new_turn(chat, None), *self._tokenizer.mask([thought, answer]))

    def _new_turn(self, chat: Conversation, constraint: Constraint | None) -> tuple[str, Turn]:
        try:
            return self._render(chat, constraint)
        except RequestError as error:
            if not chat.tools:
                raise
            self._render(replace(chat, tools=None), constraint)  # Raises if no tool is to blame.
            return self._render(replace(chat, tools=loosened(chat.tools, error)), constraint)

    def _render(self, chat: Conversation, constraint: Constraint | None) -> tuple[str, Turn]:
        mask, traits = self._tokenizer.mask, self.traits
        shown = shown_tools(chat.tools.shown) if chat.tools else None
        messages, tools = adapted(traits, mask(instructed_messages(chat, constraint)), mask(shown))
        variables: dict[str, object] = {
            "tools": tools or traits.no_tools,
            **thinking_switches(chat),
        }
        if chat.reasoning_effort and (effort := traits.effort(chat.reasoning_effort)):
            variables["reasoning_effort"] = effort
        variables |= mask(chat.template_variables)
        try:
            text = self.template.render(messages, variables)
        except RequestError:
            text = self.template.render(with_alternating_roles(messages), variables)
        thinks = variables.get("enable_thinking") is not False
        return settle(traits.styles, text, thinks=thinks, calls=bool(chat.tools))


def instructed_messages(chat: Conversation, constraint: Constraint | None) -> list[dict[str, Any]]:
    """Return the messages as templates take them, with any instruction on the answer's format."""
    messages = [
        message.model_dump(exclude_none=True) | {"content": message.text(lambda _: NO_IMAGE)}
        for message in chat.messages
    ]
    if not any(message["content"] or "tool_calls" in message for message in messages):
        raise RequestError("The prompt is empty: no message has any content.", "messages")
    instruction = instruction_for(constraint)
    return with_system_text(messages, instruction) if instruction else messages


def shown_tools(functions: list[Function]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": f.model_dump(exclude_none=True)} for f in functions]


def thinking_switches(chat: Conversation) -> dict[str, bool]:
    """Return the template variables that switch thinking, under both names that templates use."""
    effort = chat.reasoning_effort
    return dict.fromkeys(["enable_thinking", "thinking"], effort != "none") if effort else {}
