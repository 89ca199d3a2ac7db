"""Embed a column of each row."""

from collections.abc import Iterable

from makeway.jobs.options import EmbedOptions
from makeway.jobs.rows import Answered, Row
from makeway.jobs.tasks.base import Attempt, TableTask
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.request import Request, Texts
from makeway.tables.cells import Cell


class EmbedTask(TableTask[EmbedOptions]):
    def _attempt(self, row: Row, run: Run) -> Attempt:
        from makeway.jobs.tasks.vectors import encoded  # numpy is slow to import.

        texts = Texts([self.asked(row.content)], self.options.truncate)
        answer = Answer()
        request = Request(texts, lane="batch", streamed=False)
        return Attempt([request], [answer], lambda: {"vector": encoded(answer.vectors[0].rows[0])})

    def finished(self, answered: Iterable[Answered]) -> Iterable[Answered]:
        from makeway.jobs.tasks.vectors import decoded, grouped

        least = self.options.group
        return decoded(answered) if least is None else grouped(answered, least)

    def added_cells(self, result: Json) -> list[Cell]:
        return [result.get(name) for name in self.form.names]
