"""Join a request's events into its whole answer, for callers that don't stream."""

from dataclasses import replace
from typing import Any

from makeway.protocol.constraint import Constraint, parse_answer
from makeway.protocol.events import (
    Done,
    Event,
    LabelScores,
    Logprob,
    Reasoning,
    Restart,
    Text,
    ToolCall,
    Vectors,
)


class Answer:
    """The answer to one request, as far as its events have arrived."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.text = ""
        self.reasoning = ""
        self.calls: list[ToolCall] = []
        self.logprobs: list[Logprob] = []
        self.vectors: list[Vectors] = []
        self.label_scores: dict[str, list[float]] = {}
        self.done = Done("cancelled")

    def add(self, event: Event) -> None:
        match event:
            case Text():
                self.text += event.text
                self.logprobs += event.logprobs
            case Reasoning():
                self.reasoning += event.text
            case ToolCall(id=None):
                call = self.calls[event.index]
                self.calls[event.index] = replace(call, arguments=call.arguments + event.arguments)
            case ToolCall():
                self.calls.append(event)
            case Vectors():
                self.vectors.append(event)
            case LabelScores():
                self.label_scores = event.fields
            case Restart():
                self._clear()
            case Done():
                self.done = event

    def has_data(self, constraint: Constraint | None) -> bool:
        """Return whether JSON was asked for, and the model finished writing it."""
        return bool(constraint and constraint.kind == "json" and self.done.finish_reason == "stop")

    def data(self, constraint: Constraint | None) -> Any:
        """Return the parsed JSON, or `None` unless JSON was asked for and is complete."""
        return parse_answer(self.text) if self.has_data(constraint) else None
