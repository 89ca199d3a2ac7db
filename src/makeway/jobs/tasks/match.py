"""Join each row to its likeliest row of a master list, which is stored as the job's examples."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator

from makeway.errors import OptionError
from makeway.jobs.options import MOST_MATCHED_CHARACTERS, MatchOptions
from makeway.jobs.rows import Answered, has_answer
from makeway.jobs.tasks.learning.text_vectors import TextVectors
from makeway.jobs.tasks.preparation import Preparation
from makeway.jobs.tasks.whole_table import WholeTableTask
from makeway.learn.matching import match
from makeway.protocol import Json
from makeway.tables.cells import Cell, plain_name

MOST_EMBEDDED = 50_000
"""With more distinct texts than this, embedding them would take far longer than all the rest."""


class MatchTask(WholeTableTask[MatchOptions]):
    _characters = 0

    def note_row(self, cells: list[Cell]) -> None:
        self._characters += len(self.text_of(cells))
        if self._characters > MOST_MATCHED_CHARACTERS:
            message = "The columns of {on} may have {most:,} characters in all. Split the table."
            raise OptionError(message, most=MOST_MATCHED_CHARACTERS)

    def text_of(self, cells: list[Cell]) -> str:
        return plain_name(self.asked(cells))

    def results_for(self, texts: list[str], work: Preparation) -> list[Json]:
        examples = work.run.store.examples(work.run.job)
        master = dict(examples[::-1])  # Of several rows with one text, the first counts.
        entries = list(dict.fromkeys(text for text, _ in examples))
        vectors = None
        if len(texts) + len(entries) <= MOST_EMBEDDED:
            work.stage = "embedding the rows and the master"
            embedder = TextVectors(work)
            vectors = embedder.of(texts), embedder.of(entries)
        work.stage = "comparing the rows with the master"
        found = match(texts, entries, vectors, work.make_way)
        remarks = [] if vectors else ["The tables are large, so only their spelling was compared."]
        if repeats := len(examples) - len(entries):
            remarks.append(f"{repeats:,} rows of the master repeat a text. The first is used.")
        work.run.store.note_findings(work.run.job, {"method": " ".join(remarks)})
        return [
            {"match": master[text], "confidence": 1.0}
            if text in master
            else {"match": master[entries[index]], "confidence": round(confidence, 4)}
            for text, index, confidence in zip(
                texts, *(each.tolist() for each in found), strict=True
            )
        ]

    def is_matched(self, result: Json) -> bool:
        confidence = result.get("confidence", 0)
        return bool(confidence and confidence >= self.options.min_confidence)

    def added_cells(self, result: Json) -> list[Cell]:
        if not self.is_matched(result):
            return [None] * len(self.form.names)
        return [*json.loads(result["match"]), result["confidence"]]

    def finished(self, answered: Iterable[Answered]) -> Iterator[Answered]:
        outcomes = Counter[bool]()
        for position, row, result in answered:
            outcomes[self.is_matched(result)] += has_answer(result)
            yield position, row, result
        self.summary = f"Rows with a match: {outcomes[True]:,}. Rows without: {outcomes[False]:,}."
