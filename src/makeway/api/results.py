"""What the Python API returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from makeway.errors import MakewayError
from makeway.protocol.answer import Answer
from makeway.protocol.events import Done, Event, FinishReason, Logprob, Metrics, Text


@dataclass(frozen=True)
class Result:
    text: str
    finish_reason: FinishReason
    stop_reason: str | None
    """The stop string that ended the text, if one did."""
    metrics: Metrics
    logprobs: list[Logprob] = field(default_factory=list, repr=False)
    error: MakewayError | None = None


OnText = Callable[[int, str], object]
OnResult = Callable[[int, Result], object]


def result_of(answer: Answer) -> Result:
    done = answer.done
    return Result(
        answer.text, done.finish_reason, done.stop_reason, done.metrics, answer.logprobs, done.error
    )


class StreamState:
    """What blocking and async streams have in common."""

    def __init__(self) -> None:
        self._answer = Answer()
        self._ended = False

    @property
    def result(self) -> Result:
        """The whole answer. After `close`, the text that was read, as `cancelled`."""
        if not self._ended:
            raise MakewayError("The stream has no result yet. Read it to its end, or close it.")
        return result_of(self._answer)

    def _take(self, event: Event) -> str:
        self._answer.add(event)
        if isinstance(event, Done):
            self._ended = True
            if event.error:
                raise event.error
        return event.text if isinstance(event, Text) else ""


class Collector:
    """Gathers a batch's events into results, in the order of the inputs."""

    def __init__(self, on_text: OnText | None, on_result: OnResult | None) -> None:
        self._on_text = on_text
        self._on_result = on_result
        self._answers: dict[int, Answer] = {}
        self._results: dict[int, Result] = {}

    @property
    def results(self) -> list[Result]:
        return [self._results[index] for index in range(len(self._results))]

    def add(self, index: int, event: Event) -> None:
        self._answers.setdefault(index, Answer()).add(event)
        if isinstance(event, Done):
            self._results[index] = result_of(self._answers.pop(index))
            if self._on_result:
                self._on_result(index, self._results[index])
        elif isinstance(event, Text) and event.text and self._on_text:
            self._on_text(index, event.text)
