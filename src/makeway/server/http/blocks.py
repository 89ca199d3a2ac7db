"""The base of replies whose answer is a list of blocks, as in the Responses and Messages APIs."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from makeway.protocol import Json
from makeway.protocol.backend import ModelInfo
from makeway.protocol.events import Done, Event, Logprob, Reasoning, Text, ToolCall
from makeway.protocol.request import Request
from makeway.server.http.encoding import json_parts
from makeway.server.http.replies import Reply


@dataclass
class Block:
    index: int
    kind: Literal["reasoning", "text", "call"]
    call_id: str | None = None
    name: str | None = None
    text: str = ""
    """The text so far. For a tool call, this is the JSON of the arguments."""
    logprobs: list[Logprob] = field(default_factory=list)


class BlockReply(Reply):
    closing = b""

    def __init__(self, model: ModelInfo, request: Request, *, stream: bool | None) -> None:
        super().__init__(model, [request], stream=stream)
        self.answer = self.answers[0]
        self._blocks: list[Block] = []

    @abstractmethod
    def opened(self, block: Block) -> Iterable[Json]:
        """Return the chunks that begin a block in a stream."""

    @abstractmethod
    def grew(self, block: Block, piece: Text) -> Iterable[Json]:
        """Return the chunks that add a piece to a block."""

    @abstractmethod
    def closed(self, block: Block) -> Iterable[Json]:
        """Return the chunks that end a block."""

    def blocks(self) -> list[Block]:
        if not self._blocks:  # Nothing was streamed.
            answer, add = self.answer, self._blocks.append
            if answer.reasoning:
                add(Block(0, "reasoning", text=answer.reasoning))
            if answer.text:
                add(Block(len(self._blocks), "text", text=answer.text, logprobs=answer.logprobs))
            for call in answer.calls:
                add(Block(len(self._blocks), "call", call.id, call.name, call.arguments))
        return self._blocks

    def frame(self, chunk: Json) -> str:
        return f"event: {chunk['type']}\ndata: {''.join(json_parts(chunk))}\n\n"

    def chunks(self, index: int, event: Event) -> Iterable[Json]:
        last = self._blocks[-1] if self._blocks else None
        position = len(self._blocks)
        match event:
            case Text():
                block, piece = Block(position, "text"), event
            case Reasoning():
                block, piece = Block(position, "reasoning"), Text(event.text)
            case ToolCall():
                block, piece = Block(position, "call", event.id, event.name), Text(event.arguments)
            case _:
                if last and isinstance(event, Done):
                    yield from self.closed(last)
                return
        if last is None or last.kind != block.kind or block.call_id:
            if last:
                yield from self.closed(last)
            self._blocks.append(block)
            last = block
            yield from self.opened(block)
        last.text += piece.text
        last.logprobs += piece.logprobs
        if piece.text or piece.logprobs:
            yield from self.grew(last, piece)
