"""Ollama's `/api/chat` and `/api/generate`. By default, they stream one JSON object per line."""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from fastapi import Request as HttpRequest
from fastapi import Response
from pydantic import BaseModel

from makeway.errors import RequestError
from makeway.protocol import Json, ReasoningEffort
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import ANY_OBJECT, Schema, parse_answer, schema_format
from makeway.protocol.events import Done, Event, Logprob, Reasoning, Text
from makeway.protocol.request import Infill, Lane, Request
from makeway.protocol.validation import Items, validated
from makeway.server.defaults import from_ollama
from makeway.server.http.encoding import json_parts, json_response
from makeway.server.http.errors import ollama_error
from makeway.server.http.reading import json_router
from makeway.server.http.replies import Reply
from makeway.server.http.sending import respond
from makeway.server.http.state import state_of
from makeway.server.ollama.common import OllamaBody, nanoseconds, timestamp
from makeway.server.openai.chat import ChatBody, scored_tokens
from makeway.server.openai.foreign_fields import check_foreign_fields

_ALLOWED_OPTIONS = ("num_predict", "repeat_last_n")
"""The options that `check_foreign_fields` must not refuse.

`num_predict` becomes `max_tokens`. `repeat_last_n` is ignored: makeway's penalties look at the
whole text, but Ollama's clients send Ollama's default window without being asked.
"""

router = json_router()


class Turn(BaseModel):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: Items[Any] | None = None
    tool_calls: Items[Json] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class Asking(OllamaBody):
    """The fields that `/api/chat` and `/api/generate` share."""

    stream: bool | None = None
    format: Literal["json", ""] | Schema | None = None
    think: bool | ReasoningEffort | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None

    def chat_request(self, messages: list[Json], tools: Any, lane: Lane) -> Request:
        options = self.options or {}
        try:
            check_foreign_fields({k: v for k, v in options.items() if k not in _ALLOWED_OPTIONS})
        except ValueError as error:
            raise RequestError(f"options: {error}.", "options") from None
        body = from_ollama(options) | {"messages": messages, "tools": tools}
        body |= {"logprobs": self.logprobs, "top_logprobs": self.top_logprobs}
        body["enable_thinking" if isinstance(self.think, bool) else "reasoning_effort"] = self.think
        if self.format:
            schema = ANY_OBJECT if self.format == "json" else self.format
            body["response_format"] = schema_format(schema)
        return validated(ChatBody, body).request(lane)


class OllamaChat(Asking):
    messages: Items[Turn] | None = None
    tools: Items[Json] | None = None

    def request(self, lane: Lane) -> Request:
        tools = [{"type": "function"} | _without_nulls(tool) for tool in self.tools or ()]
        return self.chat_request(_messages(self.messages or []), tools, lane)


class OllamaGenerate(Asking):
    prompt: str | None = None
    suffix: str | None = None
    system: str | None = None
    raw: bool | None = None
    images: Items[Any] | None = None
    template: str | None = None
    context: Items[int] | None = None

    def request(self, lane: Lane) -> Request:
        if self.template:
            raise RequestError(
                "template is not supported. Use raw, or the server's --chat-template.", "template"
            )
        if self.context:
            raise RequestError(
                "context is not supported. Send the messages to /api/chat.", "context"
            )
        system = [{"role": "system", "content": self.system}] if self.system else []
        user = {"role": "user", "content": _content(self.prompt, self.images)}
        request = self.chat_request([*system, user], None, lane)
        if self.images and (self.suffix or self.raw):
            raise RequestError("images need the chat template. Leave out raw and suffix.", "images")
        if self.suffix:
            return replace(request, prompt=Infill(self.prompt or "", self.suffix))
        return replace(request, prompt=self.prompt or "") if self.raw else request


def _content(text: str | None, images: list[Any] | None) -> str | list[Json]:
    parts = [{"type": "image_url", "image_url": image} for image in images or ()]
    return [*parts, {"type": "text", "text": text or ""}] if parts else text or ""


