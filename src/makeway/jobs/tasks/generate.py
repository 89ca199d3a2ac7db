"""Ask a chat model about each row, for free text, a choice or JSON."""

from bisect import bisect_right
from functools import cached_property

from makeway.errors import ContextLengthError, OptionError, RequestError
from makeway.jobs.options import BatchOptions
from makeway.jobs.rows import Images, Layout, Row
from makeway.jobs.tasks.base import Attempt, Run, TableTask
from makeway.jobs.wording import in_order, with_enums_in_order
from makeway.models.weights import exact_model
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo, check_vision
from makeway.protocol.constraint import WHOLE_ANSWER, Constraint, ConstraintFields, parse_answer
from makeway.protocol.conversation import Conversation, Message, as_content
from makeway.protocol.image import Image
from makeway.protocol.request import Request, Sampling
from makeway.protocol.validation import validated
from makeway.tables.cells import Cell, as_text
from makeway.tables.template import column_named

MAX_TOKENS_REACHED = "max_tokens_reached"
"""The error code of an answer that its own token limit cut off."""
_SEARCHED = 64
"""Characters for each token of context. Text that is longer is cut before it is measured."""
_TEXT_OF_A_DOCUMENT = 1


class GenerateTask(TableTask[BatchOptions]):
    def __init__(self, options: BatchOptions, layout: Layout) -> None:
        super().__init__(options, layout)
        self.examples = options.examples or []
        self._shared: dict[int, tuple[list[Message], Sampling, Constraint | None]] = {}
        """For each vote, the parts that the requests of all rows share."""

    def check(self) -> None:
        options = self.options
        if options.schema is not None and options.choices is not None:
            raise OptionError("Give {schema} or {choices}, not both.")
        if options.choices is not None:
            validated(ConstraintFields, {"choice": list(options.choices)})
        if options.schema is not None:
            from makeway.structure.schema import compiled  # Slow to import.

            compiled(options.schema)  # A bad schema is one error now, and not one for every row.
        if options.column and self.form.fields:
            raise OptionError("{column} names a single answer. A schema's fields name their own.")
        if options.explode is not None and options.explode not in self.form.lists:
            lists = ", ".join(self.form.lists)
            others = f"Those are: {lists}." if lists else "This job has none."
            message = "{explode} takes a list field of the schema, not {name!r}. {others}"
            raise OptionError(message, name=options.explode, others=others)
        _ = self.truncated_column

    def check_model(self, model: ModelInfo) -> None:
        if self.needs_vision:
            check_vision(model)

    @property
    def needs_vision(self) -> bool:
        """Among documents that are read as text, a scan fails alone if the model can't see."""
        reads_text = self.layout.has_documents and _TEXT_OF_A_DOCUMENT in self.used_columns
        return self.layout.image_column is not None and not reads_text

    @cached_property
    def truncated_column(self) -> int | None:
        if (name := self.options.truncate) is None:
            return None
        if (column := column_named(name, self.layout.columns)) not in self.used_columns:
            raise RequestError(f"Shortening {name!r} can't help: the prompt doesn't use it.")
        return column

    def request(self, cells: list[Cell], images: Images, run: Run, vote: int = 0) -> Request:
        if vote not in self._shared:
            self._shared[vote] = self._shared_parts(run, vote)
        earlier, sampling, constraint = self._shared[vote]
        content = self.asked(cells) + run.job.wording.question
        if images:
            shown = [
                Image.decoded(each, is_optional=images["optional"]) for each in images["images"]
            ]
            content = as_content([*shown, content])
        messages = [*earlier, Message(role="user", content=content)]
        chat = Conversation(messages, reasoning_effort=self.options.reasoning_effort or "none")
        return Request(chat, sampling, "batch", constraint=constraint, streamed=False)

    def _shared_parts(
        self, run: Run, vote: int
    ) -> tuple[list[Message], Sampling, Constraint | None]:
        options, wording = self.options, run.job.wording
        messages = (
            [] if options.system is None else [Message(role="system", content=options.system)]
        )
        for asked, answer in in_order(options.examples or [], vote):
            messages.append(Message(role="user", content=asked + wording.question))
            messages.append(Message(role="assistant", content=wording.framed(answer)))
        sampling = Sampling(
            temperature=options.temperature or 0,
            seed=options.seed,
            max_tokens=options.token_limit + len(wording.framed("")),
        )
        constraint = None
        if options.schema is not None:
            schema = with_enums_in_order(options.schema, vote)
            constraint = Constraint("json", schema, wording.instructions[vote])
        elif options.choices:
            choices = list(map(wording.framed, options.choices))
            constraint = Constraint("choice", choices, wording.instructions[vote])
        return messages, sampling, constraint

    def _attempt(self, row: Row, run: Run) -> Attempt:
        if run.job.projector and run.job.projector != exact_model(run.backend.info).projector:
            raise RequestError("The model's projector has changed since this job began.")
        cells = self._fitted(row, run)
        requests = [
            self.request(cells, row.images, run, vote) for vote in range(self.options.votes)
        ]
        answers = [Answer() for _ in requests]
        marks = {} if cells is row.content else {"truncated": True}

        def result() -> Json:
            for answer in answers:
                if failure := cut_off(requests[0], answer):
                    return {"text": run.job.wording.unframed(answer.text)} | marks | failure
            return self._result(requests[0], answers, run) | marks

        return Attempt(requests, answers, result)

    def _result(self, request: Request, answers: list[Answer], run: Run) -> Json:
        (answer,) = answers
        if answer.calls:
            calls = [{"name": c.name, "arguments": parse_answer(c.arguments)} for c in answer.calls]
            return {"data": calls}
        if answer.has_data(request.constraint):
            return {"data": answer.data(request.constraint)}
        return {"text": run.job.wording.unframed(answer.text)}

    def _fitted(self, row: Row, run: Run) -> list[Cell]:
        """Return the row's cells, with as much of the long column as leaves room for an answer."""
        cells: list[Cell] = row.content
        if (column := self.truncated_column) is None:
            return cells
        text, ctx = as_text(cells[column]), run.backend.info.ctx

        def cut(length: int) -> list[Cell]:
            return [*cells[:column], text[:length], *cells[column + 1 :]]

        def needed(length: int) -> int:
            request = self.request(cut(length), row.images, run)
            room = min(request.sampling.max_tokens or ctx, ctx // 4)
            return len(run.backend.tokenize(request)) + room

        longest = min(len(text), _SEARCHED * ctx)
        if longest == len(text) and needed(longest) <= ctx:
            return cells
        length = bisect_right(range(1, longest + 1), ctx, key=needed)
        return cut(length) if length else cells

    @property
    def added_columns(self) -> list[str]:
        scores = [
            name if key == WHOLE_ANSWER else f"{key}_{name}"
            for key in (self.form.labels if self.options.confidence else ())
            for name in ("confidence", "runner_up")
        ]
        logprobs = ["logprobs"] if self.layout.has_logprobs else []
        return (
            self.form.names + scores + logprobs + (["truncated"] if self.options.truncate else [])
        )

    def added_cells(self, result: Json) -> list[Cell]:
        cells = list(self.form.values(result).values())
        for key in self.form.labels if self.options.confidence else ():
            cells += result.get("scores", {}).get(key, [None, None])
        cells += [result.get("logprobs")] if self.layout.has_logprobs else []
        return cells + ([result.get("truncated", False)] if self.options.truncate else [])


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
