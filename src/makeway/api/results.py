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
    """A model's whole answer to one prompt.

    text           The answer, without any reasoning or tool calls.
    finish_reason  "stop", "length", "tool_calls", "cancelled" or "error".
    stop_reason    The stop string that ended the text, or the guard that did: "timeout", or
                   "whitespace" for an endless run of whitespace. Otherwise `None`.
    metrics        The token counts and times.
    data           With a `schema`, the parsed JSON or the instance of the pydantic model.
                   It is `None` if the answer was cut off.
    reasoning      What a reasoning model thought before it answered, or `None`.
    logprobs       With the option `logprobs`, each token and its log probability.
    error          Why this prompt of a `generate_batch` failed, or `None`.
    tool_calls     The `ToolCall`s that the model asks for.
    """

    text: str
    finish_reason: FinishReason
    stop_reason: str | None
    metrics: Metrics
    data: Any = None
    reasoning: str | None = None
    logprobs: list[Logprob] = field(default_factory=list, repr=False)
    error: MakewayError | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)


OnText = Callable[[int, str], object]
OnResult = Callable[[int, Result], object]


def result_of(answer: Answer, call: CallOptions) -> Result:
    done = answer.done
    data, calls = None, []
    try:
        if done.finish_reason == "tool_calls":  # Otherwise the last call may be cut off.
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
        """The whole answer, once the stream has ended.

        If the stream was closed early, this has the text that was read, and its `finish_reason` is
        "cancelled". Reading it before the stream has ended raises `MakewayError`.
        """
        if not self._ended:
            raise MakewayError("The stream has no result yet. Read it to its end, or close it.")
        return result_of(self._answer, self._call)

    def _take(self, event: Event) -> str:
        """Add an event to the answer and return its text, if any. Raise the error of a failure."""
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
        self._options = options
        self.call = CallOptions.of(options, "batch")
        self._overridden_calls: dict[int, CallOptions] = {}
        """The options of the prompts that override the batch's options, by index."""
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
            overrides = {name: value for name, value in item.items() if name != "prompt"}
            call = self._overridden_calls[index] = CallOptions.of(
                cast(Options, {**self._options, **overrides}), "batch"
            )
            prompt = item["prompt"]
        return call.request(cast(Prompt, prompt), streamed=bool(self._on_text))

    def add(self, index: int, event: Event) -> None:
        self._answers.setdefault(index, Answer()).add(event)
        if isinstance(event, Done):
            call = self._overridden_calls.pop(index, self.call)
            self._results[index] = result_of(self._answers.pop(index), call)
            if self._on_result:
                self._on_result(index, self._results[index])
        elif isinstance(event, Text) and event.text and self._on_text:
            self._on_text(index, event.text)