def _without_nulls(tool: Json) -> Json:
    """Drop the nulls that Ollama's Python client writes for each schema keyword that is unset."""

    def cleaned(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        kept = ("default", "const")
        return {k: cleaned(v) for k, v in value.items() if v is not None or k in kept}

    return dict(cleaned(tool))


def _messages(turns: list[Turn]) -> list[Json]:
    """Translate Ollama's messages into OpenAI's.

    Ollama's tool calls need not have ids. A result without an id is matched to a call by the tool's
    name, or else to the first call that is unanswered.
    """
    messages, unanswered = [], deque[Json]()
    for number, turn in enumerate(_with_thoughts_in_place(turns)):
        message: Json = {
            "role": turn.role.lower(),
            "content": _content(turn.content, turn.images),
        }
        if turn.tool_calls:
            numbered = enumerate(turn.tool_calls)
            calls = [call | {"id": call.get("id") or f"call_{number}_{n}"} for n, call in numbered]
            message["tool_calls"], unanswered = calls, deque(calls)
        if message["role"] == "tool":
            fitting = (c for c in unanswered if _is_result_of(turn, c))
            call = next(fitting, unanswered[0] if unanswered else None)
            if call:
                unanswered.remove(call)
            message["tool_call_id"] = turn.tool_call_id or (call["id"] if call else None)
        messages.append(message | {"reasoning_content": turn.thinking})
    return messages


def _with_thoughts_in_place(turns: list[Turn]) -> Iterable[Turn]:
    """Merge each "thinking" message into the assistant's message that follows it.

    The editor plug-in Continue sends past reasoning as such a separate message.
    """
    thoughts: list[str] = []
    for turn in turns:
        if turn.role.lower() == "thinking":
            thoughts.append(turn.content or turn.thinking or "")
            continue
        is_answer = turn.role.lower() == "assistant" and thoughts and not turn.thinking
        yield turn.model_copy(update={"thinking": "".join(thoughts)}) if is_answer else turn
        thoughts = []


def _is_result_of(turn: Turn, call: Json) -> bool:
    if turn.tool_call_id:
        return bool(call["id"] == turn.tool_call_id)
    return isinstance(call.get("function"), dict) and call["function"].get("name") == turn.tool_name


@router.post("/chat")
async def chat(body: OllamaChat, http: HttpRequest) -> Response:
    if body.messages:
        return await respond(OllamaReply, body, http)
    return await _load(body, http, {"message": {"role": "assistant", "content": ""}})


@router.post("/generate")
async def generate(body: OllamaGenerate, http: HttpRequest) -> Response:
    if body.prompt or body.suffix or body.images:
        return await respond(OllamaReply, body, http)
    return await _load(body, http, {"response": ""})


async def _load(body: Asking, http: HttpRequest, empty: Json) -> Response:
    """Answer a request without a prompt: load its model, or unload it if `keep_alive` is 0."""

    def change() -> str:
        catalog = state_of(http).catalog
        served = catalog.named(body.model) or catalog.find(body.model, "chat", strict=True)
        body.apply_keep_alive(served)
        if body.keep_alive != 0:
            served.backend.detokenize([])  # This call makes the model load.
        elif served.pooled:
            served.pooled.unload()
        return served.name

    head = {"model": await asyncio.to_thread(change), "created_at": timestamp()}
    reason = "unload" if body.keep_alive == 0 else "load"
    return json_response(head | empty | {"done": True, "done_reason": reason})


class OllamaReply(Reply):
    closing = b""
    stream_type = b"application/x-ndjson"

    def __init__(self, model: ModelInfo, body: OllamaChat | OllamaGenerate, lane: Lane) -> None:
        super().__init__(model, [body.request(lane)], stream=body.stream is not False)
        self._name, self._is_chat = body.model or model.name, isinstance(body, OllamaChat)

    def whole(self) -> Json:
        answer = self.answers[0]
        return (
            self._part(answer.text, answer.reasoning, answer.logprobs, self._calls()) | self._end()
        )

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        if isinstance(event, Text):
            yield self._part(event.text, logprobs=event.logprobs)
        elif isinstance(event, Reasoning):
            yield self._part("", event.text)
        elif isinstance(event, Done):
            if calls := self._calls():  # Ollama's clients accept a tool call only in one piece.
                yield self._part("", calls=calls)
            yield self._part("") | self._end()

    def error_chunks(self, error: Exception) -> Iterable[Json]:
        return [ollama_error(error)[1]]

    def frame(self, chunk: Json) -> str:
        return "".join(json_parts(chunk)) + "\n"

    def keep_alive(self) -> str:
        return self.frame(self._part(""))

    def _part(
        self, text: str, thought: str = "", logprobs: Iterable[Logprob] = (), calls: Any = None
    ) -> Json:
        more = {
            key: value for key, value in (("thinking", thought), ("tool_calls", calls)) if value
        }
        message = {"message": {"role": "assistant", "content": text, **more}}
        part = {"model": self._name, "created_at": timestamp(), "done": False}
        scores = {"logprobs": scored_tokens(tuple(logprobs))} if logprobs else {}
        return part | (message if self._is_chat else {"response": text, **more}) | scores

    def _calls(self) -> list[Json]:
        answer = self.answers[0]
        return [
            {
                "id": call.id,
                "function": {
                    "index": call.index,
                    "name": call.name,
                    "arguments": parse_answer(call.arguments),
                },
            }
            for call in (answer.calls if answer.done.finish_reason == "tool_calls" else ())
        ]

    def _end(self) -> Json:
        done = self.answers[0].done
        metrics = done.metrics
        return {
            "done": True,
            "done_reason": "length" if done.finish_reason == "length" else "stop",
            "total_duration": nanoseconds(metrics.queue_time + metrics.generation_time),
            "load_duration": nanoseconds(metrics.queue_time),
            "prompt_eval_count": metrics.prompt_tokens,
            "prompt_eval_cached_count": metrics.cached_tokens,
            "prompt_eval_duration": nanoseconds(metrics.prompt_time),
            "eval_count": metrics.tokens,
            "eval_duration": nanoseconds(metrics.generation_time - metrics.prompt_time),
        }
