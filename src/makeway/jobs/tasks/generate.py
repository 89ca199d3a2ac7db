"""Ask a chat model about each row, for free text, a choice or JSON."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from makeway.errors import ContextLengthError, OptionError, RequestError
from makeway.jobs.options import BatchOptions, ChatOptions, Example, TableJobOptions
from makeway.jobs.rows import Answered, Images, Layout, Row
from makeway.jobs.tasks.base import Attempt, ChatTask
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.jobs.tasks.votes import index_of
from makeway.jobs.wording import Wording, in_order, with_enums_in_order
from makeway.models.weights import exact_model
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo, check_vision
from makeway.protocol.constraint import Constraint, ConstraintFields, Schema, parse_answer
from makeway.protocol.conversation import Conversation, Message, as_content
from makeway.protocol.image import Image
from makeway.protocol.request import Request, Sampling
from makeway.protocol.validation import validated
from makeway.tables.cells import Cell, as_text
from makeway.tables.template import column_named

if TYPE_CHECKING:
    from makeway.extraction.written import Freedom
    from makeway.jobs.tasks.converting import Converter

MAX_TOKENS_REACHED = "max_tokens_reached"
"""The error code of an answer that was cut off by its token limit, and not by the context."""
_SEARCHED = 64
"""A text is cut to this many characters for each token of context before it is tokenized."""
_TEXT_OF_A_DOCUMENT = 1
"""The index of the text's column in a table of documents."""


@dataclass(frozen=True)
class Question:
    """What the model is asked about one row, apart from what all rows share."""

    asked: str
    """The filled-in prompt."""
    images: Images = None
    examples: list[Example] | None = None
    """The examples to show in place of the examples that all rows share."""
    hint: str = ""
    """Words to put before the prompt."""
    settled: dict[str, Any] | None = None
    """The labels that the model must write as given here. It must leave out other learnable fields.
    """
    freedom: "Freedom | None" = None
    """The kinds of value that the model may write in any format. With `None`, the schema is strict.
    """


_SharedParts = tuple[list[Message], Sampling, Constraint | None]
Conclusion = Callable[[list[Answer]], Json | Attempt]
Conclude = Callable[[Question, list[Answer], Run], Json | Attempt]
"""Both kinds of function turn a row's answers into its result, or into a further attempt."""


