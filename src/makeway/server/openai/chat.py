"""OpenAI's chat completions."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from fastapi import APIRouter
from fastapi import Request as HttpRequest
from pydantic import Field

from makeway.errors import RequestError
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend
from makeway.protocol.conversation import Conversation, Message, ReasoningEffort
from makeway.protocol.events import Done, Event, Logprob, Reasoning, Text, ToolCall
from makeway.protocol.request import MAX_TOP_LOGPROBS, Lane, Request
from makeway.server.http.replies import Reply
from makeway.server.openai.common import OpenAIBody, OpenAIReply, choices_of
from makeway.server.openai.tools import ToolFields

router = APIRouter()


class ChatBody(OpenAIBody, ToolFields):
    unsupported = ("audio", "web_search_options", "functions")

    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=MAX_TOP_LOGPROBS)
    modalities: list[Literal["text"]] | None = None
    reasoning_effort: ReasoningEffort | None = None
    chat_template_kwargs: dict[str, Any] | None = None


@router.post("/chat/completions")
async def chat(body: ChatBody, http: HttpRequest) -> Reply:
    return chat_reply(body.backend(http), body, body.lane(http))


def chat_reply(backend: Backend, body: ChatBody, lane: Lane) -> Reply:
    return ChatReply(backend, choices_of(chat_request(body, lane), body.n or 1), body)


def chat_request(body: ChatBody, lane: Lane) -> Request:
    if body.top_logprobs and not body.logprobs:
        raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
    return Request(
        Conversation(
            body.messages,
            body.chat_template_kwargs or {},
            body.offered_tools(),
            body.reasoning_effort,
        ),
        body.sampling(body.max_completion_tokens or body.max_tokens),
        lane,
        logprobs=body.top_logprobs or 0 if body.logprobs else None,
        constraint=body.wanted_form(),
    )


class ChatReply(OpenAIReply):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, backend: Backend, requests: list[Request], body: ChatBody) -> None:
        super().__init__(backend, requests, body, per_prompt=len(requests))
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
        if index not in self._opened:  # Clients join repeated strings, so the role goes once.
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


def scored_tokens(logprobs: Sequence[Logprob]) -> list[Json]:
    return [_entry(each) | {"top_logprobs": list(map(_entry, each.top))} for each in logprobs]


def _entry(logprob: Logprob) -> Json:
    return {"token": logprob.token, "logprob": logprob.logprob, "bytes": list(logprob.utf8)}
