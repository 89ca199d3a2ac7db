"""Run the lines of an OpenAI batch file as the rows of a table. The options override each line."""

import json
from dataclasses import replace
from typing import Any

from makeway.errors import OptionError, RequestError
from makeway.jobs.options import DEFAULT_MAX_TOKENS
from makeway.jobs.rows import Row
from makeway.jobs.tasks.api_batch import line_fault, prefix_of
from makeway.jobs.tasks.base import Attempt
from makeway.jobs.tasks.generate import GenerateTask, cut_off, plain_result
from makeway.jobs.tasks.run import Run
from makeway.protocol import Json
from makeway.protocol.constraint import schema_format
from makeway.tables.cells import ABSENT, Cell

_ROUTES = ("/v1/chat/completions", "/v1/completions")
_DEFAULTS = {"temperature": 0, "reasoning_effort": "none", "max_tokens": DEFAULT_MAX_TOKENS}


class BatchFileTask(GenerateTask):
    def check(self) -> None:
        super().check()
        options = self.options
        if options.needs_scores or any((options.choices or {}).values()):
            raise OptionError("A batch file's lines take no {confidence}, {votes} or {choices}.")
        if options.image is not None:
            raise OptionError("{image} needs a {prompt}. A batch file's lines have their own.")

    def input_fault(self, cells: list[Cell]) -> str | None:
        fault = line_fault(self._line(cells), _ROUTES)
        return fault[1] if fault else None

    def note_row(self, cells: list[Cell]) -> None:
        """Add to the layout what this line asks for that concerns the whole job."""
        body = self.asked(cells)[1]
        if body.get("temperature", 0) != 0 and body.get("seed") is None:
            self.layout = replace(self.layout, has_random_lines=True)
        if body.get("logprobs") is not None and body["logprobs"] is not False:
            self.layout = replace(self.layout, has_logprobs=True)

    def asked(self, cells: list[Cell]) -> tuple[str, Json]:
        """Return the route and the body. The order of the body's keys is part of the digest."""
        options, line = self.options, self._line(cells)
        given: dict[str, Any] = {
            "max_tokens": options.max_tokens,
            "temperature": options.temperature,
            "seed": options.seed,
            "choice": options.choices and list(options.choices),
            "reasoning_effort": options.reasoning_effort,
            "response_format": None if options.schema is None else schema_format(options.schema),
        }
        body = _DEFAULTS | line["body"] | {k: v for k, v in given.items() if v is not None}
        if options.max_tokens:
            body.pop("max_completion_tokens", None)
        if options.system is not None and isinstance(body.get("messages"), list):
            body["messages"] = [{"role": "system", "content": options.system}, *body["messages"]]
        return line["url"], body

    def _line(self, cells: list[Cell]) -> Json:
        pairs = zip(self.layout.columns, cells, strict=True)
        return {key: cell for key, cell in pairs if cell != ABSENT}

    def prefix(self, row: Row) -> str:
        return prefix_of(self.asked(row.content)[1])

    def _attempt(self, row: Row, run: Run) -> Attempt:
        reply = run.translator.translate(run.backend.info, *self.asked(row.content))
        if len(reply.requests) > 1:
            raise RequestError("A row has one answer. For several, use the Batch API.")

        def result() -> Json:
            (request,), (answer,) = reply.requests, reply.answers
            if failure := cut_off(request, answer):
                return {"text": answer.text} | failure
            outcome = plain_result(answer, is_json=answer.has_data(request.constraint))
            if request.logprobs is not None:
                outcome["logprobs"] = json.loads(b"".join(reply.encoded()))["choices"][0][
                    "logprobs"
                ]
            return outcome

        return Attempt(reply.requests, reply.answers, result)
