"""Build the Python API's results from a request's events.

In a batch, a prompt that fails gets a result with its error, and the others go on.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from makeway.api.options import BatchItem, CallOptions, Options, Prompt, ToolCall
from makeway.errors import MakewayError, ModelError, RequestError
from makeway.protocol.answer import Answer
from makeway.protocol.constraint import parse_answer
from makeway.protocol.events import Done, Event, FinishReason, Logprob, Metrics, Text
from makeway.protocol.request import Request


@dataclass(frozen=True)
class Result:
    text: str
    finish_reason: FinishReason
    stop_reason: str | None
    """The stop string that ended the text, or the guard: "timeout" or "whitespace"."""
    metrics: Metrics
    data: Any = None
    """With a schema, and if the answer is complete: the parsed JSON, or the pydantic model."""
    reasoning: str | None = None
    logprobs: list[Logprob] = field(default_factory=list, repr=False)
    error: MakewayError | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)


OnText = Callable[[int, str], object]
OnResult = Callable[[int, Result], object]


def result_of(answer: Answer, call: CallOptions) -> Result:
    done, data, calls = answer.done, None, []
    try:
        if done.finish_reason == "tool_calls":  # Otherwise the last may be cut off.
            calls = [
                ToolCall(c.id or "", c.name or "", parse_answer(c.arguments)) for c in answer.calls
            ]
        data = call.data(answer)
    except ModelError as error:
        done = replace(done, finish_reason="error", error=error)
    return Result(
        text=answer.text,
        finish_reason=done.finish_reason,
        stop_reason=done.stop_reason,
        metrics=done.metrics,
        data=data,
        reasoning=answer.reasoning or None,
        logprobs=answer.logprobs,
        error=done.error,
        tool_calls=calls,
    )


class StreamState:
    """What blocking and async streams have in common."""

    def __init__(self, call: CallOptions) -> None:
        self._call = call
        self._answer = Answer()
        self._ended = False

    @cached_property
    def result(self) -> Result:
        """The whole answer. After `close`, the text that was read, as `cancelled`."""
        if not self._ended:
            raise MakewayError("The stream has no result yet. Read it to its end, or close it.")
        return result_of(self._answer, self._call)

    def _take(self, event: Event) -> str:
        self._answer.add(event)
        if isinstance(event, Done):
            self._ended = True
            if self.result.error:
                raise self.result.error
        return event.text if isinstance(event, Text) else ""


class Collector:
    """Makes a batch's requests, and gathers their events into results in the inputs' order."""

    def __init__(
        self, options: Options, on_text: OnText | None, on_result: OnResult | None
    ) -> None:
        self._options, self.call = options, CallOptions.of(options, "batch")
        self._own_calls: dict[int, CallOptions] = {}
        self._on_text = on_text
        self._on_result = on_result
        self._answers: dict[int, Answer] = {}
        self._results: dict[int, Result] = {}

    @property
    def results(self) -> list[Result]:
        return [self._results[index] for index in range(len(self._results))]

    def request(self, index: int, item: BatchItem) -> Request:
        call, prompt = self.call, item
        if isinstance(item, Mapping):
            if "prompt" not in item:
                raise RequestError('A dict needs a "prompt", beside its own options.', "prompt")
            own = {name: value for name, value in item.items() if name != "prompt"}
            call = self._own_calls[index] = CallOptions.of(
                cast(Options, {**self._options, **own}), "batch"
            )
            prompt = item["prompt"]
        return call.request(cast(Prompt, prompt), streamed=bool(self._on_text))

    def add(self, index: int, event: Event) -> None:
        self._answers.setdefault(index, Answer()).add(event)
        if isinstance(event, Done):
            call = self._own_calls.pop(index, self.call)
            self._results[index] = result_of(self._answers.pop(index), call)
            if self._on_result:
                self._on_result(index, self._results[index])
        elif isinstance(event, Text) and event.text and self._on_text:
            self._on_text(index, event.text)
