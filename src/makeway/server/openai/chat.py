"""OpenAI's chat completions, translated into one request for each of the `n` choices."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import AliasChoices, Field, field_validator

from makeway.errors import RequestError
from makeway.protocol import Json, ReasoningEffort
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo
from makeway.protocol.conversation import Conversation, Message, Tools, as_content
from makeway.protocol.events import Done, Event, Logprob, Reasoning, Text, ToolCall
from makeway.protocol.request import MAX_TOP_LOGPROBS, Lane, Request, TokenLimit
from makeway.protocol.tool_choice import Mode, named_tool, offered_tools
from makeway.protocol.validation import Items
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond
from makeway.server.openai.common import OpenAIBody, OpenAIReply, choices_of
from makeway.server.openai.tools import MAX_TOOLS, Tool, ToolChoice, without_hosted
from makeway.server.openai.transcript import result_parts

NOT_CONTINUED = (
    "Only a last message of the assistant can be continued, and only without tool calls, a "
    "required tool or a constraint."
)

router = json_router()


class ChatOptions(OpenAIBody):
    """A chat's fields apart from its messages and tools. Responses and Messages accept them too."""

    max_completion_tokens: TokenLimit | None = Field(None, ge=1)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    modalities: Items[Literal["text"]] | None = None
    reasoning_effort: ReasoningEffort | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None
    enable_thinking: bool | None = Field(
        None, validation_alias=AliasChoices("enable_thinking", "think")
    )
    """Whether the model reasons before it answers, under Qwen's name or Ollama's."""
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None
    """This field and `continue_final_message` are vLLM's.

    If neither is given, a last message from the assistant is continued.
    """

    def chat_request(self, messages: list[Message], tools: Tools | None, lane: Lane) -> Request:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        switches = () if self.enable_thinking is None else ("enable_thinking", "thinking")
        variables = dict.fromkeys(switches, self.enable_thinking) | (
            self.chat_template_kwargs or {}
        )
        must_continue = self.continue_final_message or self.add_generation_prompt is False
        must_start_anew = self.continue_final_message is False or self.add_generation_prompt
        chat = Conversation(messages, variables, tools, self.reasoning_effort)
        continues = chat.continues(constrained=bool(self.wanted_form()))
        if must_continue and (must_start_anew or not continues):
            name = (
                "continue_final_message" if self.continue_final_message else "add_generation_prompt"
            )
            raise RequestError(f"{name}: {NOT_CONTINUED}", name)
        if (
            must_start_anew
            and continues
            and (messages[-1].content or messages[-1].reasoning_content)
        ):
            # Continuing an empty message begins a new turn.
            chat = replace(chat, messages=[*messages, Message(role="assistant")])
        return Request(
            chat,
            self.sampling(self.max_completion_tokens or self.max_tokens),
            lane,
            logprobs=(self.top_logprobs or 0) if self.logprobs else None,
            constraint=self.wanted_form(),
        )

    def overridden(self, **values: Any) -> Self:
        """Return a copy with the values of another API's fields, leaving out any `None`."""
        if (self.n or 1) > 1:
            raise RequestError("n is not supported: this route gives one answer.", "n")
        return self.model_copy(update={k: v for k, v in values.items() if v is not None})


class ChatBody(ChatOptions):
    messages: Items[Message] = Field(min_length=1)
    tools: Items[Tool] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: Mode | ToolChoice | None = None

    _skip_hosted = field_validator("tools", mode="before")(without_hosted)

    @field_validator("messages", mode="before")
    @classmethod
    def _make_results_readable(cls, messages: Any) -> Any:
        def readable(message: Any) -> Any:
            match message:
                case {"role": "tool", "content": list(parts)}:
                    return message | {"content": as_content(result_parts(parts, "messages"))}
            return message

        return list(map(readable, messages)) if isinstance(messages, list) else messages

    def request(self, lane: Lane) -> Request:
        return self.chat_request(self.messages, self._tools(), lane)

    def _tools(self) -> Tools | None:
        functions = [tool.function for tool in self.tools or ()]
        choice, parallel = self.tool_choice or "auto", self.parallel_tool_calls is not False
        if isinstance(choice, str):
            return offered_tools(functions, choice, None, parallel=parallel)
        if allowed := choice.allowed_tools:
            names = [tool.function.name for tool in allowed.tools]
            return offered_tools(functions, allowed.mode, names, parallel=parallel)
        return named_tool(functions, choice.function.name if choice.function else None)


@router.post("/chat/completions")
async def chat(body: ChatBody, http: HttpRequest) -> Response:
    return await respond(chat_reply, body, http)


def chat_reply(model: ModelInfo, body: ChatBody, lane: Lane) -> Reply:
    return ChatReply(model, choices_of(body.request(lane), body.n or 1), body)


class ChatReply(OpenAIReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, model: ModelInfo, requests: list[Request], body: ChatBody) -> None:
        super().__init__(model, requests, body, per_prompt=len(requests))
        self._with_logprobs = body.logprobs
        self._opened: set[int] = set()

    def whole(self) -> Json:
        choices = [
            {
                "index": index,
                "message": _message(answer),
                "logprobs": _logprobs(answer.logprobs) if self._with_logprobs else None,
                "finish_reason": answer.done.finish_reason,
                "stop_reason": answer.done.stop_reason,
            }
            for index, answer in enumerate(self.answers)
        ]
        return self.envelope(choices)

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        # Clients join the strings of all chunks, so the role is sent only once.
        if index not in self._opened:
            self._opened.add(index)
            yield self._delta(index, {"role": "assistant", "content": ""})
        if isinstance(event, Done):
            reasons = {"finish_reason": event.finish_reason, "stop_reason": event.stop_reason}
            yield self._delta(index, {}, **reasons)
        elif isinstance(event, Reasoning):
            yield self._delta(index, {"reasoning_content": event.text})
        elif isinstance(event, ToolCall):
            yield self._delta(index, {"tool_calls": [{"index": event.index, **_call(event)}]})
        elif isinstance(event, Text):
            scores = {"logprobs": _logprobs(event.logprobs)} if event.logprobs else {}
            yield self._delta(index, {"content": event.text}, **scores)

    def _delta(self, index: int, delta: Json, **more: Any) -> Json:
        return self.chunk({"index": index, "delta": delta, "finish_reason": None, **more})


def _message(answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text, "refusal": None}
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.calls:
        message |= {"content": answer.text or None, "tool_calls": list(map(_call, answer.calls))}
    return message


def _call(call: ToolCall) -> Json:
    if call.id is None:
        return {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _logprobs(logprobs: Sequence[Logprob]) -> Json:
    return {"content": scored_tokens(logprobs), "refusal": None}


def scored_tokens(logprobs: Sequence[Logprob]) -> Iterable[Json]:
    """Yield log probabilities in OpenAI's shape.

    The entries are made as they are written, since all of them at once would fill the memory.
    """
    return (_entry(each) | {"top_logprobs": list(map(_entry, each.top))} for each in logprobs)


def _entry(logprob: Logprob) -> Json:
    return {"token": logprob.token, "logprob": logprob.logprob, "bytes": list(logprob.utf8)}
