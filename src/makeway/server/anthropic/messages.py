"""Anthropic's Messages API, translated into a chat request and back."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, get_args

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel, Field, field_validator

from makeway.errors import ModelError
from makeway.protocol import Json, ReasoningEffort
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import Schema, parse_answer
from makeway.protocol.conversation import Conversation, Function, Message, Parts, Tools, joined
from makeway.protocol.events import Text
from makeway.protocol.guards import Guard
from makeway.protocol.image import Image
from makeway.protocol.request import Lane, Request, StopStrings
from makeway.protocol.tool_choice import Mode, named_tool, offered_tools
from makeway.protocol.validation import Items
from makeway.server.http.blocks import Block, BlockReply
from makeway.server.http.errors import anthropic_error
from makeway.server.http.reading import json_router
from makeway.server.http.sending import respond
from makeway.server.openai.chat import ChatOptions
from makeway.server.openai.common import ResponseFormat
from makeway.server.openai.tools import MAX_TOOLS, without_hosted
from makeway.server.openai.transcript import (
    Transcript,
    document_text,
    result_parts,
    string,
    text_of,
    unsupported,
)

_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
"""This line of a coding agent's system prompt differs in every call, so it is removed.

Otherwise nothing after the line would ever be found in the prefix cache.
"""
_MODES: dict[str, Mode] = {"auto": "auto", "any": "required", "none": "none"}
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}

router = json_router()


class Turn(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: str | Items[Json]


class Tool(Function):
    parameters: Schema | None = Field(alias="input_schema")


class Choice(BaseModel):
    type: Literal["auto", "any", "none", "tool"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class Thinking(BaseModel):
    type: str
    budget_tokens: int | None = Field(None, ge=0)

    @property
    def is_on(self) -> bool:
        return self.type != "disabled" and self.budget_tokens != 0


class Format(BaseModel):
    type: Literal["json_schema"]
    definition: Schema = Field(alias="schema")


class OutputConfig(BaseModel):
    effort: ReasoningEffort | None = None
    format: Format | None = None


class MessagesBody(ChatOptions):
    messages: Items[Turn] = Field(min_length=1)
    system: str | Items[Json] | None = None
    stop_sequences: StopStrings | None = None
    tools: Items[Tool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Choice | None = None
    thinking: Thinking | None = None
    output_config: OutputConfig | None = None
    output_format: Format | None = None

    _skip_hosted = field_validator("tools", mode="before")(without_hosted)

    def request(self, lane: Lane) -> Request:
        config = self.output_config or OutputConfig()
        form = config.format or self.output_format
        # In this API, thinking is off unless the request asks for it.
        thinking = self.thinking or Thinking(type="disabled", budget_tokens=None)
        options = self.overridden(
            stop=self.stop_sequences,
            response_format=ResponseFormat(type=form.type, schema=form.definition)
            if form
            else None,
            reasoning_effort=(config.effort or "medium") if thinking.is_on else "none",
        )
        if self.messages[-1].role == "assistant":
            options = options.model_copy(update={"continue_final_message": True})
        request = options.chat_request(self._messages(), self._tools(), lane)
        assert isinstance(request.prompt, Conversation)
        budget = thinking.budget_tokens if thinking.is_on else None
        return replace(request, prompt=replace(request.prompt, thinking_budget=budget))

    def _tools(self) -> Tools | None:
        functions, choice = self.tools or (), self.tool_choice or Choice(type="auto")
        if choice.type == "tool":
            return named_tool(functions, choice.name)
        parallel = not choice.disable_parallel_tool_use
        return offered_tools(functions, _MODES[choice.type], None, parallel=parallel)

    def _messages(self) -> list[Message]:
        chat = Transcript()
        chat.say("system", _BILLING_LINE.sub("", text_of(self.system or "", "system")))
        for index, turn in enumerate(self.messages):
            if isinstance(turn.content, str):
                chat.say(turn.role, turn.content)
            else:
                _add_blocks(chat, turn.role, turn.content, f"messages.{index}.content")
        return chat.finish("messages")


def _add_blocks(chat: Transcript, role: str, blocks: list[Json], param: str) -> None:
    parts: Parts = []
    for index, block in enumerate(blocks):
        _add_block(chat, block, f"{param}.{index}", parts)
    if parts:
        chat.show(role, joined(parts, "\n"))


def _add_block(chat: Transcript, block: Json, param: str, parts: Parts) -> None:
    def field(name: str) -> str:
        return string(block.get(name), f"{param}.{name}")

    match block.get("type"):
        case "text":
            parts.append(field("text"))
        case "image":
            parts.append(Image.in_part(block))
        case "document":
            parts.append(document_text(block, param))
        case "thinking":
            chat.think(field("thinking"))
        case "tool_use":
            chat.call(field("id"), field("name"), block.get("input"))
        case "tool_result":
            result = result_parts(block.get("content") or "", f"{param}.content")
            opening = ["Error: "] if block.get("is_error") else []
            chat.result(field("tool_use_id"), joined([*opening, *result], ""))
        case other if other != "redacted_thinking":
            raise unsupported(other, param)


@router.post("/messages")
async def create(body: MessagesBody, http: HttpRequest) -> Response:
    return await respond(MessageReply, body, http)


@router.post("/messages/count_tokens")
def count_tokens(body: MessagesBody, http: HttpRequest) -> Json:
    return {"input_tokens": len(body.backend(http).tokenize(body.request(body.lane(http))))}


class MessageReply(BlockReply):
    def __init__(self, model: ModelInfo, body: MessagesBody, lane: Lane) -> None:
        super().__init__(model, body.request(lane), stream=body.stream)

    def whole(self) -> Json:
        content, cut_off = [], self.answer.done.finish_reason == "length"
        for block in self.blocks():
            with suppress(ModelError):  # A call that was cut off has no arguments to give.
                if block.text or not cut_off:
                    content.append(_content(block))
        return self._message(content, **self._ending())

    def first_chunks(self) -> Iterable[Json]:
        message = self._message([], stop_reason=None, stop_sequence=None)
        return [{"type": "message_start", "message": message}]

    def keep_alive(self) -> str:
        return self.frame({"type": "ping"})

    def opened(self, block: Block) -> Iterable[Json]:
        yield {
            "type": "content_block_start",
            "index": block.index,
            "content_block": _content(block),
        }

    def grew(self, block: Block, piece: Text) -> Iterable[Json]:
        kind, key = _DELTAS[block.kind]
        delta = {"type": kind, key: piece.text}
        yield {"type": "content_block_delta", "index": block.index, "delta": delta}

    def closed(self, block: Block) -> Iterable[Json]:
        yield {"type": "content_block_stop", "index": block.index}

    def last_chunks(self) -> Iterable[Json]:
        yield {"type": "message_delta", "delta": self._ending(), "usage": self._usage()}
        yield {"type": "message_stop"}

    def error_chunks(self, error: Exception) -> Iterable[Json]:
        return [anthropic_error(error)[1]]

    def _message(self, content: list[Json], **ending: Any) -> Json:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, **ending, "usage": self._usage()}

    def _ending(self) -> Json:
        done, stops = self.answer.done, self.requests[0].sampling.stop or ()
        if done.finish_reason == "stop" and done.stop_reason in stops:
            return {"stop_reason": "stop_sequence", "stop_sequence": done.stop_reason}
        reason = _STOP_REASONS.get(done.finish_reason, "end_turn")
        guard = {"guard": done.stop_reason} if done.stop_reason in get_args(Guard) else {}
        return {"stop_reason": reason, "stop_sequence": None, **guard}

    def _usage(self) -> Json:
        metrics = self.answer.done.metrics
        return {
            "input_tokens": metrics.prompt_tokens - metrics.cached_tokens,
            "cache_read_input_tokens": metrics.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": metrics.tokens,
        }


def _content(block: Block) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    arguments = parse_answer(block.text or "{}")
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}
