"""Translate a request into a body for the server's OpenAI routes, and the reply into events."""

import base64

import numpy as np

from makeway.client.http import error_of
from makeway.errors import MakewayError
from makeway.protocol import Json
from makeway.protocol.backend import Sink
from makeway.protocol.constraint import schema_format
from makeway.protocol.conversation import Conversation, Message, Tools, as_content
from makeway.protocol.events import Done, Metrics, Reasoning, Text, ToolCall, Vectors
from makeway.protocol.image import Image
from makeway.protocol.logprobs import read_logprobs
from makeway.protocol.request import Request, Texts


def body_of(request: Request) -> tuple[str, Json]:
    """Return the route and the JSON body for a request, without the server's name for the model."""
    prompt, scores = request.prompt, request.logprobs
    body = request.sampling.model_dump(exclude_none=True) | {"priority": request.lane}
    if isinstance(prompt, Texts) and prompt.query is not None:
        asked = {"query": prompt.query, "documents": prompt.texts, "truncate": prompt.truncate}
        return "/v1/rerank", body | asked
    if isinstance(prompt, Texts):
        body |= {"input": prompt.texts, "truncate": prompt.truncate, "encoding_format": "base64"}
        return "/v1/embeddings", body | {"dimensions": prompt.dimensions}
    body |= prompt_fields(request)
    if request.streamed:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    if isinstance(prompt, Conversation):
        return "/v1/chat/completions", body | {
            "logprobs": scores is not None,
            "top_logprobs": scores,
        }
    return "/v1/completions", body | {"logprobs": scores}


def prompt_fields(request: Request) -> Json:
    """Return the fields that determine the prompt's tokens, which `/tokenize` takes too."""
    prompt, constraint = request.prompt, request.constraint
    fields: Json = {"prompt": prompt}
    if isinstance(prompt, Conversation):
        fields = {
            "messages": list(map(_message, prompt.messages)),
            "chat_template_kwargs": prompt.template_variables,
            "reasoning_effort": prompt.reasoning_effort,
            **(_tool_fields(prompt.tools) if prompt.tools else {}),
        }
    if constraint and constraint.kind == "json":
        fields["response_format"] = schema_format(constraint.value)
    elif constraint:
        fields[constraint.kind] = constraint.value
    if request.adapter:
        fields["model"] = request.adapter
    if constraint:
        fields["format_instruction"] = constraint.instruction != ""
    return fields


def _message(message: Message) -> Json:
    parts = [
        each.as_part() if isinstance(each, Image) else each
        for each in as_content(message.parts or ())
    ]
    return message.model_dump(exclude_none=True) | ({"content": parts} if parts else {})


def _tool_fields(tools: Tools) -> Json:
    shown = [
        {"type": "function", "function": f.model_dump(exclude_none=True) | {"strict": f.strict}}
        for f in tools.shown
    ]
    allowed = [{"type": "function", "function": {"name": f.name}} for f in tools.callable]
    mode = "required" if tools.required else "auto"
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": allowed}}
    return {"tools": shown, "tool_choice": choice, "parallel_tool_calls": tools.parallel}


class ReplyReader:
    """Turns a whole reply, or each chunk of a streamed one, into events for `sink`."""

    def __init__(self, request: Request, sink: Sink) -> None:
        self._sink = sink
        self._alternatives = request.logprobs or 0
        self._ending: Json = {}
        """The choice that had a `finish_reason`."""
        self._totals: Json = {}
        """The reply or chunk that had the `metrics`."""

    def read(self, reply: Json) -> None:
        if "error" in reply:
            raise error_of(500, reply["error"])
        if reply.get("object") == "list":
            rows = [np.frombuffer(base64.b64decode(e["embedding"]), "<f4") for e in reply["data"]]
            self._sink(Vectors(np.stack(rows)))
            self._ending, self._totals = {"finish_reason": "stop"}, {"metrics": {}}
        if "results" in reply:
            results = sorted(reply["results"], key=lambda each: each["index"])
            self._sink(Vectors(np.array([[e["relevance_score"]] for e in results], np.float32)))
            self._ending, self._totals = {"finish_reason": "stop"}, {"metrics": {}}
        for choice in reply.get("choices", ()):
            message = choice.get("delta") or choice.get("message") or {}
            if thought := message.get("reasoning_content"):
                self._sink(Reasoning(thought))
            text, scores = choice.get("text") or message.get("content"), choice.get("logprobs")
            if text or scores:
                self._sink(Text(text or "", read_logprobs(scores, self._alternatives)))
            for index, call in enumerate(message.get("tool_calls") or ()):
                arguments, name = call["function"]["arguments"], call["function"].get("name")
                self._sink(ToolCall(call.get("index", index), arguments, call.get("id"), name))
            if choice.get("finish_reason"):
                self._ending = choice
        if "metrics" in reply:
            self._totals = reply

    def done(self) -> Done:
        if not (self._ending and self._totals):
            raise MakewayError("The server broke off its answer.")
        metrics = Metrics(**self._totals["metrics"])
        return Done(self._ending["finish_reason"], self._ending.get("stop_reason"), metrics)
