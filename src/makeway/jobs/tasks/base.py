"""Define what the runner needs of a task, and what all tasks over a table have in common."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from makeway.errors import MakewayError, RequestError
from makeway.jobs.answer_form import AnswerForm
from makeway.jobs.options import ChatOptions, Example, TableJobOptions
from makeway.jobs.rows import Answered, Correction, Images, Layout, Row
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.jobs.where import Where
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import ModelInfo
from makeway.protocol.request import Request
from makeway.tables.cells import ABSENT, Cell, is_blank, why_unreadable
from makeway.tables.template import RowTemplate

AnyOptions = TypeVar("AnyOptions", bound=TableJobOptions, covariant=True)
AnyChatOptions = TypeVar("AnyChatOptions", bound=ChatOptions, covariant=True)


@dataclass(frozen=True)
class Attempt:
    """One row's requests. The runner fills in their answers, and then asks for the result."""

    requests: list[Request]
    answers: list[Answer]
    result: Callable[[], "Json | Attempt"]
    """Returns the row's result, or a further attempt. A result with an `error` is a failure."""
    memos: Callable[[], dict[bytes, bytes]] = dict
    """Returns the memos to store besides the result."""

    def then(self, step: Callable[[Json], "Json | Attempt"]) -> "Attempt":
        """Return this attempt with `step` applied to its result, after any further attempts."""

        def result() -> Json | Attempt:
            outcome = self.result()
            return outcome.then(step) if isinstance(outcome, Attempt) else step(outcome)

        return replace(self, result=result)


class Task(ABC):
    def has_stages(self, run: Run) -> bool:
        """Whether `prepare` must end before the runner begins with the job's open rows."""
        return False

    def prepare(self, work: Preparation) -> None:  # noqa: B027
        """Run the task's stages. This is called in a separate thread."""

    @abstractmethod
    def prefix(self, row: Row) -> str:
        """Return a text that sorts rows with a shared prefix next to each other."""

    @abstractmethod
    def begin(self, row: Row, run: Run) -> Attempt | None:
        """Return the row's first attempt, or `None` if the row has nothing to ask."""

    @abstractmethod
    def failure(self, error: Exception, run: Run) -> Json:
        """Return the result of a row that met this error."""


class TableTask(Task, Generic[AnyOptions]):
    """A task that asks about the rows of a table, and adds columns to them."""

    def __init__(self, options: AnyOptions, layout: Layout) -> None:
        self.options = options
        self.layout = layout
        self.form = AnswerForm(options)
        self.prompt: RowTemplate | None = None
        if options.prompt is not None:
            has_image = layout.image_column is not None
            self.prompt = RowTemplate(options.prompt, layout.columns, has_image=has_image)
        self.used_columns = self.prompt.used if self.prompt else []
        self.assumed: list[str] = []
        """Sentences on what `finished` had to assume. They are set once it has yielded all rows."""
        self.summary: str | None = None
        """A sentence on the results. It is set once `finished` has yielded all rows."""
        self.examples: list[Example] = []
        self.where = Where(options.where or [], layout.columns)

    def check(self) -> None:
        """Refuse options that don't suit each other or the table."""

    def check_model(self, model: ModelInfo) -> None:
        """Refuse a model that can't do this task."""

    def input_fault(self, cells: list[Cell]) -> str | None:
        """Return the reason why this row makes the whole input unusable, if it does."""
        if not self.where.admits(cells):
            return None
        missing = [
            self.layout.columns[index] for index in self.used_columns if cells[index] == ABSENT
        ]
        return f"it has no {missing[0]!r}, which the prompt uses." if missing else None

    def note_row(self, cells: list[Cell]) -> None:
        """Add to the layout what a row of the input shows, before the job is stored."""

    def asked(self, cells: list[Cell]) -> Any:
        """Return what the row asks: its filled-in prompt, unless a task has another form."""
        return self.prompt.fill(cells) if self.prompt else None

    def skips(self, cells: list[Cell]) -> bool:
        if not self.where.admits(cells):
            return True
        if self.layout.image_column is not None and not self.layout.has_documents:
            return is_blank(cells[self.layout.image_column])
        return bool(self.prompt and self.prompt.has_nothing_to_ask(cells))

    def fault(self, cells: list[Cell], images: Images) -> str | None:
        """Return the reason why a file that the row needs could not be read, if there is any."""
        if images and not images.get("optional"):  # A scan's lack of text is no fault.
            return why_unreadable(images)
        return self.prompt.fault(cells) if self.prompt else None

    def digest(self, cells: list[Cell], images: Images) -> bytes:
        """Return the digest by which stored answers are found. A row's digest must never change."""
        if self.skips(cells):
            identity: Any = None
        elif fault := self.fault(cells, images):
            identity = [fault]
        else:
            identity = [self.asked(cells), images] if images else self.asked(cells)
        return hashlib.blake2b(json.dumps(identity).encode(), digest_size=16).digest()

    def prefix(self, row: Row) -> str:
        return str(self.asked(row.content))

    def begin(self, row: Row, run: Run) -> Attempt | None:
        if self.skips(row.content):
            return None
        if fault := self.fault(row.content, row.images):
            raise RequestError(fault)
        return self._attempt(row, run)

    @abstractmethod
    def _attempt(self, row: Row, run: Run) -> Attempt: ...

    def failure(self, error: Exception, run: Run) -> Json:
        if isinstance(error, MakewayError):
            return {"error": str(error), "code": error.code}
        return {"error": repr(error)}

    @property
    def added_columns(self) -> list[str]:
        """The names of the columns that a result fills, apart from `error`."""
        return self.form.names

    @property
    def learnt_names(self) -> list[str]:
        """The answer's columns that a classifier may fill."""
        return []

    @abstractmethod
    def added_cells(self, result: Json) -> list[Cell]:
        """Return a cell for each of `added_columns`."""

    def finished(self, answered: Iterable[Answered]) -> Iterable[Answered]:
        """Return the results for output, after any work that needs all rows in their order."""
        return answered


class ChatTask(TableTask[AnyChatOptions]):
    """A task whose answers a chat model writes. It can have examples, and be checked."""

    def as_correction(self, result: Json, name: str) -> Correction:
        """Return the correction that confirms one field of a finished result."""
        return Correction(self.form.values(result)[name])

    def corrected(self, result: Json, name: str, correction: Correction) -> Json:
        """Return a finished result with the user's value, which is certain and has no runner-up."""
        values = self.form.result_of(self.form.values(result) | {name: correction.value})
        scores = result.get("scores", {}) | {self.form.labelled.get(name, name): [1.0, None]}
        return result | values | {"scores": scores}
