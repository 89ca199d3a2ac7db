"""Write an answer as a response of OpenAI's Responses API, or as its stream of events."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from makeway.errors import ModelError
from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.constraint import parse_answer
from makeway.protocol.events import Text
from makeway.protocol.request import Request
from makeway.server.http.blocks import Block, BlockReply
from makeway.server.http.errors import error_body
from makeway.server.openai.chat import scored_tokens

_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_STREAMS = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}


class ToolKind(NamedTuple):
    namespace: str | None = None
    is_custom: bool = False


class ResponseReply(BlockReply):
    def __init__(
        self,
        model: ModelInfo,
        request: Request,
        settings: Json,
        kinds: dict[str, ToolKind],
        keep: Callable[[str, list[Json]], None],
        *,
        stream: bool | None,
    ) -> None:
        """`settings` are the request's fields that a response repeats.

        `keep` stores the response's items under its id, for `previous_response_id`.
        """
        super().__init__(model, request, stream=stream)
        self._settings, self._kinds, self._keep = settings, kinds, keep
        self._created = int(time.time())
        self._numbers = count()

    def whole(self) -> Json:
        done, output = self.answer.done, [self._item(block) for block in self.blocks()]
        self._keep(f"resp_{self.id}", [self._item(b, scored=False) for b in self.blocks()])
        usage = {
            "input_tokens": done.metrics.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": done.metrics.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": done.metrics.tokens,
            "output_tokens_details": {"reasoning_tokens": done.reasoning_tokens},
            "total_tokens": done.metrics.prompt_tokens + done.metrics.tokens,
        }
        return self._response(
            "incomplete" if self._cut_off else "completed",
            output=output,
            usage=usage,
            incomplete_details={"reason": "max_output_tokens"} if self._cut_off else None,
            stop_reason=done.stop_reason,
        )

    def first_chunks(self) -> Iterable[Json]:
        for name in ("created", "in_progress"):
            yield self._event(name, response=self._response("in_progress"))

    def keep_alive(self) -> str:
        """Return an event while there is no output yet, and a comment after that.

        Coding agents count only events as signs of life. Clients accept `response.in_progress`
        before any output.
        """
        if self._blocks:
            return super().keep_alive()
        return self.frame(self._event("in_progress", response=self._response("in_progress")))

    def opened(self, block: Block) -> Iterable[Json]:
        item = self._item(block) | {"status": "in_progress"}
        parts = item.get("content", [])
        if "content" in item:
            item = item | {"content": []}
        yield self._event("output_item.added", output_index=block.index, item=item)
        for part in parts:
            yield self._event("content_part.added", **self._place(block), part=part)

    def grew(self, block: Block, piece: Text) -> Iterable[Json]:
        # A custom tool's input is known only once the arguments are whole.
        if self._is_custom(block):
            return
        scores = {"logprobs": scored_tokens(piece.logprobs)} if block.kind == "text" else {}
        name = f"{_STREAMS[block.kind]}.delta"
        yield self._event(name, **self._place(block), delta=piece.text, **scores)

    def closed(self, block: Block) -> Iterable[Json]:
        # Each event gets a new item, since an item's log probabilities are a generator.
        item, place = self._item(block), self._place(block)
        (whole,) = item.get("content", [item])
        fields = {k: whole[k] for k in ("text", "logprobs", "name", "arguments") if k in whole}
        if self._is_custom(block):
            yield self._event("custom_tool_call_input.delta", **place, delta=item["input"])
            yield self._event("custom_tool_call_input.done", **place, input=item["input"])
        else:
            yield self._event(f"{_STREAMS[block.kind]}.done", **place, **fields)
        for part in self._item(block).get("content", []):
            yield self._event("content_part.done", **place, part=part)
        yield self._event("output_item.done", output_index=block.index, item=self._item(block))

    def last_chunks(self) -> Iterable[Json]:
        response = self.whole()
        return [self._event(response["status"], response=response)]

    def error_chunks(self, error: Exception) -> Iterable[Json]:
        body = error_body(error)[1]
        cause = {"code": "server_error", "message": body["error"]["message"]}
        yield self._event("failed", response=self._response("failed", error=cause))
        # OpenAI's client raises only on an `error` key.
        yield self._event("") | body["error"] | body | {"type": "error"}

    @property
    def _cut_off(self) -> bool:
        return self.answer.done.finish_reason == "length"

    def _response(self, status: str, **fields: Any) -> Json:
        head = {"id": f"resp_{self.id}", "object": "response", "created_at": self._created}
        empty: Json = {"output": [], "error": None, "incomplete_details": None}
        return head | {"model": self.model, "status": status} | self._settings | empty | fields

    def _event(self, name: str, /, **fields: Any) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}

    def _place(self, block: Block) -> Json:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        return place if block.kind == "call" else place | {"content_index": 0}

    def _item_id(self, block: Block) -> str:
        return f"{_ID_PREFIXES[block.kind]}_{self.id}{block.index}"

    def _is_custom(self, block: Block) -> bool:
        return block.kind == "call" and self._kinds.get(block.name or "", ToolKind()).is_custom

    def _call(self, block: Block) -> Json:
        name = block.name or ""
        call: Json = {"type": "function_call", "call_id": block.call_id, "name": name}
        if space := self._kinds.get(name, ToolKind()).namespace:
            call |= {"namespace": space, "name": name[len(space) + 1 :]}
        if not self._is_custom(block):
            return call | {"arguments": block.text}
        call |= {"type": "custom_tool_call", "input": ""}
        with suppress(ModelError):  # The call has only just begun, or was cut off.
            call["input"] = parse_answer(block.text)["input"]
        return call

    def _item(self, block: Block, *, scored: bool = True) -> Json:
        cut_off = self._cut_off and block is self.blocks()[-1]
        item: Json = {
            "id": self._item_id(block),
            "status": "incomplete" if cut_off else "completed",
        }
        if block.kind == "call":
            return item | self._call(block)
        part: Json = {"type": _STREAMS[block.kind], "text": block.text}
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": [part]}
        part |= {
            "annotations": [],
            "logprobs": scored_tokens(tuple(block.logprobs)) if scored else [],
        }
        return item | {"type": "message", "role": "assistant", "content": [part]}