class GenerateTask(ChatTask[BatchOptions]):
    def __init__(self, options: BatchOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self._shown: list[Example] = []
        """The examples that the model is shown with every row."""
        self._shared: dict[tuple[int, str | None], _SharedParts] = {}
        """The parts that the requests of all rows share, by vote and by the field asked apart."""

    def check(self) -> None:
        options = self.options
        can_do_without_model = self.learnt_names and self.form.has_only_labels
        if (options.method == "classifier" or options.agree) and not can_do_without_model:
            raise OptionError(
                "{agree} and {method} classifier need rows of text, and choices or a schema with "
                "only enums, booleans and lists of an enum."
            )
        if options.column and self.form.fields:
            raise OptionError("{column} names a single answer. A schema's fields name their own.")
        if options.explode is not None and options.explode not in self.form.lists:
            lists = ", ".join(self.form.lists)
            others = f"Those are: {lists}." if lists else "This job has none."
            message = "{explode} takes a list field of the schema, not {name!r}. {others}"
            raise OptionError(message, name=options.explode, others=others)
        _ = self.truncated_column  # This raises if `--truncate` names an unsuitable column.

    def check_model(self, model: ModelInfo) -> None:
        if self.needs_vision:
            check_vision(model)

    @property
    def needs_vision(self) -> bool:
        """Whether the whole job needs a model that sees images.

        A job that reads documents as text doesn't: without vision, only the rows of scans fail.
        """
        reads_text = self.layout.has_documents and _TEXT_OF_A_DOCUMENT in self.used_columns
        return self.layout.image_column is not None and not reads_text

    @cached_property
    def truncated_column(self) -> int | None:
        if (name := self.options.truncate) is None:
            return None
        if (column := column_named(name, self.layout.columns)) not in self.used_columns:
            raise RequestError(f"Shortening {name!r} can't help: the prompt doesn't use it.")
        return column

    def has_stages(self, run: Run) -> bool:
        return bool(self.options.examples)

    def prepare(self, work: Preparation) -> None:
        self.examples = self._shown = work.run.store.examples(work.run.job)

    def requests(self, question: Question, run: Run, votes: range | None = None) -> list[Request]:
        """Return all requests about a row, vote by vote."""
        return [self.request(question, run, vote) for vote in votes or range(self.options.votes)]

    def request(
        self, question: Question, run: Run, vote: int = 0, apart: str | None = None
    ) -> Request:
        """Ask for the whole answer, or for the field that is asked `apart`."""
        wording = run.job.wording if apart is None else run.job.wording.apart[apart]
        if (vote, apart) not in self._shared:
            earlier = self._earlier_messages(self._shown, wording, vote, apart)
            self._shared[vote, apart] = earlier, *self._sampling_and_constraint(wording, vote)
        earlier, sampling, constraint = self._shared[vote, apart]
        if question.examples is not None:
            earlier = self._earlier_messages(question.examples, wording, vote, apart)
        if question.settled is not None and constraint:
            constraint = replace(constraint, value=self._schema_with(question.settled))
        if question.freedom and constraint and constraint.kind == "json":
            constraint = self._converter.constraint(constraint, question.freedom)
        hint = question.hint if apart is None else ""
        content: Any = hint + wording.reworded(question.asked)
        if images := question.images:
            shown = [
                Image.decoded(each, is_optional=images["optional"]) for each in images["images"]
            ]
            content = as_content([*shown, content])
        messages = [*earlier, Message(role="user", content=content)]
        chat = Conversation(messages, reasoning_effort=self.options.reasoning_effort or "none")
        return Request(chat, sampling, "batch", constraint=constraint, streamed=False)

    def _sampling_and_constraint(
        self, wording: Wording, vote: int
    ) -> tuple[Sampling, Constraint | None]:
        options = self.options
        sampling = Sampling(
            temperature=options.temperature or 0,
            seed=options.seed,
            max_tokens=options.token_limit + max(map(len, wording.choices), default=0),
        )
        if wording.choices:
            return sampling, Constraint("choice", wording.choices, wording.instructions[vote])
        if options.schema is None:
            return sampling, None
        schema = with_enums_in_order(options.schema, vote)
        return sampling, Constraint("json", schema, wording.instructions[vote])

    def _earlier_messages(
        self, examples: list[Example], wording: Wording, vote: int, apart: str | None
    ) -> list[Message]:
        system, name = self.options.system, apart or self.form.names[0]
        messages = [] if system is None else [Message(role="system", content=system)]
        for asked, answer in in_order(examples, vote):
            written = answer
            if wording.choices:
                label = self.form.values_of_example(answer)[name]
                written = wording.choices[index_of(label, self.form.labels_of(name))]
            messages.append(Message(role="user", content=wording.reworded(asked)))
            messages.append(Message(role="assistant", content=written))
        return messages

    def _schema_with(self, settled: dict[str, Any]) -> Schema:
        """Return the schema with `settled` as constants, and no other learnable field."""
        root = {
            key: part for key, part in self.form.schema.items() if key != "$ref"
        } | self.form.root
        fixed = {name: {"const": value} for name, value in settled.items()}
        required = list(dict.fromkeys([*root.get("required", ()), *settled]))
        left_out = self.form.learnable.keys() - settled.keys()
        kept = {name: part for name, part in root["properties"].items() if name not in left_out}
        return root | {"properties": kept | fixed, "required": required}

    def _attempt(self, row: Row, run: Run) -> Attempt:
        question = Question(self.asked(row.content), row.images)
        return self.asking(row, question, self._result, run)

    def asking(self, row: Row, question: Question, conclude: Conclude, run: Run) -> Attempt:
        """Ask about the row in each vote, with its long column shortened if that is wanted."""
        if (asked := self._shortened(row, question, run)) is not None:
            question = replace(question, asked=asked)
        if run.job.wording.converts:
            freedom = self._converter.first_freedom(question.asked, has_images=bool(row.images))
            question = replace(question, freedom=freedom)
        attempt = self._converting(question, conclude, run)
        return (
            attempt if asked is None else attempt.then(lambda result: result | {"truncated": True})
        )

    def _converting(self, question: Question, conclude: Conclude, run: Run) -> Attempt:
        """Ask, and convert the answer. If that breaks the schema, ask again more strictly."""

        def converted(result: Json) -> Json | Attempt:
            if not question.freedom or "error" in result:
                return result
            if outcome := self._converter.converted(result, question.asked, requests[0]):
                return outcome
            stricter: Freedom | None = None if question.freedom == "dates" else "dates"
            return self._converting(replace(question, freedom=stricter), conclude, run)

        requests = self.requests(question, run)
        attempt = self.attempt(requests, lambda answers: conclude(question, answers, run), run)
        return attempt.then(converted)

    @cached_property
    def _converter(self) -> "Converter":
        from makeway.jobs.tasks.converting import Converter  # Slow to import.

        return Converter(self.form.schema)

    def finished(self, answered: Iterable[Answered]) -> Iterable[Answered]:
        if not (self.form.schema and self._converter.has_work):
            return answered
        return self._converter.settled(answered, self.assumed)

    def attempt(self, requests: list[Request], conclude: Conclusion, run: Run) -> Attempt:
        if run.job.projector and run.job.projector != exact_model(run.backend.info).projector:
            raise RequestError("The model's projector has changed since this job began.")
        answers = [Answer() for _ in requests]

        def result() -> Json | Attempt:
            for request, answer in zip(requests, answers, strict=True):
                if failure := cut_off(request, answer):
                    return {"text": "" if run.job.wording.choices else answer.text} | failure
            return conclude(answers)

        return Attempt(requests, answers, result)

    def _result(self, question: Question, answers: list[Answer], run: Run) -> Json | Attempt:
        return plain_result(answers[0], is_json=self.options.schema is not None)

    def _shortened(self, row: Row, question: Question, run: Run) -> str | None:
        """If the row leaves no room for an answer, return its prompt with the long column cut."""
        cells: list[Cell] = row.content
        if (column := self.truncated_column) is None:
            return None

        def with_text(text: str) -> str:
            return str(self.asked([*cells[:column], text, *cells[column + 1 :]]))

        return self._cut_to_fit(question, as_text(cells[column]), with_text, run)

    def fitted(self, question: Question, run: Run) -> Question:
        """If rows are shortened, also shorten this question, whose cells are unknown."""
        if self.truncated_column is None or not self.prompt:
            return question
        text = self.prompt.within_frame(question.asked)
        frame = self.prompt.frame
        asked = self._cut_to_fit(question, text, lambda kept: kept.join(frame), run)
        return replace(question, asked=asked or question.asked)

    def _cut_to_fit(
        self, question: Question, text: str, with_text: Callable[[str], str], run: Run
    ) -> str | None:
        """Return the prompt with as much of `text` as fits, or `None` if all or none of it fits."""
        ctx = run.backend.info.ctx

        def cut(length: int) -> str:
            return with_text(text[:length])

        def needed(length: int) -> int:
            requests = self.requests(replace(question, asked=cut(length)), run, range(1))
            room = min(requests[0].sampling.max_tokens or ctx, ctx // 4)
            return max(len(run.backend.tokenize(request)) for request in requests) + room

        longest = min(len(text), _SEARCHED * ctx)
        if longest == len(text) and needed(longest) <= ctx:
            return None
        length = bisect_right(range(1, longest + 1), ctx, key=needed)
        return cut(length) if length else None

    @cached_property
    def _scored_names(self) -> list[str]:
        """The answer's columns that can have a confidence."""
        scored = {*self.form.labelled, *self.learnt_names}
        return [name for name in self.form.names if name in scored]

    @property
    def added_columns(self) -> list[str]:
        scores = [
            f"{name}_{score}" if self.form.fields else score
            for name in (self._scored_names if self.options.confidence else ())
            for score in ("confidence", "runner_up")
        ]
        logprobs = ["logprobs"] if self.layout.has_logprobs else []
        truncated = ["truncated"] if self.options.truncate else []
        return self.form.names + scores + logprobs + truncated

    def added_cells(self, result: Json) -> list[Cell]:
        cells = list(self.form.values(result).values())
        if self.options.confidence:
            for name in self._scored_names:
                key = self.form.labelled.get(name, name)
                cells += result.get("scores", {}).get(key, [None, None])
        if self.layout.has_logprobs:
            cells.append(result.get("logprobs"))
        if self.options.truncate:
            cells.append(result.get("truncated", False))
        return cells


def check_form(options: TableJobOptions) -> None:
    """Refuse choices or a schema that no answer can meet. Call this before choosing a task."""
    if not isinstance(options, ChatOptions):
        return
    if options.kind == "extract" and options.schema is None:
        raise OptionError("Say what to extract with {schema}.")
    if options.kind == "batch" and options.choices is not None:
        if options.schema is not None:
            raise OptionError("Give {schema} or {choices}, not both.")
        validated(ConstraintFields, {"choice": list(options.choices)})
    if options.schema is not None:
        from makeway.structure.schema import compiled  # Slow to import.

        compiled(options.schema)


def plain_result(answer: Answer, *, is_json: bool) -> Json:
    if answer.calls:
        calls = [{"name": c.name, "arguments": parse_answer(c.arguments)} for c in answer.calls]
        return {"data": calls}
    return {"data": parse_answer(answer.text)} if is_json else {"text": answer.text}


def cut_off(request: Request, answer: Answer) -> Json | None:
    """Return the error and its code, if the answer ended before the model had finished it."""
    done = answer.done
    if done.finish_reason != "length":
        return None
    error = f"The answer was cut off after {done.metrics.tokens} tokens"
    if done.stop_reason:
        return {"error": f"{error} ({done.stop_reason})."}
    met_own_limit = done.metrics.tokens >= (request.sampling.max_tokens or 0)
    code = MAX_TOKENS_REACHED if met_own_limit else ContextLengthError.code
    return {"error": f"{error}.", "code": code}
