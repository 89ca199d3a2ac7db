"""Turn a table's rows into requests, one for each vote, and their answers into one result."""

import json
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Any

from makeway.errors import MakewayError, RequestError
from makeway.jobs import labels, vectors
from makeway.jobs.table import TableSpec
from makeway.protocol import Json
from makeway.protocol.answer import Answer
from makeway.protocol.backend import Backend
from makeway.protocol.constraint import WHOLE_ANSWER, parse_answer
from makeway.server.http.replies import Reply
from makeway.server.rows.bias import Bias
from makeway.server.rows.translation import prefix_of, reply_to
from makeway.tables.cells import Cell, as_text

_SEARCHED = 64
"""Characters for each token of context. Text that is longer is cut before it is measured."""
_ACROSS_FIELDS = {"if", "not", "dependentSchemas", "dependencies", "enum", "const"}


@dataclass
class TableWork:
    backend: Backend
    spec: TableSpec
    _bias: Bias | None = None

    def prefix(self, row: list[Cell]) -> str:
        prompt = self.spec.prompt
        return prompt.fill(row) if prompt else prefix_of(self.spec.request(row)[1])

    def task(self, row: list[Cell]) -> "_TableTask | None":
        spec = self.spec
        if spec.skips(row):
            return None
        if fault := spec.fault(row):
            raise RequestError(fault)
        if spec.projector not in (None, self.backend.info.projector):
            raise RequestError("The model's projector has changed since this job began.")
        biases = self._biases()
        fitted = row if spec.truncated_column is None else self._fitted(row, spec.truncated_column)
        replies = [self._reply(fitted, vote) for vote in range(spec.votes)]
        return _TableTask(spec, replies, biases, truncated=fitted is not row)

    def failure(self, error: Exception) -> Json:
        return {"error": str(error) if isinstance(error, MakewayError) else repr(error)}

    def _reply(self, row: list[Cell], vote: int) -> Reply:
        reply = reply_to(self.backend, *self.spec.request(row, vote), self.spec.instruction)
        if len(reply.requests) > 1:
            raise RequestError("A row has one answer. For several, use the Batch API.")
        if self.spec.needs_scores:
            scored, choices = self.spec.labels, self.spec.labels.get(WHOLE_ANSWER)
            scored = {WHOLE_ANSWER: list(map(self.spec.spelt, choices))} if choices else scored
            reply.requests = [replace(reply.requests[0], labels=scored)]
        return reply

    def _biases(self) -> list[labels.Scores]:
        votes, width = range(self.spec.votes), len(self.spec.columns)
        if len(votes) == 1 or WHOLE_ANSWER not in self.spec.labels:
            return [{} for _ in votes]
        if self._bias is None or self._bias.is_lost:
            blanks = [
                [self._reply([blank] * width, vote).requests[0] for blank in labels.BLANKS]
                for vote in votes
            ]
            self._bias = Bias(self.backend, blanks)
        return self._bias.scores()

    def _fitted(self, row: list[Cell], column: int) -> list[Cell]:
        """The row with as much of the column as leaves room for an answer."""
        text, ctx = as_text(row[column]), self.backend.info.ctx

        def cut(length: int) -> list[Cell]:
            return [*row[:column], text[:length], *row[column + 1 :]]

        def needed(length: int) -> int:
            (request,) = self._reply(cut(length), 0).requests
            room = min(request.sampling.max_tokens or ctx, ctx // 4)
            return len(self.backend.tokenize(request)) + room

        longest = min(len(text), _SEARCHED * ctx)
        if longest == len(text) and needed(longest) <= ctx:
            return row
        length = bisect_right(range(1, longest + 1), ctx, key=needed)
        return cut(length) if length else row


class _TableTask:
    def __init__(
        self, spec: TableSpec, replies: list[Reply], biases: list[labels.Scores], *, truncated: bool
    ) -> None:
        self._spec, self._first, self._biases = spec, replies[0], biases
        self.requests = [reply.requests[0] for reply in replies]
        self.answers = [reply.answers[0] for reply in replies]
        self._marks: Json = {"truncated": True} if truncated else {}

    def result(self) -> tuple[bool, Any]:
        for answer in self.answers:
            if answer.done.finish_reason == "length":
                error = f"The answer was cut off after {answer.done.metrics.tokens} tokens"
                why = f" ({answer.done.stop_reason})." if answer.done.stop_reason else "."
                return True, {
                    "text": self._spec.unspelt(answer.text),
                    **self._marks,
                    "error": error + why,
                }
        result = self._scored() if self._spec.needs_scores else self._plain(self.answers[0])
        if self.requests[0].logprobs is not None:
            whole = json.loads(b"".join(self._first.encoded()))
            result["logprobs"] = whole["choices"][0]["logprobs"]
        return False, result | self._marks

    def _plain(self, answer: Answer) -> Json:
        constraint = self.requests[0].constraint
        if answer.vectors:
            return {"vector": vectors.encoded(answer.vectors[0].rows[0])}
        if answer.calls:
            calls = [{"name": c.name, "arguments": parse_answer(c.arguments)} for c in answer.calls]
            return {"data": calls}
        return (
            {"data": answer.data(constraint)}
            if answer.has_data(constraint)
            else {"text": self._spec.unspelt(answer.text)}
        )

    def _scored(self) -> Json:
        spec = self._spec
        pairs = zip(self.answers, self._biases, strict=True)
        means = labels.mean([labels.without_bias(a.label_scores, bias) for a, bias in pairs])
        is_choice = WHOLE_ANSWER in spec.labels

        def fields_of(answer: Answer) -> Json:
            return (
                {WHOLE_ANSWER: spec.unspelt(answer.text)}
                if is_choice
                else parse_answer(answer.text)
            )

        def agreement(answer: Answer) -> float:
            own = fields_of(answer)
            return sum(
                means[f][labels.index_of(own[f], spec.labels[f])] for f in answer.label_scores
            )

        # Its other fields, such as a reason, are the likeliest to suit the labels.
        best = max(self.answers, key=agreement)
        fields, scores = fields_of(best), {}
        is_free = not _ACROSS_FIELDS & labels.resolved(spec.schema_, spec.schema_).keys()
        for name in best.label_scores:
            if spec.votes > 1 and is_free:
                fields[name] = spec.labels[name][means[name].index(max(means[name]))]
            scores[name] = labels.confidence(fields[name], spec.labels[name], means[name])
        answer = {"text": fields[WHOLE_ANSWER]} if is_choice else {"data": fields}
        return answer | {"scores": scores}
