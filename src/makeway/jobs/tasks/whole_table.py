"""Define the base of the tasks in which a row's result depends on all rows: matching and themes.

One stage reads every row, works out all results, and stores them. After a kill, that stage runs
again from its memos, reaches the same results, and stores the results that are missing.
"""

from abc import abstractmethod

from makeway.jobs.rows import Row
from makeway.jobs.store.answers import Answers, Finished
from makeway.jobs.tasks.base import AnyOptions, Attempt, TableTask
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.tables.cells import Cell


class WholeTableTask(TableTask[AnyOptions]):
    @abstractmethod
    def results_for(self, texts: list[str], work: Preparation) -> list[Json]:
        """Return a result for each of the table's distinct texts. There is at least one text."""

    def text_of(self, cells: list[Cell]) -> str:
        return str(self.asked(cells)).strip()

    def has_stages(self, run: Run) -> bool:
        return True

    def prepare(self, work: Preparation) -> None:
        work.stage = "reading the rows"
        answers = Answers(work.run.store, work.run.job)
        readable = filter(self._is_readable, answers.rows())
        if not (texts := list(dict.fromkeys(self.text_of(row.content) for row in readable))):
            return
        results = dict(zip(texts, self.results_for(texts, work), strict=True))
        work.stage = "storing the results"
        after = -1
        while page := answers.open_rows(after):
            work.make_way()
            rows = filter(self._is_readable, page)
            after = page[-1].position
            answers.record([Finished(r, False, results[self.text_of(r.content)]) for r in rows])

    def _is_readable(self, row: Row) -> bool:
        return not (self.skips(row.content) or self.fault(row.content, None))

    def _attempt(self, row: Row, run: Run) -> Attempt:
        raise AssertionError("The stage has answered every row that is readable.")
